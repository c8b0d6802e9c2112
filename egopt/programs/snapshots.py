"""An e-graph that egglog holds, as one that extractors can use.

egglog's own dump has no roots, ignores `set-cost` and `:unextractable`, and lists the rows of
functions and relations as if they were terms. So the tables that hold terms are read instead.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from egopt.egraph import EGraph
from egopt.egraph.egraph import Indices
from egopt.egraph.labels import GivenLabels
from egopt.extraction._tree import finite_classes
from egopt.programs._numbers import Numbers
from egopt.programs.values import (
    PRIMITIVE_SORTS,
    Containers,
    ContainerSort,
    Egglog,
    Typed,
    Value,
    spelled,
)

if TYPE_CHECKING:
    from egglog.bindings import FrozenFunction


class Constructor(NamedTuple):
    op: str
    cost: int | None
    unextractable: bool
    cost_table: str  # where `set-cost` writes, if there is such a table


class Schema(NamedTuple):
    """What a program has declared, which egglog does not tell."""

    constructors: Mapping[str, Constructor]
    containers: Mapping[str, ContainerSort]


class _Nodes(NamedTuple):
    """A run of nodes, as columns. `children` holds theirs one after another."""

    classes: Indices
    costs: NDArray[np.float64]
    arities: Indices
    barred: NDArray[np.bool_]
    children: Indices


class Snapshot:
    """Without `roots`, the global variables are the roots, or else the classes with no parent.

    Attributes:
        egraph: the result. Its `notes` name the roots that were left out.
        tables: the constructor of each node, or None where that is a built-in value.
    """

    def __init__(self, egglog: Egglog, schema: Schema, roots: Sequence[Typed]) -> None:
        self._egglog, self._schema = egglog, schema
        self._numbers = Numbers()
        self._sorts: dict[str, int] = {}
        self._runs: list[_Nodes] = []
        self._ops: list[str] = []
        self.tables: list[str | None] = []
        self._add([], [], 0, 0, False, [])

        functions = egglog.freeze().functions
        variables = dict(self._variables(functions))
        output_sorts = {name: function.output_sort for name, function in functions.items()}
        for name, constructor in schema.constructors.items():
            if name in functions:
                set_costs = self._set_costs(functions.get(constructor.cost_table))
                self._read_table(name, functions.pop(name), set_costs)
        del functions
        tops = [self._number(*root) for root in roots]
        self._read_containers(Containers(egglog, schema.containers, output_sorts))
        self._read_primitives()
        self.egraph = self._assemble(tops, variables)

    @cached_property
    def values(self) -> list[Typed]:
        """egglog's sort and value for each class."""
        names, sorts = list(self._sorts), self._numbers.sorts().tolist()
        return [(names[sort], value) for sort, value in zip(sorts, self._numbers.values)]

    def _sort(self, name: str) -> int:
        return self._sorts.setdefault(name, len(self._sorts))

    def _number(self, sort: str, value: Value) -> int:
        return self._numbers.of(self._sort(sort), value)

    def _variables(self, functions: Mapping[str, "FrozenFunction"]) -> Iterable[tuple[str, int]]:
        for name, function in functions.items():
            sort = function.output_sort
            is_term = sort not in PRIMITIVE_SORTS and sort not in self._schema.containers
            if function.is_let_binding and is_term and not name.startswith(("@", "$__")):
                for row in function.rows:
                    yield name, self._number(sort, row.output)

    def _set_costs(self, table: "FrozenFunction | None") -> dict[tuple[Value, ...], int]:
        rows = () if table is None else table.rows
        return {tuple(row.inputs): self._egglog.value_to_i64(row.output) for row in rows}

    def _read_table(
        self, name: str, table: "FrozenFunction", set_costs: dict[tuple[Value, ...], int]
    ) -> None:
        op, declared, unextractable, _ = self._schema.constructors[name]
        sorts, output_sort = list(map(self._sort, table.input_sorts)), self._sort(table.output_sort)
        rows, cost = table.rows, 1 if declared is None else declared
        del table  # It holds a copy of every row.
        costs = [set_costs.get(tuple(row.inputs), cost) for row in rows] if set_costs else cost
        inputs, outputs, subsumed = self._numbers.of_rows(rows, sorts, output_sort)
        barred = subsumed | unextractable
        self._add([op] * len(rows), outputs, costs, len(sorts), barred, inputs.ravel(), name)

    def _read_containers(self, containers: Containers) -> None:
        """A container costs only what its elements cost. Those may be containers again."""
        names = {self._sort(name): name for name in self._schema.containers}
        done, values = 0, self._numbers.values
        while len(found := np.isin(sorts := self._numbers.sorts(done), list(names)).nonzero()[0]):
            classes, done = (found + done).tolist(), len(values)
            new = zip(sorts[found].tolist(), classes)
            ops, contents = zip(*(containers.open(names[sort], values[c]) for sort, c in new))
            self._add(
                ops,
                classes,
                0,
                [len(elements or ()) for elements in contents],
                [elements is None for elements in contents],
                [self._number(*element) for elements in contents for element in elements or ()],
            )

    def _read_primitives(self) -> None:
        sorts, values = self._numbers.sorts(), self._numbers.values
        for name in sorted(PRIMITIVE_SORTS & self._sorts.keys()):
            classes = (sorts == self._sorts[name]).nonzero()[0]
            ops = spelled(self._egglog, name, [values[eclass] for eclass in classes.tolist()])
            self._add(ops, classes, 1, 0, False, [])

    def _add(
        self,
        ops: Iterable[str],
        classes: ArrayLike,
        costs: ArrayLike,
        arities: ArrayLike,
        barred: ArrayLike,
        children: ArrayLike,
        table: str | None = None,
    ) -> None:
        """A single cost, arity or flag holds for all these nodes."""
        owners = np.asarray(classes, np.int32)
        size = len(owners)
        columns = np.full(size, costs, float), np.full(size, arities, np.int32)
        flags = np.full(size, barred, np.bool_)
        self._runs.append(_Nodes(owners, *columns, flags, np.asarray(children, np.int32)))
        self._ops += ops
        self.tables += [table] * size

    def _assemble(self, roots: list[int], variables: dict[str, int]) -> EGraph:
        class_sort = self._numbers.sorts()
        emptied = np.ones(len(class_sort), np.bool_)
        for run in self._runs:
            emptied[run.classes] = False
        self._add(["deleted"] * int(emptied.sum()), emptied.nonzero()[0], 0, 0, True, [])
        nodes = _Nodes(*map(np.concatenate, zip(*self._runs)))
        self._runs.clear()
        names = defaultdict(list)
        for name, eclass in sorted(variables.items()):
            names[eclass].append(name)
        labels = _Labels(nodes.classes, self._ops, class_sort, list(self._sorts), dict(names))

        def rooted(tops: ArrayLike, notes: Sequence[str] = ()) -> EGraph:
            arrays = _starts(nodes.arities), nodes.children, np.array(tops, np.int32), nodes.barred
            return EGraph(nodes.classes, nodes.costs, *arrays, len(class_sort), labels, notes)

        if roots:
            return rooted(roots)
        egraph = rooted(list(names) or _parentless(nodes, len(class_sort)))
        finite = finite_classes(egraph)[egraph.roots]
        lost = [
            ", ".join(names.get(c) or [labels.id_of(c)]) for c in egraph.roots[~finite].tolist()
        ]
        notes = [f"{name} has no finite term, so it is no root" for name in lost[:5]]
        if lost[5:]:
            notes.append(f"{len(lost[5:]):,} more roots have no finite term, and are left out")
        if not finite.any():
            notes.append("the e-graph has no roots, so there is nothing to extract")
        return rooted(egraph.roots[finite], notes)


