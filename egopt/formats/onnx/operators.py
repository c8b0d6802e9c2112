"""How ONNX spells each tensor op, from opset 7 on, and where runtimes have a kernel for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from egopt.ir.graph import Attrs
from egopt.tensor.constants import BOOL, FLOAT32, INT64, PLAIN, DType, Stored
from egopt.tensor.facts import ABSENT, Tensor
from egopt.tensor.ops import OPS
from egopt.tensor.ops.leaves import END

# Before this opset ops broadcast in another way, so they only pass through.
OLDEST_OPSET = 7

# The default of an attribute that must be given.
REQUIRED = object()
# The types of attributes that have no default. All others of that kind are lists of integers.
SCALAR_ATTRIBUTES: dict[str, type] = {
    **dict.fromkeys(("axis", "count", "draw", "seed"), int),
    "scale": float,
    "to": np.dtype,
}


@dataclass(frozen=True)
class Spelling:
    since: int = 1
    # Those of the op's attributes whose default is not (), which stands for "left out".
    defaults: Mapping[str, Any] = field(default_factory=dict)
    # How many operands must be given. The rest are optional.
    operands: int | None = None
    # Attributes that the op lacks: the one value that each may have, or None if it is idle.
    extras: Mapping[str, Any] = field(default_factory=dict)
    # Before this opset, the operands after the first were these attributes.
    operands_since: int = 0
    old_attrs: tuple[str, ...] = ()


def _f32(value: float) -> float:
    return float(np.float32(value))


_CONV = Spelling(defaults={"group": 1, "auto_pad": "NOTSET"}, operands=2)
_NORM = {"axis": -1, "epsilon": _f32(1e-5)}
_REDUCE = {"keepdims": 1, "noop_with_empty_axes": 0}
_IDLE_IN_CASTS = {"saturate": None, "round_mode": None}

SPELLINGS: dict[str, Spelling] = {
    **{name: Spelling() for name, op in OPS.items() if not op.abstract and op.arity},
    **{
        name: Spelling(1, _REDUCE, 1, {}, 13 if name == "ReduceSum" else 18, ("axes",))
        for name in OPS
        if name.startswith("Reduce")
    },
    **dict.fromkeys(("Erf", "IsNaN", "Sign", "Where"), Spelling(9)),
    **dict.fromkeys(("Range", "Round"), Spelling(11)),
    **dict.fromkeys(("GreaterOrEqual", "LessOrEqual"), Spelling(12)),
    "Attention": Spelling(
        23,
        {"q_num_heads": 0, "kv_num_heads": 0},
        3,
        {"is_causal": 0, "softcap": 0.0, "qk_matmul_output_mode": None},
    ),
    "BatchNormalization": Spelling(
        1, {"epsilon": _f32(1e-5)}, extras={"momentum": None, "spatial": 1, "training_mode": 0}
    ),
    "Cast": Spelling(1, {"to": REQUIRED}, extras=_IDLE_IN_CASTS),
    "CastLike": Spelling(15, extras={"saturate": 1}),
    "Clip": Spelling(11, operands=1),
    "Concat": Spelling(1, {"axis": REQUIRED}),
    "ConstantOfShape": Spelling(9, {"value": Stored(np.zeros(1, np.float32))}),
    "Conv": _CONV,
    "ConvTranspose": _CONV,
    "CumSum": Spelling(11, {"exclusive": 0, "reverse": 0}),
    "Dropout": Spelling(operands=1, extras={"ratio": None}),
    "Elu": Spelling(1, {"alpha": 1.0}),
    "Expand": Spelling(8),
    "Flatten": Spelling(1, {"axis": 1}),
    "Gather": Spelling(1, {"axis": 0}),
    "GatherElements": Spelling(11, {"axis": 0}),
    "GatherND": Spelling(11, {"batch_dims": 0}),
    "Gelu": Spelling(20, {"approximate": "none"}),
    "Gemm": Spelling(1, {"alpha": 1.0, "beta": 1.0, "transA": 0, "transB": 0}, 2),
    "HardSigmoid": Spelling(1, {"alpha": _f32(0.2), "beta": 0.5}),
    "HardSwish": Spelling(14),
    "LayerNormalization": Spelling(17, _NORM, 2, {"stash_type": 1}),
    "LeakyRelu": Spelling(1, {"alpha": _f32(0.01)}),
    "LogSoftmax": Spelling(13, {"axis": -1}),
    "Mish": Spelling(18),
    "Mod": Spelling(10, {"fmod": 0}),
    "NonZero": Spelling(9),
    "Pad": Spelling(1, {"mode": "constant"}, 2, {"value": 0.0}, 11, ("pads",)),
    "Reshape": Spelling(1, {"allowzero": 0}),
    "RMSNormalization": Spelling(23, _NORM, extras={"stash_type": 1}),
    "RotaryEmbedding": Spelling(
        23, {"interleaved": 0, "num_heads": 0}, extras={"rotary_embedding_dim": 0}
    ),
    "ScatterND": Spelling(11, {"reduction": "none"}),
    "Selu": Spelling(1, {"alpha": _f32(1.6732632423543772), "gamma": _f32(1.0507009873554805)}),
    "Shape": Spelling(1, {"start": 0, "end": END}),
    "Slice": Spelling(1, {}, 3, {}, 10, ("starts", "ends", "axes")),
    "Softmax": Spelling(1, {"axis": -1}),
    "FlatSoftmax": Spelling(1, {"axis": 1}),
    "Split": Spelling(1, {"axis": 0}, 1, {"num_outputs": None}, 13, ("split",)),
    "Squeeze": Spelling(1, {}, 1, {}, 13, ("axes",)),
    "Trilu": Spelling(14, {"upper": 1}, 1),
    "Unsqueeze": Spelling(1, {}, 2, {}, 13, ("axes",)),
}
del SPELLINGS["Get"]

# From this opset on, Softmax works along one axis. Before it, ONNX's Softmax is FlatSoftmax.
SOFTMAX_BY_AXIS = 13

_ANY_TYPE = frozenset(
    [
        "Identity",
        "Reshape",
        "Flatten",
        "Squeeze",
        "Unsqueeze",
        "Transpose",
        "Slice",
        "Split",
        "Concat",
        "Gather",
        "Expand",
        "Shape",
        "Cast",
    ]
)
_ARITHMETIC = frozenset(("Add", "Sub", "Mul", "Neg", "Where"))
# float32 and float16 have every kernel. These are the ones that onnxruntime has for other types.
_KERNELS: dict[DType, frozenset[str]] = {
    np.dtype(np.float64): _ARITHMETIC | {"Div", "Reciprocal", "MatMul", "Gemm", "Softmax"},
    np.dtype(np.int32): _ARITHMETIC,
    INT64: _ARITHMETIC,
    BOOL: frozenset(("And", "Or", "Not")),
}


def kernel_type(op: str, operands: Sequence[Tensor]) -> DType | None:
    return operands[1 if op == "Where" else 0].dtype


def has_kernel(op: str, dtype: DType | None, opset: int) -> bool:
    if dtype is None or dtype not in PLAIN:
        return False
    if dtype.kind not in "biuf":  # bfloat16
        return op in _ANY_TYPE - {"Expand"} and opset >= 13
    if op in _ANY_TYPE:
        return op != "Flatten" or opset >= 9
    if dtype in (FLOAT32, np.float16):
        return op != "Equal" or opset >= 11
    return op in _KERNELS.get(dtype, ())


def can_spell(op: str, attrs: Attrs, operands: Sequence[Tensor], opset: int) -> bool:
    spelling = SPELLINGS.get(op)
    if spelling is None or opset < spelling.since:
        return False
    if opset < spelling.operands_since:
        if not all(x is ABSENT or x.const is not None for x in operands[1:]):
            return False
        if op == "Slice":
            return operands[4] is ABSENT or operands[4].fill == 1
    if op == "FlatSoftmax":
        return opset < SOFTMAX_BY_AXIS
    if op == "Softmax" and opset < SOFTMAX_BY_AXIS:
        shape = operands[0].shape
        return attrs[0] == -1 or (shape is not None and attrs[0] == len(shape) - 1)
    if op in ("Max", "Min", "Sum") and opset < 8:
        return len({x.shape for x in operands}) == 1 or None in (x.shape for x in operands)
    if op == "Gemm":
        return opset >= 11 or operands[2] is not ABSENT
    if op == "Shape":
        return opset >= 15 or attrs == (0, END)
    return op != "Reshape" or opset >= 14 or not attrs[0]
