"""Measure how `egopt bench` scales with files and with jobs.

python scripts/bench_corpus.py SOURCE [--files 26000]

The e-graphs of SOURCE are repeated, under new names, to fill one zip file.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from egopt.corpus.sources import find_entries


def fill(source: str, files: int, path: Path, copies: int = 1) -> None:
    """`files` e-graphs spread evenly over the source, `copies` times each."""
    entries = find_entries([source])
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(files):
            data = entries[number * len(entries) // files].read()
            for copy in range(copies):
                archive.writestr(f"{copy}/{number}.json", data)


def measure(archive: Path, jobs: int) -> float:
    out = archive.with_suffix(f".{jobs}.jsonl")
    command = ["bench", str(archive), "--extractor", "tree", "--extractor", "dag", "--quiet"]
    began = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "egopt", *command, "--jobs", str(jobs), "--out", str(out)]
    )
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - began
    if status:
        sys.exit("egopt bench failed")
    with out.open("rb") as lines:
        files = sum(1 for _ in lines) // 2
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(
        f"{files:>7,} files, --jobs {jobs}: {seconds:5.1f} s, "
        f"{usage.ru_utime + usage.ru_stime:5.1f} s of CPU, largest process {megabytes:.0f} MB"
    )
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source")
    parser.add_argument("--files", type=int, default=26_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        whole, tenth, tenfold = (Path(folder, f"{n}.zip") for n in ("whole", "tenth", "tenfold"))
        # Elsewhere, since a child's peak memory starts at its parent's.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(fill, args.source, args.files, whole).result()
            pool.submit(fill, args.source, args.files // 10, tenth).result()
            pool.submit(fill, args.source, args.files // 10, tenfold, 10).result()
        speedup = measure(whole, 1) / measure(whole, 2)
        growth = measure(tenfold, 2) / measure(tenth, 2)
    print(f"two jobs are {speedup:.2f} times as fast as one")
    print(f"ten times the files take {growth:.1f} times as long")


if __name__ == "__main__":
    main()
