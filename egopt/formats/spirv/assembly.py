"""A module put together again, with the types, constants and decorations that new code needs."""

from collections.abc import Mapping

from egopt.formats.spirv.binary import Binary, Instruction
from egopt.formats.spirv.grammar import LAYOUTS, OPCODES
from egopt.formats.spirv.module import DECORATES, Module
from egopt.scalar.ops import WIDTHS, signed

_SHARED = ("TypeBool", "TypeInt", "TypeFloat", "TypeVector", "Undef")
_CONSTANTS = ("Constant", "ConstantTrue", "ConstantFalse", "ConstantComposite")
_BEFORE_TYPES = ("Mode-Setting", "Extension", "Debug", "Annotation")


class Assembly:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.decorations: list[Instruction] = []
        self._bound = module.binary.bound
        self._added: dict[int, Instruction] = {}
        self._ids = {
            (i.name, i.type, i.operands): i.result
            for i in reversed(module.globals)
            if i.name in _SHARED or (i.name in _CONSTANTS and i.result not in module.decorations)
        }

    def new_id(self) -> int:
        self._bound += 1
        return self._bound - 1

    def definition(self, id_: int) -> Instruction:
        return self._added.get(id_) or self.module.definition(id_)

    def declared(self, name: str, type_id: int = 0, *operands: int) -> int:
        """The id of a type or a constant, which is added if the module lacks it."""
        key = (name, type_id, operands)
        if key not in self._ids:
            id_ = self._ids[key] = self.new_id()
            self._added[id_] = Instruction(name, type_id, id_, operands)
        return self._ids[key]

    def type_id(self, core: str, *, unsigned: bool = False) -> int:
        if core not in WIDTHS:
            return int(core[1:])
        if core == "i1":
            return self.declared("TypeBool")
        if core[0] == "f":
            return self.declared("TypeFloat", 0, WIDTHS[core])
        is_signed = not unsigned and ("TypeInt", 0, (WIDTHS[core], 0)) not in self._ids
        return self.declared("TypeInt", 0, WIDTHS[core], int(is_signed))

    def constant(self, core: str, bits: int, type_id: int = 0) -> int:
        """Without a `type_id`, an integer has the sign with which the module already holds it."""
        if core == "i1":
            return self.declared("ConstantTrue" if bits else "ConstantFalse", self.type_id(core))
        if not type_id:
            other = self._ids.get(("TypeInt", 0, (WIDTHS[core], 1))) if core[0] == "i" else None
            type_id = self.type_id(core)
            if other and ("Constant", type_id, self._words(type_id, bits)) not in self._ids:
                is_held = ("Constant", other, self._words(other, bits)) in self._ids
                type_id = other if is_held else type_id
        return self.declared("Constant", type_id, *self._words(type_id, bits))

    def binary(self, bodies: Mapping[int, list[Instruction]]) -> Binary:
        """The module with these bodies for some of its functions."""
        module = self.module
        old = {i.result for r in module.routines if r.id in bodies for i in r.body}
        gone = old - {instruction.result for body in bodies.values() for instruction in body}
        kept = [
            instruction
            for instruction in module.globals
            if not (instruction.name == "Name" and instruction.operands[0] in gone)
            and not (instruction.name in DECORATES and instruction.operands[0] in old)
        ]
        types = next((at for at, i in enumerate(kept) if not _precedes_types(i)), len(kept))
        instructions = [*kept[:types], *self.decorations, *kept[types:], *self._added.values()]
        for routine in module.routines:
            instructions += [*routine.head, *bodies.get(routine.id, routine.body), *routine.after]
        return module.binary._replace(bound=self._bound, instructions=instructions)

    def _words(self, type_id: int, bits: int) -> tuple[int, ...]:
        name, _, _, (width, *rest), _ = self.definition(type_id)
        if name == "TypeInt" and rest[0]:
            bits = signed(width, bits)
        return tuple(bits >> shift & 0xFFFF_FFFF for shift in range(0, width, 32))


def _precedes_types(instruction: Instruction) -> bool:
    if not instruction.is_known:
        return True
    if instruction.name in ("Line", "NoLine", "ExtInst", "ExtInstWithForwardRefsKHR"):
        return False
    return LAYOUTS[OPCODES[instruction.name]].family in _BEFORE_TYPES
