"""The text of a graph, as `str(graph)` gives it, read back."""

import ast
import json
import re
from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import dataclass, field

from egopt.errors import EgoptError
from egopt.ir.graph import Graph, Operation

_STRING = r'"(?:[^"\\]|\\.)*"' + r"|b?'(?:[^'\\]|\\.)*'"
_TOKEN = re.compile(rf"""%[\w.]+\s*=|[()]|{_STRING}|;.*|[^\s()"';]+|\S""")


@dataclass
class _Term:
    op: str
    start: int
    operands: list[int] = field(default_factory=list)
    attrs: list[Hashable] = field(default_factory=list)


def parse_graph(
    text: str, ops: Collection[str], check: Callable[[Operation], None] = lambda node: None
) -> Graph:
    """`check` raises an `EgoptError` for a node that does not fit its op."""

    def error(at: int, cause: str) -> EgoptError:
        return EgoptError(f"line {1 + text.count(chr(10), 0, at)} of the graph: {cause}")

    graph, stack, names = Graph(), list[_Term](), dict[str, int]()
    tokens = (token for token in _TOKEN.finditer(text) if token[0][0] != ";")
    name = None
    for token in tokens:
        word, at = token[0], token.start()
        if word[0] == "%" and word[-1] == "=" and not stack and name is None:
            if (name := word[:-1].rstrip()) in names:
                raise error(at, f"{name} is defined twice")
            continue
        if word == "(" and (head := next(tokens, token))[0] in ops:
            stack.append(_Term(head[0], at))
            continue
        if word == ")" and stack:
            term = stack.pop()
            value = graph.add(term.op, *term.operands, attrs=term.attrs)
            try:
                check(graph.nodes[value])
            except EgoptError as misfit:
                raise error(term.start, str(misfit)) from None
        elif word in names:
            value = names[word]
        else:
            spelled = text[at : _end_of_tuple(head, tokens)] if word == "(" else word
            try:
                attr = _attribute(spelled)
                stack[-1].attrs.append(attr)
                continue
            except (ValueError, SyntaxError, TypeError, IndexError, RecursionError, MemoryError):
                if word == "(" and head[0] != "(":
                    raise error(at, f'"{head[0]}" is no op; the ops are {", ".join(ops)}') from None
                what = "term, %name or attribute" if stack else "term or %name"
                raise error(at, f"{spelled[:40]} is no {what}") from None
        if stack and stack[-1].attrs:
            raise error(at, f"the operands of {stack[-1].op} must come before its attributes")
        if stack:
            stack[-1].operands.append(value)
        elif name is None:
            graph.roots.append(value)
        else:
            names[name], name = value, None
    if stack:
        raise error(stack[-1].start, "this ( is never closed")
    if name is not None or not graph.roots:
        raise error(len(text), "a term is missing")
    return graph


def _end_of_tuple(token: re.Match[str], rest: Iterator[re.Match[str]]) -> int:
    """`token` is the first one inside it."""
    depth = 1
    while (depth := depth + (token[0] == "(") - (token[0] == ")")) and (after := next(rest, None)):
        token = after
    return token.end()


def _attribute(text: str) -> Hashable:
    if text[0] == '"' or text in ("true", "false"):
        value: Hashable = json.loads(text)
    else:
        value = float(text) if text in ("inf", "-inf", "nan") else ast.literal_eval(text)
    hash(value)
    return value
