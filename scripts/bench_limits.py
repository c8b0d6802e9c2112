"""How closely the limits hold when a sum of 25 leaves is regrouped without end.

usage: python scripts/bench_limits.py

Wall time includes starting Python. Memory is the peak of all processes together.
"""

import json
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import reduce
from pathlib import Path

import psutil

RULES = """
(rewrite (Add a b) (Add b a) :name "commute")
(birewrite (Add (Add a b) c) (Add a (Add b c)) :name "associate")
"""
MODEL = "sum.onnxtxt --rules rules.egg"
LIFTED = f"{MODEL} --node-limit 1000000000"
BOTH = "--time-limit 3 --memory-limit 2G"
CASES = [
    f"optimize {MODEL} out.onnx {BOTH}",
    f"optimize {LIFTED} out.onnx {BOTH}",
    f"dump {LIFTED} -o out.json {BOTH}",
    f"view {LIFTED} -o out.html {BOTH}",
    f"optimize {LIFTED} out.onnx --memory-limit 500M",
    f"dump sum.egg -o out.json {BOTH}",
    "dump sum.egg -o out.json --memory-limit 500M",
]
INTERRUPTED = [f"optimize {LIFTED}", "dump sum.egg -o out.json"]
INTERRUPT_AFTER = 10


def write_inputs(folder):
    leaves = ", ".join(f"float[4] x{at}" for at in range(1, 25))
    sums = "\n".join(f"s{at} = Add(s{at - 1}, x{at})" for at in range(1, 25))
    (folder / "sum.onnxtxt").write_text(
        '<ir_version: 10, opset_import: ["" : 20]>\n'
        f"sum (float[4] s0, {leaves}) => (float[4] s24) {{\n{sums}\n}}"
    )
    (folder / "rules.egg").write_text(RULES)
    term = reduce(lambda term, at: f"(Add {term} (Var {at}))", range(1, 25), "(Var 0)")
    (folder / "sum.egg").write_text(
        f"(datatype M (Var i64) (Add M M)) {RULES} (let $s {term}) (run 100) (extract $s)"
    )


def measure(folder, case, interrupt_after=None):
    """Seconds since the start or since Ctrl-C, the peak in MiB, and what was printed."""
    command = [sys.executable, "-m", "egopt", *case.split(), "--json"]
    since, peak = time.monotonic(), 0
    process = psutil.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(one.memory_info().rss for one in [process, *process.children()]))
        if interrupt_after is not None and time.monotonic() - since > interrupt_after:
            process.send_signal(signal.SIGINT)
            since, interrupt_after = time.monotonic(), None
        time.sleep(0.02)
    return time.monotonic() - since, peak >> 20, process.stdout.read()


def main():
    with tempfile.TemporaryDirectory() as name:
        write_inputs(Path(name))
        for case in CASES:
            seconds, peak, printed = measure(name, case)
            report = json.loads(printed)
            rule = next(iter(report["growth"] or report["matches"]), "no rule fired")
            print(f"egopt {case}\n  {seconds:.1f} s, {peak} MiB, {report['stop_reason']}, {rule}")
        for case in INTERRUPTED:
            seconds, peak, _ = measure(name, case, INTERRUPT_AFTER)
            print(f"egopt {case}\n  ended {seconds:.2f} s after Ctrl-C, at {peak} MiB")


if __name__ == "__main__":
    main()
