"""A function's instructions to a function of the scalar core. A value's number is its id.

Besides the core's ops it holds `Global`, for an id from outside the function, and instructions
under their own names, such as `OpStore`, whose second attribute is a `Template`.
"""

from egopt.formats.spirv import opcodes
from egopt.formats.spirv.binary import Instruction
from egopt.formats.spirv.dialect import SpirvDialect
from egopt.formats.spirv.grammar import GLSL, LAYOUTS, MEMORY_ACCESS, OPCODES, id_positions
from egopt.formats.spirv.module import Module, Routine
from egopt.formats.spirv.opcodes import CORE, EXITS, TRUTH, Template
from egopt.formats.spirv.pointers import PHYSICAL, PRIVATE, trace
from egopt.ir.graph import Attrs
from egopt.scalar.facts import Fact
from egopt.scalar.function import (
    LOAD,
    OTHER,
    PINNED,
    PURE,
    Access,
    Block,
    Construct,
    Edge,
    Effect,
    Function,
    Inst,
)
from egopt.scalar.ops import DIVISIONS, INTEGERS, WIDTHS, is_safe_divisor, result_type
from egopt.scalar.verify import Malformed, verify

_PLAIN_TYPES = frozenset(
    f"Type{name}"
    for name in ["Bool", "Int", "Float", "Vector", "Matrix", "Array", "Struct", "Pointer"]
)
_HINTS = MEMORY_ACCESS["Aligned"] | MEMORY_ACCESS["Nontemporal"]
# Extended sets whose operands are all ids.
_SETS_OF_IDS = ("GLSL.std.450", "NonSemantic.", "SPV_AMD_")


class Unreadable(Exception):
    """The grammar does not tell which words of some instruction are ids."""


def lift(module: Module, routine: Routine, dialect: SpirvDialect) -> Function:
    function = _Lifter(module, routine, dialect).run()
    try:
        verify(function, TRUTH)
    except Malformed as error:
        at = next(i for i in routine.body if i.offset >= error.line)
        raise at.error(error.described("%", "%")) from None
    return function


