"""Steps for `random_onnx.Builder` that write whole layers, with near misses among them."""

import numpy as np
from random_onnx import require
from random_steps import END, sliced

FLOAT32 = np.dtype(np.float32)


def _suited(g, x, shape, wanted):
    """`x`, if it is of floats and has the rank of `shape` and a fixed extent at `wanted`."""
    if x.dtype.kind == "f" and x.rank == len(shape) and x.extents[wanted] and x.is_filled:
        return x
    return g.input(shape, g.dtype if g.dtype.kind == "f" else FLOAT32)


def picture(g, x, count=None):
    count = count or (x.rank - 2 if x.rank in (3, 4) else g.pick([1, 2, 2]))
    sides = [g.pick(["M", "M", 4, 5, 6]) for _ in range(count)]
    return _suited(g, x, [g.pick(["N", 1, 2]), g.pick([1, 2, 4]), *sides], 1)


def tokens(g, x):
    return _suited(g, x, [g.pick(["N", "N", 1, 2]), g.pick(["M", "M", 1, 3]), g.pick([4, 8])], -1)


def weights(g, x, *shape):
    """Small enough for several layers in a row to stay near 1."""
    return g.const(g.rng.normal(size=shape) * 0.4, x.dtype)


def number(g, x, value):
    return g.const(value, x.dtype)


def affine(g, x, axis=None):
    axis = g.pick([1, 1, -1]) if axis is None else axis
    require(x.rank > 1 and x.extents[axis] and x.dtype.kind == "f")
    shape = [x.extents[axis], *[1] * (x.rank - 1 - axis % x.rank)]
    for op in g.random.sample(["Mul", "Add", "Sub", "Div"], g.pick([1, 2])):
        term = g.const(g.rng.uniform(0.5, 2, g.pick([shape, shape, []])), x.dtype)
        x = g.node(op, x, term, rounds=True)
    return x


