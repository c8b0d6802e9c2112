"""Ops that read no elements: constants, extents, and the parts of a tuple."""

from typing import Any

import numpy as np

from egopt.tensor import dims
from egopt.tensor.constants import INT64, INTEGERS, Constant
from egopt.tensor.dims import Dim, Shape
from egopt.tensor.facts import ABSENT, Ramp, Tensor, Unknown, of_constant
from egopt.tensor.ops.table import OPS, TensorOp, define

# The `end` of a Shape that goes to the last axis, and of a Slice that goes to the last element.
END = 2**63 - 1


# Its facts come from the format.
OPS["Input"] = TensorOp("Input", 0, ("name",))


@define("Const", 0, "value", result=lambda value: value.dtype)
def const(value: Constant) -> Tensor:
    return of_constant(value)


@define("Absent", 0, result=lambda: None)
def absent() -> Tensor:
    return ABSENT


@define("Ints", 0, "items", result=INT64, abstract=True)
def ints(items: Shape) -> Tensor:
    """A vector of dims. It shares its e-class with every way to compute it."""
    return Tensor(shape=(len(items),), items=tuple(items))


@define("Int", 0, "item", result=INT64, abstract=True)
def int_(item: Dim) -> Tensor:
    return Tensor(shape=(), items=(item,))


@define("Fill", 0, "value shape", result=lambda value, shape: value.dtype, abstract=True)
def fill(value: Constant, shape: Shape) -> Tensor:
    return Tensor(shape=shape, fill=of_constant(value).fill)


@define("Get", 1, "index", result=lambda whole, index: None)
def get(whole: Tensor, index: int) -> Tensor:
    if whole.parts is None:
        raise Unknown
    return whole.parts[index]


@define("Shape", 1, "start end", result=INT64)
def shape(x: Tensor, start: int, end: int) -> Tensor:
    if x.shape is None:
        return Tensor(shape=(None,), bounds=(0, dims.LARGEST))
    return ints(x.shape[start:end])


@define("Size", 1, result=INT64)
def size(x: Tensor) -> Tensor:
    return Tensor(shape=()) if x.shape is None else int_(dims.product(x.shape))


def extents(vector: Tensor) -> tuple[Dim | None, ...]:
    """The elements of an operand that gives a shape. Negative ones make the op fail."""
    entries = vector.entries()
    if any(type(entry) is int and entry < 0 for entry in entries):
        raise Unknown
    return entries


@define(
    "ConstantOfShape",
    1,
    "value",
    result=lambda shape, value: value.dtype,
    evaluate=lambda shape, value: np.broadcast_to(value.array().reshape(()), shape.tolist()),
    exact=True,
)
def constant_of_shape(shape: Tensor, value: Constant) -> Tensor:
    fact = Tensor(fill=of_constant(value).fill)
    if shape.static_size() is not None:
        fact.shape = extents(shape)
    return fact


def _range(start: Any, limit: Any, delta: Any) -> Any:
    count = max(int(np.ceil((float(limit.item()) - float(start.item())) / float(delta.item()))), 0)
    if start.dtype not in INTEGERS and not float(start.item()).is_integer() & (
        float(delta.item()).is_integer() and abs(limit.item()) < 2**24
    ):
        raise ValueError("runtimes add the step up, and round differently")
    return start.reshape(()) + np.arange(count).astype(start.dtype) * delta.reshape(())


@define("Range", 3, evaluate=_range, partial=lambda start, *_: start.dtype not in INTEGERS, work=1)
def range_(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    fact = Tensor(shape=(None,))
    if start.dtype not in INTEGERS:
        if start.fill is not None and limit.fill is not None and delta.fill:
            steps = (float(limit.fill) - float(start.fill)) / float(delta.fill)
            fact.shape = (max(int(steps), 0) if steps.is_integer() else None,)
        return fact
    (first,), (last,), (step,) = start.entries(), limit.entries(), delta.entries()
    if first is None or not isinstance(step, int) or step == 0:
        return fact
    if step > 0:
        fact.bounds = dims.bounds(first)[0], dims.LARGEST
    if last is not None:
        span = last - first if step > 0 else first - last
        count = dims.floor_divide(span + (abs(step) - 1), abs(step))
        fact.shape = (None if count is None else dims.maximum(count, 0),)
    if start.dtype == INT64:
        fact.ramp = Ramp(first, (0 if fact.shape == (1,) else step,))
    return fact
