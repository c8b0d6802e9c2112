"""The shapes of real models: deep, with fused nodes and with subgraphs that many layers share."""

import math

import pytest

from egopt import EGraph, Extraction, Node, extract


class Builder:
    """The first node of each class makes up the input program."""

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.start: dict[str, str] = {}

    def add(self, cost: float, *children: str, to: str | None = None) -> str:
        name = str(len(self.nodes))
        self.nodes[name] = Node("op", to or name, children, cost)
        self.start.setdefault(to or name, name)
        return to or name

    def chain(self, length: int, below: str, *others: str) -> str:
        for _ in range(length):
            below = self.add(1, below, *others)
        return below

    def dag_costs(self, root: str) -> set[float]:
        egraph = EGraph.from_nodes(self.nodes, [root])
        return {extract(egraph, start=start).dag for start in (None, self.start)}


LAYERS = 300


def test_a_fused_node_replaces_a_long_pattern() -> None:
    build = Builder()
    x = build.add(0)
    for _ in range(LAYERS):
        out = build.chain(20, x, x)
        build.add(19.5, x, to=out)
        x = build.add(1, out, x)
    assert build.dag_costs(x) == {LAYERS * 20.5}


@pytest.mark.parametrize("depth", [1, 12])
def test_a_shared_subgraph_goes_only_when_all_its_users_switch(depth: int) -> None:
    """Two masks: leaving the first pays for its dearer fused nodes, and the second does not."""
    build = Builder()
    x = build.add(0)
    masks = [build.add(cost, build.add(1)) for cost in (LAYERS, LAYERS / 4)]
    for _ in range(LAYERS):
        scores = build.chain(2, x)
        first = build.chain(depth, build.add(1, scores, masks[0]))
        build.add(depth + 3.5, x, to=first)
        second = build.chain(depth, build.add(1, first, masks[1]))
        build.add(depth + 1.5, first, to=second)
        x = build.add(1, second, x)
    assert build.dag_costs(x) == {LAYERS * (2 * depth + 5.5) + LAYERS / 4 + 1}


@pytest.mark.parametrize("between", [0, 3])
@pytest.mark.parametrize("table_cost", [LAYERS * 0.9, LAYERS * 1.1])
def test_a_new_shared_node_pays_only_with_many_users(between: int, table_cost: float) -> None:
    build = Builder()
    x, table = build.add(0), build.add(table_cost)
    for _ in range(LAYERS):
        out = build.chain(6, x)
        build.add(5 - between, x, build.chain(between, table, x), to=out)
        unwilling = build.add(1, out, x)
        x = build.add(50, out, table, to=unwilling)
    assert build.dag_costs(x) == {LAYERS * 6 + min(table_cost, LAYERS)}


def test_one_shared_table_gives_way_to_another() -> None:
    build = Builder()
    x, old, new = build.add(0), build.add(100), build.add(60)
    for _ in range(LAYERS):
        out = build.add(1, build.add(1, x, old), build.add(1, x, old))
        build.add(3.125, x, new, to=out)
        x = build.add(1, out, x)
    assert build.dag_costs(x) == {LAYERS * 4.125 + 60}


def test_three_products_merge_in_every_layer() -> None:
    build = Builder()
    x = build.add(0)
    for _ in range(LAYERS):
        merged = build.add(25, x)
        heads = [build.add(1, merged, to=build.add(10, x)) for _ in range(3)]
        x = build.add(1, x, *heads)
    assert build.dag_costs(x) == {LAYERS * 29}


def test_a_chain_deeper_than_any_stack() -> None:
    build = Builder()
    x = build.add(1)
    for _ in range(25_000):
        below, x = x, build.add(2, x)
        build.add(1, below, to=x)
        build.add(1, build.add(1, x), to=x)  # a transpose and its inverse
    assert build.dag_costs(x) == {25_001}


def test_trees_are_ranked_where_floats_cannot() -> None:
    """Two ladders whose tree costs differ by one, far past the largest float."""
    build = Builder()
    x = build.add(1)
    for _ in range(3000):
        below, x = x, build.add(2, x, x)
        build.add(1, below, below, to=x)
    dearer, cheaper = build.add(2, x), build.add(1, x)
    root = build.add(0, cheaper, to=build.add(0, dearer))
    egraph = EGraph.from_nodes(build.nodes, [root])
    for extractor in ("tree", "dag"):
        best = extract(egraph, extractor, start=Extraction(egraph, build.start))
        assert (best.dag, best.tree) == (3002, math.inf)