def _starts(arities: Indices) -> Indices:
    return np.concatenate([[0], arities.cumsum()], dtype=np.int32)


def _parentless(nodes: _Nodes, class_count: int) -> Indices:
    is_top = np.ones(class_count, np.bool_)
    is_top[nodes.children[nodes.children != nodes.classes.repeat(nodes.arities)]] = False
    return is_top.nonzero()[0].astype(np.int32)


class _Labels(GivenLabels):
    """Class 7 of the sort Math is "Math-7". Text for each class is made only on demand."""

    def __init__(
        self,
        node_class: Indices,
        ops: list[str],
        class_sort: Indices,
        sorts: list[str],
        variables: dict[int, list[str]],
    ) -> None:
        super().__init__(node_class, len(class_sort), None, None, None, None)
        self.ops, self._class_sort, self._sorts, self._variables = ops, class_sort, sorts, variables

    def id_of(self, eclass: int) -> str:
        return f"{self._sorts[self._class_sort[eclass]]}-{eclass}"

    @cached_property
    def class_ids(self) -> Sequence[str]:
        return [f"{self._sorts[sort]}-{at}" for at, sort in enumerate(self._class_sort.tolist())]

    @cached_property
    def class_data(self) -> Mapping[int, Mapping[str, str]]:
        types = [{"type": sort} for sort in self._sorts]
        data = {at: types[sort] for at, sort in enumerate(self._class_sort.tolist())}
        for eclass, names in self._variables.items():
            data[eclass] = data[eclass] | {"let": ", ".join(names)}
        return data


def side_by_side(egraphs: Sequence[EGraph]) -> EGraph:
    """One e-graph of several that share nothing. Each class id gets the number of its own."""
    if len(egraphs) == 1:
        return egraphs[0]
    offsets = np.cumsum([0, *(egraph.class_count for egraph in egraphs)]).tolist()

    def joined(name: str) -> Indices:
        return np.concatenate([getattr(e, name) + first for e, first in zip(egraphs, offsets)])

    return EGraph.from_arrays(
        node_class=joined("node_class"),
        node_cost=np.concatenate([egraph.node_cost for egraph in egraphs]),
        child_start=_starts(np.concatenate([np.diff(egraph.child_start) for egraph in egraphs])),
        children=joined("children"),
        roots=joined("roots"),
        ops=[op for egraph in egraphs for op in egraph.ops],
        class_ids=[f"{at}:{name}" for at, e in enumerate(egraphs, 1) for name in e.class_ids],
        class_data={
            first + eclass: data
            for egraph, first in zip(egraphs, offsets)
            for eclass, data in egraph.class_data.items()
        },
        subsumed=np.concatenate([egraph.subsumed for egraph in egraphs]),
    )
