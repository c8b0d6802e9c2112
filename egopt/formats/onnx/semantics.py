"""The tensor analysis and cost model, as they apply to one graph of an ONNX model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from types import MappingProxyType

from egopt.formats.onnx import control
from egopt.formats.onnx.folding import folded
from egopt.formats.onnx.hidden_shapes import implied
from egopt.formats.onnx.inference import declared_type, infer_outputs
from egopt.formats.onnx.lifting import FOREIGN, Foreign, Scope, build_scope
from egopt.formats.onnx.messages import GraphProto, TypeProto
from egopt.formats.onnx.model import STANDARD_DOMAINS, Model
from egopt.formats.onnx.operators import onnx_name
from egopt.formats.onnx.pricing import SPARE_BYTES, Pricing
from egopt.ir.graph import Attrs
from egopt.targets.target import Call
from egopt.tensor.demand import mark_read_whole
from egopt.tensor.facts import Tensor, of_constant
from egopt.tensor.ops import OPS
from egopt.tensor.semantics import TensorSemantics

# Each loop reads its body several times, so the shapes in deeper ones are left unknown.
_NESTED_LOOPS = 2


@dataclass
class Setting:
    """What all graphs of one model share."""

    model: Model
    exact: bool
    folding: bool
    numbers: Iterator[int] = field(default_factory=lambda: count(1))
    # None where only facts are wanted.
    pricing: Pricing | None = None


_FUSIONS = (
    *("Attention", "CachedAttention", "RotaryEmbedding", "LayerNormalization", "RMSNormalization"),
    *("Softmax", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "Sigmoid"),
)


class OnnxSemantics(TensorSemantics):
    fusions = MappingProxyType(
        {op: onnx_name(OPS[op]) for op in _FUSIONS} | {"Attend": "Attention"}
    )

    def __init__(self, setting: Setting, scope: Scope, inputs: Mapping[str, Tensor]) -> None:
        own = {name: copy(fact) for name, fact in inputs.items()}
        super().__init__(own, exact=setting.exact, folding=setting.folding, numbers=setting.numbers)
        self.setting = setting
        self.is_strict = bool(setting.pricing and setting.pricing.target.device)
        self._opset = setting.model.opset
        self._scope = scope
        self._declared: dict[str, TypeProto] | None = None
        self._implied: dict[tuple[int, int], Tensor] = {}
        # The nodes of the input, each with its facts.
        self.calls: list[Call] = []
        self._loading = True
        self._loops = 0

    def analyze(self, op: str, attrs: Attrs, operands: Sequence[Tensor]) -> Tensor:
        if op == "Input":
            fact = copy(self.inputs.get(*attrs) or Tensor())
            fact.is_input = True
            return self._named(fact)
        fact = super().analyze(op, attrs, operands)
        if self._loading:
            self.calls.append(Call(op, attrs, operands, fact))
        return fact

    def revise(self) -> bool:
        was_loading, self._loading = self._loading, super().revise()
        if self._loading:
            self.calls = []
        elif was_loading:
            mark_read_whole([(op, xs, y) for op, _, xs, y in self.calls])
            self.pricing.take_in(self.calls, self.equalities)
        return self._loading

    def foreign(self, op: str, attrs: Attrs, operands: Sequence[Tensor]) -> Tensor:
        (foreign,) = attrs
        node = foreign.proto
        if node.op_type == "If" and node.domain in STANDARD_DOMAINS:
            infer = partial(self._results, foreign, operands, self._loops)
            facts = control.of_branches(node, operands[0], infer)
        elif foreign.definition is not None:
            facts = self._results(foreign, operands, self._loops, foreign.definition, operands)
        elif proved := self._of_loop(foreign, operands):
            facts = proved[1]
        else:
            facts = infer_outputs(self.setting.model, node, operands) or [
                self._hidden_fact(foreign, index) for index in range(len(node.output))
            ]
            if all(x.is_fixed for x in operands):
                consts = folded(node, operands, facts, self._opset, self.exact)
                facts = facts if consts is None else list(map(of_constant, consts))
        return facts[0] if len(facts) == 1 else Tensor(parts=tuple(facts))

    def cost(self, op: str, attrs: Attrs, operands: Sequence[Tensor], fact: Tensor) -> float:
        return self.price(op, attrs, operands, fact)[0]

    def price(
        self, op: str, attrs: Attrs, operands: Sequence[Tensor], fact: Tensor
    ) -> Sequence[float]:
        return self.pricing.price(Call(op, attrs, operands, fact))

    def times(
        self, op: str, attrs: Attrs, operands: Sequence[Tensor], fact: Tensor
    ) -> Sequence[float]:
        return self.pricing.totals([Call(op, attrs, operands, fact)])

    def allowances(self) -> Sequence[tuple[float, bool]]:
        """A file stores a repeated node again, but a runtime computes it once."""
        return (SPARE_BYTES, True), *[(0, False)] * len(self.pricing.workloads)

    def refusal(
        self, op: str, attrs: Attrs, operands: Sequence[Tensor], fact: Tensor
    ) -> str | None:
        if op == "Attend":  # Only its mask can keep it from becoming an Attention.
            return "the target's Attention is not known to take this mask"
        return self.pricing.refusal(Call(op, attrs, operands, fact))

    def label(self, op: str, attrs: Attrs) -> str:
        return repr(*attrs) if op == FOREIGN else super().label(op, attrs)

    @property
    def pricing(self) -> Pricing:
        assert self.setting.pricing
        return self.setting.pricing

    def body_inputs(
        self, foreign: Foreign, body: GraphProto, operands: Sequence[Tensor]
    ) -> dict[str, Tensor]:
        """What holds of the inputs and the captures of a body, each time that it runs."""
        proved = self._of_loop(foreign, operands)
        own = proved[0] if proved else [declared_type(value.type) for value in body.input]
        return _inputs(foreign, operands, body, own)

    def _hidden_fact(self, foreign: Foreign, index: int) -> Tensor:
        """The type that the graph declares for a result, and what later ops prove of it."""
        if self._declared is None:
            graph = self._scope.proto
            self._declared = {v.name: v.type for v in (*graph.value_info, *graph.output)}
            self._implied = implied(self._scope.graph)
        fact = copy(self._implied.get((id(foreign), index)) or Tensor())
        declared = declared_type(self._declared.get(foreign.proto.output[index], TypeProto()))
        fact.dtype = fact.dtype if declared.dtype is None else declared.dtype
        return fact

    def _of_loop(
        self, foreign: Foreign, operands: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]] | None:
        node = foreign.proto
        is_loop = node.op_type == "Loop" or (node.op_type == "Scan" and self._opset > 8)
        if is_loop and node.domain in STANDARD_DOMAINS and self._loops < _NESTED_LOOPS:
            with suppress(ValueError, LookupError):
                infer = partial(self._results, foreign, operands, self._loops + 1)
                facts = control.of_loop(node, operands[: len(node.input)], infer)
                return facts if len(facts[1]) == len(node.output) else None
        return None

    def _results(
        self,
        foreign: Foreign,
        operands: Sequence[Tensor],
        loops: int,
        body: GraphProto,
        own: Sequence[Tensor],
    ) -> list[Tensor]:
        scope = build_scope(self.setting.model, body, foreign.captures)
        semantics = OnnxSemantics(self.setting, scope, _inputs(foreign, operands, body, own))
        semantics._loops = loops
        facts = semantics.infer(scope.graph)
        return [facts[root] for root in scope.graph.roots[: len(body.output)]]


def _inputs(
    foreign: Foreign, operands: Sequence[Tensor], body: GraphProto, own: Sequence[Tensor]
) -> dict[str, Tensor]:
    captured = operands[len(operands) - len(foreign.captures) :]
    names = [*foreign.captures, *(value.name for value in body.input)]
    return dict(zip(names, [*captured, *own]))
