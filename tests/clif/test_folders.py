"""Folders in, and folders or archives out."""

import zipfile
from pathlib import Path

import pytest
from random_clif import random_function

import egopt
from egopt.egraph import EGraph
from egopt.folders.dumping import dump_corpus
from egopt.folders.finding import batches
from egopt.folders.running import optimize_folder
from egopt.formats import clif
from egopt.options import Options

SHARED = """\
function %shared(i64, i32) -> i32 {
block0(v0: i64, v1: i32):
    v2 = imul v1, v1
    store v2, v0
    v3 = load.i32 v0+4
    v4 = iadd v2, v3
    return v4
}
"""


def quiet(*_):
    pass


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    monkeypatch.setitem(vars(clif.FORMAT), "batch_bytes", 4000)
    (tmp_path / "in/deep").mkdir(parents=True)
    for seed in range(8):
        (tmp_path / f"in/deep/f{seed}.clif").write_text(random_function(seed))
    (tmp_path / "in/two.clif").write_text(SHARED * 2)
    (tmp_path / "in/notes.txt").write_text("not a program")
    return tmp_path / "in"


def test_one_bad_file_does_not_stop_the_others(corpus, tmp_path):
    (corpus / "bad.clif").write_text("function %f() {\nblock0:\n    jump block3\n}\n")
    summary = optimize_folder(corpus, tmp_path / "out", Options(check=True), 2, quiet)
    assert summary.failures == [f"{corpus / 'bad.clif'}:3: there is no block3"]
    outputs = sorted((tmp_path / "out").rglob("*.clif"))
    assert len(outputs) == summary.done == len(summary.checks) == 9
    for output in outputs:
        alone = egopt.optimize(corpus / output.relative_to(tmp_path / "out"))
        assert output.read_text() == alone.output


def test_batches_shrink_toward_the_end(tmp_path, monkeypatch):
    monkeypatch.setitem(vars(clif.FORMAT), "batch_bytes", 80)
    names = [Path(f"{at}.clif") for at in range(48)]
    for name in names:
        (tmp_path / name).write_text(";" * 10)
    assert list(map(len, batches(tmp_path, names))) == [8, 8, 8, 6, 5, 4, 3, 2, 2, 2]


def test_outputs_inside_the_folder_are_not_read_again(corpus):
    for _ in range(2):
        assert optimize_folder(corpus, corpus / "out", Options(), 1, quiet).done == 9


def test_an_archive_is_the_same_for_any_number_of_workers(corpus, tmp_path):
    for jobs in (1, 2):
        _, count = dump_corpus(corpus, tmp_path / f"{jobs}.zip", Options(), jobs, quiet)
        assert count == 10
    assert (tmp_path / "1.zip").read_bytes() == (tmp_path / "2.zip").read_bytes()
    names = zipfile.ZipFile(tmp_path / "1.zip").namelist()
    assert {"deep/f0.clif.json", "two.clif/shared.json", "two.clif/shared_1.json"} < set(names)


def test_largest_keeps_the_most_enodes(corpus, tmp_path):
    dump_corpus(corpus, tmp_path / "all", Options(), 1, quiet)
    dump_corpus(corpus, tmp_path / "few", Options(), 1, quiet, largest=3)
    every, few = (
        sorted(EGraph.load(path).node_count for path in (tmp_path / name).rglob("*.json"))
        for name in ("all", "few")
    )
    assert few == every[-3:]


@pytest.mark.parametrize(
    ("roots", "expected"),
    [("true", ["iadd", "imul", "param#0"]), ("parentless", ["iadd", "param#0"])],
)
def test_a_dump_has_real_ops_costs_and_roots(tmp_path, roots, expected):
    (tmp_path / "f.clif").write_text(SHARED)
    dump_corpus(tmp_path / "f.clif", tmp_path / "out", Options(), 1, quiet, roots=roots)
    egraph = EGraph.load(tmp_path / "out/f.clif.json")
    costs = dict(zip(egraph.ops, egraph.node_cost))
    assert costs == {"param#0": 0, "param#1": 0, "load#3": 0, "imul": 10, "iadd": 3}
    tops = [op for op, eclass in zip(egraph.ops, egraph.node_class) if eclass in egraph.roots]
    assert sorted(tops) == expected


def test_no_archive_is_left_when_nothing_could_be_read(tmp_path):
    (tmp_path / "bad.clif").write_text("nonsense")
    with pytest.raises(egopt.EgoptError, match=r"bad\.clif:1: expected a function"):
        dump_corpus(tmp_path, tmp_path / "out.zip", Options(), 1, quiet)
    assert [path.name for path in tmp_path.iterdir()] == ["bad.clif"]


def test_a_wrong_option_is_one_error(corpus):
    with pytest.raises(egopt.EgoptError, match='--skip names "add-zer"'):
        optimize_folder(corpus, None, Options(skip="add-zer"), 1, quiet)
