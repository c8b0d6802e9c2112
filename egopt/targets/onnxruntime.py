"""onnxruntime on a CPU."""

import os
from collections.abc import Callable
from math import prod
from pathlib import Path

import numpy as np

from egopt.targets.target import Call, Runtime, Session, Target
from egopt.tensor.composites import STANDARD
from egopt.tensor.constants import FLOAT32, Array, DType, float_info
from egopt.tensor.ops.elementwise import draw_floats, elementwise

_NEWEST_OPSET = 28
# Ops that lose their kernel in later opsets: the first and last opset that has it, and the operand
# and types that this is true of. Most have a new version that onnxruntime 1.32 has not registered;
# the others run on these types only as a function body that is written for one opset.
_LEFT_BEHIND: dict[str, tuple[int, int, int, str]] = {
    op: (first, last, operand, types)
    for ops, first, last, operand, types in [
        ("Affine Crop DynamicSlice ImageScaler ParametricSoftplus Scale ScaledTanh", 1, 9, 0, ""),
        ("BatchNormalization", 1, 13, 0, "float64"),
        ("LeakyRelu", 16, 18, 0, "float64"),
        ("PRelu", 16, 18, 0, "float64 int32 int64 uint32"),
        ("Elu HardSigmoid HardSwish Mish Selu", 18, 18, 0, "float64"),
        ("Softplus Softsign ThresholdedRelu", 18, 18, 0, "float64"),
        ("Relu", 18, 18, 0, "int64"),
        ("ReduceLogSumExp", 18, 18, 0, "bfloat16 uint32 uint64"),
        ("Bernoulli GlobalLpPool MaxRoiPool Multinomial RoiAlign", 1, 21, 0, ""),
        ("RandomNormal RandomNormalLike RandomUniform RandomUniformLike", 1, 21, 0, ""),
        ("Attention", 23, 23, 3, "int16 uint16"),
        ("Swish", 24, 24, 0, ""),
        ("DequantizeLinear QuantizeLinear", 1, 27, 0, ""),
        ("Optional OptionalGetElement OptionalHasElement", 1, 27, 0, ""),
    ]
    for op in ops.split()
}


def _last_opset(op: str, opset: int, type_of: Callable[[int], DType | None]) -> int:
    first, last, operand, types = _LEFT_BEHIND.get(op, (1, _NEWEST_OPSET, 0, ""))
    applies = first <= opset <= last and (not types or str(type_of(operand)) in types.split())
    return last if applies else _NEWEST_OPSET


# The channels in a block, and the share by which a Conv that has no blocks is slower.
_BLOCK = 16
_UNBLOCKED = 0.15
# The steps for each element of a Transpose that moves single elements every which way.
_SCATTERED = 60
# The steps that Softmax spends on starting a row.
_ROW = 280
# The nanoseconds that PRelu loses on each element, whose sign it branches on.
_MISPREDICTED = 2.0
# A cache that the kernel has just copied costs this much less than a read.
_STILL_CACHED = 0.25
# In 16 bits, adding more than this wipes out the digits of a score.
_LARGEST_HALF_BIAS = 16


def _raise_lowest(x: Array) -> Array:
    lowest = x.dtype.type(float_info(x.dtype).min)
    if x.itemsize < 4 and (np.isfinite(x) & (np.abs(x) > _LARGEST_HALF_BIAS)).any():
        raise ValueError("what a row of these gives depends on the precision that a kernel adds in")
    return np.where(x == lowest, np.nextafter(lowest, x.dtype.type(0)), x)


# Its Attention reads the lowest finite float in a mask as -inf. This moves that one step toward 0.
elementwise(
    "RaiseLowest",
    "mask",
    _raise_lowest,
    partial=lambda x: x.type.itemsize < 4,
    steady=True,
    families=(),
    draw=draw_floats,
    abstract=True,
)


def _load(model: Path | bytes, threads: int, optimized: bool) -> Session:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.disable_prepacking", "1")
    # Idle threads that spin would slow the other model of a measurement.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    source = model if isinstance(model, bytes) else os.fspath(model)
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    quiet = onnxruntime.RunOptions()
    quiet.log_severity_level = 4
    return lambda feeds: list(session.run(None, feeds, quiet))


def _version() -> str:
    import onnxruntime

    return str(onnxruntime.__version__)


RUNTIME = Runtime("onnxruntime", "onnxruntime", "check", _version, _load, last_opset=_last_opset)


