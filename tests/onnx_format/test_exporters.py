"""What other exporters and converters need: plugins, folded constants, names and declarations."""

import numpy as np
import onnx
import pytest
from onnx_models import assert_close, model, noise, ops, optimized, outputs

import egopt


def shape_of(value):
    return [dim.dim_param or dim.dim_value or None for dim in value.type.tensor_type.shape.dim]


def after_plugin(nodes):
    text = f"(float[1,2,4,4] x) => (y) {{ p = custom.Warp(x)  {nodes} }}"
    weights = {"w": noise(2, 2, 1, 1), "k": noise(2, 1, 1), "s": noise(2) ** 2}
    return egopt.optimize(model(text, **weights))


def test_later_weights_tell_what_a_plugin_gives():
    result = after_plugin(
        "r = Relu(p)  g = Mul(r, k)  a = Conv(r, w)  b = BatchNormalization(a, s, s, s, s) "
        "c = Conv(g, w)  y = Max(b, c)"
    )
    assert ops(result.output) == ["Warp", "Relu", "Conv", "Conv", "Max"]


def test_a_broadcast_tells_no_rank():
    assert "Mul" in ops(after_plugin("g = Mul(p, k)  y = Conv(g, w)").output)


def test_a_dead_node_tells_nothing():
    result = after_plugin("dead = Conv(p, w)  s4 = Shape(p)  y = Size(s4)")
    assert ops(result.output) == ["Warp", "Shape", "Size"]


def test_the_op_that_hides_shapes_is_named():
    (note,) = after_plugin("a = Relu(p)  y = Tanh(a)").report["warnings"]
    assert note.startswith("custom.Warp hides the shape of its result, so 2 later nodes")
    assert not after_plugin("y = Identity(p)").report["warnings"]


@pytest.mark.parametrize(
    "node",
    [
        "QLinearAdd(q, s, z, row, s, z, s, z)",
        "QLinearSigmoid(q, s, z, s, z)",
        "QLinearGlobalAveragePool<channels_last = 0>(q, s, z, s, z)",
    ],
)
def test_the_quantizers_ops_hide_nothing(node):
    text = f"""(uint8[2,3,4] q, uint8[4] row) => (y) <float s = {{0.1}}, uint8 z = {{3}}> {{
        p = com.microsoft.{node}  y = Shape(p)
    }}"""
    given, feeds = model(text), {"q": np.ones((2, 3, 4), "u1"), "row": np.ones(4, "u1")}
    output = egopt.optimize(given).output
    assert "Shape" not in ops(output)
    assert_close(outputs(given, feeds), outputs(output, feeds))


@pytest.mark.parametrize(
    "node",
    [
        "MatMulBnb4<K = 16, N = 2, block_size = 16, quant_type = 1>(x, packed, two)",
        "GatherBlockQuantized<block_size = 16>(table, i, scales)",
        "GatherBlockQuantized<block_size = 32, bits = 8>(table, i, scales)",
        "MultiHeadAttention<num_heads = 2>(x, x, v)",
        "EmbedLayerNormalization(ids, , rows, rows, , two, two)",
        "DequantizeLinear<axis = 0>(table, two)",
    ],
)
def test_the_ops_of_four_bits_and_of_fused_models_hide_nothing(node):
    weights = {"packed": np.ones(16, "u1"), "table": np.ones((2, 8), "u1"), "two": noise(2)}
    weights |= {"scales": noise(2, 1), "rows": noise(4, 2), "v": noise(1, 3, 6)}
    results = "p, mask" if node.startswith("Embed") else "p"
    text = f"""(float[1,3,16] x, int64[1,3] i) => (y) {{
        ids = Cast<to = 6>(i)  {results} = com.microsoft.{node}  y = Shape(p)
    }}"""
    given, feeds = model(text, **weights), {"x": noise(1, 3, 16), "i": np.ones((1, 3), "i8")}
    output = egopt.optimize(given).output
    assert "Shape" not in ops(output)
    assert_close(outputs(given, feeds), outputs(output, feeds))


