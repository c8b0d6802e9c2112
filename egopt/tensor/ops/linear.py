"""Matrix products."""

from math import prod

import numpy as np

from egopt.tensor import dims
from egopt.tensor.constants import FLOATS, Array
from egopt.tensor.dims import Dim
from egopt.tensor.facts import ABSENT, Tensor, Unknown
from egopt.tensor.ops.attributes import flag, real, text
from egopt.tensor.ops.axes import Axes
from egopt.tensor.ops.drawing import EXTENTS, Drawing, Wish, require
from egopt.tensor.ops.elementwise import broadcast_shapes
from egopt.tensor.ops.table import Spelling, define


def _widened(x: Array) -> Array:
    return x.astype(np.float64) if x.dtype in FLOATS else x


def matmul_axes(a: Tensor, b: Tensor, result: Tensor) -> Axes:
    """Against one matrix, all axes of `a` but the last are alike."""
    require(a.rank > 1 and b.rank > 1)
    last = result.rank - 1
    ties = {
        0: [*range(last + 1 - a.rank, last), None],
        1: [*range(last + 1 - b.rank, last - 1), None, last],
    }
    if b.rank == 2:
        return Axes((0,), pinned=[last], ties=ties)
    return Axes((0, 1), pinned=[last - 1, last], ties=ties)


def draw_matmul(draw: Drawing, wish: Wish) -> None:
    *batch, rows, columns = (2, 2, *wish.shape)[min(len(wish.shape), 2) :]
    inner = draw.pick("inner", EXTENTS, shared=True)
    left = [(*batch, rows, inner)] * 4 + [(*draw.near(0, (*batch,)), rows, inner), (inner,)]
    a = draw.operand(0, wish.shaped(draw.pick("left", left)))
    inner = a.dims[-1]
    right = [(*a.dims[:-2], inner, columns), (inner, columns)] * 2
    right += [(*draw.near(1, a.dims[:-2]), inner, columns), (inner,)]
    draw.operand(1, Wish(a.type, draw.pick("right", right)))


def inner_extents(a: Tensor, b: Tensor) -> list[tuple[Dim, Dim]]:
    return [(a.dims[-1], b.dims[-min(b.rank, 2)])]


@define(
    "MatMul",
    "a b",
    evaluate=lambda a, b: _widened(a) @ _widened(b),
    requires=inner_extents,
    axes=matmul_axes,
    multiply_adds=lambda a: a.extents[-1],
    draw=draw_matmul,
)
def matmul(a: Tensor, b: Tensor) -> Tensor:
    inner = set(inner_extents(a, b)[0])
    if len(inner) == 2 and all(isinstance(dim, int) for dim in inner):
        raise Unknown
    batch = broadcast_shapes(a.dims[:-2], b.dims[:-2])
    return Tensor(shape=batch + a.dims[-2:-1] + (b.dims[-1:] if b.rank > 1 else ()))


# a @ b with the last two axes of b swapped.
@define(
    "TransposedProduct",
    "a b",
    evaluate=lambda a, b: _widened(a) @ _widened(b).swapaxes(-1, -2),
    multiply_adds=lambda a: a.extents[-1],
    abstract=True,
)
def transposed_product(a: Tensor, b: Tensor) -> Tensor:
    return matmul(a, Tensor(shape=(*b.dims[:-2], b.dims[-1], b.dims[-2])))


def _gemm(
    a: Array, b: Array, c: Array | None, alpha: float, beta: float, transA: int, transB: int
) -> Array:
    product = alpha * (_widened(a.T if transA else a) @ _widened(b.T if transB else b))
    return np.asarray(product if c is None or beta == 0 else product + beta * _widened(c))


def _draw_gemm(draw: Drawing, wish: Wish) -> None:
    rows, columns = (2, 2, *wish.shape)[-2:]
    inner = draw.pick("inner", EXTENTS, shared=True)
    draw.operand(0, wish.shaped((inner, rows) if draw.attr("transA") else (rows, inner)))
    draw.operand(1, wish.shaped((columns, inner) if draw.attr("transB") else (inner, columns)))
    draw.operand(2, Wish(wish.dtype, draw.near(2, (rows, columns)), optional=True))