def _conv(target: Target, call: Call) -> float:
    """A 2-D Conv of float32 runs on blocks of channels. Any other first copies out its windows."""
    x, w, _ = call.operands
    outputs, inputs, *kernel = w.extents
    group: int = call.named.group
    arithmetic = target.arithmetic(call)
    is_depthwise = inputs == 1 and outputs == group
    fits = (
        is_depthwise
        or (inputs % _BLOCK == 0 == outputs // group % _BLOCK)
        or (group == 1 and (inputs < _BLOCK or not inputs % 4))
    )
    if x.rank == 4 and x.dtype == FLOAT32 and w.const is not None and fits:
        padding = -(-outputs // _BLOCK) * _BLOCK / outputs
        return arithmetic * (padding * (4 if is_depthwise else 1 if inputs >= _BLOCK else 2) - 1)
    windows = call.result.size / outputs * group * inputs * prod(kernel) * (prod(kernel) > 1)
    return arithmetic * _UNBLOCKED + windows * 4 * target.prices.step


def _view(target: Target, call: Call) -> float:
    """Where a picture of one row begins or ends, so do the blocks of channels."""
    shapes = sorted([call.operands[0].extents, call.result.extents], key=len)
    is_border = len(shapes[0]) == 3 and shapes[1] == (*shapes[0][:2], 1, shapes[0][2])
    return (
        target.prices.byte * 2 * call.result.nbytes * (is_border and call.result.dtype == FLOAT32)
    )


def _product(target: Target, call: Call) -> float:
    """Weights come from main memory. Any other matrix is packed first, unless it meets one row."""
    a, b, *_ = call.operands
    if b.is_fixed:
        return target.prices.byte * b.nbytes
    rows = a.extents[-2] if a.rank > 1 else 1
    packing = call.result.size / max(rows, 1) * a.extents[-1] * target.prices.step * (rows > 1)
    # Weights on the left mix the channels of a picture, which has to leave its blocks for that.
    return packing + target.prices.byte * 2 * b.nbytes * (a.is_fixed and b.rank == 3)


def _attention(target: Target, call: Call) -> float:
    """Each head of queries reads its keys and values anew."""
    q, k, v, _, *past = call.operands
    attrs = call.named
    group: float = (
        attrs.q_num_heads / attrs.kv_num_heads if q.rank == 3 else q.extents[1] / k.extents[1]
    )
    elements = sum(x.size for x in (k, v, *past))
    packing = target.prices.step * (q.extents[-2] > 1)
    reads = 2 * (group - 1) - _STILL_CACHED * bool(past)
    return elements * (4 * target.prices.byte * reads + packing * group)


def _transpose(target: Target, call: Call) -> float:
    """It is fast where one axis moves, or whole rows do."""
    x, perm = call.operands[0], call.named.perm
    order = [at for at in perm if x.extents[at] != 1]
    rests = ([at for at in order if at != moved] for moved in order)
    if any(rest == sorted(rest) for rest in rests) or not order:
        return -target.arithmetic(call) + x.size * target.prices.step * 1.5
    return (
        x.size
        * target.prices.step
        * _SCATTERED
        / (x.extents[order[-1]] if order[-1] == max(order) else 1)
    )


def _softmax(target: Target, call: Call) -> float:
    """It goes row by row. An inner axis is swapped with the last one, there and back."""
    (x,) = call.operands
    row, *behind = x.extents[x.axis(call.named.axis) :]
    if call.op.startswith("Flat"):
        row, behind = row * prod(behind), []
    swapping = (0, 14, 2 * _SCATTERED)[min(len(behind), 2)]
    return x.size * target.prices.step * (swapping + _ROW / row)


def _slice(target: Target, call: Call) -> float:
    """Each run of neighbours starts one copy."""
    x, y = call.operands[0].extents, call.result.extents
    cut = max((at for at, pair in enumerate(zip(x, y)) if len(set(pair)) > 1), default=0)
    return prod(y[:cut]) * target.prices.step * 30 + _unblocking(target, call)


def _unblocking(target: Target, call: Call) -> float:
    """To be cut between its channels, a picture leaves its blocks. The parts then go back."""
    x, y = call.operands[0], (call.result.parts or [call.result])[0]
    is_blocked = x.rank == 4 and x.is_summed and x.dtype == FLOAT32 and not y.extents[1] % _BLOCK
    is_cut = is_blocked and y.extents[1] < x.extents[1]
    return target.prices.byte * 2 * (x.nbytes + call.result.nbytes) * is_cut


def _reduction(target: Target, call: Call) -> float:
    """A result that keeps a last axis of 1 is there to be broadcast, which goes row by row too."""
    x, y = call.operands[0], call.result
    if not x.rank == y.rank > 0:
        return 0
    return target.prices.step * (x.size * 6 if y.extents[-1] > 1 else y.size * _ROW / 2)


# What a kernel takes beyond the general estimate.
_TIMES: dict[str, Callable[[Target, Call], float]] = {
    "Conv": _conv,
    "Transpose": _transpose,
    "Slice": _slice,
    "Split": _unblocking,
    "ReduceLogSumExp": lambda target, call: call.operands[0].size * target.prices.step * 140,
    "PRelu": lambda target, call: call.result.size * _MISPREDICTED,
    **dict.fromkeys(("Softmax", "LogSoftmax", "FlatSoftmax", "FlatLogSoftmax"), _softmax),
    **dict.fromkeys(("Reshape", "Squeeze", "Unsqueeze"), _view),
    **dict.fromkeys(("MatMul", "TransposedProduct", "Gemm"), _product),
    **dict.fromkeys(("Attention", "CachedAttention"), _attention),
    **dict.fromkeys(("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"), _reduction),
}


# An op between a DequantizeLinear and a QuantizeLinear runs on the integers. One of these among the
# three may keep them apart, which costs so many more passes over the floats.
_PARTING = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")
_PARTED = 4


class OnnxRuntime(Target):
    runtime = RUNTIME
    rule_folders = ("masks",)
    fusions = STANDARD

    def has_kernel(self, op: str, dtype: DType | None, opset: int) -> bool:
        if op.startswith("com.microsoft."):
            return dtype == FLOAT32
        return super().has_kernel(op, dtype, opset)

    def time(self, call: Call) -> float:
        own = _TIMES.get(call.op)
        try:
            time = super().time(call) + (own(self, call) if own else 0)
        except (ValueError, IndexError, ZeroDivisionError):  # A shape is not known, or empty.
            time = super().time(call)
        x = call.operands[0] if call.operands else call.result
        if call.op in _PARTING and (x.is_dequantized or x.is_of_dequantized):
            return time + _PARTED * self.prices.byte * x.nbytes + self.prices.launch
        # The Softmax of integers is as fast along any axis.
        return super().time(call) if call.op == "Softmax" and x.is_dequantized else time


TARGET = OnnxRuntime()
