"""Products, convolutions and attention."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from egopt.tensor import dims
from egopt.tensor.constants import FLOATS, Array
from egopt.tensor.dims import Dim
from egopt.tensor.facts import ABSENT, Tensor, Unknown
from egopt.tensor.ops.elementwise import broadcast_shapes
from egopt.tensor.ops.table import define

# Tuned kernels do a multiply-add in this share of the time of one elementwise step.
MULTIPLY_ADD = 0.2


def _widened(x: Array) -> Array:
    return x.astype(np.float64) if x.dtype in FLOATS else x


@define(
    "MatMul",
    2,
    evaluate=lambda a, b: _widened(a) @ _widened(b),
    requires=lambda a, b: [(a.dims[-1], b.dims[-min(b.rank, 2)])],
    work=lambda a, b: MULTIPLY_ADD * dims.typical(a.dims[-1]),
)
def matmul(a: Tensor, b: Tensor) -> Tensor:
    inner = {a.dims[-1], b.dims[-min(b.rank, 2)]}
    if len(inner) == 2 and all(isinstance(dim, int) for dim in inner):
        raise Unknown
    batch = broadcast_shapes(a.dims[:-2], b.dims[:-2])
    return Tensor(shape=batch + a.dims[-2:-1] + (b.dims[-1:] if b.rank > 1 else ()))


def _gemm(a: Array, b: Array, c: Array | None, alpha: float, beta: float, ta: int, tb: int) -> Any:
    product = alpha * (_widened(a.T if ta else a) @ _widened(b.T if tb else b))
    return product if c is None or beta == 0 else product + beta * _widened(c)


def _gemm_inner(a: Tensor, b: Tensor, *rest: Any) -> list[tuple[Dim, Dim]]:
    return [(a.dims[0 if rest[-2] else 1], b.dims[1 if rest[-1] else 0])]


@define(
    "Gemm",
    3,
    "alpha beta transA transB",
    evaluate=_gemm,
    requires=_gemm_inner,
    work=lambda *parts: MULTIPLY_ADD * dims.typical(_gemm_inner(*parts)[0][0]),
)
def gemm(a: Tensor, b: Tensor, c: Tensor, alpha: float, beta: float, ta: int, tb: int) -> Tensor:
    rows = None if a.shape is None else a.shape[1 if ta else 0]
    return Tensor(shape=(rows, None if b.shape is None else b.shape[0 if tb else 1]))


def _conv_work(x: Tensor, w: Tensor, *_: Any) -> float:
    return MULTIPLY_ADD * w.typical_size() / max(dims.typical(w.dims[0]), 1)


def _conv_channels(x: Tensor, w: Tensor, b: Tensor, group: int, *_: Any) -> list[tuple[Dim, Dim]]:
    return [(x.dims[1], w.dims[1] * group)]


def _axes(
    x: Tensor,
    w: Tensor,
    dilations: tuple[int, ...],
    pads: tuple[int, ...],
    strides: tuple[int, ...],
) -> Iterator[tuple[Dim, Dim, int, int]]:
    """For each spatial axis: its extent, the reach of the kernel, the padding and the stride."""
    count = w.rank - 2
    for at in range(count):
        reach = (w.dims[2 + at] - 1) * (dilations[at] if dilations else 1) + 1
        padding = pads[at] + pads[count + at] if pads else 0
        yield x.dims[2 + at], reach, padding, strides[at] if strides else 1


_FAMILY = ("Convolution",)
_CONV = "group auto_pad kernel_shape dilations pads strides"


@define("Conv", 3, _CONV, work=_conv_work, requires=_conv_channels, families=_FAMILY)
def conv(
    x: Tensor, w: Tensor, b: Tensor, group: int, auto_pad: str, _: Any, *layout: Any
) -> Tensor:
    if x.shape is None:
        return Tensor(shape=(None, w.dims[0], *[None] * (w.rank - 2)))
    spatial = [
        dims.floor_divide(extent + (stride - 1), stride)
        if auto_pad.startswith("SAME")
        else dims.floor_divide(extent + padding - reach + stride, stride)
        for extent, reach, padding, stride in _axes(x, w, *layout)
    ]
    return Tensor(shape=(x.dims[0], w.dims[0], *spatial))


@define(
    "ConvTranspose", 3, _CONV + " output_padding output_shape", work=_conv_work, families=_FAMILY
)
def conv_transpose(
    x: Tensor, w: Tensor, b: Tensor, group: int, auto_pad: str, *rest: Any
) -> Tensor:
    _, *layout, extra, output_shape = rest
    spatial: list[Dim | None] = [None] * (w.rank - 2)
    if x.shape is not None and not output_shape and not auto_pad.startswith("SAME"):
        for at, (extent, reach, padding, stride) in enumerate(_axes(x, w, *layout)):
            spatial[at] = (extent - 1) * stride + reach - padding + (extra[at] if extra else 0)
    return Tensor(shape=(x.shape and x.shape[0], w.dims[1] * group, *spatial))


# scale * q @ Transpose(k), for [batch, head, position, width].
@define("Scores", 2, "scale", abstract=True)
def scores(q: Tensor, k: Tensor, scale: float) -> Tensor:
    return Tensor(shape=(*q.dims[:-1], k.dims[-2]))


def _attention_work(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, _: float, *heads: int) -> float:
    width = max(dims.typical(q.dims[-1]) / (heads[0] or 1), 1)
    passes = 3 + (mask is not ABSENT)
    return dims.typical(k.dims[-2]) * (2 * MULTIPLY_ADD + passes / width)


# A row that the mask covers with -inf gives zeros. With head counts, heads lie side by side in
# the last of three axes.
@define("Attention", 4, "scale q_num_heads kv_num_heads", work=_attention_work)
def attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, _: float, *heads: int) -> Tensor:
    width = dims.quotient(v.dims[-1] * heads[0], heads[1]) if q.rank == 3 else v.dims[-1]
    return Tensor(shape=(*q.dims[:-1], width))


@define("RotaryEmbedding", 3, "interleaved num_heads", work=4)
def rotary_embedding(x: Tensor, cos: Tensor, sin: Tensor, *_: int) -> Tensor:
    return Tensor(shape=x.shape)
