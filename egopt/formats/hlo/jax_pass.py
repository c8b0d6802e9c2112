"""egopt as a pass inside `jax.jit`."""

import threading
import warnings
from collections import deque
from dataclasses import replace
from typing import Any, Self

from egopt.errors import EgoptError, import_extra
from egopt.formats.hlo.optimizing import optimize_module
from egopt.formats.hlo.reading import parse
from egopt.formats.hlo.writing import text_of
from egopt.options import Options
from egopt.pipeline import Pipeline

_NAME = "egopt"
_KEYWORDS = ("costs", "extractor", "fusion", "math", "skip", "time_limit")
_REPORTS_KEPT = 256


class JaxPass:
    """The pass while it is on. As a context manager, it turns itself off at the end."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._lock = threading.Lock()
        self._reports: deque[dict[str, Any]] = deque(maxlen=_REPORTS_KEPT)

    @property
    def reports(self) -> list[dict[str, Any]]:
        """One for each of the latest compilations, with the module's name under `module`."""
        return list(self._reports)

    def disable(self) -> None:
        """Functions that are compiled already keep their kernels."""
        if self in _active:
            _active.clear()
            _extension().clear_hlo_module_transformation(_NAME, platforms="cpu")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.disable()

    def _transform(self, proto: bytes) -> bytes | None:
        from egopt.formats.hlo import xla

        with self._lock:
            try:
                module = parse(xla.text_of_proto(proto), "the module from JAX")
                pipeline = Pipeline(self._options)
                optimized = optimize_module(module, pipeline, in_pass=True)
            except EgoptError as error:
                warnings.warn(f"egopt leaves this compilation as it is: {error}", stacklevel=1)
                return None
            report = pipeline.report
            self._reports.append({"module": module.name, **report.as_dict()})
            if report.cost_after >= report.cost_before * (1 - 1e-9):
                return None
            return xla.proto_of_text(text_of(optimized))


_active: list[JaxPass] = []


def enable_jax(**options: Any) -> JaxPass:
    """Plan the kernels of whatever `jax.jit` compiles for the CPU from now on.

    It takes the keywords `costs`, `extractor`, `fusion`, `math`, `skip` and `time_limit` of
    `egopt.optimize`. A second call takes the place of the first.
    """
    for name in options:
        if name not in _KEYWORDS:
            raise EgoptError(f'there is no option "{name}"; the options are {", ".join(_KEYWORDS)}')
    extension = _extension()
    chosen = replace(Options(**options), multi_output=True)
    # A mistake in the options is better raised here than inside a compilation.
    optimize_module(
        parse("main { x = f32[] parameter(0) }", "probe"), Pipeline(chosen), in_pass=True
    )
    for earlier in list(_active):
        earlier.disable()
    added = JaxPass(chosen)
    extension.register_hlo_module_transformation(added._transform, name=_NAME, platforms="cpu")
    _active.append(added)
    return added


def _extension() -> Any:
    return import_extra("jax.extend.xla", "jax", "enable_jax")
