"""Seeded random ONNX graphs. Each node is run as it is added, so only valid ones stay."""

import random
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, helper, numpy_helper
from tensor_runs import random_array, session

# A graph runs at each of these sizes of its dynamic axes.
SIZES = ({"N": 3, "M": 5}, {"N": 1, "M": 4}, {"N": 2, "M": 1}, {"N": 7, "M": 2})
# Some graphs run at one of these too.
EMPTY_SIZES = ({"N": 0, "M": 3}, {"N": 2, "M": 0}, {"N": 0, "M": 0})
OTHER_TYPES = "float64 float16 int64 int32 int16 int8 uint64 uint32 uint16 uint8 bool".split()
TYPES = ("float32",) * 14 + ("float16", "int64", "int32", *OTHER_TYPES)
OPSETS = (7, 9, 10, 11, 12, 13, 13, 14, 15, 17, 18, 18, 20, 21, 23, 23, 23, 24)
COUNTING = "Add Cast Ceil Concat Div Floor Gather Mul Slice Squeeze Sub Unsqueeze".split()


class Unfit(Exception):
    """A step does not apply to the values that it drew."""


@dataclass
class Value:
    name: str
    arrays: list  # One for each of the graph's sizes.
    # Rules may round it differently, so no step jumps on it.
    rounded: bool = False
    # It follows from shapes and constants alone, so it keeps every bit.
    counted: bool = False

    @property
    def dtype(self):
        return self.arrays[0].dtype

    @property
    def rank(self):
        return self.arrays[0].ndim

    @property
    def is_filled(self):
        return all(array.size for array in self.arrays)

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


def declared_as(value: Value):
    return declared(value.name, value.dtype, [None] * value.rank)


def _is_tame(array):
    """Far from 1, a float may only be what a mask holds."""
    sizes = np.abs(array.astype(float))
    limit = 30 if array.dtype == np.float16 else 1e3
    return bool(np.all((sizes < limit) | (array.astype(float) < -1e30)))


