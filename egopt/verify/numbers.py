"""Integers and floats as Z3 terms that compare and compute as Python's numbers do in a guard."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import partialmethod
from typing import Any

import z3

NEAREST = z3.RNE()


class Integer:
    """An integer that never overflows: a signed bit vector that grows with each operation."""

    def __init__(self, bits: Any) -> None:
        self.bits = bits

    @classmethod
    def of(cls, value: Any) -> "Integer":
        if isinstance(value, Integer):
            return value
        if not isinstance(value, int | float) or value % 1:
            raise TypeError(value)
        return cls(z3.BitVecVal(int(value), int(value).bit_length() + 1))

    @classmethod
    def unsigned(cls, bits: Any) -> "Integer":
        return cls(z3.ZeroExt(1, bits))

    @property
    def width(self) -> int:
        return int(self.bits.size())

    def at(self, width: int) -> Any:
        """The low `width` bits, in two's complement."""
        if width > self.width:
            return z3.SignExt(width - self.width, self.bits)
        return self.bits if width == self.width else z3.Extract(width - 1, 0, self.bits)

    def compare(self, relation: Callable[[Any, Any], Any], other: Any) -> Any:
        other = Integer.of(other)
        width = max(self.width, other.width)
        return relation(self.at(width), other.at(width))

    def __add__(self, other: Any) -> "Integer":
        other = Integer.of(other)
        width = max(self.width, other.width) + 1
        return Integer(self.at(width) + other.at(width))

    def __sub__(self, other: Any) -> "Integer":
        other = Integer.of(other)
        width = max(self.width, other.width) + 1
        return Integer(self.at(width) - other.at(width))

    def __mul__(self, other: Any) -> "Integer":
        other = Integer.of(other)
        width = self.width + other.width
        return Integer(self.at(width) * other.at(width))

    def __rsub__(self, other: Any) -> "Integer":
        return Integer.of(other) - self

    def __bool__(self) -> bool:
        raise TypeError("only the solver knows its value")

    __radd__, __rmul__ = __add__, __mul__


class Float:
    """An IEEE float, which compares with the literals that its type holds exactly."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def compare(self, relation: Callable[[Any, Any], Any], other: Any) -> Any:
        theirs = other.value if isinstance(other, Float) else float_of(other, self.value.sort())
        if not isinstance(other, Float) and math.isfinite(other):
            exact = z3.simplify(z3.fpToReal(theirs))
            if not z3.is_rational_value(exact) or exact.as_fraction() != Fraction(other):
                raise TypeError(other)
        relation = {operator.eq: z3.fpEQ, operator.ne: z3.fpNEQ}.get(relation, relation)
        return relation(self.value, theirs)

    def __bool__(self) -> bool:
        raise TypeError("only the solver knows its value")


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    for _kind in (Integer, Float):
        setattr(_kind, f"__{_name}__", partialmethod(_kind.compare, getattr(operator, _name)))


def float_of(number: float, sort: Any) -> Any:
    """The nearest float of a sort, or the number itself if the sort is the reals."""
    if sort.kind() == z3.Z3_REAL_SORT:
        if not math.isfinite(number):
            raise ValueError(number)
        return z3.RealVal(Fraction(number))
    if not number or not math.isfinite(number):
        return z3.FPVal(float(number), sort)
    return z3.simplify(z3.fpRealToFP(NEAREST, z3.RealVal(Fraction(number)), sort))
