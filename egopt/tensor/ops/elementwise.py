"""Ops that compute each element from the elements at the same place, after broadcasting."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import wraps
from itertools import zip_longest
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from egopt.tensor import dims
from egopt.tensor.constants import (
    BOOL,
    FLOAT32,
    FLOATS,
    INT64,
    INTEGERS,
    Array,
    DType,
    at_least_32_bits,
)
from egopt.tensor.dims import Dim
from egopt.tensor.facts import ABSENT, Ramp, Tensor, integer_range
from egopt.tensor.ops.attributes import Attr, Kind, flag, integer, real, text
from egopt.tensor.ops.axes import Axes, everywhere, first_only
from egopt.tensor.ops.drawing import TYPES, Drawing, Wish, require
from egopt.tensor.ops.table import Fields, Spelling, always, define, same_shape

Range = tuple[float, float]


def broadcast_shapes(*shapes: Sequence[Dim | None]) -> tuple[Dim | None, ...]:
    result = tuple(shapes[0])
    for shape in shapes[1:]:
        if shape and shape != result:
            pairs = zip_longest(reversed(result), reversed(shape), fillvalue=1)
            result = tuple(_broadcast(a, b) for a, b in pairs)[::-1]
    return result


def _broadcast(a: Dim | None, b: Dim | None) -> Dim | None:
    if a is None or b is None:
        known = b if a is None else a
        return known if isinstance(known, int) and known != 1 else None
    return dims.broadcast(a, b)


def ramp_of(x: Tensor, rank: int) -> Ramp | None:
    """The ramp of `x` broadcast to `rank` axes, if no axis with a stride can be stretched."""
    if x.items is not None and len(x.items) == 1 and x.items[0] is not None:
        return Ramp(x.items[0], (0,) * rank)
    return x.ramp and Ramp(x.ramp.offset, (0,) * (rank - x.rank) + x.ramp.strides)


def keeps_strides(x: Tensor, shape: Sequence[Dim | None]) -> bool:
    strides = x.ramp.strides if x.ramp else ()
    return all(s == 0 or a == b for s, a, b in zip(strides[::-1], x.dims[::-1], shape[::-1]))


def pointwise(*given: Tensor) -> Tensor:
    operands = [x for x in given if x is not ABSENT]
    doubled = [x.is_doubled for x in operands if x.shape is None or x.shape[-1:] not in ((), (1,))]
    shapes = [x.shape for x in operands if x.shape is not None]
    shape = broadcast_shapes(*shapes) if len(shapes) == len(operands) else None
    return Tensor(shape=shape, is_doubled=bool(doubled) and all(doubled))


def _affine(combine: Callable[[Ramp, Ramp], Ramp | None]) -> Callable[[Tensor, Tensor], Tensor]:
    def infer(a: Tensor, b: Tensor) -> Tensor:
        fact = pointwise(a, b)
        if a.dtype == INT64 and fact.shape is not None and (a.ramp or b.ramp):
            first, second = ramp_of(a, fact.rank), ramp_of(b, fact.rank)
            if first and second and keeps_strides(a, fact.dims) and keeps_strides(b, fact.dims):
                fact.ramp = combine(first, second)
        return fact

    return infer


def _ramp_sum(sign: int) -> Callable[[Ramp, Ramp], Ramp]:
    return lambda a, b: Ramp(
        a.offset + sign * b.offset, tuple(s + sign * t for s, t in zip(a.strides, b.strides))
    )


def _ramp_product(a: Ramp, b: Ramp) -> Ramp | None:
    for ramp, factor in ((a, b), (b, a)):
        if all(stride == 0 for stride in factor.strides):
            scale = factor.offset
            return Ramp(ramp.offset * scale, tuple(stride * scale for stride in ramp.strides))
    return None


def _mul(a: Tensor, b: Tensor) -> Tensor:
    fact = _affine(_ramp_product)(a, b)
    fact.is_mask = a.is_mask and b.is_mask
    return fact


def in_float64(function: Callable[..., Array]) -> Callable[..., Array]:
    @wraps(function)
    def evaluate(x: Array, **attrs: object) -> Array:
        if x.dtype not in FLOATS:
            raise ValueError("defined on floats only")
        return function(x.astype(np.float64), **attrs)

    return evaluate


def draw_alike(draw: Drawing, wish: Wish, first: int = 0) -> Tensor:
    """Operands of one type, from `first` on, that broadcast with each other."""
    dtype, shape = wish.dtype, wish.shape
    for at in range(first, draw.count):
        x = draw.operand(at, Wish(dtype, shape if draw.count == 1 else draw.near(at, shape)))
        require(at == first or x.dtype == dtype)
        dtype = x.type
        if any(a not in (1, b) for a, b in zip(x.dims[::-1], shape[::-1])):
            shape = x.dims
    return x


def draw_floats(draw: Drawing, wish: Wish) -> None:
    require(draw_alike(draw, wish).dtype in FLOATS)


def _draw_truths(draw: Drawing, wish: Wish) -> None:
    draw_alike(draw, Wish(BOOL, wish.shape))


def _draw_any_type(draw: Drawing, wish: Wish) -> None:
    draw_alike(draw, Wish(draw.pick("type", TYPES, shared=True), wish.shape))


def elementwise(
    name: str,
    operands: str,
    compute: Callable[..., ArrayLike],
    attrs: dict[str, Attr] | None = None,
    infer: Callable[..., Tensor] = pointwise,
    like: Fields | None = None,
    **fields: Unpack[Fields],
) -> None:
    family = {1: ("Unary",), 2: ("Binary",)}.get(len(operands.split()), ())
    usual = Fields(work=1, families=family, axes=everywhere, elementwise=True, evaluate=compute)
    usual["draw"] = draw_alike
    define(name, operands, attrs, usual | (like or {}), **fields)(infer)


def _is_integer(x: Tensor) -> bool:
    return x.dtype not in FLOATS


def _erf(x: Array) -> Array:
    return np.asarray(np.vectorize(math.erf, otypes=[np.float64])(x))


def _gelu_gate(x: Array, approximate: str) -> Array:
    if approximate == "tanh":
        return np.asarray(1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 1 + _erf(x / math.sqrt(2))


def _smooth(
    name: str, function: Callable[..., Array], work: float, since: int = 1, **attrs: Attr
) -> None:
    """A function of one float, which each runtime rounds in its own way."""
    fields = Fields(work=work, partial=_is_integer, spelling=Spelling(since))
    elementwise(name, "x", in_float64(function), attrs, like=fields)


_APPROXIMATE = text("none", "none", "tanh")

_smooth("Exp", np.exp, 4)
_smooth("Log", np.log, 10)
_smooth("Sin", np.sin, 10)
_smooth("Cos", np.cos, 10)
_smooth("Tan", np.tan, 20)
_smooth("Atan", np.arctan, 20)
_smooth("Asin", np.arcsin, 20)
_smooth("Acos", np.arccos, 20)
for _name in ("Sinh", "Cosh", "Asinh", "Acosh", "Atanh"):
    _smooth(_name, getattr(np, _name.replace("A", "arc").lower()), 20, since=9)
_smooth(
    "Celu",
    lambda x, alpha: np.where(x < 0, np.expm1(x / alpha) * alpha, x),
    8,
    since=12,
    alpha=real(1.0, 1.0, 2.0),
)
_smooth(
    "ThresholdedRelu", lambda x, alpha: np.where(x > alpha, x, 0), 2, 10, alpha=real(1.0, 1.0, 0.5)
)
_smooth("Softsign", lambda x: x / (1 + np.abs(x)), 3)
_smooth(
    "Selu",
    lambda x, alpha, gamma: gamma * np.where(x > 0, x, np.expm1(x) * alpha),
    8,
    alpha=real(1.6732632423543772, 1.0, 0.5),
    gamma=real(1.0507009873554805, 1.0, 1.5),
)
_smooth("Tanh", np.tanh, 4)
_smooth("Erf", _erf, 6, since=9)
_smooth("Sigmoid", lambda x: 1 / (1 + np.exp(-x)), 4)
_smooth("Softplus", lambda x: np.logaddexp(x, 0), 30)
_smooth("Mish", lambda x: x * np.tanh(np.logaddexp(x, 0)), 35, since=18)
_smooth("Reciprocal", lambda x: 1 / x, 2)
_smooth(
    "LeakyRelu", lambda x, alpha: np.where(x < 0, x * alpha, x), 2, alpha=real(0.01, 0.5, 0.2, -2.0)
)
_smooth(
    "Elu", lambda x, alpha: np.where(x < 0, np.expm1(x) * alpha, x), 8, alpha=real(1.0, 1.0, -2.0)
)
_smooth(
    "HardSigmoid",
    lambda x, alpha, beta: np.clip(x * alpha + beta, 0, 1),
    2,
    alpha=real(0.2, 1.0, 0.2, -2.0),
    beta=real(0.5, 1.0, 0.5, 0.0),
)
_smooth("HardSwish", lambda x: x * np.clip(x / 6 + 0.5, 0, 1), 3, since=14)
_smooth(
    "Gelu",
    lambda x, approximate: x * _gelu_gate(x, approximate) / 2,
    7,
    since=20,
    approximate=_APPROXIMATE,
)


def _draw_scale(draw: Drawing, wish: Wish) -> None:
    dtype = draw_alike(draw, wish).type
    require(dtype in FLOATS)
    with np.errstate(all="ignore"):
        factors = np.array([*draw.named_numbers("factor")] * 6 + [0.5, 3, -2, 0.25, 0.3, 1e-9, 1e9])
        draw.attr("factor", [k for k in map(float, factors.astype(dtype)) if 0 < abs(k) < math.inf])


elementwise(
    "GeluGate",
    "x",
    in_float64(_gelu_gate),
    {"approximate": _APPROXIMATE},
    families=(),
    axes=None,
    abstract=True,
)
elementwise(
    "Identity",
    "x",
    lambda x: x,
    infer=lambda x: x,
    exact=True,
    work=0,
    reads="none",
    families=(),
    axes=None,
)
elementwise(
    "Neg", "x", np.negative, exact=True, symbolic=operator.neg, ranges=lambda x: (-x[1], -x[0])
)
elementwise("Abs", "x", np.abs, exact=True, symbolic=lambda x: dims.maximum(x, -x))
elementwise("Sqrt", "x", np.sqrt, exact=True, work=3)
elementwise("Floor", "x", np.floor, exact=True)
elementwise("Ceil", "x", np.ceil, exact=True)
elementwise("Round", "x", np.rint, exact=True, spelling=Spelling(11))
elementwise("Sign", "x", np.sign, steady=True, spelling=Spelling(9))
elementwise(
    "Relu",
    "x",
    lambda x: np.maximum(x, x.dtype.type(0)),
    steady=True,
    symbolic=lambda x: dims.maximum(x, 0),
)
elementwise(
    "IsNaN",
    "x",
    np.isnan,
    exact=True,
    result=BOOL,
    work=8,
    draw=_draw_any_type,
    spelling=Spelling(9),
)
elementwise(
    "Not",
    "x",
    np.logical_not,
    steady=True,
    symbolic=lambda x: 1 - x,
    ranges=lambda x: (1 - x[1], 1 - x[0]),
    draw=_draw_truths,
)
elementwise(
    "ZeroNaN", "x", in_float64(lambda x: np.where(np.isnan(x), 0, x)), steady=True, abstract=True
)
elementwise(
    "Scale",
    "x",
    in_float64(lambda x, factor: x * factor),
    {"factor": real()},
    families=(),
    draw=_draw_scale,
    abstract=True,
)


def _cast(x: Array, to: DType) -> Array:
    if x.dtype in FLOATS and to in INTEGERS:
        low, high = integer_range(to)
        whole = np.trunc(x.astype(np.float64))
        if not np.all((whole >= low) & (whole < high + 1)):
            raise ValueError("out of range, which runtimes treat differently")
    result = x.astype(to)
    if _rounds_twice(x.dtype, to) and x.astype(np.float32).astype(to).tobytes() != result.tobytes():
        raise ValueError("some runtimes round by way of float32")
    return result


def _rounds_twice(source: DType | None, to: DType) -> bool:
    narrow = to in FLOATS and to.itemsize == 2
    return narrow and source is not None and source.itemsize >= 4 and source != np.float32


def _infer_cast(x: Tensor, to: DType) -> Tensor:
    if x.dtype is not None and x.dtype == to:
        return x
    fact = pointwise(x)
    fact.is_mask = x.is_mask or x.dtype == BOOL
    return fact


def _draw_cast(draw: Drawing, wish: Wish) -> None:
    draw.operand(0, Wish(draw.pick("from", TYPES), wish.shape))
    if draw.count > 1:
        draw.operand(1, wish.shaped(draw.near(1, wish.shape)))
    else:
        draw.attr("to", [wish.dtype, *TYPES])


elementwise(
    "Cast",
    "x",
    _cast,
    {"to": Attr(Kind.TYPE)},
    _infer_cast,
    result=lambda to: to,
    draw=_draw_cast,
    spelling=Spelling(extras={"saturate": None, "round_mode": None}),
    exact=True,
    partial=lambda x, to: (x.dtype in FLOATS and to in INTEGERS) or _rounds_twice(x.dtype, to),
    symbolic=lambda x, to: x if to != BOOL else _negate(_equal(x, 0)),
    ranges=lambda x, to: x if to != BOOL else (int(x[0] > 0 or x[1] < 0), int(x != (0, 0))),
)
define(
    "CastLike",
    "x like",
    result=1,
    work=1,
    draw=_draw_cast,
    spelling=Spelling(15, extras={"saturate": 1}),
)(same_shape)


def _draw_slope(draw: Drawing, wish: Wish) -> None:
    x = draw.operand(0, wish.shaped(wish.shape))
    draw.operand(1, Wish(x.type, draw.pick("slope", (draw.near(1, x.dims), (2, *x.dims)))))


def _require_divisible(a: Array, b: Array) -> None:
    if not b.all() or ((b == -1).any() and (a == np.iinfo(a.dtype).min).any()):
        raise ValueError("the division traps")


def _div(a: Array, b: Array) -> ArrayLike:
    if a.dtype in FLOATS:
        return a / b
    _require_divisible(a, b)
    return np.asarray((a - np.fmod(a, b)) // b)


def _mod(a: Array, b: Array, fmod: int) -> ArrayLike:
    if a.dtype not in FLOATS:
        _require_divisible(a, b)
        if fmod and np.abs(a.astype(np.float64)).max(initial=0) >= 2**53:
            raise ValueError("some runtimes compute it in floats")
    return np.fmod(a, b) if fmod else np.mod(a, b)


def _pow(a: Array, b: Array) -> ArrayLike:
    power = np.power(a.astype(np.float64), b.astype(np.float64))
    if a.dtype in FLOATS:
        return power
    if b.dtype in FLOATS or not np.all((b >= 0) & (np.abs(power) < 2**31)):
        raise ValueError("runtimes round integer powers differently")
    return power


def _symbolic_div(a: Dim, b: Dim) -> Dim | None:
    """Div truncates, which is flooring only from zero up."""
    return dims.floor_divide(a, b) if dims.at_least(a, 0) else dims.quotient(a, b)


def _symbolic_mod(a: Dim, b: Dim, fmod: int) -> Dim | None:
    whole = _symbolic_div(a, b) if fmod else dims.floor_divide(a, b)
    return None if whole is None else a - whole * b


def _corners(a: Range, b: Range) -> Range:
    products = [x * y for x in a for y in b]
    return min(products), max(products)


def _negate(truth: int | None) -> int | None:
    return None if truth is None else 1 - truth


def _less(a: Dim, b: Dim) -> int | None:
    return 1 if dims.at_least(b - 1, a) else 0 if dims.at_least(a, b) else None


def _equal(a: Dim, b: Dim) -> int | None:
    return 1 if a == b else 0 if _less(a, b) or _less(b, a) else None


def _less_range(a: Range, b: Range) -> Range:
    return int(a[1] < b[0]), int(a[0] < b[1])


def _at_most_range(a: Range, b: Range) -> Range:
    return int(a[1] <= b[0]), int(a[0] <= b[1])


def _equal_range(a: Range, b: Range) -> Range:
    return int(a[0] == a[1] == b[0] == b[1]), int(a[0] <= b[1] and b[0] <= a[1])


def _lowest(a: Range, b: Range) -> Range:
    return min(a[0], b[0]), min(a[1], b[1])


def _highest(a: Range, b: Range) -> Range:
    return max(a[0], b[0]), max(a[1], b[1])


elementwise(
    "Add",
    "a b",
    np.add,
    infer=_affine(_ramp_sum(1)),
    exact=True,
    commutative=True,
    symbolic=operator.add,
    ranges=lambda a, b: (a[0] + b[0], a[1] + b[1]),
)
elementwise(
    "Sub",
    "a b",
    np.subtract,
    infer=_affine(_ramp_sum(-1)),
    exact=True,
    symbolic=operator.sub,
    ranges=lambda a, b: (a[0] - b[1], a[1] - b[0]),
)
elementwise(
    "Mul",
    "a b",
    np.multiply,
    infer=_mul,
    exact=True,
    commutative=True,
    symbolic=operator.mul,
    ranges=_corners,
)
elementwise("Div", "a b", _div, exact=True, partial=_is_integer, symbolic=_symbolic_div)
elementwise(
    "Mod",
    "a b",
    _mod,
    {"fmod": flag()},
    steady=True,
    partial=_is_integer,
    symbolic=_symbolic_mod,
    work=20,
    spelling=Spelling(10),
)
elementwise(
    "Pow", "a b", _pow, partial=_is_integer, work=lambda a, b: 1 if b.fill in (2, 3) else 70
)
elementwise(
    "PRelu",
    "x slope",
    lambda x, slope: np.where(x < 0, x * slope, x),
    families=(),
    work=8,
    draw=_draw_slope,
)


def _broadcasts(*xs: Tensor, opset: int) -> bool:
    return opset >= 8 or len({x.shape for x in xs}) == 1 or None in (x.shape for x in xs)


# Which zero these give for 0.0 and -0.0 may depend on the order, so they are not commutative.
_EXTREME = Fields(steady=True, spelling=Spelling(allows=_broadcasts))
elementwise("Max", "a b", np.maximum, symbolic=dims.maximum, ranges=_highest, like=_EXTREME)
elementwise("Min", "a b", np.minimum, symbolic=dims.minimum, ranges=_lowest, like=_EXTREME)
_LOGIC = Fields(commutative=True, steady=True, draw=_draw_truths)
elementwise("And", "a b", np.logical_and, ranges=_lowest, like=_LOGIC)
elementwise("Or", "a b", np.logical_or, ranges=_highest, like=_LOGIC)
elementwise("Xor", "a b", np.logical_xor, like=_LOGIC)

for _name, _function, _symbolic, _ranges in (
    ("Equal", np.equal, _equal, _equal_range),
    ("Less", np.less, _less, _less_range),
    ("Greater", np.greater, lambda a, b: _less(b, a), lambda a, b: _less_range(b, a)),
    ("LessOrEqual", np.less_equal, lambda a, b: _negate(_less(b, a)), _at_most_range),
    (
        "GreaterOrEqual",
        np.greater_equal,
        lambda a, b: _negate(_less(a, b)),
        lambda a, b: _at_most_range(b, a),
    ),
):
    elementwise(
        _name,
        "a b",
        _function,
        draw=_draw_any_type,
        spelling=Spelling(12 if _name.endswith("OrEqual") else 1),
        result=BOOL,
        exact=True,
        commutative=_name == "Equal",
        symbolic=_symbolic,
        ranges=_ranges,
    )


def _draw_where(draw: Drawing, wish: Wish) -> None:
    draw.operand(0, Wish(BOOL, draw.near(0, wish.shape)))
    draw_alike(draw, wish, first=1)


elementwise(
    "Where",
    "condition a b",
    np.where,
    result=1,
    exact=True,
    draw=_draw_where,
    spelling=Spelling(9),
    symbolic=lambda c, a, b: a if c == 1 or a == b else b if c == 0 else None,
    ranges=lambda c, a, b: (min(a[0], b[0]), max(a[1], b[1])),
    work=16,
)


def _clip(x: Array, low: Array | None, high: Array | None) -> Array:
    if x.dtype in FLOATS and not all(a is None or np.isfinite(a).all() for a in (x, low, high)):
        raise ValueError("runtimes differ on NaN, and clip infinity even with no bound")
    x = x if low is None else np.maximum(x, low.reshape(()))
    return x if high is None else np.minimum(x, high.reshape(()))


def _draw_clip(draw: Drawing, wish: Wish) -> None:
    x = draw.operand(0, wish.shaped(wish.shape))
    for at in (1, 2):
        draw.operand(at, Wish(x.type, (), kind="uniform", optional=True))


def _draw_dropout(draw: Drawing, wish: Wish) -> None:
    draw.operand(0, wish.shaped(wish.shape))
    for at, dtype in ((1, FLOAT32), (2, BOOL)):
        draw.operand(at, Wish(dtype, (), kind="uniform", optional=True))


define(
    "Clip",
    "x low? high?",
    evaluate=_clip,
    partial=lambda x: x.dtype in FLOATS,
    steady=True,
    axes=first_only,
    work=1,
    draw=_draw_clip,
    spelling=Spelling(11),
)(same_shape)
# Before opset 11 its bounds were attributes.
define(
    "FixedClip",
    "x",
    {"min": real((), 0.0, -1.0), "max": real((), 6.0, 1.0)},
    evaluate=lambda x, min, max: _clip(x, *(None if b == () else np.array(b) for b in (min, max))),
    partial=always,
    steady=True,
    axes=first_only,
    work=1,
    draw=draw_floats,
    spelling=Spelling(op_type="Clip", until=11),
)(same_shape)
define(
    "Sum",
    "xs...",
    evaluate=lambda xs: sum(xs[1:], at_least_32_bits(xs[0])),
    axes=lambda xs: Axes(range(len(xs))),
    work=len,
    draw=draw_alike,
    spelling=Spelling(allows=lambda xs, opset: _broadcasts(*xs, opset=opset)),
)(lambda xs: pointwise(*xs))
# `draw` keeps two of them apart, since in training each draws its own mask.
define(
    "Dropout",
    "x ratio? training?",
    {"seed": integer(()), "draw": integer(0)},
    work=10,
    draw=_draw_dropout,
    spelling=Spelling(extras={"ratio": None}, spare_outputs=True),
)(same_shape)
