"""Ops on [batch, channels, places...]: convolutions, pools and Resize."""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from egopt.tensor import dims
from egopt.tensor.constants import FLOAT32, FLOATS, Array, Stored
from egopt.tensor.dims import Dim
from egopt.tensor.facts import ABSENT, WHOLE, Tensor
from egopt.tensor.ops.attributes import REQUIRED, flag, integer, integers, real, text
from egopt.tensor.ops.axes import Axes, Changes, Move
from egopt.tensor.ops.drawing import Drawing, Wish, require, vector
from egopt.tensor.ops.layout import static
from egopt.tensor.ops.sliding import Ints, average_pool, convolve, max_pool, over_places
from egopt.tensor.ops.table import Fields, Spelling, always, define


def spatial_windows(
    x: Tensor, kernel: Sequence[Dim], dilations: Ints, pads: Ints, strides: Ints
) -> Iterator[tuple[Dim, Dim, int, int]]:
    """For each spatial axis: its extent, the reach of the kernel, the padding and the stride."""
    for at, size in enumerate(kernel):
        reach = (size - 1) * (dilations[at] if dilations else 1) + 1
        padding = pads[at] + pads[len(kernel) + at] if pads else 0
        yield x.dims[2 + at], reach, padding, strides[at] if strides else 1


def _draw_windows(draw: Drawing, count: int) -> None:
    auto = draw.attr("auto_pad")
    draw.attr("pads", [(), *[(1,) * count + (0,) * count, (1,) * 2 * count] * (auto == "NOTSET")])
    draw.attr("dilations", [(), *[(2,) * count] * (auto != "SAME_UPPER")])
    draw.attr("strides", [(), (), (2,) * count])


