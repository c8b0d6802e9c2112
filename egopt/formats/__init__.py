"""The formats. Each declares a `FORMAT` in its `__init__.py`; nothing outside it knows its syntax.

A format's steps are in reading.py, lifting.py, lowering.py, writing.py and checking.py, and
program.py joins them. Only the declarations are loaded until a program has that format.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Protocol, Self

from egopt.errors import EgoptError
from egopt.files import StrPath
from egopt.ir.listing import Entry
from egopt.options import COMMON, flag
from egopt.pipeline import Pipeline

_HOMES = ("onnx", "hlo", "clif", "spirv", "custom")


class Program(Protocol):
    def optimized(self, pipeline: Pipeline) -> Self:
        """A new program; this one is left as it is."""

    def op_counts(self) -> Counter[str]: ...

    def listing(self, pipeline: Pipeline) -> list[Entry]:
        """Its nodes for the page. Those that are `is_node` are the ones that the file has."""

    def check(self, optimized: Self, pipeline: Pipeline) -> str:
        """Run both programs and say what was compared, or raise `CheckError`."""

    def save(self, path: StrPath) -> None: ...

    def as_object(self) -> object:
        """The program as Python users hold it."""


@dataclass(frozen=True, eq=False)
class Format:
    name: str
    # It has `read(path)`, `from_object(given)` for `types` and `optimize_together` for batches.
    module: str
    suffixes: tuple[str, ...] = ()
    # Whether a file that has some other suffix is in this format all the same.
    recognizes: Callable[[Path], bool] = lambda path: False
    types: tuple[str, ...] = ()  # Of programs in memory, as "module.Class".
    options: tuple[str, ...] = ()  # Those that it uses, beside the common ones.
    targets: tuple[str, ...] = ()  # Empty if the format resolves its own.
    # As "module:name", if the rules to run follow from the options alone.
    vocabulary: str | None = None
    cost_unit: str = ""  # "ns" if costs are run time.
    batch_bytes: int = 0  # Files of up to this size in all share one run of the pipeline.

    def admit(self, pipeline: Pipeline) -> None:
        """Warn of the options that mean nothing here, and refuse those that are wrong."""
        options = pipeline.options
        pipeline.report.cost_unit = self.cost_unit
        for name in options.changed():
            if name not in (*COMMON, *self.options):
                pipeline.report.warn(f"{flag(name)} has no effect on {self.name}")
        if self.targets and options.target not in (None, *self.targets):
            choices = " and ".join(self.targets)
            raise EgoptError(f'--target is "{options.target}", but {self.name} has only {choices}')
        if self.vocabulary is not None:
            pipeline.rules(resolve_name(self.vocabulary))

    def read(self, path: StrPath) -> Program:
        program: Program = import_module(self.module).read(path)
        return program

    def optimize(self, programs: Sequence[Program], pipeline: Pipeline) -> Iterator[Program]:
        """Each output in turn. The e-graphs of one reach the pipeline just before it is yielded."""
        if self.batch_bytes:
            yield from import_module(self.module).optimize_together(programs, pipeline)
        else:
            yield from (program.optimized(pipeline) for program in programs)


@cache
def every() -> list[Format]:
    return [import_module(f"{__name__}.{home}").FORMAT for home in _HOMES]


def suffixes() -> list[str]:
    return [suffix for format_ in every() for suffix in format_.suffixes]


def named_by(path: StrPath) -> Format | None:
    return next((one for one in every() if Path(path).suffix.lower() in one.suffixes), None)


def found_in(path: StrPath) -> Format | None:
    return named_by(path) or next((one for one in every() if one.recognizes(Path(path))), None)


def of_file(path: StrPath) -> Format:
    if (found := found_in(path)) is None:
        raise EgoptError(f"{path}: its name must end in one of {', '.join(suffixes())}")
    return found


def from_object(given: object, *more: object) -> tuple[Format, Program]:
    kinds = [(name, format_) for format_ in every() for name in format_.types]
    for name, format_ in kinds:
        # Nobody holds an object of a package that is not loaded.
        if name.partition(".")[0] in sys.modules and isinstance(given, resolve_name(name)):
            return format_, import_module(format_.module).from_object(given, *more)
    expected = " or ".join(f"an {name}" for name, _ in kinds)
    raise EgoptError(f"expected a path, {expected}, but got {type(given).__name__}")
