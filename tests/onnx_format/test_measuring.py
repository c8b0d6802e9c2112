"""`--measure` and `--tune`. Where a time decides, it is made up from the model's ops."""

import json

import onnx
import pytest
from dying_runtime import load_or_die
from egraph_commands import run
from onnx_models import assert_close, dense, model, noise, ops, outputs, saved

import egopt
from egopt.formats.onnx import bench, hosting, measuring
from egopt.formats.onnx.running import Crash
from egopt.targets import onnxruntime


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(measuring, "_MEASURING", hosting.Effort(0, 3))


@pytest.fixture
def clock(monkeypatch):
    """Set `clock[op]` to what that op takes. Each other op takes 1.

    `luck` scales the ratio of the nth comparison, `crashes` lists those that crash, and `doubt` is
    the width of every interval.
    """
    prices = {}

    def compare(old, new, feeds, effort):
        prices["calls"] = prices.get("calls", 0) + 1
        if prices["calls"] in prices.get("crashes", ()):
            raise Crash("its process was ended by signal 11")
        graphs = (ops(onnx.load(session.loading.path)) for session in (old, new))
        before, after = (sum(prices.get(op, 1) for op in one) for one in graphs)
        ratio = after / before * prices.get("luck", {}).get(prices["calls"], 1)
        doubt = 1 + prices.get("doubt", 0)
        return measuring.Comparison(before, 0, 0, ratio / doubt, ratio, ratio * doubt)

    monkeypatch.setattr(bench, "compare", compare)
    return prices


def layers(inner=""):
    """Two layers whose product and bias become a Gemm, and some Negs that cancel."""
    text = f"""(float[N,64] x) => (float[N,64] y) {{
        a = MatMul(x, u)  b = Add(a, bias)  c = Tanh(b)  d = MatMul(c, v)  e = Add(d, bias)
        f = Neg(e)  g = Neg(f)  {inner or "y = Tanh(g)"}
    }}"""
    return model(text, u=noise(64, 64), v=noise(64, 64, seed=1), bias=noise(64))


def test_each_workload_gets_both_times_and_their_spread(tmp_path, capsys):
    source, report = saved(dense(), tmp_path / "m.onnx"), tmp_path / "report.json"
    flags = ["--typical", "N=1", "--typical", "N=64", "--threads", "2", "--report", report]
    printed = run(capsys, "optimize", source, "--measure", *flags).out
    rows = json.loads(report.read_text())["measured"]
    assert [row["workload"] for row in rows] == ["N=1", "N=64"]
    assert all(min(row["before"], row["after"]) > 0 <= row["after_spread"] for row in rows)
    assert printed.count("Measured, N=") == 2 and "% before" in printed


@pytest.mark.parametrize("ratios", [[1.2, 0.9, 0.8], [0.9, 0.5, 0.95], [0.8, 1.2, 0.9]])
def test_one_odd_load_does_not_decide_a_measurement(ratios, monkeypatch):
    left, steps = iter(ratios), []

    def compare(old, new, feeds, effort):
        steps.append("time")
        return measuring.Comparison(1, 0, 0, *[next(left)] * 3)

    monkeypatch.setattr(measuring, "compare", compare)
    monkeypatch.setattr(measuring.Session, "reset", lambda session: steps.append("unload"))
    [row] = egopt.optimize(dense(), measure=True, typical="N=2").report["measured"]
    assert row["after"] == 0.9
    assert steps == ["time", "unload", "unload"] * 3


def test_without_workloads_a_decoder_is_timed_on_a_prompt_and_on_one_token():
    text = """(float[B,seq,4] x, float[B,past,4] cache) => (float[B,?,4] y) {
        y = Concat <axis = 1> (cache, x)
    }"""
    rows = egopt.optimize(model(text), measure=True).report["measured"]
    assert [row["workload"] for row in rows] == ["B=1,seq=128,past=0", "B=1,seq=1,past=512"]


@pytest.mark.parametrize("flag", ["measure", "tune"])
def test_a_runtime_that_is_missing_or_refuses_the_input_gets_one_message(flag, monkeypatch):
    with pytest.raises(egopt.EgoptError, match=f"--{flag}: onnxruntime cannot run the input model"):
        egopt.optimize(model("(float[2] x) => (float[2] y) { y = custom.Op(x) }"), **{flag: True})
    monkeypatch.setattr("egopt.errors.find_spec", lambda name: None)
    with pytest.raises(egopt.EgoptError, match=f"--{flag} needs onnxruntime"):
        egopt.optimize(dense(), **{flag: True})


def test_a_crash_costs_only_its_measurement(monkeypatch):
    runtime = onnxruntime.RUNTIME._replace(load=load_or_die)
    monkeypatch.setattr(onnxruntime.TARGET, "runtime", runtime)
    report = egopt.optimize(dense(), measure=True, typical=["N=7", "N=2"]).report
    assert [row["workload"] for row in report["measured"]] == ["N=2"]
    assert "no times for N=7" in report["warnings"][0] and "status 9" in report["warnings"][0]
    result = egopt.optimize(dense(), tune=True, typical="N=7")
    assert "not tuned" in result.report["warnings"][1]
    assert result.output == egopt.optimize(dense(), typical="N=7").output


def test_tuning_undoes_a_rewrite_that_runs_slower_in_every_layer_and_keeps_the_others(clock):
    untuned = egopt.optimize(layers()).output
    assert ops(untuned).count("Gemm") == 2
    assert egopt.optimize(layers(), tune=True).output == untuned
    clock["Gemm"] = 2.5
    result = egopt.optimize(layers(), tune=True)
    assert ops(result.output) == ["MatMul", "Add", "Tanh"] * 2
    [times] = result.report["tuned"]["times"]
    assert (times["input"], times["untuned"], times["tuned"]) == (8, 7, 6)
    feeds = {"x": noise(3, 64)}
    assert_close(outputs(layers(), feeds), outputs(result.output, feeds))


