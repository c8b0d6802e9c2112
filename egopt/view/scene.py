"""An e-graph and a choice in it, as the flat lists that the page's script reads."""

from collections.abc import Sequence
from typing import Any

from egopt.egraph import EGraph

# What the page holds for an e-node that no rule made.
FROM_INPUT = -1


def scene(
    name: str,
    egraph: EGraph,
    selected: Sequence[int],
    *,
    makers: Sequence[int] | None = None,
    start: Sequence[int] | None = None,
) -> dict[str, Any]:
    """`makers` has a rule's index for each e-node, and `start` the input's e-node in each class."""
    texts: dict[str, int] = {}

    def number(text: str) -> int:
        return texts.setdefault(printable(text), len(texts))

    data = [egraph.class_data.get(eclass, {}) for eclass in range(egraph.class_count)]
    return {
        "name": printable(name),
        "op": list(map(number, egraph.ops)),
        "eclass": egraph.node_class.tolist(),
        "cost": egraph.node_cost.tolist(),
        "childStart": egraph.child_start.tolist(),
        "children": egraph.children.tolist(),
        "subsumed": egraph.subsumed.nonzero()[0].tolist(),
        "roots": list(dict.fromkeys(egraph.roots.tolist())),
        "ids": list(map(printable, egraph.class_ids)),
        "type": [number(str(facts.get("type", ""))) for facts in data],
        "variable": [number(str(facts.get("let", ""))) for facts in data],
        "pick": selected,
        "maker": makers,
        "start": start,
        "texts": list(texts),
    }


def printable(text: str) -> str:
    """Control characters and lone surrogates are spelled out, so no name can hide another."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
