"""Optimizing a model: its main graph first, then the bodies that are left in it, level by level."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf

import numpy as np

from egopt.formats.bodies import optimize_bodies
from egopt.formats.onnx.declaring import (
    declare_outputs,
    declare_values,
    misleads_inference,
    name_nodes,
)
from egopt.formats.onnx.hidden_shapes import hidden_shapes
from egopt.formats.onnx.inference import declared_input
from egopt.formats.onnx.lifting import FOREIGN, Foreign, build_scope
from egopt.formats.onnx.lowering import Choice, emit_graph
from egopt.formats.onnx.messages import GraphProto, ModelProto
from egopt.formats.onnx.model import Model, all_nodes, bodies, copy_except, nested_nodes, op_name
from egopt.formats.onnx.preparing import prepare
from egopt.formats.onnx.pricing import Pricing
from egopt.formats.onnx.semantics import OnnxSemantics, Setting
from egopt.formats.onnx.undeclared import undeclared_ops
from egopt.formats.onnx.vocabulary import vocabulary_of
from egopt.formats.onnx.workloads import read_typical, workloads_of
from egopt.ir.graph import Graph
from egopt.ir.listing import Naming
from egopt.ir.vocabulary import FOLDING
from egopt.options import Options
from egopt.pipeline import Outcome, Pipeline
from egopt.report import Report
from egopt.targets import resolve_target
from egopt.targets.target import Call
from egopt.tensor.facts import Tensor
from egopt.tensor.ops import OPS
from egopt.tensor.vocabulary import TENSOR

_UNROLLED = re.compile("Sequence|Optional|Loop|Scan")


@dataclass
class _Body:
    name: str
    proto: GraphProto
    inputs: Mapping[str, Tensor]
    captures: Sequence[str]
    results: list[Choice]
    setting: Setting
    pipeline: Pipeline
    taken: dict[tuple[int, ...], bool] = field(default_factory=dict)
    unrolled: Counter[str] = field(default_factory=Counter)

    def lift(
        self, decided: Mapping[tuple[int, ...], np.generic]
    ) -> tuple[Graph, Mapping[tuple[int, ...], int]]:
        self.taken |= {path: bool(condition) for path, condition in decided.items()}
        self.scope = build_scope(self.setting.model, self.proto, self.captures, self.taken)
        if any(
            op == FOREIGN and _UNROLLED.search(repr(*attrs))
            for op, attrs, _ in self.scope.graph.nodes
        ):
            from egopt.formats.onnx.unrolling import Unroller

            semantics = partial(OnnxSemantics, self.setting, inputs=self.inputs)
            skip = self.pipeline.options.skip
            unroller = Unroller(self.setting.model, self.proto, self.taken, semantics, skip)
            self.scope, self.unrolled = unroller.run(self.captures), unroller.matches
        return self.scope.graph, self.scope.branches

    def semantics(self) -> OnnxSemantics:
        self.meaning = OnnxSemantics(self.setting, self.scope, self.inputs)
        return self.meaning

    def lower(self, outcome: Outcome[Tensor]) -> Outcome[Tensor]:
        self.pipeline.add_cost(outcome.input_cost, outcome.cost)
        self.pipeline.report.matches.update(self.unrolled)
        for note in hidden_shapes(outcome.best.graph, outcome.best.facts):
            self.pipeline.report.warn(note)
        fusions = self.meaning.pricing.target.fusions
        self.choice = Choice(self.scope, outcome.best, self.setting.model.opset, fusions)
        self.results.append(self.choice)
        given = {name: node for node, name in self.scope.names.items()}
        outcome.naming = Naming(self.scope.graph, given, self.choice.values)
        return outcome

    def inner(self) -> Iterator["_Body"]:
        best = self.choice.best
        for at, (op, attrs, args) in enumerate(best.graph.nodes):
            for index, body in enumerate(bodies(Foreign.of(attrs).proto) if op == FOREIGN else ()):
                owner = Foreign.of(attrs)
                inputs = self.meaning.body_inputs(owner, body, [best.facts[a] for a in args])
                name = f"{self.name}.{owner}{at}.{index}"
                results = self.choice.bodies.setdefault(at, [])
                yield _Body(
                    name, body, inputs, owner.captures, results, self.setting, self.pipeline
                )


def optimize_model(given: Model, pipeline: Pipeline) -> Model:
    options = pipeline.options
    target = resolve_target(options.target)
    with pipeline.report.phase("prepare"):
        typical = read_typical(given, options)
        model = prepare(given, options, pipeline.report)
        if target.device:
            from egopt.formats.onnx import fitting

            if pipeline.math(TENSOR) != "exact":
                model = fitting.opened(model, target.device, pipeline.report)
        vocabulary, fuser = vocabulary_of(target), None
        model = replace(model, pure_ops=undeclared_ops(pipeline.rules(vocabulary)))
        if options.fuse:
            from egopt.formats.onnx.fusing import Fuser

            fuser = Fuser(model, pipeline)
            model = fuser.model
    graph = model.proto.graph
    pricing = Pricing(
        target, model.opset, options.costs, workloads_of(typical, graph), bool(typical)
    )
    exact, folding = pipeline.math(TENSOR) == "exact", FOLDING not in options.skip
    setting = Setting(model, exact, folding, pricing=pricing)
    inputs = {value.name: declared_input(value) for value in graph.input}
    top = _Body(graph.name or "main", graph, inputs, (), [], setting, pipeline)
    optimize_bodies(
        [top],
        lambda level: [inner for body in level for inner in body.inner()],
        pipeline,
        vocabulary,
        without=() if model.opset >= OPS["Attention"].spelling.since else ("heads",),
        commit=fuser.with_calls if fuser else None,
    )
    unchanged = _tune(given, top) if options.tune else None
    pipeline.report.details["estimated"] = _estimates(top, unchanged is not None)
    with pipeline.report.phase("rebuild"):
        result = unchanged or _emitted(model, top.choice, options)
        if fuser:
            fuser.finish(result)
        if target.device:
            fitting.require_fit(result, target.device, fuser.wanted if fuser else (), pipeline)
    avoided = {name for name, cost in options.costs.items() if cost == inf}
    for name in sorted(avoided and avoided & set(map(op_name, all_nodes(result.proto)))):
        pipeline.report.warn(f"--cost {name}=inf: no rule replaces every {name}, so some stay")
    return result


def _emitted(model: Model, main: Choice, options: Options) -> Model:
    result = replace(model, proto=ModelProto(), weights=list(model.weights))
    copy_except(model.proto, result.proto, "graph")
    emit_graph(main, result, result.proto.graph)
    name_nodes(result.proto.graph)
    may_declare = not misleads_inference(result)
    declare_outputs(result.proto.graph, main, extents=may_declare)
    if options.value_info and may_declare:
        declare_values(result)
    if result.proto.ir_version < 4 and _has_constants(result.proto.graph):
        result.proto.ir_version = 4
    return result


def _tune(given: Model, top: _Body) -> Model | None:
    """Replace the main graph's choice by the fastest. If that is the input itself, return it."""
    from egopt.formats.onnx.cases import Inputs
    from egopt.formats.onnx.tuning import tune

    pipeline, options, model = top.pipeline, top.pipeline.options, top.setting.model
    first = pipeline.outcomes[top.name]
    inner = {first.best.equals[at]: choices for at, choices in top.choice.bodies.items()}

    def choice_of(outcome: Outcome[Tensor]) -> Choice:
        kept = {at: inner[old] for at, old in enumerate(outcome.best.equals) if old in inner}
        return replace(top.choice, best=outcome.best, bodies=kept, values={})

    def build(outcome: Outcome[Tensor]) -> Model | None:
        choice, nodes = choice_of(outcome), enumerate(outcome.best.graph.nodes)
        owners = {
            at for at, (op, attrs, _) in nodes if op == FOREIGN and bodies(Foreign.of(attrs).proto)
        }
        return _emitted(model, choice, options) if owners == choice.bodies.keys() else None

    plain = model if options.lower else prepare(given, replace(options, opset=None), Report())
    prices = map(top.meaning.pricing.price, top.meaning.calls)
    is_bound = options.fuse or pipeline.report.matches["open-functions"]
    may_stay = not is_bound and all(price[0] < inf for price in prices)
    with pipeline.report.phase("tune"):
        best = tune(Inputs(given, options), plain, first, build, may_stay, pipeline)
    pipeline.add_cost(0, (best.cost if best else first.input_cost) - first.cost)
    if best is None:
        pipeline.report.warn(
            "--tune found nothing as fast as the input, so that is what is written"
        )
        return plain
    top.choice = replace(choice_of(best), values=top.choice.values)
    pipeline.outcomes[top.name] = replace(best, naming=first.naming)
    return None


def _has_constants(main: GraphProto) -> bool:
    """Before IR version 4, every initializer had to be an input."""
    graphs = (main, *(body for node in nested_nodes(main.node) for body in bodies(node)))
    return any(
        {tensor.name for tensor in graph.initializer} - {value.name for value in graph.input}
        for graph in graphs
    )


def _estimates(main: _Body, is_unchanged: bool) -> list[dict[str, object]]:
    """The seconds that the main graph takes in each workload, as the cost model has it."""
    pricing, best = main.meaning.pricing, main.choice.best
    chosen = [
        Call(op, attrs, [best.facts[arg] for arg in args], fact)
        for (op, attrs, args), fact in zip(best.graph.nodes, best.facts)
    ]
    before = pricing.totals(main.meaning.calls)
    rows = zip(pricing.workloads, before, before if is_unchanged else pricing.totals(chosen))
    return [{"workload": w.label, "before": old / 1e9, "after": new / 1e9} for w, old, new in rows]
