"""How the time and memory of `egopt optimize` grow with the size of a graph.

    python scripts/bench_scaling.py

Each graph is optimized at a size and at ten times that size, in a process of its own. Time is CPU
time, the best of three. The net ratios leave out what start-up takes.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

LIMIT = 12
HEADER = '<ir_version: 10, opset_import: ["": 18]>'


def chain(length: int) -> list[str]:
    """Work that stays, with a pair of transposes, a product with one and a view in between."""
    steps = (
        "Tanh({x})",
        "Transpose<perm=[1,0]>({x})",
        "Sin({x})",
        "Transpose<perm=[1,0]>({x})",
        "Mul({x}, one)",
        "Add({x}, bias)",
        "Identity({x})",
        "Cos({x})",
        "Reshape({x}, shape)",
        "Erf({x})",
    )
    return [f"v{at + 1} = " + steps[at % len(steps)].format(x=f"v{at}") for at in range(length)]


def ladder(depth: int) -> list[str]:
    """Each rung reads the one below it three times, so the graph as a tree is exponential."""
    lines = []
    for at in range(depth):
        lines += [f"a{at} = Tanh(v{at})", f"b{at} = Tanh(v{at})", f"c{at} = Mul(a{at}, v{at})"]
        lines.append(f"v{at + 1} = Add(c{at}, b{at})")
    return lines


def measure(build: Callable[[int], list[str]], size: int, folder: Path) -> tuple[float, float]:
    """CPU seconds and peak megabytes. This process stays small, since a child inherits its peak."""
    constants = "float one = {1}, float[4] bias = {1,2,3,4}, int64[2] shape = {-1,4}"
    signature = f"(float[N,4] v0) => (float[N,4] v{size}) <{constants}>"
    text, model = folder / "in.onnxtxt", folder / "in.onnx"
    text.write_text("\n".join([HEADER, f"graph {signature} {{", *build(size), "}"]))
    convert = "import onnx, sys; onnx.save(onnx.load(sys.argv[1]), sys.argv[2])"
    subprocess.run([sys.executable, "-W", "ignore", "-c", convert, text, model], check=True)
    runs = []
    for _ in range(3):
        command = [sys.executable, "-m", "egopt", "optimize", model, folder / "out.onnx", "--quiet"]
        _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
        if status:
            sys.exit(f"egopt failed on the {build.__name__} of {size}")
        runs.append((usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024))
    return min(runs)


def main() -> int:
    worst = 0.0
    with tempfile.TemporaryDirectory() as scratch:
        base = measure(chain, 10, Path(scratch))
        print(f"start-up: {base[0]:.2f} s, {base[1]:.0f} MB")
        for build, size in ((chain, 10_000), (ladder, 1_000)):
            small, large = (measure(build, n, Path(scratch)) for n in (size, 10 * size))
            whole = [big / little for little, big in zip(small, large)]
            net = [(big - b) / (little - b) for little, big, b in zip(small, large, base)]
            worst = max(worst, *whole)
            print(
                f"{build.__name__} {size:,} -> {10 * size:,}: "
                f"{small[0]:.2f} -> {large[0]:.2f} s (x{whole[0]:.1f}, net x{net[0]:.1f}), "
                f"{small[1]:.0f} -> {large[1]:.0f} MB (x{whole[1]:.1f}, net x{net[1]:.1f})",
                flush=True,
            )
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
