"""Random graphs give the same results before and after, at every size, level, opset and target.

For more of them: `PYTHONPATH=tests python tests/tensor/test_random_graphs.py FIRST LAST`.
"""

import sys
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from zlib import crc32

import numpy as np
import onnx.checker
import onnx.printer
import pytest
from random_cases import changed_case
from random_layers import LAYERS
from random_onnx import Builder
from random_steps import STEPS
from scrambling import scrambled_prices
from tensor_cases import CASES
from tensor_runs import difference, session

import egopt
from egopt.formats.onnx.model import all_nodes

LEVELS = ("exact", "rounding", "rounding", "fast")
# What onnxruntime makes of a NaN in these depends on its place, or is not defined.
LOSE_NAN = {"Max", "Min", "ReduceMax", "ReduceMin", "ArgMax", "MaxPool", "GlobalMaxPool", "Cast"}
LOSE_NAN |= {"QuantizeLinear", "DynamicQuantizeLinear"}
# docs/onnx.md says that these are taken to get no empty input.
REFUSE_EMPTY = {"Attention", "GroupNormalization", "InstanceNormalization"}


def passes_checker(model) -> bool:
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def drawn_options(g, model):
    options, axes = {}, {d.dim_param for x in g.inputs for d in x.type.tensor_type.shape.dim}
    if g.chance(0.3):
        options["opset"] = max(g.opset, g.pick([11, 13, 18, 21, 23, 23]))
        if g.exact and g.opset < 19 and any(n.op_type == "AveragePool" for n in all_nodes(model)):
            options["opset"] = min(options["opset"], 18)  # docs/onnx.md says why.
    if g.chance(0.2):
        options["target"] = g.pick(["openvino", "portable", "gpu"])
    if g.chance(0.25) and (names := sorted(axes - {""})):
        workloads = range(g.pick([1, 2]))
        options["typical"] = [{n: g.pick([1, 1, 8, 500]) for n in names} for _ in workloads]
    if g.chance(0.1) and g.inputs:
        x = g.pick(g.inputs)
        shape = g.known[x.name].arrays[0].shape
        options["input_shape"] = {x.name: shape}
        fixed = {d.dim_param: n for d, n in zip(x.type.tensor_type.shape.dim, shape) if d.dim_param}
        for workload in options.get("typical", ()):
            workload.update(fixed)
    return options


def optimized(g, model, options):
    """Some are for a device that lacks a few of their ops. It gets back those that must stay."""
    ops = sorted({node.op_type for node in all_nodes(model)})
    lacking = [op for op in ops if g.chance(0.4)]
    ranks = [f"max_rank = {g.pick([3, 4])}"] * g.chance(0.4)
    for _ in range(2 * ("target" not in options and g.chance(0.25))):
        with TemporaryDirectory() as folder:
            options["target"] = "\n".join([f"without = {lacking}", *ranks])
            (path := Path(folder, "device.toml")).write_text(options["target"])
            try:
                return egopt.optimize(model, **options | {"target": path})
            except egopt.EgoptError as error:
                assert "no equal model was found" in str(error)
                del options["target"]
                lacking = [op for op in lacking if op not in str(error).replace(":", " ").split()]
                ranks *= "highest rank" not in str(error)
    return egopt.optimize(model, **options)


def drawn_part(g, x):
    """An index that takes a part of `x` at every size, and its text."""
    index = [(slice(None), ":")] * x.rank
    choices = [(slice(-1, None), "-1:"), (slice(1), ":1"), (slice(1, None), "1:")]
    choices += [(slice(None, None, 2), "::2"), (slice(None, None, -1), "::-1")] * (g.opset > 9)
    for axis in g.random.sample(range(x.rank), min(x.rank, g.pick([1, 1, 2]))):
        is_filled = all(array.shape[axis] for array in x.arrays)
        index[axis] = g.pick(choices + [(-1, "-1"), (0, "0")] * is_filled)
    return tuple(part for part, _ in index), f"[{', '.join(text for _, text in index)}]"


