"""The price of a tensor node, in nanoseconds. docs/onnx.md gives the method behind the figures."""

from collections.abc import Sequence
from dataclasses import dataclass

from egopt.ir.graph import Attrs
from egopt.tensor.facts import Tensor
from egopt.tensor.ops import OPS
from egopt.tensor.values import UNDECIDED

# These hand on their operand's memory, or never touch it.
_NO_TRAFFIC = frozenset(
    {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "View", "Shape", "Size"}
)
# These read only what they write.
_PICKING = frozenset({"Slice", "Window", "Gather", "GatherElements", "GatherND"})
_UNKNOWN_WORK = 16


@dataclass(frozen=True)
class Prices:
    node: float
    byte: float
    step: float
    stored_byte: float


PRICES = {
    "cpu": Prices(node=3000, byte=0.012, step=0.05, stored_byte=2),
    "gpu": Prices(node=8000, byte=0.001, step=0.0004, stored_byte=2),
}


def run_time(
    prices: Prices, op: str, attrs: Attrs, operands: Sequence[Tensor], fact: Tensor
) -> float:
    """What a node costs beyond its fixed price: bytes moved and arithmetic."""
    if op in _NO_TRAFFIC:
        return 0.0
    written = fact.typical_bytes()
    read = written if op in _PICKING else sum(x.typical_bytes() for x in operands)
    work = _UNKNOWN_WORK * fact.typical_size()
    if op in OPS:
        try:
            work = _steps(op, attrs, operands, fact)
        except UNDECIDED:
            work = _UNKNOWN_WORK * fact.typical_size()
    return prices.byte * (read + written) + prices.step * work


def _steps(op: str, attrs: Attrs, operands: Sequence[Tensor], fact: Tensor) -> float:
    definition = OPS[op]
    if op == "Transpose":
        keeps_rows = attrs[0] and attrs[0][-1] == len(attrs[0]) - 1
        return fact.typical_size() * (1 if keeps_rows else 5)
    work = definition.work
    each: float = definition.apply(work, operands, attrs) if callable(work) else work
    return each * (operands[0] if op.startswith("Reduce") else fact).typical_size()
