"""Benchmark runs, with real worker processes."""

import shlex
import signal
import subprocess
import sys
from pathlib import Path

import orjson
import pytest
from egraph_commands import read_rows, run, shared_pair, spawn, wait_until, write_corpus

from egopt import EGraph, Node

pytestmark = pytest.mark.usefixtures("workplace")
Capture = pytest.CaptureFixture[str]

OUT = Path("r.jsonl")
BENCH = ["bench", "corpus", "--out", OUT]
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits and /proc")


def extractors(*specs: str) -> list[str]:
    return [f"--extractor={spec}" for spec in specs]


def errors() -> dict[tuple[str, str], str]:
    return {key: row["error"] for key, row in read_rows(OUT).items() if "error" in row}


def test_a_line_for_each_file_and_extractor(capsys: Capture) -> None:
    Path("corpus/odd/bad.json").write_text('{"nodes": 1}')
    flags = extractors("tree", "faster-greedy-dag", "exact")
    status, out, err = run(capsys, *BENCH, *flags, "--jobs", 2, "--choices", "--json")
    assert (status, err.count("error: odd/bad.json: line 1")) == (1, 1)
    rows = read_rows(OUT)
    assert len(rows) == 15
    assert [rows["odd/3.json", name]["dag"] for name in ("tree", "dag", "exact")] == [28, 24, 24]
    row = rows["even/0.json", "exact"]
    assert (row["choices"]["left"], row["options"]["time_limit"]) == ("f", 60)
    assert set(row["versions"]) == {"egopt", "python", "highspy", "ortools"}
    assert "cores" in row["machine"]
    totals = {(r["family"], r["extractor"]): r for r in orjson.loads(out)["rows"]}
    assert [totals["odd", "dag"][key] for key in ("files", "failed", "proved", "dag")] == [
        3,
        1,
        2,
        36,
    ]


@linux_only
def test_a_bad_extractor_costs_only_its_own_lines(capsys: Capture) -> None:
    base = shared_pair(4)
    nodes = {name: base.node(index) for index, name in enumerate(base.node_ids)}
    EGraph.from_nodes(nodes | {"loop": Node("f", "left", ["top"])}, ["top"]).save(
        "corpus/odd/3.json"
    )
    names = ["hangs", "crashes", "raises", "cycles", "hoards"]
    flags = extractors(*(f"{name}=rivals:{name}" for name in names), "tree")
    assert run(capsys, *BENCH, *flags, "--time-limit", 1, "--memory-limit", "1G").status == 1
    assert errors() == {
        ("even/0.json", "hangs"): "the worker was stopped for running past the time limit of 1 s",
        ("odd/1.json", "crashes"): "the worker was ended by signal 9 (Killed)",
        ("even/2.json", "raises"): "ValueError: not in 1.0 s",
        ("odd/3.json", "cycles"): 'the choice has a cycle through class "top"',
        ("even/2.json", "hoards"): "it ran out of memory; see --memory-limit",
    }
    assert sorted(row["dag"] for row in read_rows(OUT).values() if "dag" in row) == (
        [7] * 5 + [14] * 5 + [21] * 4 + [28] * 5
    )


def test_commands_are_run_and_checked(capsys: Capture) -> None:
    script = shlex.join([sys.executable, str(Path(__file__).with_name("rivals.py"))])
    names = ["plain", "honest", "boasts", "panics"]
    flags = extractors(*(f"{name}=run:{script} --extractor {name}" for name in names))
    run(capsys, *BENCH, *flags, "--include", "*/0.json")
    plain, honest, boasts, panics = (read_rows(OUT)["even/0.json", name] for name in names)
    assert (plain["dag"], plain["unchecked"]) == (7, True)
    assert (honest["dag"], "unchecked" in honest) == (7, False)
    assert boasts["error"] == "it reports a dag cost of 6.0, but its choice costs 7.0"
    assert panics["error"] == "the command exited with status 1: thread 'main' panicked"


