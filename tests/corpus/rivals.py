"""Other people's extractors, good and bad. As a script, it takes extraction-gym's arguments.

Each bad one misbehaves on one file of the test corpus, which it knows by its costs.
"""

import argparse
import json
import os
import signal
import sys
import time
from pathlib import Path

LEAVES = {"top": "pair", "left": "a", "right": "b"}


def number(egraph):
    return int(egraph.node_cost[0]) - 1


def hangs(egraph):
    while number(egraph) == 0:
        time.sleep(1)
    return LEAVES


def crashes(egraph):
    if number(egraph) == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return LEAVES


def raises(egraph, time_limit):
    print("chatter, which must not reach the results")
    if number(egraph) == 2:
        raise ValueError(f"not in {time_limit} s")
    return LEAVES


def cycles(egraph):
    return LEAVES | {"left": "loop"} if "loop" in egraph.node_ids else LEAVES


def hoards(egraph):
    if number(egraph) == 2:
        bytearray(2 << 30)
    return LEAVES


def waits(egraph):
    """At file 5, tells its process ids and waits for as long as the gate is there."""
    gate = Path(os.environ["GATE"])
    if number(egraph) == 5 and gate.exists():
        gate.write_text(f"{os.getpid()} {os.getppid()}")
        while gate.exists():
            time.sleep(0.01)
    return LEAVES


def main():
    parser = argparse.ArgumentParser()
    for name in ("file", "--extractor", "--out"):
        parser.add_argument(name)
    args = parser.parse_args()
    cost = 7 * json.loads(Path(args.file).read_text())["nodes"]["pair"]["cost"]
    result = {
        "name": args.file,
        "extractor": args.extractor,
        "tree": cost,
        "dag": cost,
        "micros": 9,
    }
    if args.extractor == "panics":
        sys.exit("thread 'main' panicked")
    if args.extractor != "plain":
        result |= {"choices": LEAVES, "dag": cost - (args.extractor == "boasts")}
    Path(args.out).write_text(json.dumps(result, indent=4))


if __name__ == "__main__":
    main()
