"""Cranelift's opcodes: which are ops of the scalar core, and what is known of the others."""

from egopt.scalar.function import PINNED, PURE, TRAPS
from egopt.scalar.ops import FLOAT_RELATIONS

TRUTH = "i8"
# The type of a result that egopt cannot work out. Whatever uses one is not modelled either.
UNKNOWN = "?"

CORE = {
    "iadd": "Add",
    "isub": "Sub",
    "imul": "Mul",
    "ineg": "Neg",
    "iabs": "Abs",
    "band": "And",
    "bor": "Or",
    "bxor": "Xor",
    "bnot": "Not",
    "ishl": "Shl",
    "uextend": "Uext",
    "sextend": "Sext",
    "ireduce": "Trunc",
    "sqrt": "Fsqrt",
    "ceil": "Fceil",
    "floor": "Ffloor",
    "trunc": "Ftrunc",
    "nearest": "Fround",
    "fpromote": "Promote",
    "fdemote": "Demote",
    "fcvt_from_uint": "FromUint",
    "fcvt_from_sint": "FromSint",
    "fcvt_to_uint": "ToUint",
    "fcvt_to_sint": "ToSint",
    "fcvt_to_uint_sat": "ToUintSat",
    "fcvt_to_sint_sat": "ToSintSat",
    **{
        name: name.capitalize()
        for names in (
            "udiv urem sdiv srem umulhi smulhi umin umax smin smax ushr sshr rotl rotr",
            "clz cls ctz popcnt bitrev bswap bitselect bmask select bitcast",
            "fadd fsub fmul fdiv fmin fmax fma fneg fabs fcopysign",
        )
        for name in names.split()
    },
}
# These take floats too, as bits, which the core's ops do not.
BITWISE = frozenset({"band", "bor", "bxor", "bnot", "bitselect"})
TRAPPING = frozenset({"Udiv", "Urem", "Sdiv", "Srem", "ToUint", "ToSint"})

# The core has no "greater": these conditions are the ones beside them with the operands swapped.
MIRRORS = {"ugt": "ult", "uge": "ule", "sgt": "slt", "sge": "sle"}
CONDITIONS = {
    "icmp": {name: name.capitalize() for name in ("eq", "ne", *MIRRORS.values())},
    "fcmp": {name: f"F{name}" for name in FLOAT_RELATIONS},
}
SPELLINGS = {
    **{op: name for name, op in CORE.items()},
    **{op: f"{kind} {name}" for kind, ops in CONDITIONS.items() for name, op in ops.items()},
}

# The type in memory, if it is not the value's own, and whether it extends with its sign.
LOADS: dict[str, tuple[str | None, bool]] = {
    "load": (None, False),
    **{f"{sign}load{bits}": (f"i{bits}", sign == "s") for sign in "us" for bits in (8, 16, 32)},
}
STORES = {"store": None, "istore8": "i8", "istore16": "i16", "istore32": "i32"}
# Before alias regions could be declared there were these three.
NAMED_REGIONS = {"heap": -1, "table": -2, "vmctx": -3}
MEMORY_FLAGS = frozenset(
    {"notrap", "aligned", "readonly", "can_move", "little", "big", "checked", *NAMED_REGIONS}
    | {"heap_oob", "int_ovf", "int_divz", "bad_toint", "stk_ovf"}
)

OVERFLOWS = frozenset(
    [f"{sign}{op}_overflow" for sign in "us" for op in ("add", "sub", "mul")]
    + [f"{sign}{op}" for sign in "us" for op in ("add_overflow_cin", "sub_overflow_bin")]
)
# An instruction that is in neither this table nor those above may do anything.
EFFECTS = {
    **dict.fromkeys(("stack_addr", "func_addr", "f128const", "vconst", "iconcat"), PURE),
    **dict.fromkeys(("isplit", *OVERFLOWS), PINNED),
    # A guard against speculation counts as an effect, so that nothing simplifies it away.
    **dict.fromkeys(("select_spectre_guard", "uadd_overflow_trap"), TRAPS),
}
EXITS = frozenset(
    {"jump", "brif", "br_table", "return", "trap"}
    | {"return_call", "return_call_indirect", "try_call", "try_call_indirect"}
)
CALLS = frozenset(
    f"{prefix}call{suffix}" for prefix in ("", "return_", "try_") for suffix in ("", "_indirect")
)

_GIVE_THEIR_SUFFIX = frozenset(
    {"stack_addr", "func_addr", "vconst", "splat", "bitcast", "vhigh_bits", "stack_load", "load"}
    | {"atomic_load", "atomic_rmw", "global_value", "symbol_value", "get_pinned_reg"}
    | {"get_frame_pointer", "get_stack_pointer", "get_return_address"}
    | {"fcvt_to_uint", "fcvt_to_sint", "fcvt_to_uint_sat", "fcvt_to_sint_sat"}
)
_GIVE_THEIR_LAST_OPERAND = frozenset(
    {"select_spectre_guard", "uadd_overflow_trap", "atomic_rmw", "atomic_cas", "bitselect"}
    | {"band", "bor", "bxor", "bnot", "iadd", "isub", "imul", "fadd", "fsub", "fmul", "fneg"}
    | {"umulhi", "smulhi"}
)
_DOUBLES = {"i8": "i16", "i16": "i32", "i32": "i64", "i64": "i128"}
_HALVES = {double: half for half, double in _DOUBLES.items()}


def result_types(opcode: str, suffix: str | None, operands: list[str]) -> list[str] | None:
    """For an instruction that is no op of the core, where they are known."""
    if suffix and opcode in _GIVE_THEIR_SUFFIX:
        return [suffix]
    if opcode == "f128const":
        return ["f128"]
    if not operands:
        return None
    if opcode in _GIVE_THEIR_LAST_OPERAND:
        return operands[-1:]
    if opcode in OVERFLOWS:
        return [operands[0], TRUTH]
    if opcode in ("vany_true", "vall_true"):
        return [TRUTH]
    if opcode == "extractlane":
        return [operands[0].partition("x")[0]]
    if opcode == "iconcat":
        return [_DOUBLES.get(operands[0], UNKNOWN)]
    return [_HALVES.get(operands[0], UNKNOWN)] * 2 if opcode == "isplit" else None
