"""Benchmark runs on a real Dask cluster, on the loopback interface."""

import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pytest
from egraph_commands import read_rows, run, spawn, wait_until, write_corpus

from egopt.corpus import cluster as cluster_module

pytest.importorskip("distributed")

FLAGS = ["--extractor=dag", "--extractor=rivals:waits", "--extractor=rivals:crashes", "--choices"]


class Cluster(NamedTuple):
    address: str
    scheduler: subprocess.Popen[bytes]


@pytest.fixture
def cluster(workplace: Path) -> Iterator[Cluster]:
    """A scheduler and two workers, in a folder from which the corpus cannot be seen."""
    (elsewhere := workplace / "elsewhere").mkdir()
    contact = elsewhere / "scheduler.json"
    common = ["--scheduler-file", str(contact), "--host", "127.0.0.1", "--no-dashboard"]
    common += ["--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", "--nthreads", "1", "--no-nanny"]
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "dask", *role, *common], cwd=elsewhere, stderr=subprocess.DEVNULL
        )
        for role in (["scheduler", "--port", "0"], worker, worker)
    ]
    try:
        wait_until(lambda: contact.exists() and contact.read_text().endswith("}"))
        yield Cluster(json.loads(contact.read_text())["address"], processes[0])
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_lost_worker_or_scheduler_loses_no_result(
    cluster: Cluster, capsys: pytest.CaptureFixture[str]
) -> None:
    write_corpus(Path("corpus"), 20)
    run(capsys, "bench", "corpus", *FLAGS, "--out", "local.jsonl")
    local = read_rows(Path("local.jsonl"))
    assert len(local) == 60
    remote = ["bench", "corpus", *FLAGS, "--scheduler", cluster.address, "--quiet", "--out"]

    (gate := Path("gate")).touch()
    with spawn(*remote, "worker.jsonl", stderr=subprocess.DEVNULL) as process:
        wait_until(gate.read_text)
        os.kill(int(gate.read_text().split()[1]), signal.SIGKILL)
        gate.unlink()
    assert (process.returncode, read_rows(Path("worker.jsonl"))) == (1, local)

    gate.touch()
    with spawn(*remote, "scheduler.jsonl", stderr=subprocess.PIPE) as process:
        wait_until(gate.read_text)
        cluster.scheduler.kill()
        said = process.communicate()[1].decode()
    gate.unlink()
    assert (process.returncode, len(said.splitlines())) == (2, 1), said
    assert f"{cluster.address}: the cluster failed" in said
    run(capsys, "bench", "corpus", *FLAGS, "--out", "scheduler.jsonl")
    assert read_rows(Path("scheduler.jsonl")) == local


@pytest.mark.usefixtures("workplace")
def test_an_unreachable_scheduler_is_named(
    capsys: pytest.CaptureFixture[str], monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(cluster_module, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unheard.getsockname()[1]}"
        status, _, err = run(capsys, "bench", "corpus", "--scheduler", address)
    assert (status, err.startswith(f"error: {address}: cannot reach a Dask scheduler")) == (2, True)
