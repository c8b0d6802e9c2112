"""`--fuse`: calling the user's functions wherever the model computes them.

A function has no types or shapes, so no rule can rewrite it as a pattern. Its body is therefore
written onto the operands that `resembling.py` suggests, and made equal to the call, which it is by
definition. The call is taken only if the rules then prove that body equal to a value of the model.

This is a round of its own because the calls are no choice: once they are in the graph, no cheaper
fusion of their parts can displace them.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product

from onnx import AttributeProto, GraphProto, NodeProto, helper

from egopt.errors import EgoptError
from egopt.formats.onnx import expanding
from egopt.formats.onnx.calls import body_for
from egopt.formats.onnx.covering import VIEWS, is_call, with_most_calls
from egopt.formats.onnx.definitions import Wanted, wanted_functions
from egopt.formats.onnx.editing import Editor, copied
from egopt.formats.onnx.inference import infer_outputs
from egopt.formats.onnx.lifting import FOREIGN, Foreign, Scope, build_scope
from egopt.formats.onnx.model import STANDARD_DOMAINS, Model, nested_nodes, op_name
from egopt.formats.onnx.resembling import Binding, Search
from egopt.formats.onnx.semantics import OnnxSemantics
from egopt.formats.onnx.vocabulary import vocabulary_for_calls
from egopt.pipeline import Pipeline
from egopt.saturate.egraph import AnalyzedEGraph
from egopt.saturate.pricing import Rebuilt
from egopt.saturate.rules import Rule
from egopt.saturate.runner import saturate
from egopt.tensor import dims
from egopt.tensor.facts import Tensor

_MAKER = "fuse"
# The first IR version whose functions have defaults.
_IR_VERSION = 9
# A model's op is opened if a function has one of the ops that give its parts away.
_OPENED = {
    op: parts.split()
    for ops, parts in [
        ("Gelu", "Erf Tanh"),
        ("LayerNormalization RMSNormalization InstanceNormalization ReduceL2", "Sqrt Pow"),
        ("Softmax LogSoftmax Sigmoid Softplus", "Exp"),
        ("HardSwish HardSigmoid Relu", "Clip Max HardSigmoid"),
        ("Clip", "Max Min"),
        ("Mish", "Tanh"),
        ("Einsum", "MatMul Gemm"),
        ("GlobalAveragePool", "ReduceMean"),
        ("ReduceMean", "ReduceSum"),
        ("Sum", "Add"),
    ]
    for op in ops.split()
}


class Fuser:
    def __init__(self, model: Model, pipeline: Pipeline) -> None:
        self._given, self._pipeline = model, pipeline
        self.wanted = wanted_functions(pipeline.options.fuse, model)
        self._editor = Editor(model).without_facts()
        self._bodies: dict[bytes, tuple[GraphProto, Scope] | None] = {}
        ops = {node.op_type for one in self.wanted.values() for node in one.flat.node}
        self._opened = frozenset(op for op, parts in _OPENED.items() if not ops.isdisjoint(parts))
        # The model with all the functions. `finish` drops those that are not called.
        self.model = copied(model)
        proto = self.model.proto
        proto.ir_version = max(proto.ir_version, _IR_VERSION)
        for function in (one.function for one in self.wanted.values()):
            proto.functions.append(function)
            for entry in (*function.opset_import, helper.make_opsetid(function.domain, 1)):
                known = (*STANDARD_DOMAINS, *(own.domain for own in proto.opset_import))
                proto.opset_import.extend([entry] * (entry.domain not in known))

    def with_calls(self, egraph: AnalyzedEGraph[Tensor]) -> Rebuilt[Tensor] | None:
        """The input's graph with every call that can be proved, if there is one."""
        semantics = egraph.semantics
        assert isinstance(semantics, OnnxSemantics)
        vocabulary = vocabulary_for_calls(semantics.pricing.target, self._opened)
        rules = [rule for rule in self._pipeline.rules(vocabulary) if rule.ruleset != "heads"]

        def run(chosen: Sequence[Rule]) -> None:
            (done,) = saturate([egraph], chosen, vocabulary, self._pipeline.limits)
            self._pipeline.report.stopped(done.stop_reason or "saturated")
            self._pipeline.report.matches.update(done.matches)

        run([rule for rule in rules if rule.ruleset not in vocabulary.closing])
        egraph.maker, egraph.cause = _MAKER, ()
        places = [(one, Search(one.outline, egraph).suggestions()) for one in self.wanted.values()]
        offers = [
            self._offer(one, call, [int(binding[name]) for name in one.flat.input], egraph)
            for one, bindings in places
            for binding in bindings
            for call in _calls(one, binding)
        ]
        if not any(offers):
            return None
        egraph.maker = None
        egraph.rebuild()
        run(rules)
        best = with_most_calls(egraph)
        return best if any(is_call(*node[:2]) for node in best.graph.nodes) else None

    def _offer(
        self, wanted: Wanted, call: NodeProto, operands: list[int], egraph: AnalyzedEGraph[Tensor]
    ) -> bool:
        """Add the call and its body as one value, unless the body cannot take these operands."""
        assert isinstance(egraph.semantics, OnnxSemantics)
        if (written := self._body(wanted, call)) is None:
            return False
        (body, scope), given = written, dict(zip(call.input, operands))
        inputs = {name: egraph.fact(operand) for name, operand in given.items()}
        inner = OnnxSemantics(egraph.semantics.setting, scope, inputs)
        if not _is_well_formed(scope, inner.infer(scope.graph), self.model):
            return False
        egraph.distance = max(egraph.distances[egraph.find(operand)] for operand in operands)
        values: list[int] = []
        for op, attrs, args in scope.graph.nodes:
            is_input, own = op == "Input", [values[arg] for arg in args]
            values.append(given[attrs[0]] if is_input else egraph.add(op, attrs, own))
        steps = [step for step in inner.calls if not step.result.is_fixed]
        whole = egraph.add(
            FOREIGN, (Foreign(call, (), None, definition=body, steps=steps),), operands
        )
        for index, root in enumerate(scope.graph.roots[: len(call.output)]):
            part = whole if len(call.output) == 1 else egraph.add("Get", (index,), [whole])
            egraph.union(part, values[root])
        return True

    def _body(self, wanted: Wanted, call: NodeProto) -> tuple[GraphProto, Scope] | None:
        if (key := call.SerializeToString()) not in self._bodies:
            self._bodies[key] = None
            with suppress(EgoptError):
                body = body_for(call, wanted.flat, self.model.opset, self._editor)
                body.input.extend(map(helper.make_empty_tensor_value_info, call.input))
                body.output.extend(map(helper.make_empty_tensor_value_info, call.output))
                self._bodies[key] = body, build_scope(self.model, body)
        return self._bodies[key]

    def finish(self, result: Model) -> None:
        """Count the calls, and keep only the functions that they need."""
        proto, given = result.proto, self._given.proto
        before, after = (Counter(map(op_name, nested_nodes(p.graph.node))) for p in (given, proto))
        counts = {name: max(after[name] - before[name], 0) for name in self.wanted}
        self._pipeline.report.details["calls"] = counts
        functions = (one.function for one in self.wanted.values())
        expanding.drop_unused(proto, {(f.domain, f.name, f.overload) for f in functions})
        if len(proto.functions) == len(given.functions):
            proto.ir_version = max(given.ir_version, 4)