@pytest.mark.parametrize(
    ("setting", "choice"),
    [
        ({"luck": {2: 0.5}}, "untuned"),  # A lucky trial does not win again.
        ({"luck": {1: 3}}, "untuned"),  # A loss to the input does not happen again.
        ({"Gemm": 2.5, "doubt": 0.3}, "untuned"),  # The gain is within the noise.
        ({"Gemm": 2.5, "luck": {4: 2}}, "untuned"),  # The winner then loses to the input.
        ({"Gemm": 9, "crashes": [1]}, "tuned"),
        ({"Gemm": 2.5, "crashes": [2]}, "tuned"),  # Another move leads to the same gain.
        ({"Gemm": 9, "crashes": range(3, 99)}, "input"),
    ],
)
def test_no_single_measurement_decides(clock, setting, choice):
    clock.update(setting)
    assert egopt.optimize(layers(), tune=True).report["tuned"]["choice"] == choice


def test_a_result_that_crashes_the_runtime_is_not_written(clock):
    clock["crashes"] = [1, 2]
    result = egopt.optimize(layers(), tune=True)
    assert result.output == layers() and "signal 11" in result.report["warnings"][0]


@pytest.mark.parametrize(
    ("ratios", "is_plain"),
    [
        ([0.9, 0.8, 0.95] * 2, True),
        ([1.1, 1.3, 1.05] * 2, True),
        ([1.0, 1.005, 0.998] * 2, True),
        ([0.9, 1.1, 1.0] * 2, False),
        ([0.5] * 4, False),
        ([0.9] * 20 + [3], True),
    ],
)
def test_a_comparison_ends_early_only_when_its_result_is_plain(ratios, is_plain):
    rounds, effort = [[2, 2 * ratio] for ratio in ratios], hosting.Effort(3, 5, is_eager=True)
    assert hosting._is_enough(rounds, 1, effort) == is_plain
    assert not hosting._is_enough(rounds, 1, effort._replace(is_eager=False))
    assert hosting._is_enough(rounds, 3, effort) == (len(rounds) >= 5)


def test_bodies_stay_optimized_when_the_main_graph_is_tuned(clock):
    clock["Gemm"] = 9
    branch = """s = ReduceSum <keepdims = 0> (x)  k = Cast <to = 9> (s)
        y = If(k) <then_branch = t () => (float[N,64] p) { n = Neg(g)  m = Neg(n)  p = Sin(m) },
                   else_branch = e () => (float[N,64] q) { q = Cos(g) }>"""
    result = egopt.optimize(layers(branch), tune=True, check=True).output
    assert "Gemm" not in ops(result)
    assert [ops(body.g) for body in result.graph.node[-1].attribute] == [["Sin"], ["Cos"]]


def test_an_input_that_is_fastest_is_written_as_it_is_unless_it_may_not_stay(clock):
    proto = model("(float[2] x) => (float[2] y) { a = Identity(x)  y = Sin(a) }")
    clock["Identity"] = -0.5
    result = egopt.optimize(proto, tune=True)
    assert result.output == proto and "nothing as fast" in result.report["warnings"][0]
    barred = egopt.optimize(proto, tune=True, costs={"Identity": float("inf")})
    assert ops(barred.output) == ["Sin"]


def test_a_full_cache_gives_the_same_bytes_and_measures_nothing(clock, tmp_path, capsys):
    source, cache = saved(layers(), tmp_path / "m.onnx"), tmp_path / "cache.json"
    clock["Gemm"] = 9
    run(capsys, "optimize", source, tmp_path / "first.onnx", "--tune", "--tune-cache", cache)
    stored = cache.read_bytes()
    assert {"runtime", "version", "processor", "format_version"} < set(json.loads(stored))
    clock.clear()
    again = run(capsys, "optimize", source, tmp_path / "two.onnx", "--tune", "--tune-cache", cache)
    assert "by the cache" in again.out and not clock and cache.read_bytes() == stored
    assert (tmp_path / "first.onnx").read_bytes() == (tmp_path / "two.onnx").read_bytes()
    egopt.optimize(layers(), tune=True, tune_cache=cache, typical="N=5")
    assert clock["calls"]


def test_a_damaged_or_foreign_cache_is_reported_and_left_alone(clock, tmp_path):
    cache, proto = tmp_path / "cache.json", model("(float[2] x) => (float[2] y) { y = Sin(x) }")
    egopt.optimize(proto, tune=True, tune_cache=cache)
    text = cache.read_text()
    for content, cause in [
        (text[:50], "no JSON"),
        ("[1]", "no tuning cache"),
        (text.replace('"untuned"', '"input"', 1), "damaged"),
        (text.replace('"processor": "', '"processor": "other '), "its processor is 'other"),
    ]:
        cache.write_text(content)
        report = egopt.optimize(proto, tune=True, tune_cache=cache).report
        assert cause in report["warnings"][0] and report["tuned"]["measurements"]
        assert cache.read_text() == content


def test_a_cache_without_tuning_gets_a_warning(tmp_path):
    report = egopt.optimize(dense(), tune_cache=tmp_path / "cache.json").report
    assert report["warnings"] == ["--tune-cache has no effect without --tune"]


def test_tuning_stops_at_the_time_limit(clock):
    report = egopt.optimize(layers(), tune=True, time_limit=1e-6).report
    assert report["stop_reason"] == "time-limit" and not clock