def _draw_conv(draw: Drawing, wish: Wish) -> None:
    made = wish.shape[1]
    x = draw.operand(
        0, wish.shaped((wish.shape[0], draw.pick("channels", (made, made, 2, 3)), *wish.shape[2:]))
    )
    count, channels = x.rank - 2, x.dims[1]
    if count < 1 or not isinstance(channels, int) or not isinstance(made, int):
        raise ValueError
    group = draw.attr("group", [n for n in (1, 2, 3, 4) if channels % n == made % n == 0])
    sides = (made, channels // group) if draw.op == "Conv" else (channels, made // group)
    kernel = [draw.pick(at, (1, 2, 3)) for at in range(count)]
    draw.operand(1, Wish(x.type, (*sides, *kernel), kind="constant"))
    draw.operand(2, Wish(x.type, (made,), kind="constant", optional=True))
    _draw_windows(draw, count)


def _conv_axes(x: Tensor, w: Tensor, group: int, pads: Ints, strides: Ints) -> Axes:
    """An axis along which the kernel is one element, with no stride or padding, is not mixed."""
    windows = enumerate(spatial_windows(x, w.dims[2:], (), pads, strides), 2)
    mixed = [at for at, (_, *window) in windows if window != [1, 0, 1]] + [1] * (group != 1)
    ties = {0: [0, None, *range(2, x.rank)], 1: [1, *[None] * (x.rank - 1)], 2: [1]}
    return Axes((), mixed, ties=ties)


_AUTO_PAD = text("NOTSET", "NOTSET", "NOTSET", "NOTSET", "VALID", "SAME_UPPER")
_CONV = {"group": integer(1), "auto_pad": _AUTO_PAD}
_CONV |= dict.fromkeys(("kernel_shape", "dilations", "pads", "strides"), integers())


@define(
    "Conv",
    "x w bias?",
    _CONV,
    evaluate=convolve,
    partial=always,
    families=("Convolution",),
    requires=lambda x, w, group: [(x.dims[1], w.dims[1] * group)],
    nonzero=lambda result: result.dims[2:],
    axes=_conv_axes,
    multiply_adds=lambda x, w: w.size / max(w.extents[0], 1),
    draw=_draw_conv,
)
def conv(x: Tensor, w: Tensor, auto_pad: str, dilations: Ints, pads: Ints, strides: Ints) -> Tensor:
    if x.shape is None:
        return Tensor(shape=(None, w.dims[0], *[None] * (w.rank - 2)))
    spatial = [
        dims.floor_divide(extent + (stride - 1), stride)
        if auto_pad.startswith("SAME")
        else dims.floor_divide(extent + padding - reach + stride, stride)
        for extent, reach, padding, stride in spatial_windows(
            x, w.dims[2:], dilations, pads, strides
        )
    ]
    return Tensor(shape=(x.dims[0], w.dims[0], *spatial))


@define(
    "ConvTranspose",
    "x w bias?",
    _CONV | {"output_padding": integers(), "output_shape": integers()},
    families=("Convolution",),
    multiply_adds=lambda x, w, result: x.size * w.size / max(w.extents[0] * result.size, 1),
    work=4,
    draw=_draw_conv,
)
def conv_transpose(
    x: Tensor,
    w: Tensor,
    group: int,
    auto_pad: str,
    dilations: Ints,
    pads: Ints,
    strides: Ints,
    output_padding: Ints,
    output_shape: Ints,
) -> Tensor:
    spatial: list[Dim | None] = [None] * (w.rank - 2)
    if x.shape is not None and not output_shape and not auto_pad.startswith("SAME"):
        windows = spatial_windows(x, w.dims[2:], dilations, pads, strides)
        for at, (extent, reach, padding, stride) in enumerate(windows):
            extra = output_padding[at] if output_padding else 0
            spatial[at] = (extent - 1) * stride + reach - padding + extra
    return Tensor(shape=(x.shape and x.shape[0], w.dims[1] * group, *spatial))


def _pooled(
    x: Tensor,
    kernel_shape: Ints,
    auto_pad: str,
    ceil_mode: int,
    dilations: Ints,
    pads: Ints,
    strides: Ints,
) -> Tensor:
    """Runtimes disagree on a window that starts in the padding, or that is larger than the room."""
    spatial: list[Dim | None] = []
    for extent, reach, padding, stride in spatial_windows(
        x, kernel_shape, dilations, pads, strides
    ):
        room = extent + padding - reach
        if auto_pad.startswith("SAME") and not ceil_mode and set(dilations) <= {1}:
            spatial.append(dims.floor_divide(extent + (stride - 1), stride))
        elif auto_pad.startswith("SAME") or (isinstance(room, int) and room < 0):
            spatial.append(None)
        elif ceil_mode and stride > 1:
            is_plain = auto_pad == "NOTSET" and not padding and dims.at_least(reach, stride)
            spatial.append(dims.floor_divide(room + 2 * stride - 1, stride) if is_plain else None)
        else:
            # A window that is a little too large still counts once.
            steps = dims.truncate_divide(room, stride)
            spatial.append(None if steps is None else steps + 1)
    return Tensor(shape=(*x.dims[:2], *spatial))


def _window_size(x: Tensor, kernel_shape: Ints) -> int:
    return prod(map(min, kernel_shape, x.extents[2:]))


def _pool_axes(x: Tensor, kernel_shape: Ints, dilations: Ints, pads: Ints, strides: Ints) -> Axes:
    """The axes of places may change their order."""

    def respell(move: Move) -> Changes:
        def moved(values: Ints) -> Ints:
            return values and move.spread((0, 0, *values), 0)[2:]

        halves = pads[: len(places)], pads[len(places) :]
        given = {"kernel_shape": kernel_shape, "dilations": dilations, "strides": strides}
        return {"pads": sum(map(moved, halves), ()), **{k: moved(v) for k, v in given.items()}}

    places = range(2, x.rank)
    return Axes((0,), places, places, range(2), respell=respell)


def _global_axes(x: Tensor) -> Axes:
    return Axes(mixed=range(2, x.rank), pinned=range(2))


def _draw_pool(draw: Drawing, wish: Wish) -> None:
    x = draw.operand(0, wish.shaped(wish.shape))
    require(x.rank > 2 and x.type in FLOATS)
    if not draw.op.startswith("Global"):
        draw.attr("kernel_shape", [(2,) * (x.rank - 2), (3,) * (x.rank - 2)])
        _draw_windows(draw, x.rank - 2)


_POOL = {"kernel_shape": integers(REQUIRED), "auto_pad": _AUTO_PAD, "ceil_mode": flag(since=10)}
_POOL |= {"pads": integers(), "strides": integers()}
_POOLING = Fields(axes=_pool_axes, partial=always, nonzero=lambda x: x.dims[1:], draw=_draw_pool)

define(
    "MaxPool",
    "x",
    _POOL | {"dilations": integers(since=10)},
    evaluate=max_pool,
    families=("Pooling",),
    work=_window_size,
    spelling=Spelling(extras={"storage_order": None}, spare_outputs=True),
    like=_POOLING,
)(_pooled)
define(
    "AveragePool",
    "x",
    _POOL | {"dilations": integers(since=19), "count_include_pad": flag()},
    evaluate=average_pool,
    families=("Pooling",),
    work=_window_size,
    like=_POOLING,
)(_pooled)
for _name, _reduce in (("GlobalAveragePool", np.mean), ("GlobalMaxPool", np.max)):
    define(
        _name,
        "x",
        evaluate=over_places(_reduce),
        axes=_global_axes,
        work=lambda x, result: x.size / max(result.size, 1),
        like=_POOLING,
    )(lambda x: Tensor(shape=x.dims[:2] + (1,) * (x.rank - 2)))


def _is_given(operand: Tensor) -> bool:
    """Old opsets pass an empty tensor for an operand that is left out."""
    return operand is not ABSENT and operand.static_size() != 0


def scale_factors(scales: Tensor) -> list[float]:
    if scales.const is None and scales.counts:
        return [count / WHOLE for count in static(scales.counts)]
    return list(scales.values().ravel().tolist())


def _resize_axes(
    x: Tensor,
    roi: Tensor,
    scales: Tensor,
    sizes: Tensor,
    result: Tensor,
    axes: Ints,
    coordinate_transformation_mode: str,
    keep_aspect_ratio_policy: str,
) -> Axes:
    """Under these coordinates, an axis that keeps its extent keeps its elements."""

    def respell(move: Move) -> Changes:
        if _is_given(sizes):
            return {3: move.shape}
        return {2: Stored(np.array(move.spread(factors, 1.0), FLOAT32))}

    require(not axes and keep_aspect_ratio_policy == "stretch")
    require(not coordinate_transformation_mode.startswith("tf_"))
    if _is_given(sizes):
        factors = [float(a == b) for a, b in zip(x.dims, result.dims, strict=True)]
    else:
        factors = scales.values().tolist()
    chosen = [at for at, factor in enumerate(factors) if factor != 1]
    return Axes((0,), chosen, chosen, respell=respell)


def _interpolate(
    x: Array,
    roi: Array | None,
    scales: Array | None,
    sizes: Array | None,
    mode: str,
    antialias: int,
    axes: Ints,
    keep_aspect_ratio_policy: str,
    coordinate_transformation_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
) -> Array:
    """The nearest neighbour, and how integers round, depend on a coordinate's last bit."""
    require(mode != "nearest" and x.dtype in FLOATS and np.isfinite(x).all() and x.size < 1 << 21)
    require(not antialias and not axes and keep_aspect_ratio_policy == "stretch")
    require(not coordinate_transformation_mode.startswith("tf_"))
    from onnx import helper
    from onnx.reference import ReferenceEvaluator

    given = {"x": x.astype(np.float64), "roi": None, "scales": scales, "sizes": sizes}
    feeds = {name: array for name, array in given.items() if array is not None and array.size}
    node = helper.make_node(
        "Resize",
        [name if name in feeds else "" for name in given],
        ["y"],
        mode=mode,
        coordinate_transformation_mode=coordinate_transformation_mode,
        cubic_coeff_a=cubic_coeff_a,
        exclude_outside=exclude_outside,
    )
    try:
        (y,) = map(np.asarray, ReferenceEvaluator(node).run(None, feeds))
    except Exception as error:  # The reference raises what it likes.
        raise ValueError from error
    require(1 not in y.shape[2:])  # Runtimes place a single element differently.
    return y


def _draw_resize(draw: Drawing, wish: Wish) -> None:
    x = draw.operand(0, wish.shaped(wish.shape))
    factors = [draw.pick(at, (2, 1, 3)) if at > 1 else 1 for at in range(x.rank)]
    require(x.rank > 2 and x.type in FLOATS)
    left_out = Wish(FLOAT32, (), kind="absent", optional=True)
    by_sizes = draw.pick("by sizes", (False, True))
    draw.operand(1, left_out)
    draw.operand(2, left_out if by_sizes else Wish(FLOAT32, (x.rank,), values=factors))
    draw.operand(3, vector([d * k for d, k in zip(x.dims, factors)]) if by_sizes else left_out)


@define(
    "Resize",
    "x roi? scales? sizes?",
    {
        "mode": text("nearest", "nearest", "linear"),
        "coordinate_transformation_mode": text(
            "half_pixel", "asymmetric", "half_pixel", "align_corners"
        ),
        "nearest_mode": text("round_prefer_floor", "floor", "round_prefer_floor"),
        "cubic_coeff_a": real(-0.75),
        "exclude_outside": integer(0),
        "extrapolation_value": real(0.0),
        "antialias": integer(0, since=18),
        "axes": integers(since=18),
        "keep_aspect_ratio_policy": text("stretch", since=18),
    },
    evaluate=_interpolate,
    partial=always,
    axes=_resize_axes,
    work=lambda mode: {"nearest": 6, "linear": 20}.get(mode, 100),
    draw=_draw_resize,
    spelling=Spelling(
        11, allows=lambda x, roi, scales, opset: opset >= 13 or ABSENT not in (roi, scales)
    ),
)
def resize(
    x: Tensor,
    roi: Tensor,
    scales: Tensor,
    sizes: Tensor,
    axes: Ints,
    coordinate_transformation_mode: str,
    keep_aspect_ratio_policy: str,
) -> Tensor:
    shape: list[Dim | None] = list(x.dims)
    chosen = list(map(x.axis, axes or range(x.rank)))
    extents: Sequence[Dim | None] = [None] * len(chosen)
    if _is_given(sizes):
        if keep_aspect_ratio_policy == "stretch" and sizes.static_size() == len(chosen):
            extents = [dims.quotient(n, WHOLE) for n in sizes.counts or ()] or sizes.entries()
    elif (scales.const or scales.counts) and coordinate_transformation_mode != "tf_crop_and_resize":
        # Only a factor of few bits gives the same extent in every precision.
        extents = [
            None if k * 8 % 1 else dims.floor_divide(x.dims[at] * int(k * 8), 8)
            for at, k in zip(chosen, scale_factors(scales), strict=True)
        ]
    for at, extent in zip(chosen, extents):
        shape[at] = extent
    return Tensor(shape=tuple(shape))


def _upsample_axes(x: Tensor, scales: Tensor, mode: str) -> Axes:
    """Runtimes interpolate along some axes only, so only the nearest neighbour moves."""
    require(mode == "nearest")
    factors = scales.values().tolist()
    chosen = [at for at, factor in enumerate(factors) if factor != 1]
    return Axes(
        (0,),
        chosen,
        chosen,
        respell=lambda move: {1: Stored(np.array(move.spread(factors, 1.0), FLOAT32))},
    )


def _draw_upsample(draw: Drawing, wish: Wish) -> None:
    x = draw.operand(0, Wish(FLOAT32, wish.shape))
    require(x.rank)
    factors = [draw.pick(at, (1, 2, 1, 3)) for at in range(x.rank)]
    draw.operand(1, Wish(FLOAT32, (x.rank,), values=factors))


# What came before Resize, in opsets 9 and 10.
for _name, _spelling in (
    ("Upsample", Spelling(9, until=10)),
    ("FirstResize", Spelling(10, until=11, op_type="Resize")),
):
    define(
        _name,
        "x scales",
        {"mode": text("nearest")},
        families=("Upsampling",),
        steady=True,
        axes=_upsample_axes,
        work=6,
        draw=_draw_upsample,
        spelling=_spelling,
    )(lambda x, scales: resize(x, ABSENT, scales, ABSENT, (), "asymmetric", "stretch"))
