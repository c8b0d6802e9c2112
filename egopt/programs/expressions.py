"""From an e-graph of egglog-python to the extractors, and back to its expressions.

egglog has no public way to reach its declarations and values, so this uses its private state.
"""

import math
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, SupportsFloat, TypeVar, cast

import numpy as np

from egopt.egraph import EGraph
from egopt.egraph.parts import MAX_COST
from egopt.errors import EgoptError
from egopt.extraction import Extraction, extract
from egopt.extraction._tree import finite_classes
from egopt.extraction.names import canonical
from egopt.programs.snapshots import Constructor, Schema, Snapshot
from egopt.programs.values import PRIMITIVE_SORTS, ContainerSort, Typed

if TYPE_CHECKING:
    import egglog

Expr = TypeVar("Expr")


def from_egglog(egraph: "egglog.EGraph", *roots: "egglog.BaseExpr") -> EGraph:
    """The terms of an `egglog.EGraph` with their costs, and these expressions as the roots.

    Without roots, the values of `egraph.let` are taken. A root that the e-graph lacks is added
    to it, as `egraph.extract` would do.
    """
    return _snapshot(egraph, roots).egraph


def extract_egglog(
    egraph: "egglog.EGraph",
    expr: Expr,
    *,
    extractor: str = "dag",
    cost_model: Any = None,
    time_limit: float | None = None,
) -> Expr:
    """The cheapest expression that an `egglog.EGraph` holds for `expr`, a shared part counted once.

    `extractor` and `time_limit` are as in `extract`. `cost_model` is one that `egraph.extract`
    takes, with numbers as costs. A node costs what it says when the children are free.
    """
    extractor = canonical(extractor)
    snapshot = _snapshot(egraph, [expr])
    flat = snapshot.egraph if cost_model is None else _priced(egraph, snapshot, cost_model)
    if not finite_classes(flat)[flat.roots[0]]:
        raise EgoptError(
            "the expression has no finite term: each of its terms has a cycle, or a node that is "
            "subsumed, unextractable or of infinite cost"
        )
    best = extract(flat, extractor, time_limit=time_limit)
    result: Expr = import_module("egglog.runtime").RuntimeExpr.__from_values__(
        egraph.__egg_decls__, _declaration(egraph._state, snapshot, best)
    )
    return result


def _snapshot(egraph: "egglog.EGraph", roots: Sequence[object]) -> Snapshot:
    if "egglog" not in sys.modules or not isinstance(egraph, sys.modules["egglog"].EGraph):
        raise EgoptError(f"expected an egglog.EGraph, but got {type(egraph).__name__}")
    values = [_evaluated(egraph, root) for root in roots]
    return Snapshot(egraph._state.egraph, _schema(egraph._state), values)


def _evaluated(egraph: "egglog.EGraph", root: Any) -> Typed:
    if not hasattr(type(root), "__egg_typed_expr__"):
        raise EgoptError(f"a root must be an egglog expression, not {root!r}")
    egraph._add_decls(root)
    state, typed = egraph._state, root.__egg_typed_expr__
    if type(typed.expr).__name__ == "ValueDecl":
        return state.type_ref_to_egg(typed.tp), state.typed_expr_to_value(typed)
    try:
        sort, value = state.egraph.eval_expr(state.typed_expr_to_egg(typed))
    except import_module("egglog").bindings.EggSmolError as error:
        raise EgoptError(f"egglog cannot evaluate a root: {' '.join(str(error).split())}") from None
    return sort, value


def _schema(state: Any) -> Schema:
    declarations, ops, constructors = state.__egg_decls__, state.op_mapping(), {}
    for name, references in state.egg_fn_to_callable_refs.items():
        for reference in references:
            try:
                declared = declarations.get_callable_decl(reference)
            except KeyError:  # A primitive, such as !=, has no declaration.
                continue
            kind, op = type(declared).__name__, ops.get(name, name)
            # egglog 14 gives a cost table another name where the usual one is taken.
            table = getattr(state, "cost_table_names", {}).get(reference, f"cost_table_{name}")
            if kind == "ConstructorDecl":
                constructors[name] = Constructor(op, declared.cost, declared.unextractable, table)
            elif kind == "ConstantDecl" and declared.type_ref.ident.module != "egglog.builtins":
                is_function = getattr(declared, "merge", None) is not None
                constructors[name] = Constructor(op, None, is_function, table)
    containers = {
        sort: ContainerSort(of.ident.name, [state.type_ref_to_egg(arg) for arg in of.args])
        for sort, of in list(state.egg_sort_to_type_ref.items())
        if of.args
    }
    return Schema(constructors, containers)


