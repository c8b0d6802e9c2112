"""A checked choice of nodes, and what it costs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from egopt.egraph.egraph import EGraph, Indices, Node
from egopt.errors import EgoptError
from egopt.extraction._choice import evaluate

Choice = ArrayLike | Mapping[str, str]


class Extraction:
    """One node for each class that the roots reach, with no cycle.

    `choice` maps class ids to node ids, or is an array from class index to node index.
    Anything that is not a finite term for every root raises `EgoptError`.

    Attributes:
        selected: the node index for each class, or -1 where the class is not used.
        order: the used classes, children first.
        dag: the cost with each used class counted once.
        tree: the cost of the roots written out as trees; infinity if no float holds it.
        lower_bound: a proved bound on the DAG cost of every choice, or None.
        optimal: whether `dag` is proved minimal.
        interrupted: whether Ctrl-C cut the search short.
    """

    def __init__(self, egraph: EGraph, choice: Choice) -> None:
        self.egraph = egraph
        self.selected, self.order, self.dag, self.tree = evaluate(egraph, _array(egraph, choice))
        self.selected.flags.writeable = self.order.flags.writeable = False
        self.lower_bound: float | None = None
        self.optimal = False
        self.interrupted = False

    @cached_property
    def choices(self) -> dict[str, str]:
        """Class id to node id, for the used classes."""
        classes, nodes = self.egraph.class_ids, self.egraph.node_ids
        used = np.sort(self.order)
        return {classes[c]: nodes[n] for c, n in zip(used.tolist(), self.selected[used].tolist())}

    def walk(self) -> Iterator[Node]:
        """The chosen nodes, each once and after its children."""
        return map(self.egraph.node, self.selected[self.order].tolist())

    def terms(self) -> str:
        """The roots' terms as S-expressions. A shared subterm is printed once, under a name."""
        from egopt.extraction.terms import format_terms

        return format_terms(self.egraph, self.selected, self.order)

    def __repr__(self) -> str:
        return (
            f"<Extraction dag={self.dag} tree={self.tree} lower_bound={self.lower_bound} "
            f"optimal={self.optimal}>"
        )


def _array(egraph: EGraph, choice: Choice) -> Indices:
    if isinstance(choice, Mapping):
        return _by_ids(egraph, choice)
    try:
        array = np.asarray(choice)
    except ValueError:  # a ragged list
        array = np.asarray(None)
    if array.shape != (egraph.class_count,) or (array.size and array.dtype.kind not in "iu"):
        raise EgoptError(
            f"a choice must hold a node index for each of {egraph.class_count} classes"
        )
    if array.dtype != np.int32:
        array = array.astype(np.int64).clip(-(2**31), 2**31 - 1)
    return np.ascontiguousarray(array, np.int32)


def _by_ids(egraph: EGraph, choice: Mapping[str, str]) -> Indices:
    classes = {name: index for index, name in enumerate(egraph.class_ids)}
    nodes = {name: index for index, name in enumerate(egraph.node_ids)}
    array = np.full(egraph.class_count, -1, np.int32)
    for eclass, node in choice.items():
        if str(eclass) not in classes:
            raise EgoptError(f'the choice names "{eclass}", which is no class')
        if str(node) not in nodes:
            raise EgoptError(f'the choice gives class "{eclass}" "{node}", which is no node')
        array[classes[str(eclass)]] = nodes[str(node)]
    return array
