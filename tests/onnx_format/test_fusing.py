"""`--fuse`, and rules that name an op which the table lacks."""

from itertools import permutations

import numpy as np
import onnx
import pytest
from onnx_models import model, noise, ops, optimized, saved
from tensor_runs import feeds

import egopt
from egopt.cli import main
from egopt.formats.onnx.model import all_nodes

HEAD = '<domain: "my.ops", opset_import: ["" : 18, "my.ops" : 1]> '
SWIGLU = "F (g, u) => (y) { s = Sigmoid(g)  a = Mul(g, s)  y = Mul(a, u) }"
MLP = """F (x, wg, wu, wd) => (y) {
    g = MatMul(x, wg)  u = MatMul(x, wu)  s = Sigmoid(g)  a = Mul(g, s)  h = Mul(a, u)
    y = MatMul(h, wd) }"""
RMS_NODES = """
    e = Constant<value_float: float = @epsilon>()  two = Constant<value_float = 2.0>()
    last = Constant<value_ints = [-1]>()  q = Pow(x, two)  m = ReduceMean(q, last)  s = Add(m, e)
    r = Sqrt(s)  i = Reciprocal(r)  n = Mul(x, i)  y = Mul(w, n) }"""
RMS = "F <epsilon> (x, w) => (y) {" + RMS_NODES
SKIP_RMS = "F <epsilon> (a, b, w) => (y, x) { x = Add(a, b)" + RMS_NODES
GELU = """F (x) => (y) {
    k = Constant<value_float = 0.70710678>()  one = Constant<value_float = 1.0>()
    half = Constant<value_float = 0.5>()
    a = Mul(k, x)  e = Erf(a)  g = Add(one, e)  h = Mul(half, g)  y = Mul(h, x) }"""
SWISH = """F <beta: float = 2.0> (x) => (y) {
    k = Constant<value_float: float = @beta>()  b = CastLike(k, x)  a = Mul(x, b)  s = Sigmoid(a)
    y = Mul(x, s) }"""
LINEAR = "F (x, w, b) => (y) { a = Gemm<transB = 1>(x, w, b)  y = Relu(a) }"

X = "(float[N,3,4] x) => (float[N,3,4] y)"
XZ = "(float[N,3,4] x, float[N,3,4] z) => (float[N,3,4] y)"
RMS_BY_DIVISION = """<float eps = {0.001}, int64[1] axes = {2}> {
    START  q = Mul(x, x)  m = ReduceMean(q, axes)  s = Add(eps, m)  r = Sqrt(s)  n = Div(x, r)
    y = Mul(n, gain) }"""
WEIGHTS = {"gain": noise(4), "a": noise(4, 4), "b": noise(4, 4, seed=1), "c": noise(4, 4, seed=2)}

