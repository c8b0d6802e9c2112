"""Functions for the rules that move a Transpose, a View or a Window through any op.

Each takes the op `f`, its operands and its result, and reads the op's `axes`. It gives the op with
its new attributes, and the steps that turn each operand into the new one.
"""

from collections.abc import Sequence

from egopt.tensor import dims
from egopt.tensor.constants import FLOATS, Constant
from egopt.tensor.dims import Shape
from egopt.tensor.facts import ABSENT, Tensor
from egopt.tensor.guards.reshaping import Perm, carry, padded_to
from egopt.tensor.guards.table import Member, function
from egopt.tensor.ops import OPS
from egopt.tensor.ops.attributes import Kind
from egopt.tensor.ops.axes import Axes, Move, everywhere
from egopt.tensor.ops.cutting import Spans, cut_axes, whole
from egopt.tensor.ops.drawing import require
from egopt.tensor.ops.table import ROUNDING

Steps = list[tuple[Member, ...]]

# A wider op follows its first operand alone, or the work would grow with the square of its width.
_FEW_OPERANDS = 8
# These are or may become an Attention, which fails if it is left without queries.
_ATTENDING = ("Softmax", "Attend", "Attention")
# In front of these a window may meet the parts that it takes, and go.
_ARRANGING = ("View", "Broadcast", "Transpose", "Concat")


def _axes(f: Member, xs: Sequence[Tensor], y: Tensor) -> Axes:
    name, attrs = f
    op = OPS.get(name)
    # An op that a format has added to the family is elementwise.
    return op.apply(op.axes, xs, attrs, result=y) if op and op.axes else everywhere(*xs)


def _moved(f: Member, axes: Axes, steps: Steps, rank: int, move: Move) -> tuple[Member, Steps]:
    name, attrs = f
    if name not in OPS:
        return f, steps
    op, changes = OPS[name], dict(axes.respell(move))
    for (key, attr), value in zip(op.declared.items(), attrs):
        if attr.kind is Kind.AXIS and key not in changes and rank and axes.named:
            place = move.places[value % rank]
            changes[key] = place - len(move.shape) * (value < 0)
    for at, operand in changes.items():
        if isinstance(at, int):
            leaf = "Const" if isinstance(operand, Constant) else "Ints"
            steps[at] = (("Absent", ()) if operand is None else (leaf, (operand,)),)
    named = {key: value for key, value in changes.items() if isinstance(key, str)}
    return (name, op.pack(attrs, **named)), steps


def _is_number(x: Tensor, rank: int) -> bool:
    return x.rank <= rank and all(dim == 1 for dim in x.dims)


@function()
def is_steady(f: Member) -> bool:
    """Where an element lies changes none of its bits."""
    return f[0] not in OPS or ROUNDING not in OPS[f[0]].families


@function()
def never_falls(f: Member) -> bool:
    """It is defined everywhere, and a larger operand never gives a smaller result."""
    return f[0] in ("Sigmoid", "Tanh", "Exp", "Erf", "Softplus")


@function()
def is_filled_along(x: Tensor, axes: Sequence[int]) -> bool:
    return all(dims.at_least(x.dims[axis], 1) for axis in axes)


@function()
def cannot_trap(f: Member, divisor: Tensor, y: Tensor) -> bool:
    """The op may compute elements that `y`, if it is empty, does not ask for."""
    if f[0] not in ("Div", "Mod") or divisor.dtype in FLOATS or _is_filled(y):
        return True
    return divisor.bounds is not None and (divisor.bounds[0] > 0 or divisor.bounds[1] < -1)


@function()
def cannot_miss(indices: Tensor, x: Tensor, y: Tensor) -> bool:
    """The same for indices into the first axis of `x`. Positions are taken to fit."""
    low, high = indices.bounds or (-dims.LARGEST, dims.LARGEST)
    is_inside = dims.at_least(x.dims[0], int(max(-low, high + 1)))
    return is_inside or _is_filled(y) or (indices.ramp is not None and indices.const is None)


def _is_filled(y: Tensor) -> bool:
    return all(dims.at_least(dim, 1) for dim in y.dims)


@function()
def past_transpose(
    f: Member, xs: Sequence[Tensor], y: Tensor, at: int, perm: Perm
) -> tuple[Member, Steps]:
    """For the op to take operand `at` as it is before this transpose."""
    axes = _axes(f, xs, y)
    require(at in axes.aligned and len(perm) == y.rank and (not at or len(xs) <= _FEW_OPERANDS))
    require(all(perm[axis] == axis for axis in axes.pinned))
    back = tuple(map(perm.index, range(y.rank)))
    steps: Steps = [()] * len(xs)
    for other in axes.aligned:
        if other != at and not _is_number(xs[other], y.rank):
            steps[other] = ("View", (padded_to(xs[other], y.rank),)), ("Transpose", (back,))
    places = {axis: perm[axis] for axis in (*axes.named, *axes.pinned)}
    return _moved(f, axes, steps, y.rank, Move(places, tuple(y.dims[axis] for axis in back)))


