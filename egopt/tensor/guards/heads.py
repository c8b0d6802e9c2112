"""Functions for the rules that regroup the heads of an attention."""

from egopt.tensor import dims
from egopt.tensor.dims import Shape
from egopt.tensor.facts import ABSENT, Tensor
from egopt.tensor.guards.basics import is_wide
from egopt.tensor.guards.reshaping import padded_to
from egopt.tensor.guards.table import Member, function
from egopt.tensor.ops.cutting import Spans, cut_axes, whole
from egopt.tensor.ops.drawing import require


@function()
def grouped_rows(a: Tensor, b: Tensor, axis: int, times: int) -> Shape:
    """The shape of `a` with each `times` matrices in a row, which meet one of `b`, stacked."""
    require(a.rank == b.rank == axis + 3 and a.dims[axis] == b.dims[axis] * times)
    return *a.dims[:axis], b.dims[axis], a.dims[-2] * times, a.dims[-1]


@function()
def group_size(q: Tensor, k: Tensor) -> int | None:
    """How many heads of queries share one of keys, if several do."""
    times = dims.quotient(q.dims[1], k.dims[1])
    return times if q.rank == 4 and isinstance(times, int) and times > 1 else None


@function()
def mask_for_rows(mask: Tensor, q: Tensor, k: Tensor, times: int) -> list[tuple[Member, ...]]:
    """The steps that stack a mask as `grouped-rows` stacks the queries."""
    if mask is ABSENT:
        return [()]
    batch, heads, queries, keys = padded_to(mask, 4)
    require(queries == q.dims[2])
    if heads != 1:
        require(heads == q.dims[1])
        return [(("View", ((batch, k.dims[1], queries * times, keys),)),)]
    wide, tall = (batch, times, queries, keys), (batch, 1, queries * times, keys)
    return [(("Broadcast", (wide,)), ("View", (tall,)))]


@function()
def heads_of(view: Shape, e: Tensor, w: Tensor) -> int | None:
    """The number of heads, if this view of `e @ w` splits only the columns."""
    batch, positions, heads, _ = view
    fits = is_wide(e) and w.rank == 2 and e.dims[:-1] == (batch, positions)
    return heads if fits and isinstance(heads, int) else None


@function()
def is_bias_of(b: Tensor, w: Tensor) -> bool:
    return 0 < b.rank <= 3 and padded_to(b, 3) == (1, 1, w.dims[-1])


@function()
def only_columns(product: Tensor, spans: Spans, w: Tensor) -> tuple[Spans, Spans]:
    """The windows of the weights and of the bias, if this one cuts only the product's columns."""
    require(list(cut_axes(product.dims, spans)) == [product.rank - 1])
    return (whole(w.dims)[0], spans[-1]), spans[-1:]


@function()
def block_columns(x: Tensor, blocks: Tensor, spans: Spans) -> Spans:
    """The window of `x` for a run of the blocks into which a view splits its last axis."""
    last = x.rank - 1
    require(0 < last < blocks.rank - 1 and blocks.dims[:last] == x.dims[:last])
    (start, count, step), width = spans[last], dims.product(blocks.dims[last + 1 :])
    require(list(cut_axes(blocks.dims, spans)) == [last] and step == 1)
    require(blocks.dims[last] * width == x.dims[last])
    return *spans[:last], (start * width, count * width, 1)


@function()
def unfolded_rows(y: Tensor, rows: Tensor, w: Tensor) -> Shape:
    """The shape in which `rows` gives `y` at once, where that is a view of `rows @ w`."""
    require(rows.rank == w.rank == 2 < y.rank and w.static_size() and y.dims[-1] == w.dims[1])
    require(not y.is_read_whole)  # This only bounds the search.
    return *y.dims[:-1], w.dims[0]


@function()
def is_other_length(q: Tensor, k: Tensor) -> bool:
    """Both have the same heads. Where they have the same positions too, regrouping cannot pay."""
    return q.rank == 4 and q.dims[:2] == k.dims[:2] and not dims.at_least(q.dims[2], k.dims[2])


@function()
def split_columns(w: Tensor, heads: int) -> Shape:
    rows, columns = w.extents
    return rows, heads, columns // heads


@function()
def stacked_heads(x: Tensor) -> Shape:
    batch, heads, positions, width = x.dims
    return batch, heads * positions, width


@function()
def with_width(x: Tensor, like: Tensor) -> Shape:
    return *x.dims[:-1], like.dims[-1]
