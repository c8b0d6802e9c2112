"""Chosen terms as text."""

import re
from collections import Counter

import orjson

from egopt.egraph.egraph import EGraph, Indices

# A subterm longer than this gets a line of its own, which also bounds the nesting.
_WIDTH = 80
_PLAIN = re.compile(r'[^\s()"%][^\s()"]*|"[^"\\\x00-\x1f]*"')


def format_terms(egraph: EGraph, selected: Indices, order: Indices) -> str:
    """Lines `%1 = (op ...)` for shared and long subterms, then `root ID = ...` for each root."""
    nodes = dict(zip(order.tolist(), selected[order].tolist()))
    children = {eclass: egraph.children_of(node) for eclass, node in nodes.items()}
    roots = list(dict.fromkeys(egraph.roots.tolist()))
    uses = Counter(child for kids in (roots, *children.values()) for child in kids)
    only_roots = {root for root in roots if uses[root] == 1}
    text: dict[int, str] = {}
    lines: list[str] = []
    for eclass, node in nodes.items():
        term = _atom(egraph.ops[node])
        if kids := children[eclass]:
            term = f"({term} {' '.join(text[kid] for kid in kids)})"
        if eclass not in only_roots and (len(term) > _WIDTH or (kids and uses[eclass] > 1)):
            name = f"%{len(lines) + 1}"
            lines.append(f"{name} = {term}")
            term = name
        text[eclass] = term
    lines += (f"root {_atom(egraph.class_ids[root])} = {text[root]}" for root in roots)
    return "\n".join(lines)


def _atom(text: str) -> str:
    return text if text.isprintable() and _PLAIN.fullmatch(text) else orjson.dumps(text).decode()
