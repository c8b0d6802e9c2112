"""The scalar ops: the types that each takes and gives, and what it computes.

A value is its bit pattern, held as an integer from 0 to 2**width - 1. Integers have no sign of
their own. A type that is not listed here belongs to the format, and only `Select` takes it.
"""

import math
import operator
from collections.abc import Callable, Sequence
from enum import Enum
from fractions import Fraction
from typing import NamedTuple

from egopt.ir.graph import Attrs
from egopt.scalar import floats

INTEGERS = {"i1": 1, "i8": 8, "i16": 16, "i32": 32, "i64": 64, "i128": 128}
FLOATS = {"f16": 16, "f32": 32, "f64": 64}
# What a branch or a trap tests. It exists only in the e-graph, as the root of their operand.
FLAG = "flag"
WIDTHS = {**INTEGERS, **FLOATS, FLAG: 1}
MASKS = {name: (1 << width) - 1 for name, width in WIDTHS.items()}


class Shape(Enum):
    """How the types of an op's operands and result are related."""

    SAME = "operands of one type, which is the result's"
    SHIFT = "an integer and an amount of any width, taken modulo the width of the first"
    COMPARE = "operands of one type; gives 0 or 1 as the format's truth type, i8 or i1"
    WIDEN = "an operand narrower than the type in its attribute"
    NARROW = "an operand wider than the type in its attribute"
    CONVERT = "an operand of any width; gives the type in its attribute"
    SELECT = "an integer and two operands of one type"
    TEST = "an integer; gives a flag"


SAME, SHIFT, COMPARE, WIDEN, NARROW, CONVERT, SELECT, TEST = Shape


class Meaning(NamedTuple):
    arity: int
    shape: Shape
    takes: dict[str, int]  # The types that the first operand may have.
    # From the widths of the first operand and of the result, and the operands, to the result
    # before it wraps. None where the op traps or is undefined.
    compute: Callable[..., int | None]
    gives: dict[str, int] = INTEGERS  # The types that the attribute may name, if there is one.


def signed(width: int, bits: int) -> int:
    return bits - (bits >> width - 1 << width)


def _quotient(width: int, _: int, x: int, y: int) -> int | None:
    x, y = signed(width, x), signed(width, y)
    if y == 0 or (y == -1 and x == -(1 << width - 1)):
        return None
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


def _remainder(width: int, _: int, x: int, y: int) -> int | None:
    x, y = signed(width, x), signed(width, y)
    return abs(x) % abs(y) * (-1 if x < 0 else 1) if y else None


def _unsigned(compute: Callable[..., int | None], arity: int = 2, shape: Shape = SAME) -> Meaning:
    return Meaning(arity, shape, INTEGERS, lambda w, _, *operands: compute(*operands))


def _signed(compute: Callable[..., int], arity: int = 2, shape: Shape = SAME) -> Meaning:
    return Meaning(arity, shape, INTEGERS, lambda w, _, *xs: compute(*[signed(w, x) for x in xs]))


def _sized(compute: Callable[..., int | None], arity: int = 2, shape: Shape = SAME) -> Meaning:
    return Meaning(arity, shape, INTEGERS, compute)


def _float(compute: Callable[..., float], arity: int = 2) -> Meaning:
    return Meaning(arity, SAME, FLOATS, floats.arithmetic(compute))


def _float_comparison(holds: str) -> Meaning:
    return Meaning(2, COMPARE, FLOATS, lambda w, _, x, y: floats.relation(w, x, y) in holds)


def _to_integer(*, sign: bool, saturate: bool) -> Meaning:
    return Meaning(1, CONVERT, FLOATS, floats.to_integer(signed=sign, saturate=saturate))


def _to_float(read: Callable[[int, int], int]) -> Meaning:
    return Meaning(
        1, CONVERT, INTEGERS, lambda w, r, x: floats.nearest(r, Fraction(read(w, x))), FLOATS
    )


