"""File formats. Each folder here exports `read(path) -> Program`; nothing else knows a syntax."""

from collections import Counter
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self

from egopt.errors import EgoptError
from egopt.files import StrPath

if TYPE_CHECKING:
    from egopt.pipeline import Pipeline

FORMATS = {
    ".onnx": "onnx",
    ".onnxtxt": "onnx",
    ".hlo": "hlo",
    ".clif": "clif",
    ".spv": "spirv",
}


class Program(Protocol):
    def optimized(self, pipeline: "Pipeline") -> Self:
        """A new program; this one is left as it is."""

    def op_counts(self) -> Counter[str]: ...

    def check(self, optimized: Self, pipeline: "Pipeline") -> str:
        """Run both programs and say what was compared, or raise `CheckError`."""

    def save(self, path: StrPath) -> None: ...

    def as_object(self) -> Any:
        """The program as Python users hold it."""


def format_of(path: StrPath) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in FORMATS:
        raise EgoptError(f"{path}: its name must end in one of {', '.join(FORMATS)}")
    return FORMATS[suffix]


def read(path: StrPath) -> Program:
    program: Program = import_module(f"egopt.formats.{format_of(path)}").read(path)
    return program