class Builder:
    def __init__(self, seed: int, exact: bool, steps):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.pick, self.exact = self.random.choice, exact
        self.opset, self.dtype = self.pick(OPSETS), np.dtype(self.pick(TYPES))
        self.sizes = [*SIZES, *[self.pick(EMPTY_SIZES)] * self.chance(0.25)]
        self.nodes, self.inputs, self.constants, self.values = [], [], [], []
        self.known: dict[str, Value] = {}
        self.depth, self.largest = 0, 5000
        # A few kinds of step at a time meet each other more often than all of them do.
        self.steps = self.random.sample(steps, self.pick([2, 3, 5, 8]))

    def model(self, outputs=()) -> ModelProto:
        """With these `outputs`, if there are values already."""
        count = self.pick([0, 0, 1, 3] if self.values else [4, 7, 12])
        for _ in range(self.pick([1, 2]) * (not self.values)):
            rank = self.pick([1, 2, 2, 3, 3, 4])
            self.values.append(
                self.input([self.pick(["N", "M", 1, 2, 3, 4, 6]) for _ in range(rank)])
            )
        self.grow(count)
        outputs = [
            *outputs,
            self.values[-1],
            *self.random.choices(self.values, k=self.pick([0, 1, 2])),
        ]
        with suppress(Unfit):
            outputs.append(self.node("Shape", self.pick(self.values)))
        model = model_of(self.nodes, self.inputs, [], self.constants, self.opset)
        model.graph.output.extend(map(declared_as, {x.name: x for x in outputs}.values()))
        return model

    def feeds(self) -> list[dict]:
        arrays = {x.name: self.known[x.name].arrays for x in self.inputs}
        return [dict(zip(arrays, column)) for column in zip(*arrays.values())] or [{}]

    def grow(self, count):
        for _ in range(count):
            x = self.pick([*self.values, *self.values[-1:] * 2 * len(self.values)])
            with suppress(Unfit):
                self.values.append(self.pick(self.steps)(self, x))

    def chance(self, share=0.5):
        return self.random.random() < share

    def value(self, arrays, rounded=False):
        # onnxruntime carries float16 on in 32 bits wherever two ops of it meet.
        dtype = arrays[0].dtype
        rounded = (rounded and dtype.kind == "f") or dtype == np.float16
        value = Value(f"v{len(self.known)}", arrays, rounded)
        self.known[value.name] = value
        return value

    def input(self, shape, dtype=None):
        dtype = np.dtype(dtype or self.dtype)
        shapes = [[sizes.get(dim, dim) for dim in shape] for sizes in self.sizes]
        value = self.value([random_array(self.rng, dtype, one) for one in shapes])
        self.inputs.append(declared(value.name, dtype, shape))
        return value

    def const(self, values, dtype=np.int64):
        array = np.asarray(values).astype(dtype)
        value = self.value([array] * len(self.sizes))
        self.constants.append(numpy_helper.from_array(array, value.name))
        return value

    def weights(self, shape, dtype, uniform=0.4):
        if self.chance(uniform):
            return self.const(np.full(shape, self.pick([0.0, -0.0, 1, 1, -1, 2, 3, 0.5])), dtype)
        if dtype.kind in "iu":
            return self.const(self.rng.integers(-3 * (dtype.kind == "i"), 5, shape), dtype)
        return self.const(random_array(self.rng, dtype, shape), dtype)

    def node(self, op, *operands, parts=1, **attrs):
        """One of its results."""
        return self.pick(self.results(op, *operands, parts=parts, **attrs))

    def results(self, op, *operands, parts, rounds=False, **attrs):
        outputs = [f"out{at}" for at in range(parts)]
        node = helper.make_node(op, [x.name if x else "" for x in operands], outputs, **attrs)
        return self.add([node], rounds)

    def add(self, nodes, rounds=False):
        """Run nodes, of which only the last has results that others may read."""
        given = {name: self.known[name] for name in sorted(self._reads(nodes))}
        # A Resize does not load unless the length of its sizes is declared.
        inputs = [
            declared(name, x.dtype, x.extents if x.rank == 1 else [None] * x.rank)
            for name, x in given.items()
        ]
        last = nodes[-1]
        # onnxruntime reads the first element of an empty picture.
        require(last.op_type != "InstanceNormalization" or given[last.input[0]].is_filled)
        # An extent of 0 in these kills the process.
        is_frail = last.op_type in ("Einsum", "LSTM", "GRU", "RNN")
        require(not is_frail or all(x.is_filled for x in given.values()))
        try:
            alone = session(model_of(nodes, inputs, last.output, [], self.opset))
            runs = [
                alone.run(None, {name: x.arrays[at] for name, x in given.items()})
                for at in range(len(self.sizes))
            ]
        except Exception as error:  # onnxruntime's errors share no other base.
            raise Unfit from error
        for arrays in zip(*runs):
            require(all(a.ndim == arrays[0].ndim and a.size <= self.largest for a in arrays))
            require(all(map(_is_tame, arrays)))
        if last.op_type == "Concat":  # For an empty operand that does not fit, it leaves a gap.
            sizes = (sum(given[x].arrays[at].size for x in last.input) for at in range(len(runs)))
            require(all(size == y.size for size, (y,) in zip(sizes, runs)))
        if last.op_type == "Reshape" and len(self.sizes) > len(SIZES):
            has_zeros = any(one.name == "allowzero" and one.i for one in last.attribute)
            self._refuse_copied_extent(given.get(last.input[1]), runs[-1][0], has_zeros)
        stored = {const.name for const in self.constants}
        computed = [x for x in given.values() if x.name not in stored]
        counted = last.op_type == "Shape" or (
            last.op_type in COUNTING and bool(computed) and all(x.counted for x in computed)
        )
        rounded = (rounds and not self.exact and not counted) or any(x.rounded for x in computed)
        results = [self.value(list(arrays), rounded) for arrays in zip(*runs)]
        for value in results:
            value.counted = counted
        last.output[:] = [value.name for value in results]
        self.nodes += nodes
        return results

    def _reads(self, nodes):
        reads = {name for node in nodes for name in node.input}
        for body in (one.g for node in nodes for one in node.attribute if one.g.output):
            inner = self._reads(body.node) | {value.name for value in body.output}
            own = {name for node in body.node for name in node.output}
            reads |= inner - own - {value.name for value in body.input}
        return (reads & self.known.keys()) - {name for node in nodes for name in node.output}

    def _refuse_copied_extent(self, target, result, has_zeros):
        """Where an input is empty, a computed 0 in a Reshape is taken at its word."""
        if target and all(target.name != const.name for const in self.constants):
            require(all(a or not b for a, b in zip(target.arrays[-1], result.shape)))
            require(not (has_zeros and {0, -1} <= set(target.arrays[-1])))  # That is undefined.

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
