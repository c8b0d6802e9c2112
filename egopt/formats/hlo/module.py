"""An HLO module in memory. Attributes stay as text, so whatever egopt does not know survives."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from math import prod
from typing import NamedTuple

CALLING = frozenset(
    {"to_apply", "calls", "condition", "body", "select", "scatter", "called_computations"}
    | {"branch_computations", "true_computation", "false_computation"}
)
NAME = re.compile(r"%?([A-Za-z_][\w.\-]*)")
_INTEGER = re.compile(r"-?\d+")


class Type(NamedTuple):
    """An array, or with `parts` a tuple. A dynamic extent is its text, such as `<=8`."""

    element: str
    extents: tuple[int | str, ...] = ()
    # What stands between the braces, if it is not the default layout.
    layout: str | None = None
    parts: tuple["Type", ...] | None = None

    @property
    def is_static(self) -> bool:
        """An array whose every extent is known."""
        is_array = self.parts is None and self.element not in ("token", "opaque")
        return is_array and str not in map(type, self.extents)

    @property
    def shape(self) -> tuple[int, ...]:
        """The extents, with each dynamic one at its bound."""
        if str not in map(type, self.extents):
            return self.extents  # type: ignore[return-value]
        return tuple(int(str(extent).strip("<=?") or 1) for extent in self.extents)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def itemsize(self) -> int:
        return _itemsize(self.element)

    @property
    def nbytes(self) -> int:
        if self.parts is not None:
            return sum(part.nbytes for part in self.parts)
        return self.size * self.itemsize

    @property
    def minor_to_major(self) -> tuple[int, ...]:
        if self.layout is None:
            return tuple(range(len(self.extents)))[::-1]
        return integers(self.layout.partition(":")[0])

    def fits(self, other: "Type") -> bool:
        """Equal but for layouts and for which extents are dynamic."""
        if self.parts is None or other.parts is None:
            same = not (self.is_static and other.is_static) or self.extents == other.extents
            return same and self.element == other.element
        return len(self.parts) == len(other.parts) and all(map(Type.fits, self.parts, other.parts))

    def __str__(self) -> str:
        return _text_of(self)


def tuple_of(parts: Iterable[Type]) -> Type:
    return Type("tuple", parts=tuple(parts))


@cache
def _itemsize(element: str) -> int:
    bits = re.search(r"\d+", element)
    return (int(bits[0]) + 7) // 8 if bits else int(element == "pred")


@cache
def _text_of(type_: Type) -> str:
    if type_.parts is not None:
        return f"({', '.join(map(str, type_.parts))})"
    text = f"{type_.element}[{','.join(map(str, type_.extents))}]"
    if type_.layout is not None:
        return f"{text}{{{type_.layout}}}"
    return text + braced(type_.minor_to_major) if type_.extents else text


def integers(text: str) -> tuple[int, ...]:
    return tuple(map(int, _INTEGER.findall(text)))


def braced(numbers: Iterable[int]) -> str:
    return f"{{{','.join(map(str, numbers))}}}"


@dataclass(eq=False, slots=True, repr=False)
class Instruction:
    name: str
    type: Type
    opcode: str
    operands: tuple["Instruction", ...] = ()
    attrs: dict[str, str] = field(default_factory=dict)
    # What a constant or a parameter holds between its parentheses.
    literal: str = ""
    # The instructions that must run before this one.
    controls: tuple["Instruction", ...] = ()
    # It stays one instruction, apart from every other, with its operands in memory.
    is_frozen: bool = False
    # It was the result of a fusion in the input.
    was_fusion: bool = False

    def copy(
        self, operands: Iterable["Instruction"], controls: Iterable["Instruction"] = ()
    ) -> "Instruction":
        return Instruction(
            self.name,
            self.type,
            self.opcode,
            tuple(operands),
            self.attrs,
            self.literal,
            tuple(controls),
            self.is_frozen,
            self.was_fusion,
        )

    @property
    def inputs(self) -> tuple["Instruction", ...]:
        return self.operands + self.controls

    @property
    def meaning(self) -> tuple[object, ...]:
        """Equal for two instructions that do the same to their operands."""
        attrs = sorted(item for item in self.attrs.items() if item[0] not in NOTES)
        return self.opcode, self.type, self.literal, *attrs

    def integers(self, attr: str) -> tuple[int, ...]:
        return integers(self.attrs.get(attr, ""))

    def callees(self, *attrs: str) -> list[str]:
        """The computations that these attributes name, or that any attribute names."""
        keys = attrs or [key for key in self.attrs if key in CALLING]
        return [name for key in keys for name in NAME.findall(self.attrs.get(key, ""))]


# Attributes that say where an instruction came from, and nothing of what it does.
NOTES = frozenset({"metadata", "origin"})


@dataclass(eq=False, repr=False)
class Computation:
    """Its instructions are in an order where inputs come first."""

    name: str
    instructions: list[Instruction]
    root: Instruction
    attrs: dict[str, str] = field(default_factory=dict)

    @property
    def parameters(self) -> list[Instruction]:
        found = [inst for inst in self.instructions if inst.opcode == "parameter"]
        return sorted(found, key=lambda inst: int(inst.literal))

    def with_body(self, instructions: list[Instruction], root: Instruction) -> "Computation":
        return replace(self, instructions=instructions, root=root)


@dataclass(eq=False, repr=False)
class Module:
    name: str
    attrs: dict[str, str]
    # The tables of source locations that follow the first line, as text.
    preamble: str
    computations: dict[str, Computation]
    entry: str
    # The reducers that egopt has added, by opcode and element type.
    reducers: dict[tuple[str, str], str] = field(default_factory=dict)

    def copy(self) -> "Module":
        """With instructions of its own, so that they can be marked."""
        computations = {}
        for name, computation in self.computations.items():
            own: dict[Instruction, Instruction] = {}
            for inst in computation.instructions:
                own[inst] = inst.copy(
                    *(map(own.__getitem__, xs) for xs in (inst.operands, inst.controls))
                )
            computations[name] = computation.with_body(list(own.values()), own[computation.root])
        return Module(self.name, dict(self.attrs), self.preamble, computations, self.entry)

    def reachable(self) -> list[Computation]:
        """The computations that the entry can reach, each after all that it calls."""
        done: dict[str, Computation] = {}
        stack = [(self.entry, self._callees(self.entry))]
        while stack:
            name, callees = stack[-1]
            callee = next((callee for callee in callees if callee not in done), None)
            if callee is None:
                done[stack.pop()[0]] = self.computations[name]
            else:
                stack.append((callee, self._callees(callee)))
        return list(done.values())

    def add(self, computation: Computation) -> str:
        """Enter a computation under its name, or under one like it if that is taken."""
        stem, number = computation.name, len(self.computations)
        while computation.name in self.computations:
            computation.name, number = f"{stem}.{number}", number + 1
        self.computations[computation.name] = computation
        return computation.name

    def _callees(self, name: str) -> Iterator[str]:
        for inst in self.computations[name].instructions:
            yield from inst.callees()
