"""`--check` accepts what is right, and catches what is wrong."""

import numpy as np
import pytest
from egraph_commands import run
from onnx_models import dense, model, noise, outputs, saved

import egopt
from egopt.errors import CheckError
from egopt.formats.onnx import running
from egopt.formats.onnx.checking import compare
from egopt.formats.onnx.model import Model
from egopt.options import Options

WRONG_RULE = '(rewrite (Relu x) x :name "wrong" :ruleset mine-exact)'


def verdict(signature, before, after=None, weights=None, **options):
    models = [
        Model(model(f"{signature} {{ {body} }}", **weights or {}))
        for body in (before, after or before)
    ]
    return compare(*models, Options(**{"check": True, **options}))


VECTOR = "(float[N] x) => (float[N] y) <float tiny = {1e-7}, float zero = {0}, float k = {1.01}>"


def test_rounding_passes_unless_math_is_exact():
    assert "at most" in verdict(VECTOR, "y = Tanh(x)", "a = Tanh(x)  y = Add(a, tiny)")
    with pytest.raises(CheckError, match='differs in "y"'):
        verdict(VECTOR, "y = Tanh(x)", "a = Tanh(x)  y = Add(a, tiny)", math="exact")


def test_exact_tells_the_two_zeros_apart():
    bodies, given = ("y = Identity(x)", "y = Add(x, zero)"), {"x": np.float32([-0.0])}
    assert "are equal" in verdict(VECTOR, *bodies, check=given)
    with pytest.raises(CheckError, match=r"-0\.0 became 0\.0"):
        verdict(VECTOR, *bodies, check=given, math="exact")


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ("y = Tanh(x)", "a = Tanh(x)  y = Mul(a, k)", "places"),
        ("y = Abs(x)", "y = Identity(x)", "places"),
        ("y = Abs(x)", "a = Sqrt(x)  y = Mul(a, a)", "became nan"),
        ("y = Log(x)", "y = Sqrt(x)", "places"),
        ("y = Neg(x)", "y = Concat <axis = 0> (x, x)", r"float32\[2\] became float32\[4\]"),
        ("y = Neg(x)", "y = Nonsense(x)", "the optimized model does not run"),
        (
            "y = Identity(x)",
            "s = Constant <value_ints = [2]> ()  y = Reshape(x, s)",
            "the optimized model does not run",
        ),
    ],
)
def test_a_difference_is_caught(before, after, message):
    with pytest.raises(CheckError, match=message):
        verdict(VECTOR, before, after)


def test_both_ways_of_a_flag_are_tried():
    branch = """y = If(c) <then_branch = t () => (float[2] a) {{ a = {}(x) }},
                           else_branch = e () => (float[2] b) {{ b = {}(x) }}>"""
    for wrong in (("Cos", "Exp"), ("Sin", "Cos")):
        with pytest.raises(CheckError):
            verdict(
                "(float[2] x, bool c) => (float[2] y)",
                branch.format("Sin", "Exp"),
                branch.format(*wrong),
            )


@pytest.mark.parametrize("total", ["total", '"past + seq"', '"past + 1"'])
def test_a_decoder_gets_ids_a_mask_and_a_cache_that_fit(total):
    signature = f"""(int64[batch,seq] input_ids, int64[batch,seq] position_ids,
        int64[batch,{total}] attention_mask, float[batch,past,4] key0) => (float[?,?,4] y)"""
    body = """words = Gather(table, input_ids)  places = Gather(table, position_ids)
        new = Add(words, places)  keys = Concat <axis = 1> (key0, new)
        weights = Cast <to = 1> (attention_mask)  column = Unsqueeze(weights, last)
        y = Mul(keys, column)"""
    weights = {"table": noise(9, 4), "last": [-1]}
    assert "two sizes" in verdict(signature, body, weights=weights)
    with pytest.raises(CheckError):
        verdict(signature, body, body.replace("Mul(keys, column)", "Identity(keys)"), weights)


def test_an_image_gets_a_size_that_its_strides_divide():
    body = "a = SpaceToDepth <blocksize = 16> (x)  y = Relu(a)"
    assert "two sizes" in verdict("(float[N,3,H,W] x) => (float[?,?,?,?] y)", body)


def test_random_ops_draw_alike_but_not_like_each_other():
    body = "a = RandomNormalLike(x)  b = RandomNormalLike(x)  y = Sub(a, {})"
    assert "are equal" in verdict(VECTOR, body.format("b"))
    with pytest.raises(CheckError):
        verdict(VECTOR, body.format("b"), body.format("a"))


def test_strings_sequences_and_types_that_numpy_lacks():
    signature = "(string[N] s, seq(float[N]) q) => (string[N] y, seq(float[N]) z)"
    assert "onnxruntime" in verdict(signature, "y = Identity(s)  z = Identity(q)")
    assert "reference" in verdict("(bfloat16[N] x) => (bfloat16[N] y)", "y = Neg(x)")


def test_an_input_model_that_cannot_run_is_bad_input_and_no_mismatch():
    for body, message in [
        ("y = custom.Op(x)", "onnxruntime cannot load the input model"),
        (
            "s = Constant <value_ints = [77]> ()  y = Reshape(x, s)",
            "give real ones in --check-with",
        ),
    ]:
        with pytest.raises(egopt.EgoptError, match=message) as caught:
            verdict(VECTOR, body)
        assert not isinstance(caught.value, CheckError)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, 'no value for the input "x"'),
        ({"x": noise(2), "z": noise(2)}, 'names "z", but the inputs are x'),
        ({"x": np.zeros(2)}, "float64, but it takes float32"),
        ({"x": noise(2, 2)}, "does not run on the given inputs"),
        ("absent.npz", "cannot read absent.npz"),
        (__file__, "no .npz"),
        (3, "check takes True"),
    ],
)
def test_given_inputs_that_do_not_fit(given, message):
    with pytest.raises(egopt.EgoptError, match=message):
        verdict(VECTOR, "y = Neg(x)", check=given)


def test_a_mismatch_exits_1_and_writes_nothing(tmp_path, capsys):
    source, rules = saved(dense(), tmp_path / "m.onnx"), tmp_path / "wrong.egg"
    rules.write_text(WRONG_RULE)
    np.savez(tmp_path / "inputs.npz", x=noise(2, 32))
    for flags in (["--check"], ["--check-with", tmp_path / "inputs.npz"]):
        assert "Checked" in run(capsys, "optimize", source, *flags).out
        outcome = run(capsys, "optimize", source, source, "--rules", rules, *flags)
        assert (outcome.status, outcome.err.count("\n")) == (1, 1)
        assert source.read_bytes() == dense().SerializeToString()


def test_a_large_model_is_run_from_a_file(monkeypatch, tmp_path):
    monkeypatch.setattr(running, "_IN_MEMORY", 0)
    result = egopt.optimize(saved(dense(), tmp_path / "m.onnx"), check=True)
    assert "in onnxruntime" in result.report["check"]


def test_the_demo_needs_no_extra(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(running, "find_spec", lambda name: None)
    outcome = run(capsys, "demo", "--save", tmp_path / "demo.onnx")
    assert outputs(tmp_path / "demo.onnx", {"x": noise(2, 3, 32)})[0].shape == (2, 3, 32)
    assert (outcome.status, outcome.err) == (0, "")
    assert "reference evaluator" in outcome.out
    for op in ("RMSNormalization", "Attention", "LayerNormalization", "Gelu"):
        assert op in outcome.out