def is_running(process: str) -> bool:
    try:
        return Path("/proc", process, "stat").read_text().split()[2] != "Z"
    except OSError:
        return False


@linux_only
@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 130)])
def test_a_killed_run_resumes_to_equal_a_clean_one(capsys: Capture, stop: int, status: int) -> None:
    write_corpus(Path("corpus"), 30)
    flags = [*extractors("dag", "rivals:waits"), "--choices", "--jobs", 1]
    (gate := Path("gate")).touch()
    with spawn(*BENCH, *flags) as process:
        wait_until(lambda: gate.read_text() and OUT.read_bytes().count(b"\n") > 1)
        assert "another run is writing" in run(capsys, *BENCH, *flags).err
        process.send_signal(stop)
    assert process.returncode == status
    wait_until(lambda: not is_running(gate.read_text().split()[0]))
    gate.unlink()
    kept = OUT.read_bytes()[:-40]
    OUT.write_bytes(kept)
    assert 0 < kept.count(b"\n") < 60

    assert run(capsys, *BENCH, *flags).status == 0
    assert OUT.read_bytes().startswith(kept[: kept.rindex(b"\n")])
    run(capsys, "bench", "corpus", "--out", "clean.jsonl", *flags)
    assert read_rows(OUT) == read_rows(Path("clean.jsonl"))
    assert len(read_rows(OUT)) == 60


def test_a_run_grows_but_never_mixes(capsys: Capture) -> None:
    run(capsys, *BENCH, "--include", "odd")
    OUT.write_bytes(OUT.read_bytes().rstrip())
    status, _, err = run(capsys, *BENCH, *extractors("dag", "tree"))
    assert (status, "has 2 of the 8 results already" in err, len(read_rows(OUT))) == (0, True, 8)

    def refusal(*arguments: object) -> str:
        before = OUT.read_bytes()
        status, _, err = run(capsys, *arguments)
        assert (status, OUT.read_bytes()) == (2, before)
        return err

    assert "made with --time-limit 60.0, not 5.0" in refusal(*BENCH, "--time-limit", 5)
    assert "made with --choices false, not true" in refusal(*BENCH, "--choices")
    assert 'with --extractor "dag", not "tree"' in refusal(*BENCH, *extractors("dag=tree"))
    assert "which is not in this source" in refusal("bench", "corpus/odd", "--out", OUT)
    shared_pair(3).save("corpus/odd/1.json")
    assert '"odd/1.json" has changed' in refusal(*BENCH)
    OUT.write_text("my notes")
    assert "line 1 is no result of egopt bench" in refusal(*BENCH)


@linux_only
def test_a_full_disk_leaves_whole_lines(capsys: Capture) -> None:
    def small_disk() -> None:
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (1200, 1200))

    with spawn(*BENCH, "--jobs", 1, preexec_fn=small_disk, stderr=subprocess.PIPE) as process:
        assert b"r.jsonl: cannot write it: File too large" in process.communicate()[1]
    assert (process.returncode, len(read_rows(OUT)) in (1, 2, 3)) == (2, True)
    assert (run(capsys, *BENCH).status, len(read_rows(OUT))) == (0, 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "nowhere: there is no such file or folder"),
        (["corpus", *extractors("rivals:absent")], "cannot import it as module:function"),
        (["corpus", *extractors("run:./absent")], 'there is no program "./absent"'),
        (["corpus", *extractors("a=tree", "a=dag")], "two extractors have the same name"),
        (["corpus", "--jobs", 2, "--scheduler", "x"], "--jobs is for local runs"),
    ],
)
def test_bad_usage_writes_nothing(capsys: Capture, arguments: list[str], message: str) -> None:
    status, _, err = run(capsys, "bench", *arguments, "--out", OUT)
    assert (status, message in err, OUT.exists()) == (2, True, False)