class _Lifter:
    def __init__(self, module: Module, routine: Routine, dialect: SpirvDialect) -> None:
        self._module = module
        self._routine = routine
        self._dialect = dialect
        name, bound = module.name_of(routine.id), module.binary.bound
        self._function = Function(name, next_value=bound, structured=True)
        self._locals = {i.result for i in (*routine.head[1:], *routine.body)}
        self._globals: list[Inst] = []
        self._aliases: dict[int, int] = {}
        self._location: tuple[int, ...] | None = None
        self._raws: dict[int, list[Instruction]] = {}
        self._phis: dict[int, list[tuple[Instruction, dict[int, int]]]] = {}

    def run(self) -> Function:
        self._cut_into_blocks()
        reached, stack = set[int](), [self._routine.body[0].result]
        while stack:
            if (label := stack.pop()) not in reached:
                reached.add(label)
                stack += self._targets(self._raws[label][-1])
        function = self._function
        function.blocks = {label: self._block(label) for label in self._raws if label in reached}
        entry = function.blocks[function.entry]
        params = [i for i in self._routine.head if i.name == "FunctionParameter"]
        if entry.params:
            raise self._routine.body[0].error("the first block of a function cannot have an OpPhi")
        entry.params = tuple(map(self._define, params))
        entry.insts[:0] = self._globals
        return function

    def _cut_into_blocks(self) -> None:
        if self._module.all("DecorationGroup"):
            raise Unreadable("OpDecorationGroup")
        raw: list[Instruction] = []
        for instruction in self._routine.body:
            if not instruction.is_known:
                raise Unreadable(f"opcode {instruction.name}")
            if instruction.name == "Label":
                raw = self._raws[instruction.result] = []
            elif raw and raw[-1].name in EXITS:
                if instruction.name not in ("Line", "NoLine"):
                    raise instruction.error("it follows the end of its block")
            else:
                raw.append(instruction)
        for label, raw in self._raws.items():
            if not raw or raw[-1].name not in EXITS:
                raise self._module.definition(label).error("its block does not end in a branch")
            phis = [instruction for instruction in raw if instruction.name == "Phi"]
            self._phis[label] = [(i, dict(zip(i.operands[1::2], i.operands[::2]))) for i in phis]

    def _target_positions(self, exit_: Instruction) -> list[int]:
        if exit_.name == "Switch":
            selector = self._module.definition(self._module.definition(exit_.operands[0]).type)
            if selector.name != "TypeInt":
                raise exit_.error(f"%{exit_.operands[0]} is not an integer")
            step = 2 if selector.operands[0] <= 32 else 3
            return list(range(1, len(exit_.operands), step))
        return {"Branch": [0], "BranchConditional": [1, 2]}.get(exit_.name, [])

    def _targets(self, exit_: Instruction) -> list[int]:
        return [self._label(exit_, at) for at in self._target_positions(exit_)]

    def _label(self, instruction: Instruction, at: int) -> int:
        if instruction.operands[at] not in self._raws:
            raise instruction.error(f"%{instruction.operands[at]} is no block of its function")
        return instruction.operands[at]

    def _block(self, label: int) -> Block:
        *body, last = self._raws[label]
        insts, construct, self._location = [], None, None
        for instruction in body:
            name, words = instruction.name, instruction.operands
            if name in ("Line", "NoLine"):
                self._location = words or None
            elif name == "SelectionMerge":
                construct = Construct(self._label(instruction, 0), None, words[1:])
            elif name == "LoopMerge":
                merge, latch = self._label(instruction, 0), self._label(instruction, 1)
                construct = Construct(merge, latch, words[2:])
            elif name != "Phi" and (inst := self._instruction(instruction)):
                insts.append(inst)
        params = tuple([self._define(phi) for phi, _ in self._phis[label]])
        return Block(params, insts, self._exit(last, label), construct=construct)

    def _exit(self, exit_: Instruction, label: int) -> Inst:
        edges = []
        for target in self._targets(exit_):
            args = []
            for phi, by_source in self._phis[target]:
                if label not in by_source:
                    raise phi.error(f"it has no value for the block %{label}")
                args.append(self._value(by_source[label], phi))
            edges.append(Edge(target, tuple(args)))
        if exit_.name == "Branch":
            inst = self._inst("Jump", (), (), exit_, OTHER)
        elif exit_.name == "BranchConditional":
            condition = self._value(exit_.operands[0], exit_)
            if self._core_type(exit_.operands[0]) != TRUTH or len(exit_.operands) not in (3, 5):
                raise exit_.error("it needs a boolean, two blocks, and two weights or none")
            inst = self._inst("Branch", exit_.operands[3:], (condition,), exit_, OTHER)
        else:
            template, args_ = self._template(exit_)
            inst = self._inst(f"Op{exit_.name}", ("", template), args_, exit_, OTHER)
        inst.edges = tuple(edges)
        return inst

    def _instruction(self, instruction: Instruction) -> Inst | None:
        template, args = self._template(instruction)
        type_ = self._module.core_type(instruction.type) if instruction.type else ""
        name = self._glsl_name(instruction) or instruction.name
        is_copy = name in ("CopyObject", "Bitcast") and list(map(self._core_type, args)) == [type_]
        if is_copy and not template.decorations:
            self._aliases[instruction.result] = args[0]
            return None
        if not template.decorations and (inst := self._core(name, type_, args, instruction)):
            return inst
        if name == "Load" and len(args) == 1:
            return self._load(type_, template, args, instruction)
        effect = self._effect(name, instruction, args)
        return self._inst(f"Op{template.name}", (type_, template), args, instruction, effect)

    def _core(
        self, name: str, type_: str, args: tuple[int, ...], instruction: Instruction
    ) -> Inst | None:
        if name in opcodes.MIRRORS:
            name, args = opcodes.MIRRORS[name], args[::-1]
        op = CORE.get(name)
        if op is None or not args or (op[0] == "F" and not self._module.has_ieee_floats):
            return None
        facts = [Fact(self._core_type(arg), self._module.constant(arg), -1, 0) for arg in args]
        attrs = (type_,) if op in ("Uext", "Sext", "Bitcast") else ()
        if name.endswith("Convert") and WIDTHS.get(type_, 0) < WIDTHS.get(facts[0].type, 0):
            op = "Trunc"
        if result_type(op, attrs, [fact.type for fact in facts], TRUTH) != type_:
            return None
        if op in DIVISIONS and type_ != TRUTH:
            return self._inst(op, attrs, args, instruction, PINNED)
        if not self._dialect.can_write(op, type_, facts):
            return None
        return self._inst(op, attrs, args, instruction, PURE)

    def _load(
        self, type_: str, template: Template, args: tuple[int, ...], instruction: Instruction
    ) -> Inst:
        path = trace(self._module, instruction.operands[0])
        flags = instruction.operands[1] if len(instruction.operands) > 1 else 0
        volatile = path is None or path.volatile or bool(flags & ~_HINTS)
        if path is None or not path.readonly:
            # Where another invocation may write, every load stays.
            private = path is not None and path.storage in PRIVATE
            access = Access(type_, private=private, volatile=volatile or not private)
            attrs = (type_, access._replace(spelling=template))
            return self._inst("Load", attrs, args, instruction, LOAD)
        # Hosts do bind one buffer as both input and output, so a store may change a read-only one.
        is_fixed = not path.is_in_buffer and path.storage != PHYSICAL
        if is_fixed and self._routine.id not in self._module.compute_only:
            volatile |= path.storage == opcodes.INPUT  # Whether it is a helper can change.
        access = Access(type_, readonly=True, constant=is_fixed, volatile=volatile)
        effect = PURE if is_fixed and all(path.is_safe) and not volatile else LOAD
        attrs = (type_, access._replace(spelling=template))
        return self._inst("Load", attrs, args, instruction, effect)

    def _effect(self, name: str, instruction: Instruction, args: tuple[int, ...]) -> Effect:
        module, computes = self._module, _computes(instruction.name)
        if name != instruction.name:
            computes = not name.startswith(opcodes.GLSL_WITH_POINTERS) or name.endswith("Struct")
        types = [instruction.type, *(module.definition(arg).type for arg in args)]
        # An op on images or cooperative matrices may depend on its place or on other invocations.
        if not computes or any(module.definition(t).name not in _PLAIN_TYPES for t in types):
            return OTHER
        if name == "ArrayLength":  # It reads the descriptor that its pointer picks.
            path = trace(module, instruction.operands[0])
            return PURE if path is not None and all(path.is_safe) else PINNED
        if module.has_mark(instruction.result, "NoSignedWrap", "NoUnsignedWrap"):
            return PINNED
        if opcodes.SAFE_LAST_OPERAND.get(name) and (divisor := module.constant(args[-1])):
            return PURE if is_safe_divisor(name, self._core_type(args[-1]), divisor) else PINNED
        return PINNED if name in opcodes.SAFE_LAST_OPERAND else PURE

    def _glsl_name(self, instruction: Instruction) -> str | None:
        words = instruction.operands
        if instruction.name != "ExtInst" or words[0] != self._module.glsl or words[1] not in GLSL:
            return None
        name, count = GLSL[words[1]]
        if len(words) != count + 2:
            raise instruction.error(f"{name} takes {count} operands")
        return name

    def _template(self, instruction: Instruction) -> tuple[Template, tuple[int, ...]]:
        module, name = self._module, instruction.name
        words: list[int | None] = list(instruction.operands)
        positions = [0] if name == "Switch" else id_positions(OPCODES[name], instruction.operands)
        if positions is None:
            raise Unreadable(f"Op{name} with these operands")
        if name.startswith("ExtInst"):
            extension = module.imports.get(instruction.operands[0], "")
            if name != "ExtInst" or not extension.startswith(_SETS_OF_IDS):
                raise Unreadable(f'Op{name} of "{extension}"')
        args, types = [], []
        is_computed = name == "Load" or _computes(name) or self._glsl_name(instruction)
        for at in positions[name == "ExtInst" :]:
            operand = module.definition(instruction.operands[at])
            # An id without a type, such as a type's or a function's, is no value: it stays a word.
            if is_computed or (operand.type and operand.name != "Function") or not operand.result:
                args.append(self._value(instruction.operands[at], instruction))
                is_signless = (
                    name in opcodes.SIGNLESS and module.core_type(operand.type) in INTEGERS
                )
                types.append(0 if is_signless else operand.type)
                words[at] = None
            elif operand.result in self._locals:
                raise Unreadable(f"Op{name} that names a block")
        for at in self._target_positions(instruction):
            words[at] = None
        decorations = tuple(
            Instruction(decoration.name, operands=decoration.operands[1:])
            for decoration in (module.decorations.get(instruction.result, ()))
        )
        # An access chain may be moved to where it is not in bounds.
        name = "AccessChain" if name in opcodes.CHAINS else name
        return Template(name, instruction.type, tuple(words), tuple(types), decorations), tuple(
            args
        )

    def _inst(
        self, op: str, attrs: Attrs, args: tuple[int, ...], source: Instruction, effect: Effect
    ) -> Inst:
        results = (self._define(source),) if source.result else ()
        return Inst(op, attrs, args, results, effect, (), self._location, source.offset)

    def _define(self, instruction: Instruction) -> int:
        if not self._module.definition(instruction.type).name.startswith("Type"):
            raise instruction.error(f"%{instruction.type} is not a type")
        self._function.types[instruction.result] = self._module.core_type(instruction.type)
        return instruction.result

    def _core_type(self, id_: int) -> str:
        return self._module.core_type(self._module.definition(id_).type)

    def _value(self, id_: int, user: Instruction) -> int:
        if id_ in self._aliases:
            return self._aliases[id_]
        if id_ not in self._locals and id_ not in self._function.types:
            definition = self._module.definition(id_)
            if not definition.type or definition.offset >= self._routine.head[0].offset:
                if not all(instruction.is_known for instruction in self._module.globals):
                    raise Unreadable("a global of an unknown kind")
                raise user.error(f"%{id_} is not a value that is defined")
            bits = self._module.constant(id_)
            op, attr = ("Global", id_) if bits is None else ("Const", bits)
            results = (self._define(definition),)
            self._globals.append(Inst(op, (self._core_type(id_), attr), (), results, PURE))
        return id_


def _computes(name: str) -> bool:
    """Whether an instruction of the core grammar does nothing but compute a value from values."""
    if name.endswith(("INTEL", "QCOM", "NV")) or "Sat" in name:
        return False
    family = LAYOUTS[OPCODES[name]].family
    return family in opcodes.COMPUTING or name in (*opcodes.CHAINS, "Undef", "ArrayLength")
