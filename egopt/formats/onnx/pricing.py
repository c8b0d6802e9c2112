"""What a node of an ONNX model costs on a target: its time in each workload, and its bytes."""

from collections.abc import Hashable, Mapping, Sequence
from math import inf, prod

from egopt.formats.onnx.lifting import FOREIGN, Foreign
from egopt.formats.onnx.operators import can_spell, onnx_name
from egopt.sums import plain_sum
from egopt.targets.target import Call, Target
from egopt.tensor.composites import Value
from egopt.tensor.constants import Derived, DType
from egopt.tensor.dims import Atom, Dim, Poly
from egopt.tensor.facts import ABSENT
from egopt.tensor.likeness import Likeness
from egopt.tensor.ops import OPS
from egopt.tensor.workloads import Workload

# What a file spends on a tensor beside its elements, and on a node at the least.
_TENSOR_BYTES = _NODE_BYTES = 24
# By how much a graph may grow on its way out.
SPARE_BYTES = 256
# The bytes and the nanoseconds that may go into replacing a node that the target lacks.
_TO_REPLACE = 4096, 1e12
_FREE = ("Input", "Absent", "Get")
# Many converters lack these, so each may give way to so many more small nodes.
_SHUNNED = dict.fromkeys(("ScatterND", "ScatterElements"), 8)


def _runs(call: Call) -> bool:
    """Runtimes compute what depends on constants alone when they load a model."""
    if call.op in _FREE or not call.operands:
        return False
    is_folded = all(x.const is not None or x is ABSENT for x in call.operands)
    return not is_folded or call.op == FOREIGN or call.op.endswith("DequantizeLinear")


