import math
from typing import Any

import numpy as np
import orjson
import pytest

from egopt import EgoptError, EGraph, Node

ARRAYS: dict[str, Any] = {
    "node_class": [0, 1, 1],
    "node_cost": [1, 2, 3],
    "child_start": [0, 0, 2, 2],
    "children": [0, 0],
    "roots": [1],
}


def test_arrays_become_egraph_serialize() -> None:
    egraph = EGraph.from_arrays(
        **ARRAYS, ops="xfy", subsumed=[0, 0, 1], class_data={1: {"type": "i32"}}
    )
    assert orjson.loads(egraph.to_json()) == {
        "nodes": {
            "0.0": {"op": "x", "children": [], "eclass": "0", "cost": 1},
            "1.0": {"op": "f", "children": ["0.0", "0.0"], "eclass": "1", "cost": 2},
            "1.1": {"op": "y", "children": [], "eclass": "1", "cost": 3, "subsumed": True},
        },
        "root_eclasses": ["1"],
        "class_data": {"1": {"type": "i32"}},
    }


def test_the_arrays_cannot_change_under_the_kernels() -> None:
    children = np.zeros(2, np.int32)
    egraph = EGraph.from_arrays(**ARRAYS | {"children": children})
    children[0] = 99
    assert egraph.children_of(1) == [0, 0]
    with pytest.raises(ValueError, match="read-only"):
        egraph.children[0] = 99


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"children": [0, 2]}, "children holds 2"),
        ({"roots": [-1]}, "roots holds -1"),
        ({"roots": [0.5]}, "roots must be a flat list of integers"),
        ({"child_start": [0, 0, 2]}, "child_start must be 4 offsets from 0 to 2"),
        ({"child_start": [0, 2, 1, 2]}, "must not decrease"),
        ({"node_class": [1, 1, 1]}, 'class "0" is a child but has no node'),
        ({"node_cost": [1, 2]}, "2 costs for 3 nodes"),
        ({"node_cost": [1, math.nan, 1]}, 'node "1.0" has cost nan'),
        ({"node_cost": [1, "dear", 1]}, "the costs must be numbers"),
        ({"node_ids": ["a", "b", "a"]}, "node_ids holds an id twice"),
        ({"ops": ["a"]}, "ops has 1 entries for 3 nodes"),
        ({"class_data": {5: {}}}, "class_data must be keyed by class indices"),
    ],
)
def test_bad_arrays_are_refused(change: dict[str, Any], message: str) -> None:
    with pytest.raises(EgoptError, match=message):
        EGraph.from_arrays(**ARRAYS | change)


def test_unknown_ids_are_named() -> None:
    with pytest.raises(EgoptError, match='node "n" has child "b", which is no class'):
        EGraph.from_nodes({"n": Node("f", "a", ["b"])}, ["a"])
    with pytest.raises(EgoptError, match='the roots include "7", which is no class'):
        EGraph.from_arrays(**ARRAYS).with_roots(["7"])