@pytest.mark.parametrize(
    "nodes",
    [
        "c = Conv<pads = [1,0,2,1], strides = [2,1], dilations = [1,2], group = 2>(p, w, v)",
        "c = AveragePool<kernel_shape = [2,3], pads = [1,1,0,2]>(p)",
        "c = MaxPool<kernel_shape = [2,2], strides = [2,2], pads = [1,1,0,0]>(p)",
        "c = GlobalAveragePool(p)",
        "c = InstanceNormalization(p, v, v)",
        "c = GroupNormalization<num_groups = 2>(p, v, v)",
        "c = LogSoftmax<axis = 1>(p)",
        "c = ReduceLogSumExp(p)",
        "c = LpNormalization<axis = 1, p = 1>(p)",
        "c = CumSum<exclusive = 1, reverse = 1>(p, two)",
        "t, i = TopK<axis = 2>(ties, pair)  f = Cast<to = 1>(i)  c = Add(t, f)",
        "u, i, j, k = Unique(ties)  s = Add(i, k)  f = Cast<to = 1>(s)  c = Add(u, f)",
        "m = Greater(v, zero)  c = Compress<axis = 1>(p, m)",
        "c = OneHot(pair, four, values)",
        "c = Sinh(v)",
        "c = HannWindow(four)",
        "c = BlackmanWindow<periodic = 0>(four)",
    ],
)
def test_constants_fold(nodes):
    text = f"""(float x) => (y) <int64 two = {{2}}, int64 four = {{4}}, int64[1] pair = {{2}},
        float zero = {{0}}, float[2] values = {{-1, 1}}> {{ {nodes}  y = Mul(x, c) }}"""
    weights = {"p": noise(1, 4, 5, 5), "w": noise(4, 2, 3, 2), "v": noise(4)}
    given = model(text, 21, ties=noise(1, 2, 6).round(), **weights)
    output, feeds = egopt.optimize(given).output, {"x": np.array(2, np.float32)}
    assert ops(output) == ["Mul"]
    assert_close(outputs(given, feeds), outputs(output, feeds))


BRANCHED = """(float[N,6] x, bool c) => (float[?,?,width] y) <int64[3] s = {0, 2, 3}> {
    a = Relu(x)
    [same] b = Tanh(a)
    d = If(c) <then_branch = t () => (float[?,?] p) { q = Relu(b)  [same] p = Exp(q) },
               else_branch = e () => (float[?,?] r) { [Relu] r = Neg(b) }>
    y = Reshape(d, s)
}"""


def test_every_node_has_its_own_name():
    graph = egopt.optimize(model(BRANCHED)).output.graph
    inner = [node for arm in graph.node[2].attribute for node in arm.g.node]
    names = [node.name for node in (*graph.node, *inner)]
    assert all(names) and len(set(names)) == len(names) == 7
    assert (names[1], names[-1]) == ("same", "Relu")


def test_outputs_declare_what_is_known():
    graph = egopt.optimize(model(BRANCHED)).output.graph
    assert shape_of(graph.output[0]) == ["N", 2, 3]
    assert not graph.value_info


def test_value_info():
    output = egopt.optimize(model(BRANCHED), value_info=True).output
    onnx.checker.check_model(output, full_check=True)
    graph = output.graph
    assert {v.name: shape_of(v) for v in graph.value_info} == {name: ["N", 6] for name in "abd"}
    assert [shape_of(v) for v in graph.node[2].attribute[0].g.value_info] == [["N", 6]]


@pytest.mark.parametrize("node", ["PRelu(a, b)", 'Einsum<equation = "ij,ij,ik->ik">(a, b, c)'])
@pytest.mark.parametrize(("rows", "declared"), [(1, [None, None]), (3, [3, 4])])
def test_no_declaration_contradicts_the_inference_of_onnx(node, rows, declared):
    inputs = f"float[{rows},4] a, float[3,4] b, float[3,4] c"
    text = f"({inputs}) => (float[?,?] y) {{ t = {node}  y = Tanh(t) }}"
    for skip, shape in [((), [3, 4]), (("einsum", "activations"), declared)]:
        output = egopt.optimize(model(text), value_info=True, skip=skip).output
        onnx.checker.check_model(output, full_check=True)
        assert shape_of(output.graph.output[0]) == shape


