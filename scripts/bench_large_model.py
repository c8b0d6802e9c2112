"""Optimize a model of over 2 GB with external data, and print its time and private memory.

    python scripts/bench_large_model.py FOLDER [--gigabytes 2.5] [egopt's flags]

Linux only. Private memory is the peak of RssAnon, read every 2 ms: the pages of mapped weights
belong to the file, and the kernel takes them back when it needs them. The run is given a terminal,
so that its progress bar is seen too. FOLDER needs room for the model twice.
"""

import argparse
import os
import pty
import re
import select
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

WIDTH = 4096
MATRIX_BYTES = WIDTH * WIDTH * 4


def write_model(path: Path, layers: int) -> None:
    """Each layer has a matrix that is only copied, and one that is transposed and scaled."""
    random = np.random.default_rng(0)
    nodes, weights = [], []
    with open(f"{path}.data", "wb") as data:

        def weight(name: str, values: np.ndarray) -> str:
            tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=values.shape)
            tensor.data_location = TensorProto.EXTERNAL
            place = {"location": Path(data.name).name, "offset": data.tell()}
            for key, value in {**place, "length": values.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            values.tofile(data)
            weights.append(tensor)
            return name

        def node(op: str, *inputs: str) -> str:
            nodes.append(helper.make_node(op, inputs, [f"v{len(nodes)}"]))
            return nodes[-1].output[0]

        def matrix(name: str) -> str:
            return weight(name, (random.random((WIDTH, WIDTH), np.float32) - 0.5) / 16)

        x = "x"
        for layer in range(layers):
            hidden = node("Tanh", node("MatMul", x, matrix(f"up{layer}")))
            down = node("MatMul", hidden, node("Transpose", matrix(f"down{layer}")))
            gain = weight(f"gain{layer}", random.random(WIDTH, np.float32) + 0.5)
            x = node("Tanh", node("Mul", down, gain))
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", "tokens", WIDTH])]
        for name in ("x", x)
    ]
    graph = helper.make_graph(nodes, "large", *ends, weights)
    opsets = [helper.make_opsetid("", 18)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)


def private_bytes(pid: int) -> int:
    found = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 if found else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gigabytes", type=float, default=2.5)
    arguments, flags = parser.parse_known_args()
    layers = int(np.ceil(arguments.gigabytes * 1e9 / (2 * MATRIX_BYTES)))
    arguments.folder.mkdir(parents=True, exist_ok=True)
    source, target = arguments.folder / f"large{layers}.onnx", arguments.folder / "small.onnx"
    if not source.exists():
        write_model(source, layers)
    screen, terminal = pty.openpty()
    started, peak, shown = time.perf_counter(), 0, b""
    command = [sys.executable, "-m", "egopt", "optimize", source, target, *flags]
    with subprocess.Popen(command, stderr=terminal, env={**os.environ, "TERM": "xterm"}) as run:
        while run.poll() is None:
            peak = max(peak, private_bytes(run.pid))
            if select.select([screen], [], [], 0.002)[0]:
                shown += os.read(screen, 1 << 16)
    seconds = time.perf_counter() - started
    if run.returncode:
        print(shown.decode(errors="replace")[-1000:], file=sys.stderr)
    size = os.path.getsize(f"{source}.data")
    print(f"model {size / 1e9:.2f} GB, largest tensor {MATRIX_BYTES / 1e6:.0f} MB")
    print(f"{seconds:.1f} s, {peak / 1e6:.0f} MB of private memory")
    print(f"the progress bar showed {len(set(re.findall(rb'([0-9]+)%', shown)))} percentages")
    return run.returncode


if __name__ == "__main__":
    sys.exit(main())