def _conv(g, x, made, kernel, group=1, **attrs):
    w = weights(g, x, made, x.extents[1] // group, *kernel)
    bias = weights(g, x, made) if g.chance() else None
    return g.node("Conv", x, w, bias, group=group, rounds=True, **attrs)


def _batch_norm(g, x):
    terms = [g.const(g.rng.uniform(0.5, 2, x.extents[1]), x.dtype) for _ in range(4)]
    return g.node("BatchNormalization", x, *terms, rounds=True)


def convolution(g, x):
    x = picture(g, x)
    channels, count = x.extents[1], x.rank - 2
    if g.chance(0.35):
        return _conv(g, x, g.pick([1, 2, 4]), [1] * count)
    group, kernel = g.pick([1, 1, channels]), g.random.choices([1, 2, 3], k=count)
    made, attrs = group * g.pick([1, 2]), {"strides": g.random.choices([1, 1, 2], k=count)}
    if g.chance(0.3):
        attrs["auto_pad"] = g.pick(["SAME_UPPER", "SAME_LOWER", "VALID"])
    else:
        attrs["pads"] = g.random.choices([0, 1, 2], k=2 * count)
        attrs["dilations"] = g.random.choices([1, 1, 2], k=count)
    if g.chance(0.25):
        w, bias = weights(g, x, channels, made // group, *kernel), weights(g, x, made)
        y = g.node("ConvTranspose", x, w, g.pick([bias, None]), group=group, rounds=True, **attrs)
    else:
        y = _conv(g, x, made, kernel, group, **attrs)
    return _batch_norm(g, y) if g.chance(0.3) else y


def branches(g, x):
    """Convs side by side, and perhaps the input itself, added up."""
    x = picture(g, x)
    channels, count = x.extents[1], x.rank - 2
    group, stride, parts = g.pick([1, 1, channels]), g.pick([1, 1, 1, 2]), []
    for _ in range(g.pick([1, 2, 2])):
        kernel, step = g.random.choices([1, 2, 3], k=count), g.pick([1, 1, 2])
        before = [g.pick([(n - 1) // 2, (n - 1) // 2, n - 1]) * step for n in kernel]
        after = [(n - 1) * step - pad for n, pad in zip(kernel, before)]
        attrs = {"pads": before + after, "dilations": [step] * count, "strides": [stride] * count}
        parts.append(_conv(g, x, channels, kernel, group, **attrs))
    if g.chance(0.3):
        early, sides = g.chance(), [1] * 2 * count
        z = _conv(g, x, channels, [1] * count, pads=sides) if early else x
        attrs = {"pads": [int(not early)] * 2 * count, "strides": [stride] * count}
        if g.chance():
            parts.append(_conv(g, z, channels, [3] * count, **attrs))
        else:
            attrs |= {"kernel_shape": [3] * count, "count_include_pad": g.pick([0, 1, 1])}
            parts.append(g.node("AveragePool", z, rounds=True, **attrs))
    parts += [x] * (stride == 1 and g.chance())
    y, *others = (_batch_norm(g, part) if g.chance(0.4) else part for part in parts)
    for other in others:
        y = g.node("Add", y, other, rounds=True)
    return y


def pool(g, x):
    x = picture(g, x)
    count = x.rank - 2
    if g.chance(0.15):
        return g.node(g.pick(["GlobalAveragePool", "GlobalMaxPool"]), x, rounds=True)
    op, size = g.pick(["MaxPool", "AveragePool"]), g.pick([2, 2, 3])
    if g.chance():
        x = g.node("Relu", x) if g.chance() else x
        amounts = [g.pick([0, 1, 2]) * (axis > 1) for axis in [*range(x.rank)] * 2]
        x = g.node("Pad", x, g.const(amounts), number(g, x, g.pick([0, 0, -np.inf, 1])))
    attrs = {"kernel_shape": [size] * count, "strides": [g.pick([1, 2, 2, 3])] * count}
    attrs |= g.pick([{}, {"pads": [1] * 2 * count}, {"auto_pad": "SAME_UPPER"}, {"ceil_mode": 1}])
    attrs |= {"count_include_pad": g.pick([0, 1])} if op == "AveragePool" else {}
    y = g.node(op, x, rounds=True, **attrs)
    require(all((array > -1e3).all() for array in y.arrays))
    return y


def resize(g, x):
    x = picture(g, x)
    factors = [1, 1, *(g.pick([2, 2, 3, 1, 0.5, 1.5]) for _ in range(x.rank - 2))]
    mode, none = g.pick(["nearest", "nearest", "linear", "cubic"]), g.const([], FLOAT32)
    modes = ["asymmetric", "half_pixel", "align_corners", "pytorch_half_pixel"]
    attrs = {"mode": mode, "coordinate_transformation_mode": g.pick(modes)}
    attrs |= {"nearest_mode": "floor"} if g.chance() else {}
    operands = [none, g.const(factors, FLOAT32)]
    if g.chance():
        sides = g.node("Mul", g.node("Shape", x), g.const(np.ceil(factors)))
        operands = [none, none, sides] if g.opset < 13 else [None, None, sides]
    y = g.node("Resize", x, *operands, rounds=mode != "nearest", **attrs)
    if g.chance(0.3):
        y = g.node("Concat", *g.random.sample([y, g.node("Abs", y)], 2), axis=1)
    return _conv(g, y, 2, [1] * (x.rank - 2)) if g.chance(0.4) else y


def repeated(g, x, axis, times):
    wide = g.with_axes("Unsqueeze", x, [axis + 1], 13)
    wide = g.node("Expand", wide, g.const([times if at == axis + 1 else 1 for at in range(5)]))
    parts = [g.extent(x, at) if dim is None else dim for at, dim in enumerate(x.extents)]
    parts[axis] = x.extents[axis] * times if x.extents[axis] else -1
    return g.node("Reshape", wide, g.vector(parts))


def blocks(g, x):
    """Places become channels, or each is repeated."""
    x, how = picture(g, x, 2), g.pick(["space", "phases", "phases", "step", "repeat"])
    if how == "repeat":
        return repeated(g, repeated(g, x, 2, 2), 3, g.pick([2, 3]))
    if how == "space":
        y = g.node("SpaceToDepth", x, blocksize=2)
    elif how == "step":
        y = sliced(g, x, g.pick([2, 3]), g.pick([0, 0, 1]), END, 2)
    else:
        parts = [sliced(g, x, 3, start, END, 2) for start in (0, 1)]
        if g.chance():
            parts = [sliced(g, part, 2, start, END, 2) for part in parts for start in (0, 1)]
        y = g.node("Concat", *g.random.sample(parts, len(parts)), axis=1)
    size = g.pick([1, 1, 2, 3])
    return _conv(g, y, 2, [size] * 2, pads=[g.pick([0, size // 2])] * 4)


def linear(g, x, width):
    y = g.node("MatMul", x, weights(g, x, x.extents[-1], width), rounds=True)
    return g.node("Add", y, weights(g, x, width), rounds=True) if g.chance() else y


def adapter(g, x):
    x = tokens(g, x)
    width = x.extents[-1]
    side = linear(g, linear(g, x, g.pick([1, 2])), width)
    side = g.node("Mul", side, number(g, x, 0.3), rounds=True) if g.chance() else side
    return g.node("Add", linear(g, x, width), side, rounds=True)


def _mean(g, x, axes):
    return g.with_axes("ReduceMean", x, axes, 18, rounds=True)


def norm(g, x):
    if g.chance(0.3):
        x = picture(g, x)
        groups = g.pick([1, 2, x.extents[1]])
        y = g.node("Reshape", x, g.const([0, groups, -1])) if g.chance() else x
        terms = [weights(g, x, y.extents[1]) for _ in range(2)]
        # With few elements to a group, the last bits decide what is left of them.
        y = g.node("InstanceNormalization", y, *terms, epsilon=0.25, rounds=True)
        return affine(g, g.node("Reshape", y, g.node("Shape", x)), 1)
    x = g.pick([tokens, tokens, picture])(g, x)
    axes = g.pick([[x.rank - 1], [-1], [1], list(range(2, x.rank))])
    y = g.node("Sub", x, _mean(g, x, axes), rounds=True) if g.chance() else x
    square = g.node("Pow", y, number(g, x, 2)) if g.chance() else g.node("Mul", y, y)
    root = g.node("Sqrt", g.node("Add", _mean(g, square, axes), number(g, x, 0.25)))
    y = g.node("Div", y, root, rounds=True)
    return affine(g, y, g.pick([-1, -1, 1])) if g.chance(0.8) else y


def activation(g, x):
    require(x.dtype.kind == "f")
    if g.chance():
        inner = g.node("Div", x, number(g, x, g.pick([2**0.5, 2**0.5, 1.4])))
        gate = g.node("Add", g.node("Erf", inner), number(g, x, 1))
        return g.node("Mul", g.node("Mul", x, gate), number(g, x, 0.5), rounds=True)
    if g.chance():
        return g.node("Log", g.node("Softmax", g.node("Tanh", x), axis=g.axis(x)), rounds=True)
    shifted = g.node("Add", x, number(g, x, 3))
    gate = g.node("Clip", shifted, number(g, x, 0), number(g, x, g.pick([6, 6, 5])))
    return g.node("Div", g.node("Mul", x, gate), number(g, x, 6), rounds=True)


def single(g, x):
    """One op that stands for several, on up to six axes."""
    require(x.dtype.kind == "f" and x.is_filled)
    while x.rank < 6 and g.chance(0.3):
        x = g.with_axes("Unsqueeze", x, [axis := g.axis(x, 1)], 13)
        x = g.node("Concat", x, g.node("Abs", x), axis=axis)
    axis = g.axis(x)
    how = g.pick(["plain", "plain", "power", "slope", "norm", "sum", "sum", "blocks"])
    if how == "plain":
        op = g.pick(["Gelu", "Sigmoid", "Softplus", "Mish", "HardSwish", "Selu", "Reciprocal"])
        x = g.node("Exp", x, rounds=True) if op == "Reciprocal" else x
        attrs = {"approximate": g.pick(["none", "tanh"])} if op == "Gelu" else {}
        return g.node(op, x, rounds=True, **attrs)
    if how == "power":
        base = g.node("Add", g.node("Abs", x), number(g, x, 0.5))
        return g.node("Pow", base, number(g, x, g.pick([4, 5, -1, -2, 0.5, -0.5])), rounds=True)
    if how == "slope":
        return g.node("PRelu", x, g.partner(x), rounds=True)
    if how == "norm":
        require(None not in x.extents[axis:])
        op, count = g.pick([("LayerNormalization", g.pick([1, 2])), ("RMSNormalization", 1)])
        terms = [weights(g, x, *x.extents[axis:]) for _ in range(count)]
        y = g.node(op, x, *terms, axis=axis, epsilon=0.25, rounds=True)
        return affine(g, y, g.pick([-1, axis])) if g.chance() else y
    if how == "sum":
        op = g.pick(["Mean", "Max", "L1", "L2", "SumSquare", "LogSumExp"])
        axes = sorted({axis % x.rank, g.axis(x) % x.rank})
        return g.with_axes(f"Reduce{op}", x, axes, 18, keepdims=g.pick([0, 1]), rounds=True)
    return g.node("DepthToSpace", picture(g, x, 2), blocksize=2, mode=g.pick(["DCR", "CRD"]))


def padded(g, x):
    """A Pad before a Conv or a pool, perhaps in another layout."""
    x = picture(g, x)
    order = g.pick([None, None, [0, *range(2, x.rank), 1]])
    spatial = range(1, x.rank - 1) if order else range(2, x.rank)
    x = g.node("Transpose", x, perm=order) if order else x
    for _ in range(g.pick([1, 1, 2])):
        amounts = [g.pick([0, 1, 1, 2, -1]) * (axis in spatial) for axis in [*range(x.rank)] * 2]
        x = g.node("Pad", x, g.const(amounts), g.pick([None, number(g, x, g.pick([0, 0, 1]))]))
    x = g.node("Transpose", x, perm=np.argsort(order).tolist()) if order else x
    require(x.is_filled)
    return g.pick([convolution, convolution, pool])(g, x)


def _heads(g, x, heads, width):
    y = linear(g, x, heads * width)
    target = g.vector([g.extent(x, 0), g.extent(x, 1), g.pick([heads, -1]), width])
    y = g.node("Reshape", y, g.pick([target, g.const([0, 0, heads, width])]))
    return g.node("Transpose", y, perm=[0, 2, 1, 3])


def _rotated(g, x, tables):
    half = x.extents[-1] // 2
    low, high = sliced(g, x, 3, 0, half), sliced(g, x, 3, half, END)
    turned = g.node("Concat", g.node("Neg", high), low, axis=3)
    terms = (g.node("Mul", *pair) for pair in zip((x, turned), tables))
    return g.node("Add", *terms, rounds=True)


def _masked(g, scores, q, k):
    ranges = [
        g.node("Range", g.const(0), g.with_axes("Squeeze", g.extent(x, 2), [0], 13), g.const(1))
        for x in (q, k)
    ]
    hides = g.node("Less", g.with_axes("Unsqueeze", ranges[0], [1], 13), ranges[1])
    how = g.pick(["added", "added", "chosen", "bias"])
    if how == "bias":
        shape = [g.pick([dim or 1, 1]) for dim in scores.extents][g.pick([0, 0, 1, 2]) :]
        return g.node("Add", scores, g.input(shape, q.dtype))
    far = number(g, q, g.pick([-np.inf, np.finfo(q.dtype).min]))
    if how == "chosen":
        return g.node("Where", hides, far, scores)
    return g.node("Add", scores, g.node("Where", hides, far, number(g, q, 0)))


def attention(g, x):
    x = tokens(g, x)
    require(x.is_filled)  # The fused kernel refuses an empty batch.
    shared, group, width = g.pick([1, 2]), g.pick([1, 1, 2, 3]), g.pick([2, 4])
    batch = x.extents[0] or "N"
    source = x if g.chance(0.7) else g.input([batch, g.pick([6, "M"]), 4], x.dtype)
    require(source.is_filled)
    q, k, v = (_heads(g, y, n, width) for y, n in [(x, shared * group), *[(source, shared)] * 2])
    if source is x and g.chance(0.3):
        angles = g.input([batch, 1, x.extents[1] or "M", width // 2], x.dtype)
        twice = g.node("Concat", angles, angles, axis=3)
        tables = [g.node(op, twice) for op in ("Cos", "Sin")]
        q, k = _rotated(g, q, tables), _rotated(g, k, tables)
    if g.chance(0.4):
        past = [batch, shared, g.pick([2, "N", "M"]), width]
        k, v = (g.node("Concat", g.input(past, x.dtype), new, axis=2) for new in (k, v))
        g.values += [k, v]
    if group > 1:
        k, v = repeated(g, k, 1, group), repeated(g, v, 1, group)
    scores = g.node("MatMul", q, g.node("Transpose", k, perm=[0, 1, 3, 2]), rounds=True)
    scores = g.node(g.pick(["Mul", "Div"]), scores, number(g, x, g.pick([0.5, 1.5, -1])))
    p = g.node("Softmax", _masked(g, scores, q, k) if g.chance(0.6) else scores, axis=3)
    if g.chance(0.2):
        p = g.node("Where", g.node("IsNaN", p), number(g, x, 0), p)
    y = g.node("Transpose", g.node("MatMul", p, v, rounds=True), perm=[0, 2, 1, 3])
    return g.node("Reshape", y, g.const([0, 0, shared * group * width]))


def recurrent(g, x):
    x = tokens(g, x)
    require(x.is_filled)
    op, gates = g.pick([("LSTM", 4), ("GRU", 3), ("RNN", 1)])
    direction = g.pick(["forward", "reverse", "bidirectional"])
    ways = 1 + (direction == "bidirectional")
    matrices = [weights(g, x, ways, gates * 2, n) for n in (x.extents[2], 2)]
    bias = g.weights([ways, gates * 4], x.dtype) if g.chance() else None
    state = g.node("Expand", number(g, x, g.pick([0, 0, 1])), g.vector([ways, g.extent(x, 1), 2]))
    steps = g.pick([g.extent(x, 0), g.const([1])])
    lengths = g.node("Cast", g.node("Expand", steps, g.extent(x, 1)), to=6) if g.chance() else None
    attrs = {"hidden_size": 2, "direction": direction, "rounds": True}
    y = g.node(op, x, *matrices, bias, lengths, g.pick([state, None]), **attrs)
    return g.node("Gather", y, g.const(g.pick([0, -1]))) if g.chance() else y


def quantized(g, x):
    require(x.dtype == FLOAT32 and not x.rounded and x.is_filled)
    if x.rank > 1 and x.extents[-1] and g.chance(0.3):
        q, scale, zero = g.results("DynamicQuantizeLinear", x, parts=3)
        w = g.weights([x.extents[-1], 2], np.dtype(np.uint8))
        product = g.node("Cast", g.node("MatMulInteger", q, w, zero), to=1)
        return g.node("Mul", product, scale, rounds=True)
    axis = g.axis(x)
    shape = [x.extents[axis]] if x.extents[axis] and g.opset >= 13 and g.chance() else []
    terms = g.const(g.rng.uniform(0.05, 0.2, shape), FLOAT32), g.weights(shape, np.dtype("int8"))
    for op in ("QuantizeLinear", "DequantizeLinear") * g.pick([1, 2]):
        x = g.node(op, x, *terms, **({"axis": axis} if shape else {}))
    return x


LAYERS = [affine, affine, convolution, convolution, branches, pool, resize, blocks, adapter, norm]
LAYERS += [activation, attention, attention, recurrent, quantized, single, single, padded]