@define(
    "Gemm",
    "a b c?",
    {
        "alpha": real(1.0, 1.0, 0.5, 0.2, -2.0),
        "beta": real(1.0, 1.0, 0.5, 0.0, -2.0),
        "transA": flag(),
        "transB": flag(),
    },
    evaluate=_gemm,
    requires=lambda a, b, transA, transB: [(a.dims[not transA], b.dims[bool(transB)])],
    multiply_adds=lambda a, transA: a.extents[not transA],
    draw=_draw_gemm,
    spelling=Spelling(allows=lambda a, b, c, opset: opset >= 11 or c is not ABSENT),
)
def gemm(a: Tensor, b: Tensor, transA: int, transB: int) -> Tensor:
    rows = None if a.shape is None else a.shape[bool(transA)]
    return Tensor(shape=(rows, None if b.shape is None else b.shape[not transB]))


def einsum_labels(xs: list[Tensor], equation: str) -> tuple[list[str], str]:
    """A label for each axis of the operands and of the result. Digits stand for an ellipsis."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    spare = [x.rank - len(term.replace("...", "")) for x, term in zip(xs, terms, strict=True)]
    require(all(0 <= n <= 9 and ("..." in term or not n) for n, term in zip(spare, terms)))
    dots = "0123456789"[: max(spare)]
    terms = [term.replace("...", dots[len(dots) - n :]) for n, term in zip(spare, terms)]
    once = sorted(label for label in left if label.isalpha() and left.count(label) == 1)
    result = right.replace("...", dots) if arrow else dots + "".join(once)
    require(len(set(result)) == len(result) and set(dots) <= set(result) <= set("".join(terms)))
    return terms, result


def _label_extents(xs: list[Tensor], equation: str) -> dict[str, Dim]:
    """Runtimes stretch an axis of extent 1 under any label, not only under an ellipsis."""
    extents: dict[str, Dim] = {}
    for x, term in zip(xs, einsum_labels(xs, equation)[0]):
        for label, dim in zip(term, x.dims):
            extents[label] = dims.broadcast(extents.get(label, 1), dim)
    return extents


def stretched_labels(xs: list[Tensor], equation: str) -> list[str]:
    """For each operand, the labels under which it has an extent of 1 and another operand not."""
    extents = _label_extents(xs, equation)
    return [
        "".join(label for label, dim in zip(term, x.dims) if dim == 1 != extents[label])
        for x, term in zip(xs, einsum_labels(xs, equation)[0])
    ]


def _einsum_axes(xs: list[Tensor], equation: str) -> Axes:
    terms, labels = einsum_labels(xs, equation)
    places = {label: at for at, label in enumerate(labels)}
    return Axes((), ties={at: list(map(places.get, term)) for at, term in enumerate(terms)})


def _einsum_work(xs: list[Tensor], equation: str) -> float:
    kept, extents = einsum_labels(xs, equation)[1], _label_extents(xs, equation)
    return prod(n for label, n in extents.items() if label not in kept and isinstance(n, int))


def _draw_einsum(draw: Drawing, wish: Wish) -> None:
    kept = "abcd"[: len(wish.shape)]
    extents = dict(zip(kept, wish.shape), k=draw.pick("inner", EXTENTS, shared=True))
    terms = []
    for at in range(draw.count):
        labels = [label for label in extents if draw.pick((at, label), (1, 1, 0))]
        turn = draw.pick((at, "turn"), range(len(labels) or 1))
        terms.append("".join(labels[turn:] + labels[:turn]))
        unit = draw.pick((at, "unit"), ("", "", "", "a"))
        draw.operand(at, wish.shaped([1 if x == unit else extents[x] for x in terms[-1]]))
    draw.attr("equation", [f"{','.join(terms)}->{kept}"])


@define(
    "Einsum",
    "xs...",
    {"equation": text()},
    evaluate=lambda xs, equation: np.einsum(
        equation.replace(" ", ""), *map(_widened, xs), optimize=True
    ),
    axes=_einsum_axes,
    # It copies its operands and its result into the order of a product, on every run.
    work=lambda xs, result: 12 * (1 + sum(x.size for x in xs) / max(result.size, 1)),
    multiply_adds=_einsum_work,
    draw=_draw_einsum,
    spelling=Spelling(12),
)
def einsum(xs: list[Tensor], equation: str) -> Tensor:
    extents = _label_extents(xs, equation)
    return Tensor(shape=tuple(extents[label] for label in einsum_labels(xs, equation)[1]))
