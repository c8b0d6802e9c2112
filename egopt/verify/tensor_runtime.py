"""One tensor node at a time in onnxruntime. The abstract ops are defined here, from real ones."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from egopt.formats.onnx.model import type_code
from egopt.formats.onnx.operators import onnx_name
from egopt.ir.graph import Attrs
from egopt.tensor import dims
from egopt.tensor.constants import FLOATS, INT64, Array, Constant, DType
from egopt.tensor.ops import OPS
from egopt.tensor.ops.normalizing import by_channel

# A list is for an op with several results, and None for an absent operand.
Computed = Array | list[Array] | None

_OPSET = 23
# Elementwise kernels may round the elements of a last, partial vector in another way.
_LANES = 64


class Failed(Exception):
    """The operands do not fit the op."""


class NoKernel(Failed):
    """The op does not exist for this type, so the cost model never chooses it."""


def concrete(value: Any, sizes: Mapping[str, int]) -> Any:
    """An attribute or a shape, with a number for each symbolic extent."""
    if isinstance(value, tuple):
        return tuple(concrete(item, sizes) for item in value)
    if not isinstance(value, dims.Poly):
        return value
    return dims.value(value, lambda atom: sizes[atom.text])


def run(op: str, attrs: Attrs, operands: Sequence[Any]) -> Any:
    """An array, a list of them for an op with several results, or None for an absent operand."""
    try:
        with np.errstate(all="ignore"):
            if op in _DEFINED:
                return _DEFINED[op](*operands, *attrs)
            if not OPS[op].abstract and OPS[op].elementwise:
                return _in_whole_vectors(op, attrs, operands)
            if op.startswith("Reduce") and operands[0].dtype not in FLOATS:
                by_table(op, attrs, operands)  # It declines what onnxruntime would round.
            if op == "Einsum" and not all(x.size for x in operands):
                return by_table(op, attrs, operands)  # onnxruntime would die.
            if not OPS[op].abstract:
                return _in_runtime(op, attrs, operands)
            return by_table(op, attrs, operands)
    except (ValueError, IndexError, TypeError, AttributeError, ArithmeticError) as error:
        # An abstract op that declines its values is never folded, and so never written.
        declines = isinstance(error, ValueError) and OPS[op].abstract and OPS[op].partial
        raise (NoKernel if declines else Failed)(str(error)) from None


def by_table(op: str, attrs: Attrs, operands: Sequence[Any]) -> Array:
    """By the evaluator that folds constants."""
    definition = OPS[op]
    if definition.evaluate is None:
        raise NoKernel(op)
    with np.errstate(all="ignore"):
        result = np.asarray(definition.apply(definition.evaluate, operands, attrs))
        return result.astype(operands[0].dtype) if definition.result == 0 else result


def _in_whole_vectors(op: str, attrs: Attrs, operands: Sequence[Array]) -> Array:
    if op in ("Div", "Mod") and operands[0].dtype not in FLOATS:
        by_table(op, attrs, operands)  # It declines what would trap the process.
    if op in ("Sin", "Cos") and not (finite := np.isfinite(operands[0])).all():
        # One infinity sends its whole vector down a path that rounds in another way.
        tame = _in_whole_vectors(op, attrs, [np.where(finite, operands[0], 0)])
        return np.where(finite, tame, np.nan).astype(tame.dtype)
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    size = prod(shape)
    rows = [np.resize(np.broadcast_to(x, shape), size + -size % _LANES) for x in operands]
    result: Array = _in_runtime(op, attrs, rows)
    return result[:size].reshape(shape)


def _in_runtime(op: str, attrs: Attrs, operands: Sequence[Array | None]) -> Any:
    session = _session(op, attrs, tuple(None if x is None else x.dtype for x in operands))
    if isinstance(session, Failed):
        raise type(session)(*session.args)
    feeds = {f"x{at}": np.asarray(x, order="C") for at, x in enumerate(operands) if x is not None}
    try:
        results = session.run(None, feeds)
    except Exception as error:  # onnxruntime's errors share no other base.
        raise Failed(str(error).rpartition("Status Message: ")[2][:160]) from None
    return results if len(results) > 1 else results[0]


@lru_cache(maxsize=1024)
def _session(
    op: str, attrs: Attrs, types: tuple[DType | None, ...]
) -> "onnxruntime.InferenceSession | Failed":
    definition = OPS[op]
    given, count = dict(zip(definition.attrs, attrs)), definition.count_results(attrs)
    domain, _, op_type = onnx_name(definition).rpartition(".")
    given.pop("draw", None)
    if given.pop("count", None) and types[1] is None:
        given["num_outputs"] = count
    for name, value in given.items():
        if isinstance(value, Constant):
            given[name] = numpy_helper.from_array(value.array())
        elif name == "to":
            given[name] = type_code(np.dtype(value))
    names = ["" if dtype is None else f"x{at}" for at, dtype in enumerate(types)]
    outputs = [f"y{at}" for at in range(count)]
    attributes = {name: value for name, value in given.items() if value != ()}
    graph = helper.make_graph(
        [helper.make_node(op_type, names, outputs, domain=domain, **attributes)],
        op,
        [helper.make_tensor_value_info(x, type_code(t), None) for x, t in zip(names, types) if x],
        list(map(helper.make_empty_tensor_value_info, outputs)),
    )
    opsets = {"": int(min(_OPSET, definition.spelling.until - 1))} | ({domain: 1} if domain else {})
    imports = [helper.make_opsetid(*pair) for pair in opsets.items()]
    model = helper.make_model(graph, opset_imports=imports, ir_version=10)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.enable_cpu_mem_arena = False
    try:
        return onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
    except Exception as error:
        lacking = "NOT_IMPLEMENTED" in str(error) or "of input parameter" in str(error)
        kind = NoKernel if lacking else Failed
        return kind(str(error).rpartition(" : ")[2][:160])


def _where(condition: Array, a: Array, b: Array) -> Array:
    """onnxruntime's own turns -0.0 into 0.0."""
    if condition.dtype != bool or a.dtype != b.dtype:
        raise Failed("Where takes a boolean and two operands of one type")
    return np.where(condition, a, b)


