"""Reductions, and the ops that normalize by one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from egopt.tensor import dims
from egopt.tensor.constants import FLOATS, Array
from egopt.tensor.facts import ABSENT, Tensor, Unknown
from egopt.tensor.ops.table import always, define


def same_shape(x: Tensor, *_: Any) -> Tensor:
    return Tensor(shape=x.shape)


def reduced_axes(x: Tensor, axes: Tensor, noop: int) -> tuple[int, ...]:
    chosen = () if axes is ABSENT else axes.integers()
    return tuple(sorted(set(map(x.axis, chosen)))) if chosen or noop else tuple(range(x.rank))


def _infer_reduce(x: Tensor, axes: Tensor, keepdims: int, noop: int) -> Tensor:
    if x.shape is None and axes is ABSENT and not keepdims and not noop:
        return Tensor(shape=())
    try:
        chosen = reduced_axes(x, axes, noop)
    except Unknown:
        if not keepdims:
            raise
        return Tensor(shape=(None,) * x.rank)
    kept = [(at, dim) for at, dim in enumerate(x.dims) if keepdims or at not in chosen]
    return Tensor(shape=tuple(1 if at in chosen else dim for at, dim in kept))


def _infer_product(x: Tensor, axes: Tensor, keepdims: int, noop: int) -> Tensor:
    fact = _infer_reduce(x, axes, keepdims, noop)
    if x.items is not None and None not in x.items and fact.static_size() == 1:
        fact.items = (dims.product(x.symbols()),)
    return fact


def _reduction(function: Callable[..., Any], on_integers: bool) -> Callable[..., Any]:
    def evaluate(x: Array, axes: Array | None, keepdims: int, noop: int) -> Any:
        chosen = () if axes is None else tuple(axes.flat)
        wide = x.astype(np.float64)
        if x.size == 0 or (noop and not chosen) or not np.isfinite(wide).all():
            raise ValueError("runtimes differ here")
        result = function(wide, axis=chosen or None, keepdims=bool(keepdims))
        limit = 2 ** min(8 * x.itemsize - 1, 53)
        if x.dtype not in FLOATS and not (
            on_integers and max(np.abs(wide).sum(), np.abs(result).max()) < limit
        ):
            raise ValueError("runtimes round or overflow differently")
        return result

    return evaluate


for _name, _function, _on_integers in (
    ("ReduceSum", np.sum, True),
    ("ReduceProd", np.prod, True),
    ("ReduceMax", np.max, True),
    ("ReduceMin", np.min, True),
    ("ReduceMean", np.mean, False),
    ("ReduceL1", lambda x, **how: np.abs(x).sum(**how), False),
    ("ReduceL2", lambda x, **how: np.sqrt((x * x).sum(**how)), False),
    ("ReduceSumSquare", lambda x, **how: (x * x).sum(**how), False),
    ("ReduceLogSum", None, False),
    ("ReduceLogSumExp", None, False),
):
    define(
        _name,
        2,
        "keepdims noop_with_empty_axes",
        evaluate=_function and _reduction(_function, _on_integers),
        partial=always,
        work=1,
        families=("Reduction",),
    )(_infer_product if _name == "ReduceProd" else _infer_reduce)


def _cumsum(x: Array, axis: Array, exclusive: int, reverse: int) -> Any:
    if exclusive or reverse:
        raise ValueError("only the plain form is folded")
    return np.cumsum(x, int(axis.item()), x.dtype)


define("CumSum", 2, "exclusive reverse", evaluate=_cumsum, partial=always, work=4)(same_shape)


def _softmax(x: Array, axis: int) -> Any:
    wide = x.astype(np.float64)
    if not np.isfinite(wide).all():
        raise ValueError("runtimes differ here")
    powers = np.exp(wide - wide.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


define("Softmax", 1, "axis", evaluate=_softmax, partial=always, work=3)(same_shape)
# Softmax over all axes from `axis` on.
define("FlatSoftmax", 1, "axis", work=3)(same_shape)
define("LogSoftmax", 1, "axis", work=3)(same_shape)
define("BatchNormalization", 5, "epsilon", work=2)(same_shape)
define("LayerNormalization", 3, "axis epsilon", work=6)(same_shape)
define("RMSNormalization", 2, "axis epsilon", result=1, work=3)(same_shape)


# The mean over all axes from `axis` on, which is negative. They stay, as unit axes.
@define("RowMean", 1, "axis", abstract=True)
def row_mean(x: Tensor, axis: int) -> Tensor:
    return Tensor(shape=x.dims[:axis] + (1,) * -axis)


# x / sqrt(RowMean(x * x) + epsilon), and the same of x - RowMean(x).
define("UnitRms", 1, "axis epsilon", abstract=True)(same_shape)
define("Standardize", 1, "axis epsilon", abstract=True)(same_shape)
