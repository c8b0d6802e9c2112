"""Models on which a rewrite that looks right is wrong. Each has inputs that would show it."""

from contextlib import nullcontext

import numpy as np
import pytest
from onnx.helper import np_dtype_to_tensor_dtype
from onnx_models import model, noise, optimized, outputs
from scrambling import scrambled_prices
from tensor_runs import difference

INF, NAN = np.inf, np.nan
NUMBERS = {"zero": 0, "one": 1, "two": 2, "five": 5, "tiny": 1e-12, "vast": 1e30, "magic": 3 << 22}
VECTORS = {"i0": [0], "i1": [1], "i2": [2], "back": [-1], "first": [-(2**63)], "flat": [0, -1]}
WEIGHTS = {name: np.float32(value) for name, value in NUMBERS.items()}
WEIGHTS |= {name: np.int64(value) for name, value in VECTORS.items()}
WEIGHTS |= {"w": noise(3, 3), "kernel": noise(3, 3, 1, 1), "row": noise(3)}
PICTURE, SQUARE = noise(1, 3, 3, 3), noise(3, 3, seed=1)

# Each is the nodes that make y from x, and the value of x, whose first axis is dynamic.
TRAPS = {
    "an epsilon is no zero": ("s = Add(x, tiny)  y = Log(s)", [0.0, 1]),
    "zero times infinity": ("y = Mul(zero, x)", [INF, NAN, 2]),
    "infinity minus itself": ("y = Sub(x, x)", [INF, 1]),
    "zero over itself": ("y = Div(x, x)", [0.0, 3]),
    "a left operand is no identity": ("a = Sub(zero, x)  b = Div(one, a)  y = Pow(one, b)", [4.0]),
    "ones stretch": ("o = Div(w, w)  p = Mul(x, o)  y = ReduceSum(p)", [2.0]),
    "integers truncate": ("h = Div(x, i2)  y = Mul(h, i2)", [3, -3]),
    "extents truncate": ("n = Shape(x)  d = Sub(i0, n)  y = Div(d, i2)", [1, 1, 1]),
    "factors overflow together": ("a = Mul(x, vast)  y = Mul(a, vast)", [1e-35]),
    "a large constant rounds": ("a = Add(x, magic)  y = Sub(a, magic)", [0.3, 1.7]),
    "a cast truncates": ("i = Cast<to = 7>(x)  y = Cast<to = 1>(i)", [1.9, -0.5]),
    "a cast wraps": ("i = Cast<to = 2>(x)  y = Cast<to = 7>(i)", [300, -1]),
    "clips that do not meet": ("a = Clip(x, zero, one)  y = Clip(a, two, five)", [-1.0, 3, 9]),
    "tanh makes ties": ("t = Tanh(x)  y = ArgMax(t)", [20.0, 30]),
    "softmax across": ("p = Softmax<axis = 0>(x)  y = ArgMax<axis = 1>(p)", [[1.0, 5], [0, 9]]),
    "a masked row": ("p = Softmax(x)  n = IsNaN(p)  y = Where(n, zero, p)", [[-INF, -INF]]),
    "no gelu": (
        "h = Div(x, two)  e = Erf(h)  g = Add(e, one)  p = Mul(x, g)  y = Div(p, two)",
        [1.0],
    ),
    "a zero copies": ("a = Unsqueeze(x, i0)  y = Reshape(a, flat)", SQUARE),
    "a flag of 2 is not set": ("r = ReduceSum<keepdims = 2>(x, i1)  y = Shape(r)", PICTURE),
    "nor for inference": (
        "t = Constant<value_ints = [0, 9]>()  r = Reshape<allowzero = 2>(x, t)  y = Shape(r)",
        PICTURE[0, None, 0],
    ),
    "an empty batch": (
        "n = Shape<end = 1>(x)  t = Concat<axis = 0>(n, i2, i2)  y = Reshape(x, t)",
        np.zeros((0, 4)),
    ),
    "a reversal": ("r = Slice(x, back, first, i0, back)  y = Slice(r, i0, i2)", [1.0, 2, 3]),
    "axes from the back": ("a = Unsqueeze(x, back)  t = Neg(i2)  y = Unsqueeze(a, t)", SQUARE),
    "a scatter that adds": (
        'i = Unsqueeze(i0, i0)  u = Neg(x)  y = ScatterND<reduction = "add">(x, i, u)',
        [[1.0, 2]],
    ),
    "a shared kernel": (
        "a = Conv(x, kernel)  b = Mul(a, two)  r = Relu(x)  c = Conv(r, kernel)  y = Sub(b, c)",
        PICTURE,
    ),
    "a slope that stretches": ("p = PRelu(x, row)  y = Shape(p)", [[1.0], [-2]]),
    "pads beside auto_pad": (
        'p = AveragePool<kernel_shape = [2], auto_pad = "VALID", pads = [1, 1]>(x)  y = Shape(p)',
        [[[1.0, 2, 3]]],
    ),
    "a constant with pads beside auto_pad": (
        "c = Constant<value = float[1,1,3] {1, 3, 2}>()"
        '  y = MaxPool<kernel_shape = [2], auto_pad = "VALID", pads = [1, 1]>(c)',
        [[[1.0, 2, 3]]],
    ),
    "a row is no bias": ("c = Conv(x, kernel)  y = Add(c, row)", PICTURE),
    "zeros beat negatives": (
        "p = Constant<value_ints = [0, 0, 1, 0, 0, 1]>()  a = Pad(x, p)"
        "  y = MaxPool<kernel_shape = [2]>(a)",
        [[[-1.0, -2]]],
    ),
    "a pad that crops": (
        "p = Constant<value_ints = [0, 0, -1, 0, 0, 0, 0, 1]>()  a = Pad(x, p)"
        "  y = Conv(a, kernel)",
        PICTURE,
    ),
    "a transpose that does nothing": ("t = Transpose<perm = [0, 1]>(x)  y = Gemm(t, w)", SQUARE),
    "a bias that stretches": ("p = MatMul(x, w)  y = Add(p, w)", SQUARE[:1]),
    "no gemm of integers": ("p = MatMul(x, x)  y = Add(p, x)", [[1, 2], [3, 4]]),
    "two draws": (
        "a = RandomNormalLike(x)  b = RandomNormalLike(x)  y = Equal(a, b)",
        [1.0, 1],
    ),
    "an output that is the input": ("n = Neg(x)  y = Neg(n)", [1.0]),
    "read only in a branch": (
        "a = Identity(x)  b = Abs(x)  s = ReduceSum<keepdims = 0>(x)  c = Less(s, zero)  y = If(c)"
        " <then_branch = t () => (p) { p = Mul(a, b) }, else_branch = e () => (q) { q = Neg(b) }>",
        [-2.0, 1],
    ),
    "a loop of constants reads x": (
        "y = Loop(i2, , zero) <body = b (int64 i, bool c, float[] s) => (d, t)"
        " { d = Identity(c)  t = Add(s, x) }>",
        [1.0, 2],
    ),
    "quantizing rounds": ("q = QuantizeLinear(x, two)  y = DequantizeLinear(q, two)", [0.9, -7]),
}