# A function; a graph that computes it, the attributes of its call, and the nodes of the output.
FOUND = {
    "operands swapped": (SWIGLU, XZ + "{ s = Sigmoid(x)  t = Mul(s, x)  y = Mul(z, t) }", {}, "F"),
    "factors regrouped": (SWIGLU, XZ + "{ s = Sigmoid(x)  t = Mul(z, x)  y = Mul(t, s) }", {}, "F"),
    "views in between": (
        SWIGLU,
        XZ + "<int64[2] flat = {-1,4}, int64[3] back = {-1,3,4}> { v = Reshape(x, flat)"
        "s = Sigmoid(v)  t = Mul(v, s)  w = Reshape(t, back)  y = Mul(w, z) }",
        {},
        "F",
    ),
    "a part is shared": (
        SWIGLU,
        XZ + "{ s = Sigmoid(x)  t = Mul(s, x)  h = Mul(z, t)  y = Add(h, s) }",
        {},
        "Sigmoid F Add",
    ),
    "weights as operands": (
        MLP,
        X + "{ u = MatMul(x, b)  g = MatMul(x, a)  s = Sigmoid(g)  t = Mul(s, g)  h = Mul(u, t)"
        "y = MatMul(h, c) }",
        {},
        "F",
    ),
    "a weight that is stored transposed": (
        LINEAR,
        "(float[N,4] x) => (float[N,4] y) { p = MatMul(x, a)  s = Add(gain, p)  y = Relu(s) }",
        {},
        "F",
    ),
    "an attribute": (RMS, X + RMS_BY_DIVISION.replace("START", ""), {"epsilon": 0.001}, "F"),
    "an op in the model": (
        RMS,
        X + "{ y = RMSNormalization<epsilon = 0.25>(x, gain) }",
        {"epsilon": 0.25},
        "F",
    ),
    "two results": (
        SKIP_RMS,
        "(float[N,3,4] u, float[N,3,4] v) => (float[N,3,4] x, float[N,3,4] y)"
        + RMS_BY_DIVISION.replace("START", "x = Add(v, u)"),
        {"epsilon": 0.001},
        "F",
    ),
    "constants elsewhere": (
        GELU,
        X + "<float root = {1.4142135}, float one = {1}, float half = {0.5}> { d = Div(x, root)"
        "e = Erf(d)  g = Add(e, one)  m = Mul(x, g)  y = Mul(m, half) }",
        {},
        "F",
    ),
    "Gelu as an op": (GELU, X + "{ y = Gelu(x) }", {}, "F"),
    "an attribute that divides": (
        SWISH,
        X + "<float k = {4}> { d = Div(x, k)  s = Sigmoid(d)  y = Mul(s, x) }",
        {"beta": 0.25},
        "F",
    ),
    "an attribute that is 1": (SWISH, X + "{ s = Sigmoid(x)  y = Mul(s, x) }", {"beta": 1}, "F"),
    "a factor in two halves": (
        """F <scale> (q, k) => (y) { s = Constant<value_float: float = @scale>()
            t = Transpose<perm = [0,2,1]>(k)  p = MatMul(q, t)  m = Mul(p, s)  y = Softmax(m) }""",
        "(float[N,3,4] x, float[N,4,3] z) => (float[N,3,3] y) <float k = {0.3}> {"
        "u = Mul(x, k)  v = Mul(z, k)  p = MatMul(u, v)  y = Softmax(p) }",
        {"scale": 0.09},
        "Transpose F",
    ),
    "attributes of nodes": (
        "F <slope, along> (x) => (y) { a = LeakyRelu<alpha: float = @slope>(x)"
        "y = Hardmax<axis: int = @along>(a) }",
        X + "{ t = LeakyRelu<alpha = 0.5>(x)  y = Hardmax<axis = 1>(t) }",
        {"slope": 0.5, "along": 1},
        "F",
    ),
    "a function that calls another": (
        SWISH.replace("F <", "G <") + HEAD + "F <k> (x, z) => (y) {"
        "s = my.ops.G<beta: float = @k>(x)  y = Mul(s, z) }",
        XZ + "<float k = {3}> { d = Mul(x, k)  s = Sigmoid(d)  t = Mul(s, x)  y = Mul(z, t) }",
        {"k": 3},
        "F",
    ),
    "a cheaper op would take it in": (
        """F <epsilon> (x) => (y) {
            e = Constant<value_float: float = @epsilon>()  last = Constant<value_ints = [-1]>()
            q = Mul(x, x)  m = ReduceMean(q, last)  s = Add(m, e)  r = Sqrt(s)  y = Div(x, r) }""",
        X + RMS_BY_DIVISION.replace("START", ""),
        {"epsilon": 0.001},
        "F Mul",
    ),
    "an operand that needs the first result": (
        "F (a, b) => (p, q) { p = Exp(a)  q = Add(p, b) }",
        X + "{ e = Exp(x)  s = Sin(e)  y = Add(e, s) }",
        {},
        "Exp Sin F",
    ),
}
MISSED = {
    "another gate": (SWIGLU, XZ + "{ s = Sigmoid(z)  t = Mul(s, x)  y = Mul(x, t) }"),
    "another axis": (RMS, X + RMS_BY_DIVISION.replace("START", "").replace("{2}", "{1}")),
    "another constant": (GELU.replace("0.70710678", "0.7071"), X + "{ y = Gelu(x) }"),
    "another type": (GELU, X.replace("float", "float16") + "{ y = Gelu(x) }"),
    "a view that holds for one size": (
        "F (x) => (y) { s = Constant<value_ints = [12]>()  v = Reshape(x, s)  y = Relu(v) }",
        X + "{ y = Relu(x) }",
    ),
}


@pytest.fixture
def functions(tmp_path):
    def write(text, head=HEAD):
        path = tmp_path / "plugin.onnxtxt"
        path.write_text(head + text)
        return path

    return write


def samples(proto):
    return [feeds(proto, {"N": n}, np.random.default_rng(n)) for n in (1, 2)]


@pytest.mark.parametrize("case", FOUND)
def test_a_function_is_called(case, functions):
    function, text, attributes, nodes = FOUND[case]
    proto = model(text, 23, **WEIGHTS)
    output = optimized(proto, *samples(proto), fuse=functions(function))
    assert ops(output) == nodes.split()
    (call,) = (node for node in output.graph.node if node.op_type == "F")
    given = {one.name: onnx.helper.get_attribute_value(one) for one in call.attribute}
    assert given == pytest.approx(attributes)


