"""A model's own functions, and the lowerings that a user gives."""

import numpy as np
import onnx
import pytest
from egraph_commands import run
from onnx_models import assert_close, model, noise, ops, optimized, outputs, saved

import egopt

X = {"x": noise(2, 4)}
HEAD = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'


def calling(body, functions="", opset=18, results="float[2,4] y"):
    return model(f"(float[2,4] x) => ({results}) {{ {body} }} {functions}", opset)


LEAKY = (
    f"{HEAD} Leaky <slope: float = 0.5> (p) => (q) {{ q = LeakyRelu <alpha: float = @slope> (p) }}"
)


def test_functions_are_inlined_with_their_attributes_and_defaults():
    proto = calling("a = local.Leaky(x)  y = local.Leaky <slope = 0.25> (a)", LEAKY)
    result = optimized(proto)
    assert_close([np.where(X["x"] > 0, X["x"], X["x"] / 8)], outputs(result, X))
    assert (ops(result), list(result.functions)) == (["LeakyRelu"] * 2, [])
    assert [entry.domain for entry in result.opset_import] == [""]
    kept = optimized(proto, X, skip="inline-functions")
    assert (ops(kept), kept.functions) == (["Leaky"] * 2, proto.functions)


def test_nested_calls_bodies_and_names_that_clash():
    functions = f"""{LEAKY}
    {HEAD} Outer <slope> (y, low) => (x, same) {{
        a = local.Leaky <slope: float = @slope> (y)  c = Clip(a, low)  same = Identity(y)
        sum = ReduceSum <keepdims = 0> (c)  flag = Cast <to = 9> (sum)
        x = If(flag) <then_branch = t () => (float[2,4] b) {{ b = local.Leaky(c) }},
                      else_branch = e () => (float[2,4] d) {{ d = Neg(y) }}>
    }}"""
    body = (
        "a, b = local.Outer <slope = 0.1> (x)  c, d = local.Outer <slope = 2.0> (a)  y = Add(c, b)"
    )
    result = optimized(calling(body, functions))
    want = np.where(X["x"] > 0, X["x"], X["x"] * np.float32(0.1 * 0.5 * 2 * 0.5)) + X["x"]
    assert_close([want], outputs(result, X))
    assert not result.functions


def test_an_output_that_is_an_input_and_overloads():
    proto = calling(
        "a = local.F:same(x)  y = local.F:negated(a)",
        """<domain: "local", overload: "same", opset_import: ["" : 18]> F (p) => (p) {}
        <domain: "local", overload: "negated", opset_import: ["" : 18]>
        F (p) => (q) { q = Neg(p) }""",
    )
    assert ops(optimized(proto)) == ["Neg"]


SWISH = """# x * sigmoid(beta * x), and a mean in the spelling of its own opset.
<domain: "custom", opset_import: ["" : 13]>
Swish <beta: float = 1.0> (x) => (y) {
    k = Constant <value_float: float = @beta> ()
    scaled = Mul(x, k)  gate = Sigmoid(scaled)  y = Mul(x, gate)
}
<domain: "custom", opset_import: ["" : 13]>
Center (x) => (y) { mean = ReduceMean <axes = [1]> (x)  y = Sub(x, mean) }
<domain: "custom", opset_import: ["" : 20]>
Newer (x) => (y) { y = Gelu(x) }
<domain: "custom", opset_import: ["" : 13]>
Plus (a, b) => (y) { y = Add(a, b) }
"""


@pytest.fixture
def library(tmp_path):
    path = tmp_path / "ops.onnxtxt"
    path.write_text(SWISH)
    return path


def test_a_file_of_functions(library, tmp_path, capsys):
    proto = calling("a = custom.Swish <beta = 2.0> (x)  y = custom.Center(a)")
    source, once, twice = (tmp_path / f"{name}.onnx" for name in ("in", "once", "twice"))
    outcome = run(capsys, "optimize", saved(proto, source), once, "--lower", library, "--check")
    assert "The input was lowered first" in outcome.out
    swish = X["x"] / (1 + np.exp(-2 * X["x"]))
    assert_close([swish - swish.mean(1, keepdims=True)], outputs(once, X))
    assert run(capsys, "optimize", once, twice, "--lower", library).status == 0
    assert once.read_bytes() == twice.read_bytes()


def test_functions_in_a_model_file_or_a_protobuf(tmp_path):
    holder = calling("y = Identity(x)", SWISH)
    for source in (saved(holder, tmp_path / "ops.onnx"), holder.functions[3]):
        assert ops(optimized(calling("y = custom.Plus(x, x)"), lower=source)) in (["Add"], ["Mul"])


def test_an_op_with_no_lowering_stays(library):
    result = egopt.optimize(calling("a = custom.Other(x)  y = custom.Center(a)"), lower=library)
    assert ops(result.output) == ["Other", "ReduceMean", "Sub"]
    assert result.report["declined"] == {"custom.Other has no lowering": 1}


