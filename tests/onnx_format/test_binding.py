"""`--bind`, `--input-shape` and `--freeze-defaults`."""

import numpy as np
import pytest
from egraph_commands import run
from onnx_models import assert_close, model, noise, ops, optimized, outputs, saved

import egopt

MERGED = """(float[N,4] x, bool[1] use_cache) => (float[N,4] y) {
    y = If(use_cache) <then_branch = t () => (float[N,4] a) { a = Relu(x) },
                       else_branch = e () => (float[N,4] b) { b = Tanh(x) }>
}"""
PAIR = """(float[batch,seq] x, float[batch,seq] mask) => (float[?] y, float[batch,seq] z) {
    z = Mul(x, mask)  n = Size(mask)  s = Constant <value_ints = [0]> ()  flat = Unsqueeze(n, s)
    y = Reshape(z, flat)
}"""


def shapes(values):
    dims = (value.type.tensor_type.shape.dim for value in values)
    return [[dim.dim_param or dim.dim_value for dim in shape] for shape in dims]


def bound_value(declared, given):
    proto = model(f"({declared} k) => ({declared} y) {{ y = Identity(k) }}")
    return outputs(optimized(proto, bind={"k": given}), {})[0]


@pytest.mark.parametrize(("text", "op"), [("true", "Relu"), ("False", "Tanh"), ("[1]", "Relu")])
def test_a_merged_model_bound_to_one_branch_loses_its_if(text, op):
    feeds = {"x": noise(2, 4), "use_cache": np.array([op == "Relu"])}
    result = optimized(model(MERGED), feeds, bind={"use_cache": text}, check=True)
    assert ops(result) == [op]
    assert [value.name for value in result.graph.input] == ["x"]


@pytest.mark.parametrize(
    ("declared", "given", "want"),
    [
        ("float", "1e-3", np.array(1e-3, np.float32)),
        ("float", "-inf", np.array(-np.inf, np.float32)),
        ("float[2]", "3", np.float32([3, 3])),
        ("float[N]", " 1, 2.5", np.float32([1, 2.5])),
        ("float16[1]", 0.1, np.float16([0.1])),
        ("int64[N,2]", "[[1, -2], [3, 9007199254740993]]", np.array([[1, -2], [3, 2**53 + 1]])),
        ("int64[N]", "[]", np.zeros(0, np.int64)),
        ("uint8[2]", [1, 255], np.uint8([1, 255])),
        ("float[N,N]", noise(40, 40).T, noise(40, 40).T),
        ("float[2]", np.array([1, 2], ">f4"), np.float32([1, 2])),
        ("string[1]", "héllo, you", np.array(["héllo, you"], object)),
        ("string[N]", '["a", "b"]', np.array(["a", "b"], object)),
    ],
)
def test_values(declared, given, want):
    np.testing.assert_array_equal(bound_value(declared, given), want, strict=True)


@pytest.mark.parametrize(
    ("declared", "given", "message"),
    [
        ("int64", "1.5", "the value '1.5', but it takes int64"),
        ("uint8", "256", "takes uint8"),
        ("uint8", "-1", "takes uint8"),
        ("bool", "2", "takes bool"),
        ("float16", "1e9", "takes float16"),
        ("float", "one", "takes float32"),
        ("float", "", "takes float32"),
        ("float", None, "takes float32"),
        ("float[2,2]", "[[1, 2], [3]]", "takes float32"),
        ("float[2]", np.zeros(2), "an array of float64, but it takes float32"),
        ("float[2]", "1,2,3", r"the shape \[3\], but it has \[2\]"),
        ("float[N,N]", noise(2, 3), 'its axis "N" is 2 elsewhere'),
        ("float[N]", "1", r"one value, but its shape \[N\] is dynamic"),
        ("float", "absent.npy", "cannot read absent.npy"),
        ("seq(float[2])", "1", '"k", which is no tensor'),
    ],
)
def test_a_value_that_does_not_fit(declared, given, message):
    with pytest.raises(egopt.EgoptError, match=message):
        bound_value(declared, given)


def test_a_npy_file_on_the_command_line(tmp_path, capsys):
    source, target = saved(model(PAIR), tmp_path / "in.onnx"), tmp_path / "out.onnx"
    np.save(tmp_path / "ones.npy", np.ones((2, 3), np.float32))
    flags = ["--bind", f"mask={tmp_path / 'ones.npy'}", "--check"]
    assert run(capsys, "optimize", source, target, *flags).status == 0
    assert_close([noise(2, 3).reshape(6), noise(2, 3)], outputs(target, {"x": noise(2, 3)}))
    (tmp_path / "ones.npy").write_bytes((tmp_path / "ones.npy").read_bytes()[:-3])
    assert "cut off" in run(capsys, "optimize", source, *flags).err