class Pricing:
    """The cost is the mean time over the workloads, each of which counts alike in proportion to
    the input's time on it, plus the target's small prices for nodes and stored bytes.
    """

    def __init__(
        self,
        target: Target,
        opset: int,
        costs: Mapping[str, float],
        workloads: list[Workload],
        are_given: bool = False,
    ) -> None:
        self.target, self.opset, self.workloads = target, opset, workloads
        self._costs = {**dict(target.device.costs if target.device else ()), **costs}
        self._are_given = are_given
        self._weights: list[float] = []
        # The input needs these kernels already, so its runtime has them.
        self._kernels: set[tuple[str, DType | None]] = set()
        self._likeness = Likeness().__getitem__
        self._known_times: dict[Hashable, list[float]] = {}
        self._known_prices: dict[Hashable, tuple[float, ...]] = {}

    def take_in(self, calls: Sequence[Call], equalities: Mapping[Atom, Dim]) -> None:
        """Learn from the nodes of an input graph. The main graph comes first."""
        self._kernels.update((call.op, call.dtype) for call in calls if call.operands)
        self._known_prices.clear()
        if self._weights:
            return
        if self._are_given:
            self.workloads = [workload.under(equalities) for workload in self.workloads]
        else:
            shapes = {call.result.shape or () for call in calls}
            derived = {dim for shape in shapes for dim in shape if isinstance(dim, Poly)}
            self.workloads = [w.lengthened(derived, n) for w, n in zip(self.workloads, (2, 8, 2))]
        totals = [max(total, 1) for total in self.totals(calls)]
        mean = prod(total ** (1 / len(totals)) for total in totals)
        self._weights = [mean / total / len(totals) for total in totals]

    def totals(self, calls: Sequence[Call]) -> list[float]:
        """The nanoseconds that a graph takes in each workload."""
        rows = [self._times(call) for call in calls if _runs(call)]
        return [plain_sum(row[at] for row in rows) for at in range(len(self.workloads))]

    def price(self, call: Call) -> tuple[float, ...]:
        """The cost; the bytes in the file; and the time in each workload."""
        if not call.operands:
            return self._price(call)
        if (price := self._known_prices.get(key := self._key(call))) is None:
            price = self._known_prices[key] = self._price(call)
        return price

    def _key(self, call: Call) -> Hashable:
        op, attrs, operands, result = call
        return op, attrs, self._likeness(result), *map(self._likeness, operands)

    def _price(self, call: Call) -> tuple[float, ...]:
        prices, count = self.target.prices, len(self.workloads)
        if call.op in _FREE:
            return (0.0,) * (2 + count)
        if call.op == "Const":
            (value,) = call.attrs
            size = value.nbytes + _TENSOR_BYTES
            # Of two constants of one size, the one that is there already is a hair cheaper.
            return prices.stored_byte * size + isinstance(value, Derived), size, *[0.0] * count
        if self._beyond_device(call):  # It has to go, at any price.
            return inf, *[_TO_REPLACE[1]] * (1 + count)
        nodes, own = self._node_count(call), self._costs.get(self._name(call))
        if nodes is None or own == inf:
            return inf, _TO_REPLACE[0], *[_TO_REPLACE[1]] * count
        if own is not None:
            return own, nodes * _NODE_BYTES, *[own] * count
        times = self._times(call)
        # An extra reader of a computed value can keep a runtime from fusing it away.
        late = call.op in ("Shape", "Size") and not call.operands[0].is_input
        time = plain_sum(weight * time for weight, time in zip(self._weights, times))
        loads = times if _runs(call) else [0.0] * count
        if more := _SHUNNED.get(call.op):
            nodes, loads = nodes + more, [load + more * prices.launch for load in loads]
        return nodes * prices.node + late + time, nodes * _NODE_BYTES, *loads

    def refusal(self, call: Call) -> str | None:
        op, since = self._name(call), OPS[call.op].spelling.since
        if self._costs.get(op) == inf:
            return f"{op} is barred by --cost"
        if cause := self._beyond_device(call):
            return f"the device cannot run this {op}, since {cause}"
        if self.opset >= since and self._node_count(call) == 1:
            return None
        if not self.target.has_kernel(call.op, call.dtype, max(since, self.opset)):
            return f"the target has no {op} for {call.dtype}"
        if objection := self.target.objection(call):
            return f"on this target, {objection}"
        return f"{op} needs --opset {since}" if self.opset < since else None

    def _times(self, call: Call) -> list[float]:
        op, attrs, operands, result = call
        if op == FOREIGN and Foreign.of(attrs).steps:
            return self.totals(Foreign.of(attrs).steps)
        if (times := self._known_times.get(key := self._key(call))) is None:
            times = self._known_times[key] = [
                self.target.time(Call(op, attrs, list(map(w.sized, operands)), w.sized(result)))
                for w in self.workloads
            ]
        return times

    def _beyond_device(self, call: Call) -> str | None:
        device = self.target.device
        if device is None:
            return None
        tensors = (*call.operands, call.result, *(call.result.parts or ()))
        rank = max(len(x.shape or ()) for x in tensors)
        # An abstract op is written in parts, which are asked for one by one.
        is_given = (
            OPS[call.op].abstract
            if call.op in OPS
            else Foreign.of(call.attrs).definition is not None
        )
        return device.refusal(self._name(call), rank, is_given)

    def _name(self, call: Call) -> str:
        return repr(*call.attrs) if call.op == FOREIGN else onnx_name(OPS[call.op])

    def _node_count(self, call: Call) -> int | None:
        if call.op == FOREIGN:
            return 1 if self.opset in (Foreign.of(call.attrs).opsets or [self.opset]) else None
        if not can_spell(OPS[call.op], call.attrs, call.operands, self.opset):
            return self._count_parts(call)
        known = (call.op, call.dtype) in self._kernels or (call.op, None) in self._kernels
        if not known and not self.target.has_kernel(call.op, call.dtype, self.opset):
            return None
        return None if self.target.objection(call) else 1

    def _count_parts(self, call: Call) -> int | None:
        parts: list[str] = []

        def make(op: str, *operands: Value, **attrs: object) -> str:
            parts.append(op)
            return op

        if (expand := self.target.fusions.get(call.op)) is None:
            return None
        try:
            expand(make, [""] * len(call.operands), call.operands, call.named)
        except ValueError:
            return None
        usable = (
            OPS[op].spelling.since <= self.opset and self._costs.get(op) != inf for op in parts
        )
        device = self.target.device
        return len(parts) if all(usable) and (not device or all(map(device.has, parts))) else None
