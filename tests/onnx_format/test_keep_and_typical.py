"""`--keep` chooses what is computed, and `--typical` the sizes that it is chosen for."""

import numpy as np
import onnx
import pytest
from onnx_models import assert_close, model, noise, ops, optimized, outputs

import egopt
from egopt.saturate.pricing import Priced

HEAD = """(float[N,S,32] x)
    => (float[N,S,256] logits, float[N,S,32] state_0, float[N,S,32] state_1) {
    state_0 = Tanh(x)  hidden = MatMul(state_0, first)  state_1 = Relu(hidden)
    logits = MatMul(state_1, head)
}"""
X = {"x": noise(2, 5, 32)}


def decoder(opset=18):
    return model(HEAD, opset, first=noise(32, 32), head=noise(32, 256))


def kept(*wanted, opset=18):
    result = egopt.optimize(decoder(opset), keep=wanted, typical=["S=512"]).output
    onnx.checker.check_model(result, full_check=True)
    assert [value.name for value in result.graph.input] == ["x"]
    return result


@pytest.mark.parametrize(
    "index", [":, -1", "0", "..., 1:7:2", ":, ::-1", "-1, 2:, 3", ":, -2:", ":, 1:-1, :", ":, 9:"]
)
def test_a_slice_means_what_it_does_in_numpy(index):
    wanted = eval(f"logits[{index}]", {"logits": outputs(decoder(), X)[0]})
    assert_close([wanted], outputs(kept(f"logits[{index}]"), X))


def test_names_patterns_and_inner_values_come_in_the_order_given():
    result = kept("state_*", "hidden")
    assert [value.name for value in result.graph.output] == ["state_0", "state_1", "hidden"]
    assert ops(result).count("MatMul") == 1
    assert_close(outputs(decoder(), X)[1:], outputs(result, X)[:2])


def test_only_the_kept_position_is_computed():
    assert ops(kept("logits[:, -1]"))[0] in ("Gather", "Slice")
    assert ops(kept("logits[:, -1]", "state_1"))[:3] == ["Tanh", "MatMul", "Relu"]


def test_a_slice_is_written_in_an_old_opset():
    wanted = outputs(decoder(9), X)[0][:, 1:3]
    assert_close([wanted], outputs(kept("logits[:, 1:3]", opset=9), X))


@pytest.mark.parametrize(
    ("wanted", "cause"),
    [
        (["logit"], "the outputs are logits, state_0, state_1"),
        (["hiden"], "the closest inner values are hidden"),
        (["logits[:, :, 256]"], "axis 2 has only 256"),
        (["logits[0, 0, 0, 0]"], "4 indices, but it has 3 axes"),
        (["logits[::0]"], "a slice holds whole numbers"),
        (["logits[last]"], "a slice holds whole numbers"),
        (["logits", "logits[0]"], "in two ways"),
    ],
)
def test_a_bad_keep_gets_its_cause(wanted, cause):
    with pytest.raises(egopt.EgoptError, match=cause):
        egopt.optimize(decoder(), keep=wanted)


def chain():
    """(a @ b) @ c is cheap for few rows of a, and a @ (b @ c) for few columns of c."""
    return model("""(float[R,64] a, float[64,64] b, float[64,C] c) => (float[R,C] y) {
        p = MatMul(a, b)  y = MatMul(p, c)
    }""")


@pytest.mark.parametrize(
    ("typical", "first"),
    [
        (["R=1,C=4096"], ["a", "b"]),
        (["R=4096,C=1"], ["b", "c"]),
        ([{"R": 4096, "C": 1}], ["b", "c"]),
        # Regrouping would win more on the one than it loses on the other, but it would lose.
        (["R=4096,C=1", "R=32,C=64"], ["a", "b"]),
    ],
)
def test_the_result_suits_its_workloads_and_runs_at_any_size(typical, first):
    feeds = {"a": noise(3, 64) / 8, "b": noise(64, 64) / 8, "c": noise(64, 2) / 8}
    assert optimized(chain(), feeds, typical=typical).graph.node[0].input == first


def test_a_file_of_inputs_is_a_workload(tmp_path):
    np.savez(tmp_path / "tall.npz", a=noise(4096, 64), c=noise(64, 1))
    (row,) = egopt.optimize(chain(), typical=[tmp_path / "tall.npz"]).report["estimated"]
    assert row["workload"] == "tall.npz" and 0 < row["after"] < row["before"] / 4


@pytest.mark.parametrize(
    ("typical", "cause"),
    [
        ("rows=3", "the dynamic axes are R, C"),
        ("R=-1", "a whole number"),
        ("R:3", 'not "R:3"; the dynamic axes are R, C'),
        ("R=1,024", 'not "R=1,024"; the dynamic axes are R, C'),
        ("a=1,2,64", 'not "a=1,2,64"; the dynamic axes are R, C'),
        ("R=1,R=2", "names an axis twice"),
        ("missing.npz", "cannot read missing.npz"),
        ({"d": noise(1)}, "the inputs are a, b, c"),
        ({"a": noise(2, 63)}, r"declares \[R, 64\]"),
    ],
)
def test_a_bad_workload_gets_its_cause(typical, cause):
    with pytest.raises(egopt.EgoptError, match=cause):
        egopt.optimize(chain(), typical=[typical])


def test_what_the_runtime_folds_at_load_takes_no_time():
    def estimate(body):
        text = f"(float[1,256] x) => (y) {{ {body} }}"
        return egopt.optimize(model(text, w=noise(256, 256))).report["estimated"][0]["before"]

    assert estimate("t = Transpose(w)  y = MatMul(x, t)") == estimate("y = MatMul(x, w)")


def test_a_repeated_node_gives_no_room_to_be_slower(monkeypatch):
    real, found = Priced.bounds, []
    monkeypatch.setattr(Priced, "bounds", lambda self: found.extend(real(self)) or real(self))
    text = "(float[N,64] x) => (y) { a = Exp(x)  b = Exp(x)  y = Div(a, b) }"
    (row,) = egopt.optimize(model(text), typical="N=100").report["estimated"]
    assert found[-1][1] == pytest.approx(row["before"] * 1e9)


def test_a_slice_that_may_be_empty_stays_behind_an_attention():
    text = """(float[1,2,S,64] q, float[1,2,64,S] k, float[1,2,S,64] v) => (float[1,2,S,64] y) {
        s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v) }"""
    result = egopt.optimize(model(text, 23), keep="y[:, :, 1:]", costs={"Softmax": 1e9})
    feeds = {"q": noise(1, 2, 1, 64), "k": noise(1, 2, 64, 1), "v": noise(1, 2, 1, 64)}
    assert "Attention" in ops(result.output)
    assert outputs(result.output, feeds)[0].shape == (1, 2, 0, 64)


def test_a_kept_part_declares_nothing_that_onnx_would_infer_otherwise():
    text = """(int32[1,4] a, int32[3,4] b) => (int32[?,?] y) {
        y = Einsum<equation = "ij,ij,ik,ik->ik">(a, b, b, b) }"""
    output = egopt.optimize(model(text), keep="y[::-1]").output
    onnx.checker.check_model(output, full_check=True)
    assert len(output.graph.output[0].type.tensor_type.shape.dim) == 2
