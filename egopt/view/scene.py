"""An e-graph and a choice in it, as the flat lists that the page's script reads."""

import heapq
from collections import defaultdict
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
        "pick": completed(egraph, selected),
        "maker": makers,
        "start": start,
        "texts": list(texts),
    }


def printable(text: str) -> str:
    """Control characters and lone surrogates are spelled out, so no name can hide another."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def completed(egraph: EGraph, selected: Sequence[int]) -> list[int]:
    """The choice, and in each other class the e-node that adds least to it, counted as a tree.

    An alternative is priced with these. A class with no finite term gets -1.
    """
    pick = [int(node) for node in selected]
    owners, costs = egraph.node_class.tolist(), egraph.node_cost.tolist()
    starts, children = egraph.child_start.tolist(), egraph.children.tolist()
    users: dict[int, list[int]] = defaultdict(list)
    lacking: dict[int, set[int]] = {}
    ready: list[tuple[float, int]] = []
    for node, barred in enumerate(egraph.subsumed.tolist()):
        if barred or pick[owners[node]] >= 0:
            continue
        lacking[node] = {kid for kid in children[starts[node] : starts[node + 1]] if pick[kid] < 0}
        for kid in lacking[node]:
            users[kid].append(node)
        if not lacking[node]:
            heapq.heappush(ready, (costs[node], node))
    while ready:
        cost, node = heapq.heappop(ready)
        eclass = owners[node]
        if pick[eclass] >= 0:
            continue
        pick[eclass] = node
        for user in users[eclass]:
            lacking[user].remove(eclass)
            costs[user] += cost
            if not lacking[user]:
                heapq.heappush(ready, (costs[user], user))
    return pick
