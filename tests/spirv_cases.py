"""What the SPIR-V tests share: compiling, optimizing and validating shaders."""

import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest

import egopt
from egopt.formats.spirv import vulkan

SHADERS = Path(__file__).with_name("spirv") / "shaders"

needs_tools = pytest.mark.skipif(
    not all(map(shutil.which, ("glslc", "spirv-val", "spirv-as", "spirv-dis"))),
    reason="glslc and spirv-tools are not installed",
)

_PRELUDE = """#version 450
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_buffer_reference : require
layout(local_size_x = 8) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) buffer Y { float y[]; };
layout(push_constant) uniform P { uint m; uint n; };
"""


class Optimized(NamedTuple):
    binary: bytes
    text: str
    report: dict

    def count(self, opcode: str) -> int:
        return self.text.count(f" {opcode} ")


def tool(*command: str, given: bytes) -> bytes:
    done = subprocess.run(command, input=given, capture_output=True, timeout=60)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


@cache
def compiled(source: str, *flags: str, stage: str = "comp", env: str = "vulkan1.2") -> bytes:
    command = ["glslc", "-O", f"-fshader-stage={stage}", f"--target-env={env}", *flags]
    return tool(*command, "-o", "-", "-", given=source.encode())


def kernel(body: str, declarations: str = "", *flags: str, env: str = "vulkan1.2") -> bytes:
    """`body` may use the read-only x, the writable y, the sizes m and n, and its own index i."""
    main = f"void main() {{\nuint i = gl_GlobalInvocationID.x;\n{body}\n}}\n"
    return compiled(f"{_PRELUDE}{declarations}\n{main}", *flags, env=env)


def disassembled(binary: bytes) -> str:
    return tool("spirv-dis", "-", given=binary).decode()


def assembled(text: str) -> bytes:
    return tool("spirv-as", "--target-env", "vulkan1.2", "-o", "-", "-", given=text.encode())


def optimized(binary: bytes, **options) -> Optimized:
    """The output must be valid, and a second run must leave it as it is."""
    options.setdefault("assume", "nonempty-buffers")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "shader.spv")
        path.write_bytes(binary)
        result = egopt.optimize(path, **options)
        result.save(path)
        assert egopt.optimize(path, **{**options, "check": False}).output == result.output
    tool("spirv-val", "--target-env", "vulkan1.2", "-", given=result.output)
    return Optimized(result.output, disassembled(result.output), result.report)


@cache
def _why_no_device() -> str | None:
    try:
        vulkan.run([], [])
    except egopt.EgoptError as error:
        return str(error)
    return None


def require_device() -> None:
    if reason := _why_no_device():
        pytest.skip(reason)
