"""Seeded random ONNX graphs. Each node is run as it is added, so only valid ones stay."""

import random
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, helper, numpy_helper
from tensor_runs import random_array, session

# A graph runs at each of these sizes of its dynamic axes.
SIZES = ({"N": 3, "M": 5}, {"N": 1, "M": 4}, {"N": 2, "M": 1}, {"N": 7, "M": 2})
END = 2**63 - 1
TYPES = ("float32",) * 6 + ("float64", "int64", "int32", "int32", "uint8", "bool")
INDICES = (0, 0, 1, 1, 2, 3, 5, -1, -1, -2, -3, -6, END, END, -END, 2**31 - 1)


class Unfit(Exception):
    """A step does not apply to the values that it drew."""


@dataclass
class Value:
    name: str
    arrays: list  # One for each of SIZES.
    # Rules may round it differently, so no step jumps on it.
    rounded: bool = False

    @property
    def dtype(self):
        return self.arrays[0].dtype

    @property
    def rank(self):
        return self.arrays[0].ndim

    @property
    def extents(self):
        """None stands for an extent that changes with the sizes."""
        columns = zip(*(array.shape for array in self.arrays))
        return [column[0] if len(set(column)) == 1 else None for column in columns]


def model_of(nodes, inputs, outputs, constants, opset) -> ModelProto:
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph(nodes, "random", inputs, results, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def declared(name, dtype, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


class Builder:
    def __init__(self, seed: int, exact: bool):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.pick, self.exact = self.random.choice, exact
        self.opset = self.pick([7, 9, 10, 11, 12, 13, 13, 14, 15, 17, 18, 18, 20, 21, 23, 23])
        self.nodes, self.inputs, self.constants, self.values = [], [], [], []
        self.dtype = np.dtype(self.pick(TYPES))

    def model(self) -> ModelProto:
        for _ in range(self.pick([1, 2])):
            rank = self.pick([1, 2, 2, 3, 3, 4])
            self.values.append(
                self.input([self.pick(["N", "M", 1, 2, 3, 4, 6]) for _ in range(rank)])
            )
        # A few kinds of step at a time meet each other more often than all of them do.
        steps = self.random.sample(STEPS, self.pick([2, 3, 5, 8]))
        for _ in range(self.pick([6, 10, 16])):
            x = self.pick([*self.values, *self.values[-1:] * len(self.values)])
            try:
                self.values.append(self.pick(steps)(self, x))
            except Unfit:
                continue
        outputs = [self.values[-1], *self.random.choices(self.values, k=2)]
        outputs.append(self.node("Shape", self.pick(self.values)))
        names = list(dict.fromkeys(value.name for value in outputs))
        return model_of(self.nodes, self.inputs, names, self.constants, self.opset)

    def chance(self, share=0.5):
        return self.random.random() < share

    def input(self, shape, dtype=None):
        name, dtype = f"x{len(self.inputs)}", dtype or self.dtype
        self.inputs.append(declared(name, dtype, shape))
        shapes = [[sizes.get(dim, dim) for dim in shape] for sizes in SIZES]
        return Value(name, [random_array(self.rng, dtype, one) for one in shapes])

    def const(self, value, dtype=np.int64):
        name, array = f"c{len(self.constants)}", np.asarray(value).astype(dtype)
        self.constants.append(numpy_helper.from_array(array, name))
        return Value(name, [array] * len(SIZES))

    def weights(self, shape, dtype):
        if self.chance(0.4):
            return self.const(np.full(shape, self.pick([0.0, -0.0, 1, 1, -1, 2, 3, 0.5])), dtype)
        if dtype.kind == "i":
            return self.const(self.rng.integers(-3, 5, shape), dtype)
        return self.const(random_array(self.rng, dtype, shape), dtype)

    def node(self, op, *operands, parts=1, rounds=False, **attrs):
        outputs = [f"v{len(self.nodes)}_{at}" for at in range(parts)]
        node = helper.make_node(op, [x.name if x else "" for x in operands], outputs, **attrs)
        given = {x.name: x for x in operands if x}
        inputs = [declared(name, x.dtype, [None] * x.rank) for name, x in given.items()]
        try:
            alone = session(model_of([node], inputs, outputs, [], self.opset))
            runs = [
                alone.run(None, {name: x.arrays[at] for name, x in given.items()})
                for at in range(len(SIZES))
            ]
        except Exception as error:  # onnxruntime's errors share no other base.
            raise Unfit from error
        at = self.random.randrange(parts)
        arrays = [run[at] for run in runs]
        if len({array.ndim for array in arrays}) > 1 or max(a.size for a in arrays) > 5000:
            raise Unfit
        if not all(np.abs(a.astype(float)).max(initial=0) < 1e3 for a in arrays):
            raise Unfit
        self.nodes.append(node)
        rounded = rounds or any(x.rounded for x in given.values())
        return Value(
            outputs[at], arrays, rounded and arrays[0].dtype.kind == "f" and not self.exact
        )

    def with_axes(self, op, x, axes, since, **attrs):
        if self.opset < since:
            return self.node(op, x, axes=axes, **attrs)
        return self.node(op, x, self.const(axes), **attrs)

    def axis(self, x, extra=0):
        require(x.rank + extra)
        axis = self.random.randrange(x.rank + extra)
        return axis - x.rank - extra if self.opset >= 11 and self.chance(0.3) else axis

    def partner(self, x, dtype=None):
        """Something that is likely to broadcast with x."""
        dtype = dtype or x.dtype
        known = [y for y in self.values if y.dtype == dtype]
        if known and self.chance(0.4):
            return self.pick(known)
        shape = [
            self.pick([dim or 1, dim or 1, 1]) if dim != 1 else self.pick([1, 1, 2])
            for dim in x.extents
        ]
        shape = ([1, *shape])[self.random.randint(self.chance(0.9), x.rank + 1) :]
        return self.weights(shape, dtype) if self.chance(0.8) else self.input(shape, dtype)

    def extent(self, x, axis):
        """One extent of x as a vector, computed as exporters do."""
        shape = self.node("Shape", x)
        if self.chance():
            return self.node("Gather", shape, self.const([axis]))
        return self.with_axes("Unsqueeze", self.node("Gather", shape, self.const(axis)), [0], 13)

    def amount(self):
        """A vector of one number that follows from the shapes."""
        x = self.pick(self.values)
        value = self.extent(x, self.axis(x))
        for _ in range(self.pick([0, 0, 1, 1, 2])):
            op = self.pick(["Add", "Sub", "Sub", "Mul", "Div", "Mod", "Min", "Max"])
            if op in ("Div", "Mod") or self.chance(0.6):
                value = self.node(op, value, self.const([self.pick([1, 2, 2, 3, -2])]))
            else:
                value = self.node(op, *self.random.sample([value, self.amount()], 2))
        return value

    def vector(self, parts):
        require(parts)
        if all(isinstance(part, int) for part in parts):
            return self.const(parts)
        values = [self.const([part]) if isinstance(part, int) else part for part in parts]
        return self.node("Concat", *values, axis=0)


def require(condition):
    if not condition:
        raise Unfit


def unary(g, x):
    smooth = ["Neg", "Neg", "Abs", "Relu", "Identity", "Tanh", "Sigmoid", "Dropout", "Not"]
    op = g.pick(smooth + ["Floor", "Ceil", "Sign", "IsNaN"] * (not x.rounded))
    return g.node(op, x, rounds=op in ("Tanh", "Sigmoid"))


def binary(g, x):
    ops = (
        ["And", "Or", "Xor"]
        if x.dtype == bool
        else ["Add", "Add", "Sub", "Mul", "Mul", "Max", "Sum"]
    )
    op = g.pick(ops)
    # Which zero Max gives for 0.0 and -0.0 depends on where they stand in the tensor.
    require(not (op == "Max" and g.exact and x.dtype.kind == "f"))
    return g.node(op, *g.random.sample([x, g.partner(x)], 2), rounds=True)


def scale(g, x):
    op, value = g.pick(["Mul", "Div", "Add", "Sub", "Pow"]), g.pick([1, 2, 3])
    value = value if op == "Pow" or x.dtype.kind != "f" else g.pick([value, 0.3, -4])
    return g.node(op, x, g.const(np.full([1] * g.pick([0, 0, 1]), value), x.dtype), rounds=True)


def choice(g, x):
    y = g.partner(x)
    if x.rounded or y.rounded or g.chance():
        test = g.partner(x, np.dtype(bool))
    else:
        test = g.node(g.pick(["Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual"]), x, y)
    # onnxruntime's Where turns -0.0 into 0.0.
    if g.exact and x.dtype.kind == "f":
        return test
    return g.node(
        "Where", g.node("Not", test) if g.chance(0.3) else test, *g.random.sample([x, y], 2)
    )


def cast(g, x):
    to = np.dtype(g.pick([*TYPES, "int8"]))
    require(x.dtype.kind != "f" or to.kind == "f" or not (x.rounded or to.itemsize < 4))
    require(not (x.rounded and to.itemsize > x.dtype.itemsize))
    return g.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(to))


def reshape(g, x):
    # Where a computed extent is 0, Reshape copies another, and egopt takes it as written.
    require(all(array.size for array in x.arrays))
    parts = []
    for axis, dim in enumerate(x.extents):
        if dim in (4, 6) and g.chance(0.4):
            parts += g.random.sample([2, dim // 2], 2)
        elif len(parts) == axis and g.chance(0.3):
            parts.append(0)
        else:
            parts.append(dim if dim and g.chance(0.8) else g.extent(x, axis))
    change, at = g.pick(["merge", "merge", "unit", "shuffle", "rest"]), g.axis(x)
    if change == "unit":
        parts.insert(at, 1)
    elif change == "shuffle":
        g.random.shuffle(parts)
    else:
        at %= len(parts)
        parts[at : at + 1 + (change == "merge")] = [-1]
    attrs = {"allowzero": 1} if g.opset >= 14 and g.chance(0.2) else {}
    return g.node("Reshape", x, g.vector(parts), **attrs)


def view(g, x):
    units = [axis for axis, dim in enumerate(x.extents) if dim == 1]
    if units and g.chance():
        return g.with_axes("Squeeze", x, [g.pick(units)], 13)
    if g.chance(0.3):
        return g.node("Flatten", x, axis=g.axis(x))
    return g.with_axes("Unsqueeze", x, [g.axis(x, 1)], 13)


def transpose(g, x):
    require(x.rank)
    perm = g.random.sample(range(x.rank), x.rank)
    return g.node("Transpose", x, **({"perm": perm} if g.chance(0.9) else {}))


def expand(g, x):
    parts = [g.pick([1, 2, 3, g.amount()]) if dim == 1 else 1 for dim in [1, *x.extents]]
    if g.chance(0.3):
        return g.node("Tile", x, g.vector([g.pick([part, 2]) for part in parts[1:]]))
    return g.node("Expand", x, g.vector(parts[g.pick([0, 1]) :]))


def cut(g, x):
    axis, ends = g.axis(x), [g.pick(INDICES), g.pick(INDICES)]
    # Going backward to the largest integer, ONNX takes nothing and onnxruntime everything.
    step = g.pick([1, 1, 1, 2, 3] + [-1, -2] * (ends[1] < 2**31 - 1))
    if g.opset < 10:
        y = g.node("Slice", x, starts=ends[:1], ends=ends[1:], axes=[axis])
    else:
        bounds = [g.amount() if g.chance(0.25) else g.const([end]) for end in ends]
        y = g.node("Slice", x, *bounds, g.const([axis]), g.const([step]))
    require(any(array.size for array in y.arrays) or g.chance(0.1))
    return y


def split(g, x):
    axis, parts = g.axis(x), g.pick([2, 2, 3])
    if g.opset >= 13 and g.chance():
        rest = g.node("Sub", g.extent(x, axis), g.const([1]))
        return g.node("Split", x, g.vector(g.random.sample([1, rest], 2)), parts=2, axis=axis)
    attrs = {"num_outputs": parts} if g.opset >= 18 else {}
    return g.node("Split", x, parts=parts, axis=axis, **attrs)


def concat(g, x):
    axis = g.axis(x)

    def across(y):
        return [np.delete(array.shape, axis).tolist() for array in y.arrays]

    fitting = [
        y for y in g.values if (y.dtype, y.rank) == (x.dtype, x.rank) and across(y) == across(x)
    ]
    operands = [x, *g.random.choices(fitting, k=g.pick([0, 1, 1, 1, 2]))]
    return g.node("Concat", *g.random.sample(operands, len(operands)), axis=axis)


def gather(g, x):
    axis = g.axis(x)
    if g.chance(0.3):
        limit = g.with_axes("Squeeze", g.pick([g.extent(x, axis), g.amount()]), [0], 13)
        indices = g.node("Range", g.const(g.pick([0, 0, 1, -1])), limit, g.const(g.pick([1, 1, 2])))
    elif g.chance(0.2):
        indices = g.amount()
    else:
        indices = g.const(
            g.pick([0, -1, 1, [0], [0, 1], [1, 0], [-2, -1], [-1, 0], [[0, 1]], [0, 2]])
        )
    return g.node("Gather", x, indices, axis=axis)


def arithmetic(g, x):
    if g.chance():
        return g.node("Cast", g.amount(), to=helper.np_dtype_to_tensor_dtype(g.dtype))
    if g.chance():
        test = g.node(
            g.pick(["Less", "Equal", "Greater"]), g.amount(), g.pick([g.amount(), g.const(2)])
        )
        return g.node("Where", test, g.amount(), g.const([7]))
    ends = [g.with_axes("Squeeze", g.amount(), [0], 13), g.const(g.pick([0, 1, 4]))]
    return g.node("Range", *g.random.sample(ends, 2), g.const(g.pick([1, 2, -1])))


def fill(g, x):
    value = numpy_helper.from_array(np.array([g.pick([0, 1, 2])], x.dtype))
    return g.node("ConstantOfShape", g.node("Shape", x), value=value)


def reduction(g, x):
    if g.chance(0.2):
        return g.node("Softmax", x, axis=g.axis(x), rounds=True)
    op = g.pick(["ReduceSum", "ReduceSum", "ReduceMean", "ReduceMax"])
    require(all(array.size for array in x.arrays))
    axes = sorted({g.axis(x) % x.rank for _ in range(g.pick([1, 2]))})
    since = 13 if op == "ReduceSum" else 18
    return g.with_axes(op, x, axes, since, keepdims=g.pick([0, 1]), rounds=True)


def matmul(g, x):
    require(x.rank and x.extents[-1] and all(array.size for array in x.arrays))
    shape = [x.extents[-1], g.pick([1, 2, 3, 4])][: g.pick([1, 2, 2, 2, 2])]
    w = g.weights(shape, x.dtype) if g.chance(0.7) else g.input(shape, x.dtype)
    if x.rank == 2 and g.chance():
        attrs = {"alpha": g.pick([1.0, 0.5]), "beta": g.pick([1.0, 2.0, 0.0])}
        return g.node("Gemm", x, w, g.weights(shape[1:], x.dtype), rounds=True, **attrs)
    if x.rank > 1 and g.chance(0.3):
        w = g.node("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    return g.node("MatMul", x, w, rounds=True)


def convolution(g, x):
    require(x.rank in (3, 4) and x.extents[1] and all(array.size for array in x.arrays))
    channels, count = x.extents[1], x.rank - 2
    if g.chance(0.25):
        terms = [g.const(g.rng.uniform(0.5, 2, channels), x.dtype) for _ in range(4)]
        return g.node("BatchNormalization", x, *terms, rounds=True)
    op, group = g.pick(["Conv", "Conv", "ConvTranspose"]), g.pick([1, channels])
    made = group * g.pick([1, 2])
    shape = [made, channels // group] if op == "Conv" else [channels, made // group]
    w = g.weights([*shape, *g.random.choices([1, 2, 3], k=count)], x.dtype)
    attrs = {"group": group, "strides": g.random.choices([1, 1, 2], k=count)}
    if g.chance(0.3):
        attrs["auto_pad"] = g.pick(["SAME_UPPER", "SAME_LOWER", "VALID"])
    else:
        attrs["pads"] = g.random.choices([0, 1, 2], k=2 * count)
        attrs["dilations"] = g.random.choices([1, 1, 2], k=count)
    bias = g.weights([made], x.dtype) if g.chance() else None
    return g.node(op, x, w, bias, rounds=True, **attrs)


def pad(g, x):
    require(x.rank and all(array.size for array in x.arrays))
    pads = [g.pick([0, 1, 2]) * (axis > 1 or g.chance(0.2)) for axis in [*range(x.rank)] * 2]
    mode = g.pick(["constant", "constant", "edge"])
    if g.opset < 11:
        return g.node("Pad", x, pads=pads, mode=mode)
    return g.node(
        "Pad", x, g.const(pads), g.weights([], x.dtype) if g.chance() else None, mode=mode
    )


STEPS = [unary, binary, binary, scale, choice, cast, reshape, view, transpose, expand, cut]
STEPS += [split, concat, gather, arithmetic, fill, reduction, matmul, convolution, pad]