def _priced(egraph: "egglog.EGraph", snapshot: Snapshot, model: Any) -> EGraph:
    if type(model).__name__ == "GreedyDagCostModel":
        model = model.base
    if model is import_module("egglog").default_cost_model:  # In egglog 13 it fails on set-cost.
        return snapshot.egraph
    if own := getattr(model, "marginal_cost", None):
        model = lambda egraph, expr, _: own(egraph, expr)  # noqa: E731
    if not callable(model):
        raise EgoptError(f"expected a cost model of egglog's, but got {type(model).__name__}")
    adapter = import_module("egglog.egraph")._CostModel(model, egraph)
    flat, values = snapshot.egraph, snapshot.values
    costs, barred = np.zeros(flat.node_count), flat.subsumed.copy()
    for node in (~barred).nonzero()[0].tolist():
        sort, value = values[int(flat.node_class[node])]
        inputs = [values[child][1] for child in flat.children_of(node)]
        if (table := snapshot.tables[node]) is not None:
            cost = adapter.fold(table, adapter.enode_cost(table, inputs), [0] * len(inputs))
        elif sort in PRIMITIVE_SORTS:
            cost = adapter.base_value_cost(sort, value)
        else:
            cost = adapter.container_cost(sort, value, [0] * len(inputs))
        if not isinstance(cost, SupportsFloat) or cost != cost:
            raise EgoptError(f"the cost model gives {flat.ops[node]} {cost!r}, which is no number")
        barred[node] = cost == math.inf
        if not barred[node] and abs(cast(float, cost)) > MAX_COST:
            raise EgoptError(f"the cost model gives {flat.ops[node]} a cost beyond {MAX_COST:g}")
        costs[node] = 0 if barred[node] else float(cost)
    return EGraph.from_arrays(
        node_class=flat.node_class,
        node_cost=costs,
        child_start=flat.child_start,
        children=flat.children,
        roots=flat.roots,
        subsumed=barred,
    )


def _declaration(state: Any, snapshot: Snapshot, best: Extraction) -> object:
    """Built from the leaves up, so depth costs no stack, and a shared part is one object."""
    decls, flat = import_module("egglog.declarations"), best.egraph
    built: dict[int, object] = {}
    for eclass, node in zip(best.order.tolist(), best.selected[best.order].tolist()):
        sort, value = snapshot.values[eclass]
        of, parts = state.egg_sort_to_type_ref[sort], [built[c] for c in flat.children_of(node)]
        if (table := snapshot.tables[node]) is not None:
            (reference,) = state.egg_fn_to_callable_refs[table]
            is_reversed = state.callable_ref_to_egg(reference)[1]
            expr = decls.CallDecl(reference, tuple(parts[::-1] if is_reversed else parts))
        else:
            expr = state.value_to_expr(of, value)
            expr = _refilled(decls, of, expr, parts) if parts else expr
        built[eclass] = decls.TypedExprDecl(of, expr)
        hash(built[eclass])  # egglog caches it, and would otherwise recurse to the leaves
    return built[int(flat.roots[0])]


def _refilled(decls: Any, of: Any, container: Any, parts: list[object]) -> object:
    """egglog's expression for a container, with the chosen terms as its elements."""
    if of.ident.name == "UnstableFn":
        return decls.PartialCallDecl(decls.CallDecl(container.call.callable, tuple(parts)))
    if of.ident.name != "Map":
        return decls.CallDecl(container.callable, tuple(parts), container.bound_tp_params)
    insert = container.callable
    while container.args:
        container = container.args[0].expr
    for entry in zip(parts[::2], parts[1::2]):
        container = decls.CallDecl(insert, (decls.TypedExprDecl(of, container), *entry))
    return container
