"""Proofs and bounds stay true where huge costs of both signs cancel."""

import pytest

import egopt

HUGE = 1e12
# (class, cost, children) for each node, the roots, and the cheapest DAG.
CASES = [
    (
        [(0, 2, []), (0, 1, [3]), (1, HUGE, [0, 2]), (2, -HUGE, [3]), (2, -3, []), (3, 1, [])],
        [1],
        2,
    ),
    (
        [(0, 2, [2, 3]), (0, HUGE, []), (1, 5, [2, 0]), (2, 2, [3]), (3, 2, []), (3, -HUGE, [0])],
        [1],
        7,
    ),
]


@pytest.mark.parametrize("extractor", ["dag", "exact"])
@pytest.mark.parametrize(("nodes", "roots", "cheapest"), CASES)
def test_no_false_proof(nodes, roots, cheapest, extractor):
    starts = [sum(len(node[2]) for node in nodes[:at]) for at in range(len(nodes) + 1)]
    egraph = egopt.EGraph.from_arrays(
        node_class=[node[0] for node in nodes],
        node_cost=[node[1] for node in nodes],
        child_start=starts,
        children=[child for node in nodes for child in node[2]],
        roots=roots,
    )
    best = egopt.extract(egraph, extractor, time_limit=5)
    assert best.lower_bound <= cheapest <= best.dag
    assert best.dag == cheapest or not best.optimal