def _calls(wanted: Wanted, binding: Binding) -> Iterator[NodeProto]:
    """An attribute that the model shows no trace of has its default, or is a factor or a term
    that changes nothing.
    """
    function = wanted.function
    defaults = {one.name: one for one in function.attribute_proto}
    numbers = {
        one.ref_attr_name for one in wanted.outline.attributes.values() if one.type == one.FLOAT
    }
    choices: list[list[AttributeProto]] = []
    for name in (*function.attribute, *defaults):
        if isinstance(found := binding.get(f"@{name}"), bytes):
            choices.append([AttributeProto.FromString(found)])
        else:
            neutral = [helper.make_attribute(name, x) for x in (1.0, 0.0) if name in numbers]
            default = [defaults[name]] if name in defaults else []
            choices.append(default + [one for one in neutral if one not in default])
    for attributes, _ in zip(product(*filter(None, choices)), range(9)):
        call = NodeProto(op_type=function.name, domain=function.domain, attribute=attributes)
        call.input.extend(f"call input {at}" for at in range(len(function.input)))
        call.output.extend(f"call output {at}" for at in range(len(function.output)))
        if function.overload:
            call.overload = function.overload
        yield call


def _is_well_formed(scope: Scope, facts: Sequence[Tensor], model: Model) -> bool:
    """Rules take it for granted that a node runs, and would prove a Gemm of three axes a MatMul."""
    for at, node in scope.sources.items():
        op, _, args = scope.graph.nodes[at]
        operands = [facts[arg] for arg in args]
        if not isinstance(node, NodeProto) or node.domain not in STANDARD_DOMAINS:
            continue
        if infer_outputs(model, node, operands) is None:
            return False
        if op in (*VIEWS, "Transpose", "Gemm"):
            x, y = operands[0].shape, facts[at].shape
            if x is None or y is None or (op in VIEWS and dims.product(x) != dims.product(y)):
                return False
    return True