@pytest.mark.parametrize("case", MISSED)
def test_a_near_miss_is_not_called(case, functions):
    function, text = MISSED[case]
    proto = model(text, 23, **WEIGHTS)
    result = egopt.optimize(proto, fuse=functions(function))
    assert result.report["calls"] == {"my.ops.F": 0}
    assert result.output == egopt.optimize(proto).output


def test_a_gemm_is_called_on_rows_only(functions):
    proto = model(X + "{ p = MatMul(x, a)  s = Add(p, gain)  y = Relu(s) }", 13, 7, **WEIGHTS)
    output = optimized(proto, *samples(proto), fuse=functions(LINEAR))
    assert ops(output) == ["Reshape", "F", "Reshape"]


@pytest.mark.parametrize(
    ("rule", "function", "text"),
    [
        ("regroup-factors", SWIGLU, "s = Sigmoid(x)  t = Mul(z, x)  y = Mul(t, s)"),
        ("regroup-gain", "a = Mul(x, w)  y = Mul(a, z)", "t = Mul(x, z)  y = Mul(t, gain)"),
        ("regroup-quotient", "a = Mul(x, w)  y = Div(a, z)", "t = Div(x, z)  y = Mul(t, gain)"),
        (
            "regroup-terms",
            "a = Add(x, w)  s = Sin(z)  y = Add(a, s)",
            "s = Sin(z)  t = Add(x, s)  y = Add(t, gain)",
        ),
    ],
)
def test_regrouping_needs_rounding(rule, function, text, functions):
    path = functions(function if "=>" in function else f"F (x, z, w) => (y) {{ {function} }}")
    proto = model(XZ + f"{{ {text} }}", **WEIGHTS)
    result = egopt.optimize(proto, fuse=path)
    assert result.report["calls"] == {"my.ops.F": 1} and rule in result.report["matches"]
    assert rule not in egopt.optimize(proto, fuse=path, math="exact").report["matches"]


@pytest.mark.parametrize(
    ("rule", "plain", "spelled"),
    [
        (
            "defaults-of-conv",
            "Conv(x, w)",
            "Conv<kernel_shape = [1, 1], strides = [STEP, 1]>(x, w)",
        ),
        (
            "defaults-of-pool",
            "MaxPool<kernel_shape = [2, 2]>(x)",
            "MaxPool<kernel_shape = [2, 2], pads = [0, 0, 0, 0], strides = [STEP, 1]>(x)",
        ),
    ],
)
@pytest.mark.parametrize(("step", "calls"), [("1", 1), ("2", 0)])
def test_default_attributes_may_be_written_out(rule, plain, spelled, step, calls, functions):
    for ours, theirs in permutations([plain, spelled.replace("STEP", step)]):
        inputs = "x, w" if "w" in ours.partition("(")[2] else "x"
        path = functions(f"F ({inputs}) => (y) {{ c = {ours}  y = Relu(c) }}")
        text = f"(float[N,2,6,6] x) => (float[N,2,?,?] y) {{ c = {theirs}  y = Relu(c) }}"
        result = egopt.optimize(model(text, w=noise(2, 2, 1, 1)), fuse=path, check=True)
        assert result.report["calls"] == {"my.ops.F": calls} and rule in result.report["matches"]


def test_no_call_is_made_again_for_a_later_constant_or_view(functions):
    path = functions("F (a, b, w, k) => (y) { s = Add(a, b)  y = LayerNormalization(s, w, k) }")
    text = """(float[N,3,4] x, float[N,3,4] z) => (float[N,3,4] y, float[3,N,4] t) {
        s = Add(x, z)  n = LayerNormalization(s, gain, shift)  t = Transpose<perm = [1, 0, 2]>(n)
        p = MatMul(n, a)  q = Add(p, gain)  r = Add(n, q)
        y = LayerNormalization(r, gain, shift) }"""
    result = egopt.optimize(model(text, shift=noise(4, seed=3), **WEIGHTS), fuse=path, check=True)
    assert result.report["calls"] == {"my.ops.F": 2}
    assert "LayerNormalization" not in ops(result.output)


def test_calls_are_made_in_bodies_and_count_as_ops_of_a_device(functions, tmp_path):
    text = """(bool c, float[N,4] x) => (float[N,4] y) {
        y = If(c) <then_branch = a () => (float[N,4] t) { s = Sigmoid(x)  t = Mul(x, s) },
                   else_branch = b () => (float[N,4] e) { e = Relu(x) }> }"""
    (target := tmp_path / "device.toml").write_text('ops = ["If", "Relu"]\nmax_rank = 2')
    feed = {"c": np.array(True), "x": noise(2, 4)}
    output = optimized(model(text), feed, fuse=functions(SWISH), target=target)
    assert "F" in [node.op_type for node in all_nodes(output)]