# A float comparison is named by the relations in which it holds; "?" is unordered.
FLOAT_RELATIONS = {
    "eq": "=",
    "ne": "<>?",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "one": "<>",
    "ueq": "=?",
    "ult": "<?",
    "ule": "<=?",
    "ugt": ">?",
    "uge": ">=?",
    "ord": "<=>",
    "uno": "?",
}

MEANINGS = {
    "Add": _unsigned(operator.add),
    "Sub": _unsigned(operator.sub),
    "Mul": _unsigned(operator.mul),
    "Neg": _unsigned(operator.neg, 1),
    "Abs": _signed(abs, 1),
    "Udiv": _unsigned(lambda x, y: x // y if y else None),
    "Urem": _unsigned(lambda x, y: x % y if y else None),
    "Sdiv": _sized(_quotient),
    "Srem": _sized(_remainder),
    "Umulhi": _sized(lambda w, _, x, y: x * y >> w),
    "Smulhi": _sized(lambda w, _, x, y: signed(w, x) * signed(w, y) >> w),
    "Umin": _unsigned(min),
    "Umax": _unsigned(max),
    "Smin": _signed(min),
    "Smax": _signed(max),
    "And": _unsigned(operator.and_),
    "Or": _unsigned(operator.or_),
    "Xor": _unsigned(operator.xor),
    "Not": _unsigned(operator.invert, 1),
    "Shl": _sized(lambda w, _, x, n: x << n % w, 2, SHIFT),
    "Ushr": _sized(lambda w, _, x, n: x >> n % w, 2, SHIFT),
    "Sshr": _sized(lambda w, _, x, n: signed(w, x) >> n % w, 2, SHIFT),
    "Rotl": _sized(lambda w, _, x, n: x << n % w | x >> -n % w, 2, SHIFT),
    "Rotr": _sized(lambda w, _, x, n: x >> n % w | x << -n % w, 2, SHIFT),
    "Clz": _sized(lambda w, _, x: w - x.bit_length(), 1),
    "Cls": _sized(lambda w, _, x: w - 1 - max(signed(w, x), ~signed(w, x)).bit_length(), 1),
    "Ctz": _sized(lambda w, _, x: (x & -x).bit_length() - 1 if x else w, 1),
    "Popcnt": _unsigned(int.bit_count, 1),
    "Bitrev": _sized(lambda w, _, x: int(f"{x:0{w}b}"[::-1], 2), 1),
    "Bswap": _sized(lambda w, _, x: int.from_bytes(x.to_bytes(w // 8, "big"), "little"), 1),
    "Bitselect": _unsigned(lambda mask, x, y: mask & x | ~mask & y, 3),
    "Bmask": _unsigned(lambda x: -bool(x), 1, CONVERT),
    "Eq": _unsigned(operator.eq, 2, COMPARE),
    "Ne": _unsigned(operator.ne, 2, COMPARE),
    "Ult": _unsigned(operator.lt, 2, COMPARE),
    "Ule": _unsigned(operator.le, 2, COMPARE),
    "Slt": _signed(operator.lt, 2, COMPARE),
    "Sle": _signed(operator.le, 2, COMPARE),
    "Uext": _unsigned(int, 1, WIDEN),
    "Sext": _signed(int, 1, WIDEN),
    "Trunc": _unsigned(int, 1, NARROW),
    "Select": _unsigned(lambda condition, x, y: x if condition else y, 3, SELECT),
    "NonZero": _unsigned(bool, 1, TEST),
    "Zero": _unsigned(operator.not_, 1, TEST),
    "Fadd": _float(operator.add),
    "Fsub": _float(operator.sub),
    "Fmul": _float(operator.mul),
    "Fdiv": _float(floats.divide),
    "Fmin": _float(lambda x, y: min(x, y, key=floats.signed_zeros)),
    "Fmax": _float(lambda x, y: max(x, y, key=floats.signed_zeros)),
    "Fsqrt": _float(floats.square_root, 1),
    "Fceil": _float(floats.whole(math.ceil), 1),
    "Ffloor": _float(floats.whole(math.floor), 1),
    "Ftrunc": _float(floats.whole(math.trunc), 1),
    "Fround": _float(floats.whole(round), 1),
    "Fma": Meaning(3, SAME, FLOATS, floats.fused_multiply_add),
    "Fneg": Meaning(1, SAME, FLOATS, lambda w, _, x: x ^ 1 << w - 1),
    "Fabs": Meaning(1, SAME, FLOATS, lambda w, _, x: x & ~(1 << w - 1)),
    "Fcopysign": Meaning(2, SAME, FLOATS, lambda w, _, x, y: x ^ (x ^ y) & 1 << w - 1),
    **{f"F{name}": _float_comparison(holds) for name, holds in FLOAT_RELATIONS.items()},
    "Promote": Meaning(1, WIDEN, FLOATS, floats.resize, FLOATS),
    "Demote": Meaning(1, NARROW, FLOATS, floats.resize, FLOATS),
    "FromUint": _to_float(lambda _, bits: bits),
    "FromSint": _to_float(signed),
    "ToUint": _to_integer(sign=False, saturate=False),
    "ToSint": _to_integer(sign=True, saturate=False),
    "ToUintSat": _to_integer(sign=False, saturate=True),
    "ToSintSat": _to_integer(sign=True, saturate=True),
    "Bitcast": Meaning(1, CONVERT, WIDTHS, lambda w, _, x: x, WIDTHS),
}

DIVISIONS = frozenset({"Udiv", "Urem", "Sdiv", "Srem"})
# The order of their operands changes no bit. With floats it chooses between two NaNs.
COMMUTATIVE = frozenset(
    {"Add", "Mul", "Umulhi", "Smulhi", "And", "Or", "Xor", "Eq", "Ne"}
    | {"Umin", "Umax", "Smin", "Smax"}
)
_MOVE_BITS = frozenset({"Fneg", "Fabs", "Fcopysign", "Bitcast", "Select"})


def result_type(op: str, attrs: Attrs, operands: Sequence[str], truth: str) -> str | None:
    """The type that an op of `MEANINGS` gives, or None if it does not take these operands."""
    arity, shape, takes, _, gives = MEANINGS[op]
    if len(operands) != arity or (first := operands[0]) not in takes:
        return None
    if shape is SAME:
        return first if operands.count(first) == arity else None
    if shape is COMPARE:
        return truth if operands[1] == first else None
    if shape is SHIFT:
        return first if operands[1] in INTEGERS else None
    if shape is SELECT:
        return operands[1] if operands[1] == operands[2] else None
    if shape is TEST:
        return FLAG
    result: str = attrs[0]
    if result not in gives:
        return None
    growth = WIDTHS[result] - WIDTHS[first]
    if shape is CONVERT:
        return None if op == "Bitcast" and growth else result
    return result if (growth > 0 if shape is WIDEN else growth < 0) else None


def evaluate(op: str, source: str, result: str, operands: Sequence[int]) -> int | None:
    """The value of an op whose first operand has the type `source`. None if it traps."""
    if op == "Select":  # Its result may be of any type.
        return operands[1] if operands[0] else operands[2]
    width = WIDTHS[result]
    bits = MEANINGS[op].compute(WIDTHS[source], width, *operands)
    return None if bits is None else bits & (1 << width) - 1


def fold(op: str, source: str, result: str, operands: Sequence[int]) -> int | None:
    """As `evaluate`, but which NaN arithmetic gives is left to the machine."""
    bits = evaluate(op, source, result, operands)
    if bits is None or result not in FLOATS or op in _MOVE_BITS:
        return bits
    return None if floats.FORMATS[FLOATS[result]].is_nan(bits) else bits


def is_safe_divisor(op: str, type_: str, bits: int) -> bool:
    """Whether a division by this constant is defined for every dividend."""
    return bits != 0 and (op[0] == "U" or bits != MASKS[type_])
