"""Functions for the rules that merge and reshape convolutions."""

from collections.abc import Sequence
from math import gcd, prod
from typing import NamedTuple

import numpy as np

from egopt.tensor import dims
from egopt.tensor.constants import Array, Constant, Derived, Stored
from egopt.tensor.dims import Shape
from egopt.tensor.facts import ABSENT, Tensor
from egopt.tensor.guards.reshaping import padded_to
from egopt.tensor.guards.table import Member, function, named
from egopt.tensor.guards.weights import can_multiply, is_modest
from egopt.tensor.ops import OPS
from egopt.tensor.ops.cutting import Spans, whole
from egopt.tensor.ops.drawing import replaced, require

# A kernel that a rule makes has at most this many times the elements of those that it merges.
_GROWTH = 4


class _Window(NamedTuple):
    """How a Conv reads one spatial axis."""

    size: int
    dilation: int
    before: int
    after: int
    stride: int


def _windows(f: Member, w: Tensor) -> list[_Window]:
    conv, count = named(f), w.rank - 2
    require(f[0] == "Conv" and conv.auto_pad in ("NOTSET", "VALID") and w.static_size())
    ones, pads = (1,) * count, conv.pads or (0,) * 2 * count
    rows = w.extents[2:], conv.dilations or ones, pads[:count], pads[count:], conv.strides or ones
    return [_Window(*row) for row in zip(*rows, strict=True)]


def _conv(group: int, windows: Sequence[_Window]) -> Member:
    _, dilations, before, after, strides = zip(*windows)
    return "Conv", OPS["Conv"].pack(
        group=group, dilations=dilations, pads=before + after, strides=strides
    )


