"""What egopt must know of a place where models run. The defaults assume no particular runtime."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple, TypeAlias

import numpy as np

from egopt.ir.graph import Attrs
from egopt.tensor.composites import Expansion
from egopt.tensor.constants import BOOL, FLOAT32, INT64, PLAIN, Array, DType
from egopt.tensor.facts import Tensor
from egopt.tensor.ops import OPS
from egopt.tensor.ops.linear import stretched_labels

# What a model takes or gives: a tensor, a sequence, a map, or an optional that is empty.
Datum: TypeAlias = "Array | list[Datum] | dict[int | str, float] | None"
Session = Callable[[Mapping[str, Datum]], list[Datum]]

# The work for each element that an op outside the table is taken to do.
_UNKNOWN_WORK = 16
_MOVERS = frozenset(
    "Identity Reshape Flatten Squeeze Unsqueeze Transpose Slice Split Concat Gather Expand Shape "
    "Cast".split()
)
_ARITHMETIC = frozenset(("Add", "Sub", "Mul", "Neg", "Where"))
# float32 and float16 have every standard op. These are the ones to rely on for other types.
_KERNELS: dict[DType, frozenset[str]] = {
    np.dtype(np.float64): _ARITHMETIC | {"Div", "Reciprocal", "MatMul", "Gemm", "Softmax"},
    np.dtype(np.int32): _ARITHMETIC,
    INT64: _ARITHMETIC,
    BOOL: frozenset(("And", "Or", "Not")),
}
# A device that has one of these ops is taken to have it for indices too.
_ON_INDICES = frozenset(
    "Equal Less Greater Max Min Range Tile GatherElements ConstantOfShape".split()
)


@dataclass(frozen=True)
class Prices:
    """In nanoseconds. docs/targets.md gives the method behind the figures."""

    launch: float
    byte: float
    step: float
    multiply_add: float
    # These are no run time. They make the smaller model win a near tie.
    node: float = 2000
    stored_byte: float = 0.05


class Call(NamedTuple):
    """One node with its facts."""

    op: str
    attrs: Attrs
    operands: Sequence[Tensor]
    result: Tensor

    @property
    def named(self) -> SimpleNamespace:
        return OPS[self.op].named(self.attrs)

    @property
    def dtype(self) -> DType | None:
        """The type by which a runtime chooses the kernel."""
        return self.operands[self.op == "Where"].dtype


class Runtime(NamedTuple):
    name: str
    # The package to import, and the extra of egopt that brings it.
    package: str
    extra: str
    version: Callable[[], str]
    # Takes a model, `threads`, and whether it is to be `optimized` or run just as it is written.
    load: Callable[[Path | bytes, int, bool], Session]
    # False if it optimizes every model that it loads.
    is_literal: bool = True
    # For a standard op that runs in some opset: the last opset in which it still does. The third
    # argument gives the type of an operand, which takes time to find out.
    last_opset: Callable[[str, int, Callable[[int], DType | None]], float] = lambda *_: inf


@dataclass(frozen=True)
class Device:
    """What a user's target file says. Ops go by their ONNX names."""

    source: str = field(compare=False)
    # None for every op.
    ops: frozenset[str] | None
    without: frozenset[str]
    max_rank: int | None
    costs: tuple[tuple[str, float], ...]

    def has(self, op: str) -> bool:
        return op not in self.without and (self.ops is None or op in self.ops)

    def refusal(self, op: str, rank: int, is_fused: bool = False) -> str | None:
        """Why it cannot run a node. It has the functions of `--fuse` without saying so."""
        if op in self.without or not (is_fused or self.has(op)):
            return f"it lacks {op}"
        return f"its highest rank is {self.max_rank}" if rank > (self.max_rank or inf) else None


def _stretches(call: Call) -> bool:
    """Runtimes run such a node, but may refuse to load the nodes that read its result."""
    try:
        if call.op == "PRelu":
            x, y = call.operands[0].dims, call.result.dims
            return len(x) < len(y) or any(a == 1 != b for a, b in zip(x, y))
        labels = "".join(stretched_labels(list(call.operands), call.named.equation))
    except ValueError:
        return False
    return any(map(str.isalpha, labels))


class Target:
    prices = Prices(launch=700, byte=0.012, step=0.05, multiply_add=0.01)
    runtime: Runtime | None = None
    # Folders of `rules/` that hold only here.
    rule_folders: tuple[str, ...] = ()
    device: Device | None = None
    # Ops that the runtime puts together when it loads a model, and the parts that it knows them by.
    fusions: Mapping[str, Expansion] = {}

    @property
    def opset_runtime(self) -> Runtime | None:
        """The runtime whose missing kernels stop `--opset`."""
        return self.runtime

    def has_kernel(self, op: str, dtype: DType | None, opset: int) -> bool:
        if self.device and "." in op and op in (self.device.ops or ()):
            return True
        if self.device and op in _ON_INDICES and dtype in (INT64, np.int32):
            return opset >= (12 if op in ("Max", "Min") else 11)
        if self.device and op in ("Tile", "GatherElements") and dtype in (BOOL, np.float64):
            return True
        if dtype is None or dtype not in PLAIN or "." in op:
            return False
        if dtype.kind not in "biuf":  # bfloat16
            return op in _MOVERS - {"Expand"} and opset >= 13
        if op in _MOVERS:
            return op != "Flatten" or opset >= 9
        if dtype in (FLOAT32, np.float16):
            return op != "Equal" or opset >= 11
        if op == "Clip" and dtype.name in ("int32", "int64"):
            return opset >= 12
        return op in _KERNELS.get(dtype, ())

    def objection(self, call: Call) -> str | None:
        """Why the kernel of its op and type cannot take this node."""
        if call.op == "Resize" and call.named.mode != "nearest":
            x, y = call.operands[0].shape, call.result.shape
            if x is None or y is None or x[:-2] != y[:-2] or len(x) not in (2, 4):
                return "Resize interpolates only pictures"
        if call.op in ("Einsum", "PRelu") and _stretches(call):
            return "ONNX infers a wrong shape where an extent of 1 is stretched"
        return None

    def time(self, call: Call) -> float:
        """The nanoseconds that a node takes. Its facts have a number for every extent."""
        return self.prices.launch + self.traffic(call) + self.arithmetic(call)

    def traffic(self, call: Call) -> float:
        reads = OPS[call.op].reads if call.op in OPS else "all"
        written = call.result.nbytes
        read = written if reads == "some" else sum(x.nbytes for x in call.operands)
        return 0.0 if reads == "none" else self.prices.byte * (read + written)

    def arithmetic(self, call: Call) -> float:
        name, attrs, operands, result = call
        size = (result.parts[0] if result.parts else result).size
        try:
            op = OPS[name]
            steps = op.amount(op.work, operands, attrs, result)
            products = op.amount(op.multiply_adds, operands, attrs, result)
        except (LookupError, ValueError, ArithmeticError):
            steps, products = _UNKNOWN_WORK, 0
        return size * (steps * self.prices.step + products * self.prices.multiply_add)
