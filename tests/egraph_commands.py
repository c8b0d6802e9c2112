"""Running egopt's commands on e-graph files."""

import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import orjson
import pytest

from egopt import EGraph, Node
from egopt.cli import main

EGOPT = [sys.executable, "-m", "egopt"]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def run(capture: pytest.CaptureFixture[str], *arguments: object) -> Outcome:
    """In this process, which is quicker and lets a traceback fail the test."""
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    return Outcome(int(stop.value.code or 0), *capture.readouterr())


def spawn(*arguments: object, **options: Any) -> subprocess.Popen[bytes]:
    """It hears Ctrl-C even if the tests run as a background job, which ignores it."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen([*EGOPT, *map(str, arguments)], **options)
    finally:
        signal.signal(signal.SIGINT, inherited)


def wait_until(condition: Callable[[], object]) -> None:
    """The deadline only keeps a broken test from hanging."""
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def shared_pair(scale: float = 1) -> EGraph:
    """Its cheapest tree costs 7 either way; its cheapest DAG costs 6, and 11 as a tree."""
    nodes = {
        "pair": Node("pair", "top", ["left", "right"], 1 * scale),
        "a": Node("a", "left", [], 3 * scale),
        "b": Node("b", "right", [], 3 * scale),
        "f": Node("f", "left", ["shared"], 0),
        "g": Node("g", "right", ["shared"], 0),
        "h": Node("h", "shared", ["leaf"], 5 * scale),
        "x": Node("x", "leaf", [], 0),
    }
    return EGraph.from_nodes(nodes, ["top"])


def write_corpus(folder: Path, files: int) -> Path:
    """File N is `shared_pair(N + 1)`, in family "even" or "odd"."""
    for number in range(files):
        path = folder / ("even", "odd")[number % 2] / f"{number}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        shared_pair(number + 1).save(path)
    return folder


def read_rows(path: Path) -> dict[tuple[str, str], dict[str, Any]]:
    """The lines by file and extractor, without their times. None may stand twice."""
    rows = [orjson.loads(line) for line in path.read_bytes().splitlines()]
    for row in rows:
        row.pop("micros", None)
    by_key = {(row["name"], row["extractor"]): row for row in rows}
    assert len(by_key) == len(rows)
    return by_key