def _regrouped(kernel: Array, group: int, fewer: int) -> Array:
    """The kernel that does the same in fewer groups, with zeros between the old ones."""
    (outputs, inputs, *places), times = kernel.shape, group // fewer
    if times == 1:
        return kernel
    blocks, rows = np.zeros((outputs, times, inputs, *places), kernel.dtype), np.arange(outputs)
    blocks[rows, rows // (outputs // group) % times] = kernel
    return blocks.reshape(outputs, times * inputs, *places)


@function()
def is_pointwise(f: Member, w: Tensor) -> bool:
    """Each place of the result is a product of all channels at that place."""
    points = (one._replace(dilation=1) == (1, 1, 0, 0, 1) for one in _windows(f, w))
    return named(f).group == 1 and all(points)


@function()
def common_kernel(f: Member, v: Tensor, g: Member, w: Tensor) -> tuple[Member, Constant, bool]:
    """One Conv for the sum of two, its kernel, and whether it reads only what they read.

    A weight of 0 anywhere else would turn an infinity into NaN.
    """
    groups = named(f).group, named(g).group
    group, channels = min(groups), max(v.extents[1], w.extents[1])
    require(not max(groups) % group and v.dims[0] == w.dims[0])
    require(v.dims[1] * groups[0] == w.dims[1] * groups[1])
    merged, places = [], []
    for pair in zip(_windows(f, v), _windows(g, w), strict=True):
        first, second = pair
        require(first.stride == second.stride)
        before = max(first.before, second.before)
        step = gcd(first.before - second.before, *(a.dilation for a in pair if a.size > 1)) or 1
        own = [(before - a.before + a.dilation * np.arange(a.size)) // step for a in pair]
        size = 1 + int(max(own[0][-1], own[1][-1]))
        after = first.after + (size - 1 - int(own[0][-1])) * step
        merged.append(_Window(size, step, before, after, first.stride))
        places.append(own)
    extents = tuple(one.size for one in merged)
    shape = (v.extents[0], channels, *extents)
    require(prod(shape) <= _GROWTH * (v.size + w.size))
    grids = [np.ix_(*own) for own in zip(*places)]
    is_read = np.zeros(extents, bool)
    for grid, own_group in zip(grids, groups):
        is_read[grid] |= own_group == group

    def compute(parts: list[Array | None]) -> Array:
        kernel = np.zeros(shape, v.type)
        for grid, part, own_group in zip(grids, parts, groups):
            kernel[:, :, *grid] += _regrouped(np.asarray(part), own_group, group)
        return kernel

    total = Derived(v.type, shape, compute, [v.const, w.const])
    return _conv(group, merged), total, bool(is_read.all())


@function()
def copying_kernel(f: Member, w: Tensor) -> Constant:
    """The kernel, shaped as `w`, with which this Conv gives its input back."""
    windows, (outputs, inputs, *_) = _windows(f, w), w.extents
    require(all(one.stride == 1 and not one.before % one.dilation for one in windows))
    centre = [one.before // one.dilation for one in windows]
    require(all(at < one.size for at, one in zip(centre, windows)))

    def compute(_: list[Array | None]) -> Array:
        kernel = np.zeros(w.extents, w.type)
        rows = np.arange(outputs)
        kernel[rows, rows % inputs, *map(np.asarray, centre)] = 1
        return kernel

    return Derived(w.type, w.extents, compute, [])


@function()
def along_outputs(w: Tensor, size: int) -> Shape:
    return (size, *[1] * (w.rank - 1))


@function()
def chained_kernel(
    f: Member, v: Tensor, a: Tensor, g: Member, w: Tensor, b: Tensor, room: Tensor
) -> tuple[Member, Constant, Constant]:
    """The Conv, kernel and bias for the Conv `f` with `v` and `a`, then `g` with `w` and `b`.

    The kernel is not much larger than `w` and `room` together.
    """
    require(named(f).group == 1 and can_multiply(v, w))
    require(all(bias is ABSENT or is_modest(bias) for bias in (a, b)))
    windows = _windows(f, v)
    if not is_pointwise(g, w):
        # The second pads with zeros, where the first would have put its bias.
        is_padded = any(one.before or one.after for one in _windows(g, w))
        require(a is ABSENT or a.fill == 0 or not is_padded)
        require(all(one.size == one.stride == 1 for one in windows))
        windows = [
            last._replace(before=first.before + last.before, after=first.after + last.after)
            for first, last in zip(windows, _windows(g, w), strict=True)
        ]
    shape = (w.extents[0], v.extents[1], *(one.size for one in windows))
    require(prod(shape) <= _GROWTH * (room.size + w.size))

    def kernel(_: list[Array | None]) -> Array:
        last = _regrouped(w.values(), named(g).group, 1)
        both = np.einsum("om...,mi...->oi...", last, v.values(), dtype=np.float64, optimize=True)
        return np.asarray(both, w.type)

    def bias(_: list[Array | None]) -> Array:
        sums = w.values().reshape(*w.extents[:2], -1).sum(2, np.float64)
        sums = _regrouped(sums, named(g).group, 1)
        own = np.zeros(shape[0]) if b is ABSENT else b.values()
        return np.asarray(own if a is ABSENT else own + sums @ a.values(), w.type)

    return _conv(1, windows), Derived(w.type, shape, kernel, [w.const]), Stored(bias([]))


@function()
def with_defaults(f: Member, x: Tensor) -> Member:
    """A Conv with its kernel `x`, or a pool with its operand, with no window left to a default."""
    (name, attrs), given, count = f, vars(named(f)), x.rank - 2
    require(given["auto_pad"] in ("NOTSET", "VALID") and not given.get("output_shape"))
    usual = dict.fromkeys(("dilations", "strides"), (1,) * count) | {"pads": (0,) * 2 * count}
    if not given["kernel_shape"]:
        require(x.static_size())
        usual["kernel_shape"] = x.extents[2:]
    if "output_padding" in given:
        usual["output_padding"] = (0,) * count
    changes = {key: value for key, value in usual.items() if not given[key]}
    return name, OPS[name].pack(attrs, auto_pad="NOTSET", **changes)


@function()
def is_absent_or_empty(x: Tensor) -> bool:
    return x is ABSENT or x.static_size() == 0


@function()
def sized_as(sizes: Tensor, y: Tensor) -> list[tuple[Member, ...]]:
    """The steps that make the `sizes` of a Resize, if it has them, ask for the shape of `y`."""
    return [() if is_absent_or_empty(sizes) else (("Ints", (y.dims,)),)]


@function()
def is_even_over(c: Tensor, x: Tensor, wide: Tensor) -> bool:
    """`c` broadcasts to both, and is one number along the axes in which they differ."""
    rows = zip(padded_to(c, x.rank), x.dims, wide.dims, strict=True)
    return all(own == 1 or own == before == after for own, before, after in rows)


@function()
def channel_cut(xs: Sequence[Tensor], at: int, w: Tensor) -> tuple[Spans, ...]:
    """The windows of a kernel for operand `at` of a Concat, for those before it and those after."""
    counts = [x.dims[1] for x in xs]
    start, count = sum(counts[:at]), counts[at]
    require(len(xs) > 1 and xs.count(xs[at]) == 1 and sum(counts) == w.dims[1])
    require(all(replaced(x.dims, 1, 1) == replaced(xs[at].dims, 1, 1) for x in xs))
    spans = whole(w.dims)
    cuts = (start, count), (0, start), (start + count, w.dims[1] - start - count)
    return tuple((spans[0], (*cut, 1), *spans[2:]) for cut in cuts)


@function()
def one_row(x: Tensor) -> Shape:
    batch, channels, length = x.dims
    return batch, channels, 1, length


@function()
def in_one_row(f: Member) -> Member:
    """The attributes of a 1-D convolution for a first spatial axis of one element."""
    name, attrs = f
    given = vars(named(f))
    neutral = {"kernel_shape": 1, "dilations": 1, "strides": 1, "output_padding": 0}
    changes = {key: (n, *given[key]) for key, n in neutral.items() if given.get(key)}
    require(not given.get("output_shape"))
    if given["pads"]:
        before, after = given["pads"]
        changes["pads"] = 0, before, 0, after
    return name, OPS[name].pack(attrs, **changes)


@function()
def as_planes(x: Tensor) -> Shape:
    return *x.dims[:2], dims.product(x.dims[2:])