def _row_mean(x: Array, axis: int) -> Array:
    return np.asarray(run("ReduceMean", (1, 0), [x, np.arange(axis, 0)]))


def _unit_rms(x: Array, axis: int, epsilon: float) -> Array:
    wide = x.astype(np.float64)
    unit: Array = wide / np.sqrt(_row_mean(wide * wide, axis) + epsilon)
    return unit.astype(x.dtype)


def _instance_norm(x: Array, gain: Array, bias: Array, epsilon: float) -> Array:
    """onnxruntime's own cancels two large products where a channel is all one value."""
    unit = _unit_rms(x - _row_mean(x, 2 - x.ndim), 2 - x.ndim, epsilon)
    return by_channel(unit, gain, bias)


def _scores(q: Array, k: Array, scale: float) -> Array:
    return np.asarray(scale * (q.astype(np.float64) @ k.swapaxes(-1, -2)), q.dtype)


def _attend(q: Array, k: Array, v: Array, mask: Array | None, scale: float) -> Array:
    k, v = (x.repeat(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = _scores(q, k, scale)
    return np.asarray(run("Softmax", (-1,), [scores if mask is None else scores + mask]) @ v)


def _projected(e: Array, w: Array, bias: Array | None, heads: int) -> Array:
    rows = e @ w if bias is None else e @ w + bias
    return rows.reshape(*e.shape[:2], heads, -1).swapaxes(1, 2)


_DEFINED: dict[str, Callable[..., Computed]] = {
    "Absent": lambda: None,
    "Const": lambda value: value.array(),
    "Ints": lambda items: np.array(items, INT64),
    "Int": lambda item: np.array(item, INT64),
    "Fill": lambda value, shape: np.full(shape, value.array()),
    "Get": operator.getitem,
    "Where": _where,
    "InstanceNormalization": _instance_norm,
    "RowMean": _row_mean,
    "UnitRms": _unit_rms,
    "Standardize": lambda x, axis, epsilon: _unit_rms(x - _row_mean(x, axis), axis, epsilon),
    "Scores": _scores,
    "Attend": _attend,
    "Projected": _projected,
}