def poisoned(g, feeds):
    """With one NaN, which must reach no result that it did not reach before."""
    names = [name for name, x in feeds.items() if x.dtype.kind == "f" and x.size > 1]
    if not names:
        return feeds
    name = g.pick(names)
    array = feeds[name].copy()
    array.flat[g.random.randrange(array.size)] = np.nan
    return feeds | {name: array}


def check_seed(seed: int, case: str | None = None) -> set[str] | None:
    """Returns the rules that fired, or None if the graph as a whole does not run."""
    math = LEVELS[seed % len(LEVELS)]
    g = Builder(seed, math == "exact", STEPS + LAYERS)
    model = g.model(changed_case(g, case) if case else ())
    options = {"math": math} | drawn_options(g, model)
    runs = g.feeds()[:1] if "input_shape" in options else g.feeds()
    ops = {node.op_type for node in all_nodes(model)}
    if runs and math != "fast" and not ops & LOSE_NAN:
        runs.append(poisoned(g, runs[0]))
    names = [output.name for output in model.graph.output]
    try:
        before = session(model)
        wanted = [dict(zip(names, before.run(None, feeds))) for feeds in runs]
    except Exception:  # onnxruntime's errors share no other base.
        return None
    parts = dict.fromkeys(names, (..., ""))
    if g.chance(0.3):
        names = g.random.sample(names, g.random.randint(1, min(len(names), 3)))
        fed = {x.name for x in g.inputs}
        parts |= {n: drawn_part(g, g.known[n]) for n in names if g.known[n].rank and n not in fed}
        options["keep"] = [name + parts[name][1] for name in names]
    try:
        with scrambled_prices(seed) if g.chance(0.7) else nullcontext():
            result = optimized(g, model, options)
        try:
            if passes_checker(model):
                onnx.checker.check_model(result.output, full_check=True)
            after = session(result.output)
            fused = REFUSE_EMPTY & {node.op_type for node in all_nodes(result.output)} - ops
            for feeds, arrays in zip(runs, wanted):
                if fused and not all(x.size for x in feeds.values()):
                    continue
                for name, new in zip(names, after.run(None, feeds), strict=True):
                    old = np.asarray(arrays[name][parts[name][0]])
                    if not g.exact and old.dtype.kind == "f" and old.shape == new.shape:
                        new = np.where(np.isnan(old), old, new)
                    found = difference(old, new, g.exact and not g.known[name].rounded)
                    shapes = [x.shape for x in feeds.values()]
                    assert found is None, f"{name} of {shapes}: {found}"
        except Exception as error:
            error.add_note(onnx.printer.to_text(result.output))
            raise
    except Exception as error:
        error.add_note(f"seed {seed}, case {case}, {options}\n{onnx.printer.to_text(model)}")
        raise
    return set(result.report["matches"])


def case_of(seed: int) -> str | None:
    """In a long run, half of the graphs start from a file test."""
    return sorted(CASES)[seed // 8 % len(CASES)] if seed % 8 < 4 else None


@pytest.mark.parametrize("first", [0, 40])
def test_random_graphs(first):
    fired = set().union(*filter(None, map(check_seed, range(first, first + 40))))
    assert len(fired) >= 50, "the graphs no longer reach the rules"


def test_changed_cases():
    """A case has a seed of its own, so that a new one changes no other."""
    seeds = {name: seed for name in CASES if (seed := crc32(name.encode())) % 7 == 0}
    fired = set().union(*filter(None, map(check_seed, seeds.values(), seeds)))
    assert len(fired) >= 50, "the graphs no longer reach the rules"


if __name__ == "__main__":
    counts, rules = Counter(), set()
    for seed in range(*map(int, sys.argv[1:])):
        try:
            fired = check_seed(seed, case_of(seed))
        except Exception as error:
            print(f"seed {seed}: {error!r:.300}", flush=True)
            counts["faults"] += 1
        else:
            counts["do not run" if fired is None else "agree"] += 1
            rules |= fired or set()
    print(dict(counts), f"with {len(rules)} rules")
    sys.exit(counts["faults"] > 0)
