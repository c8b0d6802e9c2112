"""The errors that a caller can cause."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType


class EgoptError(Exception):
    """Bad input or usage. The message names the file, the place and the cause."""


class CheckError(EgoptError):
    """The optimized program did not behave as its input did."""


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put the name of a file in front of every `EgoptError` that lacks it."""
    try:
        yield
    except EgoptError as error:
        if not str(error).startswith(f"{source}:"):
            error.args = (f"{source}: {error}",)
        raise


def import_extra(module: str, extra: str, feature: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise EgoptError(
            f"{feature} needs {module.partition('.')[0]}: pip install 'egopt[{extra}]'"
        ) from error
