"""Compiling and running HLO text with XLA on the CPU. Only this file uses jaxlib's private API.

XLA aborts its process on some modules, so `--check` runs this file as a child:
`python -m egopt.formats.hlo.xla FOLDER` reads FOLDER/job and writes FOLDER/0, FOLDER/1, ...
"""

import pickle
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend import xla as extension
from jaxlib import _hlo, _jax, xla_client
from jaxlib.cpu import _lapack

from egopt.tensor.constants import Array


def text_of_proto(proto: bytes) -> str:
    options = _hlo.HloPrintOptions()
    options.print_large_constants = True
    text: str = _hlo.HloModule.from_serialized_hlo_module_proto(proto).to_string(options)
    return text


def proto_of_text(text: str) -> bytes:
    proto: bytes = _hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()
    return proto


@contextmanager
def default_layouts_in_fusions() -> Iterator[None]:
    """Layout assignment leaves none inside a fusion from a file. The parser fills them in."""
    name = "egopt-layouts"
    extension.register_hlo_module_transformation(
        lambda proto: proto_of_text(text_of_proto(proto)), name=name, platforms="cpu"
    )
    try:
        yield
    finally:
        extension.clear_hlo_module_transformation(name, platforms="cpu")


def compile_text(text: str, without_passes: Sequence[str] = ()) -> Any:
    if "lapack_" in text:
        _lapack.initialize()  # JAX does this as it traces, and the calls crash without it.
    options = xla_client.CompileOptions()
    debugging = options.executable_build_options.debug_options
    debugging.xla_disable_hlo_passes = ",".join(without_passes)
    cpu = jax.devices("cpu")[0]
    portable = _jax.mlir.hlo_to_stablehlo(proto_of_text(text))
    return cpu.client.compile_and_load(portable, [cpu], options)


def on_device(arrays: Sequence[Array]) -> list[Any]:
    """Copies, since a module may write over an input that is donated to it."""
    with jax.enable_x64():
        return [jax.device_put(np.array(array), jax.devices("cpu")[0]) for array in arrays]


def run(executable: Any, inputs: Sequence[Array]) -> list[Array]:
    return [np.array(result) for result in executable.execute(on_device(inputs))]


def _serve(folder: Path) -> None:
    modules, cases = pickle.loads((folder / "job").read_bytes())
    for number, (text, needs_layouts) in enumerate(modules):
        answer: Any
        try:
            if needs_layouts:
                with default_layouts_in_fusions():
                    executable = compile_text(text)
            else:
                executable = compile_text(text)
            answer = [run(executable, inputs) for inputs in cases]
        except (RuntimeError, ValueError, TypeError) as error:
            answer = str(error)
        (folder / str(number)).write_bytes(pickle.dumps(answer))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
