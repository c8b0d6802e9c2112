"""The `; run:` comments of Cranelift's file tests."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from egopt.formats.clif.literals import parse_float, parse_integer
from egopt.formats.clif.module import Module
from egopt.scalar.ops import INTEGERS, MASKS

_RUN = re.compile(r"^\s*;\s*run\b:?([^;\n]*)", re.MULTILINE)
_CALL = re.compile(r"\s*\S+?\((.*)\)\s*([=!]=)\s*(.*?)\s*")
_FLOATS = {"f16": 16, "f32": 32, "f64": 64, "f128": 128}


class Run(NamedTuple):
    """A call of the definition with this number. `args` is None if it is not one on scalars."""

    number: int
    text: str
    args: Sequence[int] | None = None
    expected: Sequence[int] = ()
    equal: bool = True

    def accepts(self, results: Sequence[int]) -> bool:
        return (list(results) == list(self.expected)) == self.equal


def runs_of(module: Module) -> Iterator[Run]:
    """As in Cranelift, a comment calls the function before it, whatever name it gives."""
    for number, definition in enumerate(module.definitions):
        params, returns = definition.declarations.signature
        for match in _RUN.finditer(definition.after):
            text = match[1].strip()
            call = _CALL.fullmatch(text)
            try:
                if call is None:
                    # A bare `; run` asks for a result other than zero.
                    yield Run(number, text, None if text or params else (), [0], equal=False)
                    continue
                args, expected = _values(call[1], params), _values(call[3].strip("[]"), returns)
                yield Run(number, text, args, expected, call[2] == "==")
            except ValueError:
                yield Run(number, text)


def _values(text: str, types: Sequence[str]) -> list[int]:
    words = text.replace(",", " ").split()
    if len(words) != len(types) or not all(t in INTEGERS or t in _FLOATS for t in types):
        raise ValueError(text)
    return [
        parse_float(word, _FLOATS[type_])
        if type_ in _FLOATS
        else parse_integer(word) & MASKS[type_]
        for word, type_ in zip(words, types)
    ]