def test_lowering_reaches_functions_that_are_kept(library):
    function = """<domain: "local", opset_import: ["" : 18, "custom" : 1]>
        F (p) => (q) { q = custom.Center(p) }"""
    result = optimized(calling("y = local.F(x)", function), lower=library, skip="inline-functions")
    assert_close([X["x"] - X["x"].mean(1, keepdims=True)], outputs(result, X))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("[n] y = custom.Center(x, x)", 'Center node "n" has 2 inputs, but its function has 1'),
        ("y, z = custom.Center(x)", "has 2 outputs, but its function has 1"),
        ("y = custom.Plus(x)", "Plus node .* does not fit its lowering from .*ops.onnxtxt"),
        ("y = custom.Swish <alpha = 1.0> (x)", 'the attribute "alpha", which its function'),
        ('y = custom.Swish <beta = "big"> (x)', "Swish node .* does not fit its lowering"),
        ("y = custom.Newer(x)", "its Gelu node needs --opset 20"),
    ],
)
def test_a_signature_that_does_not_fit(library, body, message):
    with pytest.raises(egopt.EgoptError, match=message):
        egopt.optimize(calling(body), lower=library)


def test_opset_comes_before_lowering(library):
    assert ops(optimized(calling("y = custom.Newer(x)"), lower=library, opset=20)) == ["Gelu"]


def test_a_function_that_calls_itself():
    with pytest.raises(egopt.EgoptError, match="the definition of F uses F itself"):
        egopt.optimize(calling("y = local.F(x)", f"{HEAD} F (p) => (q) {{ q = local.F(p) }}"))


def test_functions_that_double_at_every_level_are_refused():
    levels = [
        f"{HEAD} F{n} (p) => (q) {{ r = local.F{n + 1}(p)  q = local.F{n + 1}(r) }}"
        for n in range(40)
    ]
    with pytest.raises(egopt.EgoptError, match="use --skip inline-functions"):
        egopt.optimize(calling("y = local.F0(x)", "\n".join(levels)))


def scale_and_shift(op, x, shift=None, *, factor=2.0):
    scaled = op.Mul(x, factor)
    return scaled if shift is None else op.Add(scaled, shift)


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_a_python_lowering_whose_numbers_take_the_type_of_their_neighbour(name, dtype):
    body = "a = custom.Affine(x)  y = custom.Affine <factor = 3.0> (a, x)"
    proto = model(f"({name}[2,4] x) => ({name}[2,4] y) {{ {body} }}", 13)
    result = optimized(proto, lower={"custom.Affine": scale_and_shift})
    x = X["x"].astype(dtype)
    assert_close([7 * x], outputs(result, {"x": x}))


def test_a_python_lowering_sees_shapes_and_gives_several_outputs():
    def halves(op, x):
        assert (x.dtype, x.shape, op.opset) == (np.float32, (2, 4), 18)
        return op.Split(x, [2, 2], axis=1, outputs=2)

    proto = calling("y, z = custom.Halves(x)", results="float[2,2] y, float[2,2] z")
    assert_close(
        np.split(X["x"], 2, 1), outputs(optimized(proto, lower={"custom.Halves": halves}), X)
    )


def test_a_python_lowering_may_decline():
    result = egopt.optimize(calling("y = custom.Op(x)"), lower={"custom.Op": lambda op, x: None})
    assert ops(result.output) == ["Op"]
    assert result.report["declined"] == {"Op is not lowered: its lowering gave None": 1}


@pytest.mark.parametrize(
    ("lower", "message"),
    [
        ({"custom.Op": lambda op: None}, "does not fit its lowering: too many positional"),
        ({"custom.Op": lambda op, x, *, k: x}, "does not fit its lowering: missing .* 'k'"),
        ({"custom.Op": lambda op, x: op.Nonsense(x)}, "Nonsense, which is no op of opset 18"),
        ({"custom.Op": lambda op, x: op.Add(x)}, "whose Add node is left invalid"),
        ({"custom.Op": lambda op, x: 1 / 0}, "failed: ZeroDivisionError"),
        ({"custom.Op": lambda op, x: ()}, 'gives no value for "y"'),
        ({"custom.Op": 3}, 'not "domain.Op" to a function'),
        (3, "but got int"),
        ("com.microsfot", "--lower takes com.microsoft"),
        ("absent.onnx", "absent.onnx: cannot read it"),
    ],
)
def test_a_lowering_that_is_wrong(lower, message):
    with pytest.raises(egopt.EgoptError, match=message):
        egopt.optimize(calling("y = custom.Op(x)"), lower=lower)


def test_a_file_with_no_function_or_with_a_mistake(tmp_path):
    onnx.save(calling("y = Neg(x)"), tmp_path / "none.onnx")
    (tmp_path / "bad.onnxtxt").write_text(SWISH.replace("Sub(x, mean)", "Sub(x mean)"))
    for name, message in [("none.onnx", "it holds no ONNX function"), ("bad.onnxtxt", "line 8")]:
        with pytest.raises(egopt.EgoptError, match=f"{name}: .*{message}"):
            egopt.optimize(calling("y = custom.Op(x)"), lower=tmp_path / name)
