"""Seeded inputs that a model is likely to accept, guessed from its interface."""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from math import prod

import numpy as np
from onnx import GraphProto, TypeProto, ValueInfoProto

from egopt.errors import EgoptError
from egopt.formats.onnx.hosting import Feeds
from egopt.formats.onnx.inference import NO_NAME, dynamic_axes
from egopt.formats.onnx.model import nested_nodes, numpy_type
from egopt.targets.target import Datum
from egopt.tensor.constants import Array

_VIEWS = frozenset(("Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Slice"))
_PAST = re.compile("past|cache", re.IGNORECASE)
_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
}
_MOST_ELEMENTS = 1 << 30
_MOST_GUESSED = 1 << 20


@dataclass(frozen=True)
class _Sizes:
    """The extent of a first axis, of a cache's length, and of the other axes in turn."""

    batch: int
    past: int
    others: tuple[int, ...]


@dataclass(frozen=True)
class Turn:
    """Sizes to try in order. An even seed gives floats of both signs and flags that are true."""

    seed: int
    sizes: tuple[_Sizes, ...]


def _squares(batch: int, *extents: int) -> list[_Sizes]:
    return [_Sizes(batch, extent, (extent,)) for extent in extents]


# From the sizes that tell most to those that most models accept: all different, one new token,
# then equal, divisible by a network's strides, and long enough for audio. Extents of 1 come last.
CHECKING = (
    Turn(
        0,
        (
            *(_Sizes(2, 4, (5, 7, 9)), _Sizes(2, 4, (1,)), _Sizes(2, 0, (5,))),
            *(*_squares(2, 2), *_squares(1, 32, 224, 640, 4096, 48000, 1)),
        ),
    ),
    Turn(
        1,
        (
            *(_Sizes(3, 6, (11, 8, 13)), _Sizes(3, 6, (1,)), _Sizes(3, 0, (11,))),
            *(*_squares(3, 3), *_squares(2, 64), *_squares(1, 256, 1024, 16000, 64000, 1)),
        ),
    ),
    Turn(2, (_Sizes(1, 1, (1,)), _Sizes(1, 4, (5, 7, 9)), *_squares(1, 32))),
)
# For timing: a prompt, a picture or a second of audio; and one token after a long cache.
LONG = Turn(4, (_Sizes(1, 0, (128,)), *_squares(1, 128, 224, 640, 1024, 16000, 32, 1)))
STEP = Turn(6, (_Sizes(1, 512, (1,)),))


def has_cache(wanted: list[ValueInfoProto]) -> bool:
    return _extents(wanted, _Sizes(1, 2, (1,)), {}) != _extents(wanted, _Sizes(1, 1, (1,)), {})


def candidates(
    graph: GraphProto, wanted: list[ValueInfoProto], turn: Turn, fixed: Mapping[str, int]
) -> Iterator[Feeds]:
    """Values for `wanted`, to be tried until the model accepts one. Some extents are `fixed`."""
    rows, wanted = _table_rows(graph, wanted), [_named(value, fixed) for value in wanted]
    for plain in (False, True):
        seen: list[dict[str, int]] = []
        for sizes in turn.sizes:
            extents = _extents(wanted, sizes, fixed)
            # An image with the side of a second of audio would fill the memory.
            is_huge = seen and any(_dynamic_size(v.type, extents) > _MOST_GUESSED for v in wanted)
            if extents not in seen and not is_huge:
                seen.append(extents)
                sampler = _Sampler(extents, rows, turn.seed, plain)
                yield {value.name: sampler.value(value.name, value.type) for value in wanted}


def _named(value: ValueInfoProto, fixed: Mapping[str, int]) -> ValueInfoProto:
    """An axis with no name that has a fixed extent gets the name by which it was fixed."""
    value = deepcopy(value)
    for axis, name in dynamic_axes(value).items():
        if name in fixed:
            value.type.tensor_type.shape.dim[axis].dim_param = name
    return value


def _dynamic_size(declared: TypeProto, extents: Mapping[str, int]) -> int:
    return prod(extents[axis] for axis in _axes(declared) if isinstance(axis, str))


def _tensor_type(declared: TypeProto) -> TypeProto.Tensor:
    while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
        declared = getattr(declared, kind).elem_type
    return declared.tensor_type


def _axes(declared: TypeProto) -> list[int | str]:
    """Axes with no name are taken to agree with the same axis of the other inputs."""
    tensor = _tensor_type(declared)
    if not tensor.HasField("shape"):
        return ["axis 0", "axis 1"]
    return [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else (f"axis {axis}" if dim.dim_param in NO_NAME else dim.dim_param)
        for axis, dim in enumerate(tensor.shape.dim)
    ]