def trap(nodes, x):
    x = np.asarray(x)
    x, kind = (x.astype(np.float32), "float") if x.dtype.kind == "f" else (x, "int64")
    weights = {name: value for name, value in WEIGHTS.items() if name in nodes}
    shape = ",".join(["N", *map(str, x.shape[1:])])
    proto = model(f"({kind}[{shape}] x) => (y) {{ {nodes} }}", **weights)
    (y,) = outputs(proto, {"x": x})
    result = proto.graph.output[0].type.tensor_type
    result.elem_type = np_dtype_to_tensor_dtype(y.dtype)
    result.shape.SetInParent()
    for _ in y.shape:
        result.shape.dim.add()
    return proto, x, y


@pytest.mark.parametrize("name", TRAPS)
def test_trap(name):
    proto, x, y = trap(*TRAPS[name])
    for options in ({}, {"math": "exact"}, {"opset": 21}):
        with scrambled_prices(0) if options else nullcontext():
            (got,) = outputs(optimized(proto, **options), {"x": x})
        assert difference(y, got, "math" in options) is None, options


@pytest.mark.parametrize(
    "nodes",
    [
        "d = MatMul(x, steps)  y = MatMul(d, w)",
        "p = MatMul(x, same)  d = Add(p, mean)  y = MatMul(d, w)",
        "d = Conv(x, edge)  y = Conv(d, kernel)",
    ],
)
def test_an_offset_that_cancels_exactly_leaves_no_trace(nodes):
    steps = np.float32([[1, 0, -1], [-1, 1, 0], [0, -1, 1]])
    weights = {"steps": steps, "edge": steps.reshape(3, 3, 1, 1), "mean": np.float32([-2000] * 3)}
    weights |= {"same": np.eye(3, dtype=np.float32), "w": SQUARE, "kernel": WEIGHTS["kernel"]}
    used = {name: value for name, value in weights.items() if name in nodes}
    proto = model(f"(float[N,3,64,3] x) => (float[N,3,64,3] y) {{ {nodes} }}", **used)
    feeds = {"x": noise(2, 3, 64, 3) + np.float32(2000)}
    (want,), (got,) = outputs(proto, feeds), outputs(optimized(proto), feeds)
    assert np.abs(want - got).max() < 1e-5


@pytest.mark.parametrize(
    ("nodes", "x"),
    [("s = Add(x, zero)  y = Reciprocal(s)", [-0.0]), ("e = Exp(w)  y = Mul(e, x)", [1.0])],
)
def test_exact_keeps_the_last_bit(nodes, x):
    proto, x, y = trap(nodes, x)
    assert outputs(optimized(proto, math="exact"), {"x": x})[0].tobytes() == y.tobytes()


@pytest.mark.parametrize(
    "nodes",
    [
        "g = Gather(table, i)  t = Transpose(table)  y = MatMul(g, t)",
        "f = DequantizeLinear(bytes, step)  y = Gather(f, i)",
        "s = Shape(table)  t = Tile(row, s)  y = Gather(t, i)",
    ],
)
def test_no_fold_grows_the_file(nodes):
    weights = {"table": noise(64, 32), "bytes": (noise(64, 64) * 9).astype(np.int8)}
    weights |= {"step": np.float32(0.1), "row": noise(2, 2)}
    used = {name: value for name, value in weights.items() if name in nodes}
    proto = model(f"(int64[N] i) => (float[N,?] y) {{ {nodes} }}", **used)
    assert optimized(proto, {"i": np.arange(3)}).ByteSize() < proto.ByteSize() + 300