def test_a_wrong_name_lists_the_inputs(tmp_path, capsys):
    source = saved(model(MERGED), tmp_path / "m.onnx")
    assert run(capsys, "optimize", source, "--bind", "use_cahce=1") == (
        2,
        "",
        f'error: {source}: --bind names "use_cahce", but the inputs are x, use_cache\n',
    )


def test_a_shape_reaches_every_axis_of_the_same_name():
    feeds = {"x": noise(2, 3), "mask": noise(2, 3, seed=1)}
    result = optimized(model(PAIR), feeds, input_shape={"x": (2, 3)}, check=True)
    assert ops(result) == ["Mul", "Reshape"]
    assert shapes(result.graph.input) == [[2, 3], [2, 3]]
    assert shapes(result.graph.output) == [[6], [2, 3]]


def test_axes_may_stay_dynamic():
    for shape, want in [((1, -1), [1, "seq"]), (("n", 8), ["n", 8])]:
        assert shapes(optimized(model(PAIR), input_shape={"x": shape}).graph.input) == [want] * 2


def test_a_shape_lets_one_value_fill_an_input():
    result = optimized(model(PAIR), input_shape={"x": [2, 3]}, bind={"mask": 1})
    assert "Mul" not in ops(result)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"y": [1]}, '--input-shape names "y", but the inputs are x, use_cache'),
        ({"x": [1]}, r'gives "x" the shape \[1\], but it has \[N,4\]'),
        ({"x": [1, 5]}, r"the shape \[1,5\], but it has \[N,4\]"),
        ({"x": [-2, 4]}, "each extent must be"),
        ({"x": 4}, "each extent must be"),
        ([("x", [1, 4])], "input_shape takes a dict"),
    ],
)
def test_a_shape_that_does_not_fit(given, message):
    with pytest.raises(egopt.EgoptError, match=message):
        egopt.optimize(model(MERGED), input_shape=given)


def old_model():
    text = """(float[N,4] x, float[4,4] w, float k) => (float[N,4] y) {
        a = MatMul(x, w)  y = Mul(a, k)
    }"""
    return model(text, 8, ir=3, w=noise(4, 4), k=np.float32(2))


def test_weights_that_are_inputs_get_a_warning_and_a_way_out():
    kept = egopt.optimize(old_model())
    assert "--freeze-defaults" in kept.report["warnings"][0]
    assert kept.output.graph.input == old_model().graph.input
    frozen = optimized(old_model(), {"x": noise(2, 4)}, freeze_defaults=True, check=True)
    assert (len(frozen.graph.node), len(frozen.graph.input), frozen.ir_version) == (1, 1, 4)


def test_a_binding_replaces_a_default():
    result = optimized(old_model(), bind={"k": 1}, check=True)
    assert ops(result) == ["MatMul"]
    assert [value.name for value in result.graph.input] == ["x", "w"]


BEAMS = """(float[N,4] x, float[N,4] m) => (float[N,4] y) {
    s = Shape(x)  e = Expand(m, s)  y = Abs(e) }"""


@pytest.mark.parametrize("name", ["N", "beams"])
def test_two_names_untie_an_axis(name):
    output = egopt.optimize(model(BEAMS), input_shape={"x": [name, -1], "m": ["M", -1]}).output
    assert [v.type.tensor_type.shape.dim[0].dim_param for v in output.graph.input] == [name, "M"]
    (y,) = outputs(output, {"x": noise(3, 4), "m": noise(1, 4)})
    assert np.array_equal(y, np.abs(noise(1, 4)).repeat(3, 0))


def test_workloads_speak_of_the_axes_that_are_left():
    result = egopt.optimize(model(BEAMS), input_shape={"m": ["M", -1]}, typical="M=7")
    assert [row["workload"] for row in result.report["estimated"]] == ["M=7"]
    assert egopt.optimize(model(BEAMS), input_shape={"m": [1, -1]}, typical="N=1", check=True)
    with pytest.raises(egopt.EgoptError, match="the extent 4, but another flag fixes it at 1"):
        egopt.optimize(model(BEAMS), input_shape={"m": [1, -1]}, typical="N=4")


@pytest.mark.parametrize("flag", [{"threads": 2}, {"tolerance": 0.1}])
def test_an_idle_flag_gets_a_warning(flag):
    (warning,) = egopt.optimize(model(BEAMS), **flag).report["warnings"]
    assert warning.startswith(f"--{next(iter(flag))} has no effect without")


@pytest.mark.parametrize(("opset", "warnings"), [(18, 0), (19, 1)])
def test_exact_warns_where_the_runtime_changes_its_average(opset, warnings):
    proto = model("(float[1,1,8] x) => (y) { y = AveragePool<kernel_shape = [3]>(x) }", 17)
    found = egopt.optimize(proto, math="exact", opset=opset).report["warnings"]
    assert sum("AveragePool" in warning for warning in found) == warnings
