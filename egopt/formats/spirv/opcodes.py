"""Which SPIR-V instructions mean just what an op of the scalar core does, and the other ones."""

from typing import NamedTuple

from egopt.formats.spirv.binary import Instruction
from egopt.formats.spirv.grammar import STORAGE_CLASS

TRUTH = "i1"
INPUT = STORAGE_CLASS["Input"]

ON_NUMBERS = {
    "Add": "IAdd",
    "Sub": "ISub",
    "Mul": "IMul",
    "Neg": "SNegate",
    "Udiv": "UDiv",
    "Urem": "UMod",
    "Sdiv": "SDiv",
    "Srem": "SRem",
    "And": "BitwiseAnd",
    "Or": "BitwiseOr",
    "Xor": "BitwiseXor",
    "Not": "Not",
    # Only by a constant below the width: the core wraps other amounts, and SPIR-V does not.
    "Shl": "ShiftLeftLogical",
    "Ushr": "ShiftRightLogical",
    "Sshr": "ShiftRightArithmetic",
    "Eq": "IEqual",
    "Ne": "INotEqual",
    "Ult": "ULessThan",
    "Ule": "ULessThanEqual",
    "Slt": "SLessThan",
    "Sle": "SLessThanEqual",
    "Uext": "UConvert",
    "Sext": "SConvert",
    "Trunc": "SConvert",
    "Bitcast": "Bitcast",
    # Vulkan does not ask for division and conversions to be correctly rounded, so they are absent.
    "Fadd": "FAdd",
    "Fsub": "FSub",
    "Fmul": "FMul",
    "Fneg": "FNegate",
    **{
        f"F{condition}": f"F{order}{relation}"
        for order, conditions in (
            ("Ord", "eq one lt le gt ge"),
            ("Unord", "ueq ne ult ule ugt uge"),
        )
        for condition, relation in zip(
            conditions.split(),
            ("Equal", "NotEqual", "LessThan", "LessThanEqual", "GreaterThan", "GreaterThanEqual"),
        )
    },
}
ON_BOOLEANS = {
    "And": "LogicalAnd",
    "Or": "LogicalOr",
    "Not": "LogicalNot",
    "Eq": "LogicalEqual",
    "Xor": "LogicalNotEqual",
    "Ne": "LogicalNotEqual",
}
IN_GLSL = {"Umin": "UMin", "Umax": "UMax", "Smin": "SMin", "Smax": "SMax", "Fabs": "FAbs"}
SHIFTS = ("Shl", "Ushr", "Sshr")

CORE = {name: op for table in (ON_NUMBERS, ON_BOOLEANS, IN_GLSL) for op, name in table.items()}
CORE |= {"SConvert": "Sext", "Select": "Select"}
MIRRORS = {
    f"{sign}GreaterThan{equal}": f"{sign}LessThan{equal}"
    for sign in "US"
    for equal in ("", "Equal")
}

COMPUTING = ("Composite", "Conversion", "Arithmetic", "Bit", "Relational_and_Logical")
GLSL_WITH_POINTERS = ("Modf", "Frexp", "InterpolateAt")
CHAINS = ("AccessChain", "InBoundsAccessChain")
# Their behaviour is undefined for some operands. With this last operand it never is.
SAFE_LAST_OPERAND = {
    **dict.fromkeys(("UDiv", "SDiv", "UMod", "SRem", "SMod"), 1),
    **dict.fromkeys(("ConvertFToU", "ConvertFToS"), 0),
    **dict.fromkeys(("VectorExtractDynamic", "VectorInsertDynamic"), 0),
}
# Their integer operands may have either sign.
SIGNLESS = frozenset({*CHAINS, "ConvertUToF", "ConvertSToF", *(ON_NUMBERS[op] for op in SHIFTS)})
EXITS = frozenset(
    {"Branch", "BranchConditional", "Switch", "Return", "ReturnValue", "Kill", "Unreachable"}
    | {"TerminateInvocation", "IgnoreIntersectionKHR", "TerminateRayKHR", "EmitMeshTasksEXT"}
    | {"AbortKHR"}
)


class Template(NamedTuple):
    """An instruction that is no op of the core, apart from its operands and its result."""

    name: str
    type: int
    words: tuple[int | None, ...]  # None stands for each operand, and then for each edge.
    operand_types: tuple[int, ...]  # 0 where an integer of either sign will do.
    decorations: tuple[Instruction, ...] = ()  # Without their target.