def test_classical_ops_hide_nothing():
    proto = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 1]>
        main (float[3,2] x) => (y) <int64[2,2] i = {0, 1, 1, 0}> {
            s = ai.onnx.ml.Scaler<offset = [1.0, 2.0], scale = [0.5, 2.0]>(x)
            label, p = ai.onnx.ml.LinearClassifier<classlabels_ints = [0, 1],
                coefficients = [1.0, 2.0, 3.0, 4.0], intercepts = [0.0, 1.0]>(s)
            picked = ai.onnx.ml.ArrayFeatureExtractor(s, i)
            a = Shape(picked)  b = Shape(label)  y = Concat<axis = 0>(a, b)
        }"""
    )
    output, feeds = egopt.optimize(proto).output, {"x": noise(3, 2)}
    assert "Shape" not in ops(output)
    assert_close(outputs(proto, feeds), outputs(output, feeds))


def test_a_head_that_assigns_to_slices_keeps_no_scatter():
    """YOLOv5 decodes its boxes in place: `y[..., 0:2] = ...`, and then `y[..., 2:4] = ...`."""
    text = """(float[1,4,8,8] x) => (float[1,192,7] y) <float two = {2}, float half = {0.5},
        int64[5] anchors = {1, 3, 7, 8, 8}, int64[3] rows = {1, -1, 7}, int64[1] last = {4},
        int64[1] at0 = {0}, int64[1] at2 = {2}, int64[1] at4 = {4}> {
        c = Conv(x, w)  v = Reshape(c, anchors)  t = Transpose<perm = [0, 1, 3, 4, 2]>(v)
        s = Sigmoid(t)
        a = Slice(s, at0, at2, last)  b = Mul(a, two)  d = Sub(b, half)  xy = Add(d, grid)
        first = ScatterND(s, front, xy)
        e = Slice(first, at2, at4, last)  f = Mul(e, two)  g = Pow(f, two)  wh = Mul(g, sizes)
        second = ScatterND(first, middle, wh)
        y = Reshape(second, rows)
    }"""
    places = np.moveaxis(np.indices((1, 3, 8, 8, 7)), 0, -1)
    weights = {"w": noise(21, 4, 1, 1), "grid": noise(8, 8, 2), "sizes": noise(3, 1, 1, 2)}
    given = model(text, 12, front=places[..., :2, :], middle=places[..., 2:4, :], **weights)
    assert "ScatterND" not in ops(optimized(given, {"x": noise(1, 4, 8, 8)}))


def test_a_channels_last_unet_is_transposed_only_at_its_ends():
    def between_transposes(y, node):
        return (
            f"{y}_in = Transpose<perm = [0, 3, 1, 2]>({y}_x)  {y}_out = {node}"
            f"  {y} = Transpose<perm = [0, 2, 3, 1]>({y}_out)"
        )

    text = f"""(float[N,8,8,3] x) => (float[N,8,8,4] y)
        <int64[8] around = {{0, 1, 1, 0, 0, 1, 1, 0}}, float[4] twice = {{1, 2, 2, 1}}> {{
        top_x = Pad<mode = "reflect">(x, around)  {between_transposes("top", "Conv(top_in, w)")}
        skip = Mul(top, gain)  small_x = Relu(skip)
        {between_transposes("small", "MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(small_in)")}
        low_x = Pad(small, around)  {between_transposes("low", "Conv(low_in, v)")}
        bent = PRelu(low, gain)  grown = Resize(bent, , twice)
        mixed_x = Concat<axis = -1>(grown, skip)  {between_transposes("mixed", "Conv(mixed_in, u)")}
        y = Softmax(mixed)
    }}"""
    weights = {"w": noise(4, 3, 3, 3), "v": noise(4, 4, 3, 3) / 6, "u": noise(4, 8, 1, 1) / 6}
    output = optimized(model(text, gain=noise(4), **weights), {"x": noise(2, 8, 8, 3)})
    assert ops(output).count("Transpose") == 2