@function()
def past_view(
    f: Member, xs: Sequence[Tensor], y: Tensor, at: int, x: Tensor
) -> tuple[Member, Steps]:
    """For the op to take `x` in place of its view, which is operand `at`."""
    axes, view = _axes(f, xs, y), xs[at].dims
    require(at in axes.aligned and len(view) == y.rank and (not at or len(xs) <= _FEW_OPERANDS))
    # The axes from the first pinned one on stay as they are. Those before it are regrouped.
    head = min(axes.pinned, default=y.rank)
    new_head = x.rank - (y.rank - head)
    require(not axes.pinned or (head > 0 and new_head > 0 and view[head:] == x.dims[new_head:]))
    before, after = view[:head], x.dims[:new_head]
    require(all(before[axis] == y.dims[axis] for axis in range(head) if axis not in axes.named))
    places = {axis: axis - head + new_head for axis in range(head, y.rank)}
    if axes.named:
        single = {
            old[0]: new[0]
            for old, new in dims.regrouping(before, after)
            if len(old) == len(new) == 1
        }
        require(single.keys() >= set(axes.named))
        places |= {axis: single[axis] for axis in axes.named}

    def regrouped(shape: Shape) -> Shape:
        probe = tuple(before[axis] if axis in axes.named else shape[axis] for axis in range(head))
        result = [*carry(probe, before, after), *shape[head:]]
        for axis in axes.named:
            result[places[axis]] = shape[axis]
        return tuple(result)

    steps: Steps = [()] * len(xs)
    for other in axes.aligned:
        own = xs[other]
        if other != at and not _is_number(own, x.rank):
            shape = regrouped(padded_to(own, y.rank))
            if own.rank > x.rank or padded_to(own, x.rank) != shape:
                steps[other] = (("View", (shape,)),)
    return _moved(f, axes, steps, y.rank, Move(places, regrouped(y.dims)))


@function()
def before_window(
    f: Member, xs: Sequence[Tensor], y: Tensor, spans: Spans
) -> tuple[Member, Steps, Spans]:
    """For the op to compute less of its result. Last comes the window that is still to be taken."""
    axes = _axes(f, xs, y)
    passing = [axis for axis in cut_axes(y.dims, spans) if axis not in axes.mixed]
    require(passing and all(y.dims[axis] != 1 and spans[axis][1] != 0 for axis in passing))
    op = OPS.get(f[0])
    if op and op.nonzero:
        needed = list(op.apply(op.nonzero, xs, f[1], result=y))
        risky = (axis for axis in passing if y.dims[axis] in needed)
        require(all(dims.is_positive(spans[axis][1], needed) for axis in risky))
    if f[0] in _ATTENDING:
        require(all(dims.is_positive(spans[axis][1], y.dims) for axis in passing))
    steps: Steps = [()] * len(xs)
    for at, x in enumerate(xs):
        if x is not ABSENT and (at in axes.ties or at in axes.aligned):
            own = whole(x.dims)
            for axis, tie in enumerate(axes.ties.get(at, range(y.rank - x.rank, y.rank))):
                if tie in passing and x.dims[axis] != 1:
                    require(x.dims[axis] == y.dims[tie])
                    own[axis] = spans[tie]
            steps[at] = (("Window", (tuple(own),)),) if own != whole(x.dims) else ()
    shape = tuple(spans[axis][1] if axis in passing else dim for axis, dim in enumerate(y.dims))
    rest = tuple(
        (0, shape[axis], 1) if axis in passing else span for axis, span in enumerate(spans)
    )
    places = {axis: axis for axis in range(y.rank)}
    return *_moved(f, axes._replace(named=()), steps, y.rank, Move(places, shape)), rest


@function()
def may_shrink(f: Member, z: Tensor, spans: Spans) -> bool:
    """A window of `z` may save work, or a cut between the channels that a Conv has made.

    This only bounds the search.
    """
    if not z.is_read_whole or z.is_doubled or f[0] in _ARRANGING:
        return True
    is_picture = z.rank == 4 and z.is_summed and isinstance(z.dims[1], int)
    return is_picture and list(cut_axes(z.dims, spans)) == [1]