def _extents(
    inputs: list[ValueInfoProto], sizes: _Sizes, fixed: Mapping[str, int]
) -> dict[str, int]:
    places: dict[str, list[tuple[str, int]]] = {}
    for value in inputs:
        for axis, name in enumerate(_axes(value.type)):
            if isinstance(name, str):
                places.setdefault(name, []).append((value.name, axis))
    extents: dict[str, int] = {}
    pasts: list[str] = []
    others: list[str] = []
    masks: list[str] = []
    for name, uses in places.items():
        if any(axis == 0 for _, axis in uses):
            extents[name] = sizes.batch
        elif all("mask" in owner.lower() for owner, _ in uses):
            masks.append(name)
        elif _PAST.search(name) or all(_PAST.search(owner) for owner, _ in uses):
            extents[name] = sizes.past
            pasts.append(name)
        else:
            extents[name] = sizes.others[len(others) % len(sizes.others)]
            others.append(name)
    extents |= fixed
    new = extents[others[0]] if others else 1 if pasts else sizes.others[0]
    for name in masks:
        # A decoder's mask covers the cache and the new tokens.
        extents[name] = new + (extents[pasts[0]] if pasts else 0)
    for name in places:
        if not name.isidentifier() and (extent := _evaluated(name, extents)) is not None:
            extents[name] = extent
    return extents | dict(fixed)


def _evaluated(formula: str, extents: dict[str, int]) -> int | None:
    """Exporters name some axes by a formula, such as "past + 1"."""

    def value(node: ast.AST) -> int:
        if isinstance(node, ast.BinOp):
            return _ARITHMETIC[type(node.op)](value(node.left), value(node.right))
        if isinstance(node, ast.Name):
            return extents.setdefault(node.id, 4)
        return operator.index(ast.literal_eval(ast.unparse(node)))

    try:
        return max(value(ast.parse(formula, mode="eval").body), 0)
    except (SyntaxError, ValueError, TypeError, KeyError, ZeroDivisionError):
        return None


def _table_rows(graph: GraphProto, inputs: list[ValueInfoProto]) -> dict[str, int]:
    """For inputs that index a table of weights, such as token ids, the table's length."""
    tables = {tensor.name: tensor.dims for tensor in graph.initializer if tensor.dims}
    origins = {value.name: value.name for value in inputs}
    rows: dict[str, int] = {}
    for node in nested_nodes(graph.node):
        if node.op_type in _VIEWS and node.input and node.input[0] in origins:
            origins.update(dict.fromkeys(node.output, origins[node.input[0]]))
        elif node.op_type == "Gather" and len(node.input) == 2:
            table, origin = tables.get(node.input[0]), origins.get(node.input[1])
            if table and origin and not any(attribute.i for attribute in node.attribute):
                rows[origin] = min(rows.get(origin, table[0]), table[0])
    return rows


class _Sampler:
    """`plain` values are the last resort: positive floats, ones, and the other flag."""

    def __init__(
        self, extents: dict[str, int], rows: dict[str, int], seed: int, plain: bool
    ) -> None:
        self.extents, self.rows, self.turn, self.plain = extents, rows, seed % 2, plain
        self.random = np.random.default_rng(seed)
        # The last extent of the first input that has a row of items, which lengths refer to.
        self.length = 0

    def value(self, name: str, declared: TypeProto) -> Datum:
        kind = declared.WhichOneof("value")
        if kind == "optional_type":
            return self.value(name, declared.optional_type.elem_type)
        if kind == "sequence_type":
            item = declared.sequence_type.elem_type
            return [self.value(name, item) for _ in range(2 + self.turn)]
        dtype = numpy_type(declared.tensor_type.elem_type)
        shape = [self.extents[one] if isinstance(one, str) else one for one in _axes(declared)]
        if dtype is None or np.prod(shape, dtype=float) > _MOST_ELEMENTS:
            cause = "its type" if dtype is None else f"its shape {shape}"
            raise EgoptError(
                f'egopt cannot make a value for "{name}" because of {cause}; '
                "give one in an .npz file, to --check-with or --typical"
            )
        if len(shape) > 1 and not self.length:
            self.length = shape[1]
        return np.asarray(self._elements(name, dtype.kind, shape)).astype(dtype)

    def _elements(self, name: str, kind: str, shape: list[int]) -> Array:
        lower, random = name.lower(), self.random
        if kind == "O":
            return np.asarray(random.choice(["a", "bc", "1", ""], shape))
        if kind == "b" and np.prod(shape) == 1 and "mask" not in lower:
            return np.full(shape, bool(self.turn) == self.plain)
        if "mask" in lower:
            mask = np.ones(shape)
            if len(shape) > 1 and shape[0] > 1 and shape[-1] > 2 and not self.plain:
                mask[-1, ..., -2:] = 0
            return mask
        if kind not in "biu":
            positive = self.turn or self.plain
            return random.uniform(0.5, 1.5, shape) if positive else random.normal(size=shape)
        if self.plain:
            return np.full(shape, 1 - self.turn)
        if "position" in lower and shape:
            return np.broadcast_to(np.arange(shape[-1]) % self.rows.get(name, 1 << 30), shape)
        if name not in self.rows and re.search("len(s|gths?)?$", lower):
            return np.full(shape, max(self.length, 1))
        if name in self.rows or kind == "b" or re.search("ids?$|ind(ex|ices)", lower):
            return random.integers(0, max(self.rows.get(name, 2), 1), shape)
        return random.integers(1, 6, shape)
