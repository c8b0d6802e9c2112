"""Numbers as Cranelift spells them. A spelling that is not one raises `ValueError`."""

import re
from fractions import Fraction

from egopt.scalar import floats
from egopt.scalar.ops import signed

_INTEGER = re.compile(r"([-+]?)(?:0x([0-9a-fA-F_]+)|([0-9][0-9_]*))")
_FLOAT = re.compile(
    r"([-+]?)(?:0x([0-9a-fA-F_]*)\.?([0-9a-fA-F_]*)(?:p([-+]?\d{1,5}))?"
    r"|(0\.0|Inf)|(s?NaN)(?::0x([0-9a-fA-F]+))?)"
)


def parse_integer(text: str) -> int:
    match = _INTEGER.fullmatch(text)
    if match is None or len(text) > 80 or not (match[2] or match[3]).strip("_"):
        raise ValueError(f'"{text[:80]}" is not an integer')
    size = int(match[2].replace("_", ""), 16) if match[2] else int(match[3].replace("_", ""))
    return -size if match[1] == "-" else size


def parse_float(text: str, width: int) -> int:
    match, form = _FLOAT.fullmatch(text), floats.FORMATS[width]
    if match is None or match[2] == match[3] == "":
        raise ValueError(f'"{text[:80]}" is not a float such as 0x1.8p3, 0.0, Inf or NaN')
    sign, whole, fraction, exponent, special, nan, payload = match.groups()
    if nan:
        bits = int(payload or "0", 16)
        if bits >= form.quiet or (nan == "sNaN" and not bits):
            raise ValueError(f"{text} is no NaN of {width} bits")
        bits |= form.infinity | (form.quiet if nan == "NaN" else 0)
    elif special:
        bits = form.infinity if special == "Inf" else 0
    else:
        fraction = fraction.replace("_", "")
        digits = int("0" + whole.replace("_", "") + fraction, 16)
        bits = floats.nearest(
            width, digits * Fraction(2) ** (int(exponent or 0) - 4 * len(fraction))
        )
    return bits | (form.sign if sign == "-" else 0)


def spell_integer(bits: int, width: int) -> str:
    number = signed(width, bits)
    return str(number) if -10_000 < number < 10_000 else f"0x{bits:_x}"


def spell_float(bits: int, width: int) -> str:
    form = floats.FORMATS[width]
    sign, size = "-" if bits & form.sign else "", bits & ~form.sign
    exponent, fraction = divmod(size, 1 << form.fraction)
    if size >= form.infinity:
        name = "Inf" if not fraction else "NaN" if fraction & form.quiet else "sNaN"
        payload = fraction & ~form.quiet
        return f"{sign or '+'}{name}" + (f":{payload:#x}" if payload else "")
    if not size:
        return f"{sign}0.0"
    padding = -form.fraction % 4
    digits = f"{fraction << padding:0{(form.fraction + padding) // 4}x}"
    return f"{sign}0x{min(exponent, 1)}.{digits}p{max(exponent, 1) - form.bias}"
