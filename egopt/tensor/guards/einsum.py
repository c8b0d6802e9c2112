"""Functions for the rules on Einsum. A term is the labels of one tensor's axes, as a string."""

from collections.abc import Iterable, Iterator, Sequence
from string import ascii_letters

from egopt.tensor import dims
from egopt.tensor.dims import Dim, Shape
from egopt.tensor.facts import Tensor
from egopt.tensor.guards.motion import Steps
from egopt.tensor.guards.reshaping import Perm, padded_to
from egopt.tensor.guards.table import Member, function
from egopt.tensor.guards.weights import can_multiply
from egopt.tensor.ops.drawing import require
from egopt.tensor.ops.linear import einsum_labels, stretched_labels
from egopt.tensor.ops.normalizing import reduced_axes

# A batch of products with fewer results each runs slower than a Mul and a ReduceSum.
_FEWEST_RESULTS = 8


def _terms(xs: Sequence[Tensor], equation: str) -> tuple[list[str], str]:
    """The terms of the operands and of the result, if no operand is read along a diagonal."""
    terms, result = einsum_labels(list(xs), equation)
    require(all(len(set(term)) == len(term) for term in terms))
    return terms, result


def _equation(terms: Sequence[str], result: str) -> str:
    letters = dict(zip(dict.fromkeys("".join(terms)), ascii_letters))
    return "".join(letters.get(label, label) for label in f"{','.join(terms)}->{result}")


def _among(labels: Iterable[str], term: str) -> str:
    return "".join(label for label in labels if label in term)


def _beyond(labels: Iterable[str], term: str) -> str:
    return "".join(label for label in labels if label not in term)


def _arranged(x: Tensor, term: str, groups: Sequence[str]) -> tuple[Member, ...]:
    """The steps that give `x` one axis for each group of labels."""
    perm = tuple(map(term.index, "".join(groups)))
    shape = tuple(dims.product(x.dims[term.index(label)] for label in group) for group in groups)
    return (("Transpose", (perm,)),) * bool(perm) + (("View", (shape,)),)


@function()
def as_products(xs: Sequence[Tensor], equation: str) -> list[tuple[Steps, int, Shape, Perm]]:
    """Steps that make matrices of the operands, the left one's index, and the way to the result."""
    terms, result = _terms(xs, equation)
    summed = _beyond(terms[0], result)
    require(summed and set(summed) == set(_beyond(terms[1], result)))
    first, second = (dict(zip(term, x.dims)) for x, term in zip(xs, terms))
    require(all(first[label] == second[label] for label in summed))
    extents = {label: dims.broadcast(first.get(label, 1), second.get(label, 1)) for label in result}
    batch, plans = _among(_among(result, terms[0]), terms[1]), []
    for left, right in ((0, 1), (1, 0)):
        rows, columns = _beyond(result, terms[right]), _beyond(result, terms[left])
        inner = _among(terms[left], summed)
        # Against one matrix, the rows may lie along any number of axes.
        groups = {
            left: [*batch, rows, inner] if batch or not rows else [*rows, inner],
            right: [*batch, inner, columns],
        }
        steps: Steps = [_arranged(xs[at], terms[at], groups[at]) for at in (0, 1)]
        made = batch + rows + columns
        shape = tuple(extents[label] for label in made)
        plans.append((steps, left, shape, tuple(map(made.index, result))))
    return plans


@function()
def as_factors(xs: Sequence[Tensor], equation: str) -> Steps:
    """Steps that line each operand up with the result."""
    terms, result = _terms(xs, equation)
    require(not _beyond("".join(terms), result))
    return [
        _arranged(x, term, [_among(label, term) for label in result]) for x, term in zip(xs, terms)
    ]


@function()
def kept_order(x: Tensor, equation: str) -> Perm:
    (term,), result = _terms([x], equation)
    return tuple(map(term.index, result))


@function()
def lone_axes(xs: Sequence[Tensor], equation: str) -> tuple[int, Shape, str] | None:
    """An operand's index, its axes that nothing else has, and the equation without them."""
    terms, result = _terms(xs, equation)
    for at, term in enumerate(terms):
        if lone := _beyond(term, "".join([*terms[:at], *terms[at + 1 :], result])):
            terms[at] = _beyond(term, lone)
            return at, tuple(map(term.index, lone)), _equation(terms, result)
    return None


@function()
def unstretched(xs: Sequence[Tensor], equation: str) -> tuple[Steps, str]:
    """Steps that take the stretched axes out of the operands, and the equation without them."""
    (terms, result), idle = _terms(xs, equation), stretched_labels(list(xs), equation)
    require(any(idle))
    steps: Steps = [
        (("View", (tuple(n for label, n in zip(term, x.dims) if label not in own),)),)
        for x, term, own in zip(xs, terms, idle)
    ]
    return steps, _equation(list(map(_beyond, terms, idle)), result)


@function()
def pairings(xs: Sequence[Tensor], equation: str) -> list[tuple[int, int, int, str, str]]:
    """Orders of three operands, with the equations of the first two and of the rest."""
    require(len(xs) == 3)
    return list(_pairings(xs, *_terms(xs, equation)))


def _pairings(
    xs: Sequence[Tensor], terms: list[str], result: str
) -> Iterator[tuple[int, int, int, str, str]]:
    for i, j, k in ((0, 1, 2), (1, 2, 0), (0, 2, 1)):
        if can_multiply(xs[i], xs[j]):
            kept = _among(dict.fromkeys(terms[i] + terms[j]), terms[k] + result)
            yield (
                i,
                j,
                k,
                _equation([terms[i], terms[j]], kept),
                _equation([kept, terms[k]], result),
            )


@function()
def contraction(
    a: Tensor, b: Tensor, product: Tensor, axes: Tensor, noop: int
) -> tuple[Shape, Shape, str]:
    """The factors' shapes without unit axes, and the equation that sums over their product."""
    labels, summed = ascii_letters[: product.rank], reduced_axes(product, axes, noop)
    shapes = padded_to(a, product.rank), padded_to(b, product.rank)
    require(summed and all(shapes[0][at] == shapes[1][at] != 1 for at in summed))
    free: Dim = dims.product(p * q for p, q in zip(*shapes) if 1 in (p, q))
    require(not isinstance(free, int) or free >= _FEWEST_RESULTS)
    terms = ["".join(label for label, n in zip(labels, shape) if n != 1) for shape in shapes]
    result = _beyond(_among(labels, "".join(terms)), "".join(labels[at] for at in summed))
    first, second = (tuple(n for n in shape if n != 1) for shape in shapes)
    return first, second, _equation(terms, result)


@function()
def times_matrix(xs: Sequence[Tensor], equation: str, matrix: Tensor) -> str:
    """The equation that also multiplies the result by a matrix."""
    terms, result = _terms(xs, equation)
    require(matrix.rank == 2 and result)
    return _equation([*terms, result[-1] + "+"], result[:-1] + "+")
