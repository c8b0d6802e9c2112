"""Words to instructions, and back."""

import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from egopt.errors import EgoptError
from egopt.formats.spirv.grammar import LAYOUTS, OPCODES

_MAGIC = 0x07230203
_HEADER_WORDS = 5


class Instruction(NamedTuple):
    """`type` and `result` are 0 where there is none. An unknown opcode has only `operands`."""

    name: str
    type: int = 0
    result: int = 0
    operands: tuple[int, ...] = ()
    offset: int = 0  # In words, in the file that was read.

    def error(self, cause: str) -> EgoptError:
        return EgoptError(f"word {self.offset}: Op{self.name}: {cause}")

    @property
    def is_known(self) -> bool:
        return self.name in OPCODES


class Binary(NamedTuple):
    order: str  # Of the bytes in a word, as `struct` spells it.
    version: int
    generator: int
    bound: int
    instructions: list[Instruction]


def decode(data: bytes) -> Binary:
    order = "<" if data[:4] == _MAGIC.to_bytes(4, "little") else ">"
    if data[:4] != struct.pack(f"{order}I", _MAGIC):
        is_text = data.lstrip()[:1] in (b";", b"#", b"O", b"/")
        hint = "; if it is source text, compile or assemble it first" if is_text else ""
        raise EgoptError(f"word 0: it is not the magic number of SPIR-V, {_MAGIC:#010x}{hint}")
    count = len(data) // 4
    if len(data) % 4 or count < _HEADER_WORDS:
        raise EgoptError(f"word {count}: the file is cut off")
    words = struct.unpack(f"{order}{count}I", data)
    _, version, generator, bound, _ = words[:_HEADER_WORDS]
    if version >> 16 != 1:
        raise EgoptError(f"word 1: the version is {version >> 16}.{version >> 8 & 255}, not 1.x")
    if bound > 1 << 30:
        raise EgoptError(f"word 3: the bound of {bound} leaves no room for new ids")
    instructions, at = [], _HEADER_WORDS
    defined: set[int] = set()
    while at < count:
        length, opcode = divmod(words[at], 1 << 16)
        if not length:
            raise EgoptError(f"word {at}: an instruction cannot have a length of 0")
        if at + length > count:
            raise EgoptError(f"word {at}: the file is cut off in an instruction of {length} words")
        instruction = _instruction(opcode, words[at + 1 : at + length], at)
        if instruction.is_known and LAYOUTS[opcode].has_result:
            if not 0 < instruction.result < bound or instruction.result in defined:
                cause = "twice" if instruction.result in defined else f"but the bound is {bound}"
                raise instruction.error(f"it defines %{instruction.result} {cause}")
            defined.add(instruction.result)
        instructions.append(instruction)
        at += length
    return Binary(order, version, generator, bound, instructions)


def encode(binary: Binary) -> bytes:
    words = [_MAGIC, binary.version, binary.generator, binary.bound, 0]
    for name, type_, result, operands, _ in binary.instructions:
        opcode = OPCODES[name] if name in OPCODES else int(name)
        layout = LAYOUTS.get(opcode)
        leading = [type_] * layout.has_type + [result] * layout.has_result if layout else []
        words += [1 + len(leading) + len(operands) << 16 | opcode, *leading, *operands]
    return struct.pack(f"{binary.order}{len(words)}I", *words)


def string(words: Sequence[int]) -> str:
    """The literal string at the start of `words`."""
    return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0].decode(errors="replace")


def number(words: Iterable[int]) -> int:
    return sum(word << 32 * at for at, word in enumerate(words))


def _instruction(opcode: int, words: tuple[int, ...], offset: int) -> Instruction:
    layout = LAYOUTS.get(opcode)
    if layout is None:
        return Instruction(str(opcode), operands=words, offset=offset)
    leading = layout.has_type + layout.has_result
    if len(words) < leading + layout.fewest:
        raise Instruction(layout.name, offset=offset).error("it lacks operands")
    type_ = words[0] if layout.has_type else 0
    result = words[leading - 1] if layout.has_result else 0
    return Instruction(layout.name, type_, result, words[leading:], offset)
