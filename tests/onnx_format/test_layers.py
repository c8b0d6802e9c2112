"""What folding does to layers, to ops that pass through, and to sequences."""

import numpy as np
import onnx
import onnx.parser
import pytest

import egopt


def test_folded_layers_and_weights_keep_their_names():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18]>
        net (float[N,1,2,2] x) => (float[N,2] y)
        <float[2,1,2,2] kernel = {1,2,3,4,5,6,7,8}, float[2] g = {2,3}, float[2] b = {1,-1},
         float[2,2] matrix = {1,2,3,4}, float[2] bias = {5,6}> {
            [conv] c = Conv(x, kernel)
            [norm] n = BatchNormalization(c, g, b, b, g)
            [flat] f = Flatten(n)
            [fc] p = MatMul(f, matrix)
            [add] y = Add(p, bias)
        }""")
    model.graph.node[0].metadata_props.add(key="precision", value="high")
    conv, flat, gemm = egopt.optimize(model).output.graph.node
    assert [(node.op_type, node.name) for node in (conv, flat, gemm)] == [
        ("Conv", "conv"),
        ("Flatten", "flat"),
        ("Gemm", "fc"),
    ]
    assert conv.input[1] == "kernel" and conv.metadata_props[0].value == "high"


def test_equal_sequences_need_no_identity():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 13]>
        twins (float[2] x) => (seq(float[2]) a, seq(float[2]) b) {
            a = SequenceConstruct(x)
            b = SequenceConstruct(x)
        }""")
    onnx.checker.check_model(egopt.optimize(model).output, full_check=True)


@pytest.mark.parametrize(
    ("op", "left"),
    [
        ('Resize<mode = "cubic">(table, , , sizes)', ["Mul"]),
        ('Resize<mode = "linear">(table, , , sizes)', ["Mul"]),
        ('Resize<mode = "nearest">(table, , , sizes)', ["Resize", "Mul"]),
        ('Einsum<equation = "abij,abjk->abik">(table, table)', ["Mul"]),
        ("Max(table, table, table)", ["Mul"]),
    ],
)
def test_constants_fold_through_ops_that_pass_through(op, left):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 18]>
        net (float x) => (y) <float[1,1,2,2] table = {{1,5,2,-3}}, int64[4] sizes = {{1,1,3,5}}> {{
            positions = {op}
            y = Mul(positions, x)
        }}""")
    output = egopt.optimize(model, check=True).output
    assert [node.op_type for node in output.graph.node] == left
    assert len(egopt.optimize(model, math="exact").output.graph.node) == 2


def test_fused_attention_keeps_the_nan_guard():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 23]>
        net (float[1,1,2,2] q, float[1,1,2,2] k, float[1,1,2,2] v) => (y) <float zero = {0}> {
            s = MatMul(q, k)
            half = Add(s, v)
            p = Softmax(half)
            bad = IsNaN(p)
            safe = Where(bad, zero, p)
            y = MatMul(safe, v)
        }""")
    ones = np.ones((1, 1, 2, 2), np.float32)
    feeds = {"q": ones * np.float32([[np.nan], [1]]), "k": ones, "v": ones}
    output = egopt.optimize(model, costs={"Softmax": 1e6}, check=feeds).output
    assert [node.op_type for node in output.graph.node][-3:] == ["Attention", "IsNaN", "Where"]