def test_the_summary_counts_calls_and_says_if_there_are_none(functions, tmp_path, capsys):
    path = functions(SWIGLU + HEAD + GELU.replace("F (", "G ("))
    source = saved(model(FOUND["operands swapped"][1]), tmp_path / "in.onnx")
    with pytest.raises(SystemExit) as end:
        main(["optimize", str(source), "--fuse", str(path), "--check"])
    shown = capsys.readouterr().out
    assert not end.value.code
    assert "Fused 1 call of my.ops.F." in shown and "Fused no call of my.ops.G" in shown


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("F (x, z) => (y) { y = Relu(x) }", 'no output depends on the elements of its input "z"'),
        ("F (x) => (y) { y = Shape(x) }", 'it does not compute its output "y"'),
        ("F (x) => (y) { y = Relu(z) }", "the function F is not valid ONNX"),
        ("F (x) => (y) { y = Rulu(x) }", "the function F is not valid ONNX"),
        ("F (x) => (y) { y = my.ops.F(x) }", "the function F calls itself"),
        ("F (x) => (y) { y = Mish(x) }", "its Mish node needs --opset 18"),
        (
            "F (x) => (y) { y = If(x) <then_branch = a () => (t) { t = Not(x) },"
            "else_branch = b () => (e) { e = Not(x) }> }",
            "its If node has a body",
        ),
    ],
)
def test_a_function_that_cannot_be_looked_for_is_refused(text, message, functions):
    with pytest.raises(egopt.EgoptError, match=f"plugin.onnxtxt: .*{message}"):
        egopt.optimize(model(X + "{ y = Relu(x) }", 17), fuse=functions(text))


def test_a_rule_makes_an_op_of_any_domain():
    rule = '(rewrite (Relu (LeakyRelu x k)) (my.ops.Act x :slope k :mode "up" :pads (vec-of 1 2)))'
    proto = model(X + "{ a = LeakyRelu<alpha = 0.5>(x)  y = Relu(a) }")
    output = optimized(proto, rules=rule, costs={"my.ops.Act": 1})
    (node,) = output.graph.node
    assert (node.domain, node.op_type, node.input) == ("my.ops", "Act", ["x"])
    assert list(map(onnx.helper.get_attribute_value, node.attribute)) == [0.5, b"up", [1, 2]]


@pytest.mark.parametrize(
    ("attributes", "nodes"),
    [
        ("k = 0.5, mode = 1", "LeakyRelu"),
        ("k = 0.5, mode = 2", "A Neg"),
        ("k = 0.5", "A Neg"),
        ("k = 0.5, mode = 1, other = 1", "A Neg"),
    ],
)
def test_a_rule_matches_a_custom_op_with_just_its_attributes(attributes, nodes):
    rule = "(rewrite (Neg (custom.A x :k k :mode 1)) (LeakyRelu x k))"
    proto = model(X + f"{{ a = custom.A<{attributes}>(x)  y = Neg(a) }}")
    assert ops(optimized(proto, rules=rule)) == nodes.split()


def test_a_rule_replaces_one_custom_op_by_another_with_two_results():
    rule = """(rule ((= p (custom.A x)) (= q (custom.B x)))
                    ((let both (custom.Both x :outputs 2))
                     (union p (Get both 0)) (union q (Get both 1))))"""
    proto = model("(float[4] x) => (float[4] p, float[4] q) { p = custom.A(x)  q = custom.B(x) }")
    (node,) = optimized(proto, rules=rule).graph.node
    assert (node.op_type, node.output) == ("Both", ["p", "q"])


@pytest.mark.parametrize(("opset", "op"), [(9, "EyeLike"), (8, "LRN")])
def test_a_rule_names_a_standard_op_outside_the_table(opset, op):
    """The rule is not true. It reads a default, and makes an op that opset 8 lacks."""
    rule = "(rewrite (LRN x :size n :beta b) (EyeLike x :k n) :when ((= b 0.75)))"
    proto = model("(float[2,2] x) => (float[2,2] y) { y = LRN<size = 3>(x) }", opset)
    (node,) = optimized(proto, rules=rule, costs={"EyeLike": 0}).graph.node
    assert (node.op_type, node.attribute[0].i) == (op, 3)


@pytest.mark.parametrize(
    ("term", "message"),
    [("(my.Op x :k)", r"must be \(my.Op operand"), ("(EyeLike x :beta 1.0)", "attribute: beta")],
)
def test_a_misspelled_foreign_term_names_its_rule(term, message):
    with pytest.raises(egopt.EgoptError, match=f"rules:1: .*{message}"):
        egopt.optimize(model(X + "{ y = Relu(x) }"), rules=f"(rewrite (Relu x) {term})")
