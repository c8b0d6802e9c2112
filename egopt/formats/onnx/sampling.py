"""Seeded inputs that a model is likely to accept, guessed from its interface."""

import ast
import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import GraphProto, TypeProto, ValueInfoProto

from egopt.errors import EgoptError
from egopt.formats.onnx.inference import NO_NAME
from egopt.formats.onnx.model import nested_nodes, numpy_type
from egopt.tensor.constants import Array

Feeds = dict[str, Any]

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


@dataclass(frozen=True)
class _Sizes:
    """The extent of a first axis, of a cache's length, and of the other axes in turn."""

    batch: int
    past: int
    others: tuple[int, ...]


# For each of the two rounds, from the sizes that tell most to those that most models accept:
# all different, one new token, then equal and divisible by what a network's strides may need.
_SIZES = (
    (
        _Sizes(2, 4, (5, 7, 9)),
        _Sizes(2, 4, (1,)),
        _Sizes(2, 0, (5,)),
        _Sizes(2, 2, (2,)),
        _Sizes(1, 32, (32,)),
        _Sizes(1, 224, (224,)),
        _Sizes(1, 1, (1,)),
    ),
    (
        _Sizes(3, 6, (11, 8, 13)),
        _Sizes(3, 6, (1,)),
        _Sizes(3, 0, (11,)),
        _Sizes(3, 3, (3,)),
        _Sizes(2, 64, (64,)),
        _Sizes(1, 256, (256,)),
        _Sizes(1, 1, (1,)),
    ),
)
ROUNDS = len(_SIZES)


def candidates(graph: GraphProto, wanted: list[ValueInfoProto], turn: int) -> Iterator[Feeds]:
    """Values for `wanted`, to be tried until the model accepts one.

    The first turn has floats of both signs and flags that are true, the second the opposite.
    """
    rows = _table_rows(graph, wanted)
    for plain in (False, True):
        seen: list[dict[str, int]] = []
        for sizes in _SIZES[turn]:
            extents = _extents(wanted, sizes)
            if extents not in seen:
                seen.append(extents)
                sampler = _Sampler(extents, rows, turn, plain)
                yield {value.name: sampler.value(value.name, value.type) for value in wanted}


def _tensor_type(declared: TypeProto) -> Any:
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


def _extents(inputs: list[ValueInfoProto], sizes: _Sizes) -> dict[str, int]:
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
    for name in masks:
        # A decoder's mask covers the cache and the new tokens.
        extents[name] = (sizes.others[0] if others or not pasts else 1) + sizes.past * bool(pasts)
    for name in places:
        if not name.isidentifier() and (extent := _evaluated(name, extents)) is not None:
            extents[name] = extent
    return extents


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
        self, extents: dict[str, int], rows: dict[str, int], turn: int, plain: bool
    ) -> None:
        self.extents, self.rows, self.turn, self.plain = extents, rows, turn, plain
        self.random = np.random.default_rng(turn)
        # The last extent of the first input that has a row of items, which lengths refer to.
        self.length = 0

    def value(self, name: str, declared: TypeProto) -> Any:
        kind = declared.WhichOneof("value")
        if kind == "optional_type":
            return self.value(name, declared.optional_type.elem_type)
        if kind == "sequence_type":
            item = declared.sequence_type.elem_type
            return [self.value(name, item) for _ in range(2 + self.turn)]
        dtype = numpy_type(declared.tensor_type.elem_type)
        shape = [self.extents[one] if isinstance(one, str) else one for one in _axes(declared)]
        if dtype is None or np.prod(shape, dtype=float) > _MOST_ELEMENTS:
            raise EgoptError(f'--check cannot make a value for "{name}"; give one in --check-with')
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
