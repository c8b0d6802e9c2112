"""What the Khronos grammar says. scripts/spirv_grammar.py makes the table."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import orjson

_TABLE = orjson.loads(Path(__file__).with_name("grammar.json").read_bytes())


class Layout(NamedTuple):
    name: str
    family: str
    has_type: bool
    has_result: bool
    operands: tuple[str, ...]  # Kinds, with ? after one that is optional and * if it repeats.
    fewest: int  # Words of operands.


def _layout(name: str, family: str, text: str) -> Layout:
    kinds = text.split()
    rest = tuple(kind for kind in kinds if not kind.startswith("IdResult"))
    fewest = sum(kind[-1] not in "?*" for kind in rest)
    return Layout(name, family, "IdResultType" in kinds, "IdResult" in kinds, rest, fewest)


LAYOUTS = {int(opcode): _layout(*entry) for opcode, entry in _TABLE["instructions"].items()}
OPCODES = {layout.name: opcode for opcode, layout in LAYOUTS.items()}
# The name and the number of operands of each instruction of the extended set for GLSL.
GLSL: dict[int, tuple[str, int]] = {int(n): (e[0], e[1]) for n, e in _TABLE["GLSL.std.450"].items()}

CAPABILITY: dict[str, int] = _TABLE["enumerants"]["Capability"]
DECORATION: dict[str, int] = _TABLE["enumerants"]["Decoration"]
EXECUTION_MODE: dict[str, int] = _TABLE["enumerants"]["ExecutionMode"]
EXECUTION_MODEL: dict[str, int] = _TABLE["enumerants"]["ExecutionModel"]
MEMORY_ACCESS: dict[str, int] = _TABLE["enumerants"]["MemoryAccess"]
SELECTION_CONTROL: dict[str, int] = _TABLE["enumerants"]["SelectionControl"]
STORAGE_CLASS: dict[str, int] = _TABLE["enumerants"]["StorageClass"]

_PAIRS = {
    "PairIdRefIdRef": ["IdRef", "IdRef"],
    "PairIdRefLiteralInteger": ["IdRef", "LiteralInteger"],
}


def id_positions(opcode: int, words: Sequence[int]) -> list[int] | None:
    """Which of an instruction's operand words are ids. None if the grammar does not tell."""
    pending = list(LAYOUTS[opcode].operands)[::-1]
    positions, at = [], 0
    while at < len(words):
        if not pending:
            return None
        kind = pending[-1] if pending[-1].endswith("*") else pending.pop()
        kind = kind.rstrip("?*")
        if kind in _PAIRS:
            pending += _PAIRS[kind][::-1]
            continue
        if kind.startswith("Id"):
            positions.append(at)
        elif kind == "LiteralString":
            while at < len(words) and words[at] >> 24:
                at += 1
        elif kind in _TABLE["masks"]:
            for bit in range(31, -1, -1):
                brought = _TABLE["masks"][kind].get(str(words[at] & 1 << bit))
                if brought is None:
                    return None
                pending += brought.split()[::-1]
        at += 1
    return positions
