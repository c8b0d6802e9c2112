"""Measure how `egopt extract` scales, on generated e-graphs of two sizes.

python scripts/bench_extraction.py [--nodes 1000000] [--extractor dag]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import orjson

from egopt import EGraph

NODES_PER_CLASS = 4


def generate(nodes: int, path: Path) -> None:
    """One connected, deep e-graph that pruning cannot take apart.

    A node has two children among the 200 classes below its own. One child in twenty is anywhere
    below instead, and one in fifty of the alternatives points upward, which makes cycles.
    """
    random = np.random.default_rng(0)
    classes = nodes // NODES_PER_CLASS
    owner = np.repeat(np.arange(classes), NODES_PER_CLASS)
    arity = np.where(owner < 10, 0, 2)
    user = np.repeat(np.arange(len(owner)), arity)
    here = owner[user]
    reach = np.where(random.random(len(user)) < 0.05, here, np.minimum(here, 200))
    step = random.integers(1, reach + 1)
    upward = (random.random(len(user)) < 0.02) & (user % NODES_PER_CLASS > 0)
    children = np.where(upward, np.minimum(here + step % 200, classes - 1), here - step)
    EGraph.from_arrays(
        node_class=owner,
        node_cost=random.integers(1, 10, len(owner)),
        child_start=np.concatenate([[0], np.cumsum(arity)]),
        children=children,
        roots=np.arange(classes - 1, 0, -100),
    ).save(path)


def measure(path: Path, extractor: str) -> tuple[float, float, dict[str, float]]:
    """CPU seconds and peak megabytes of the whole command, and its result."""
    out = path.with_suffix(".result")
    command = ["extract", str(path), "--extractor", extractor, "--out", str(out), "--quiet"]
    process = subprocess.Popen([sys.executable, "-m", "egopt", *command])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("egopt extract failed")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return usage.ru_utime + usage.ru_stime, megabytes, orjson.loads(out.read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--extractor", default="dag")
    args = parser.parse_args()
    times = []
    with tempfile.TemporaryDirectory() as folder:
        for nodes in (args.nodes // 10, args.nodes):
            path = Path(folder, f"{nodes}.json")
            # Elsewhere, since a child's peak memory starts at its parent's.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(generate, nodes, path).result()
            seconds, megabytes, result = measure(path, args.extractor)
            times.append(seconds)
            print(
                f"{nodes:>9,} nodes: {seconds:6.2f} s, of which extraction "
                f"{result['micros'] / 1e6:6.2f} s; {megabytes:4.0f} MB; "
                f"DAG cost {result['dag']:,.0f}"
            )
    print(f"ten times the nodes take {times[1] / times[0]:.1f} times as long")


if __name__ == "__main__":
    main()
