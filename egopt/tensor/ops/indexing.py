"""Ops that move elements by the values of other tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from egopt.tensor.constants import INT64, Array
from egopt.tensor.facts import Tensor, Unknown
from egopt.tensor.ops.layout import FIRST
from egopt.tensor.ops.table import Typing, always, define


def _gatherer(name: str, attrs: str, evaluate: Any, **more: Any) -> Callable[[Typing], Typing]:
    return define(
        name, 2, attrs, evaluate=evaluate, exact=True, partial=always, moves=FIRST, **more
    )


def _gather_work(x: Tensor, indices: Tensor, axis: int) -> float:
    """Each index starts one copy, of all that lies behind the axis."""
    return 60 / max(Tensor(shape=x.dims[x.axis(axis) + 1 :]).typical_size(), 1)


@_gatherer("Gather", "axis", lambda x, indices, axis: np.take(x, indices, axis), work=_gather_work)
def gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    axis = x.axis(axis)
    return Tensor(
        shape=x.dims[:axis] + indices.dims + x.dims[axis + 1 :],
        is_doubled=x.is_doubled and axis < x.rank - 1,
    )


def _gather_elements(x: Array, indices: Array, axis: int) -> Any:
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[axis] = indices
    return x[tuple(places)]


@_gatherer("GatherElements", "axis", _gather_elements, work=8)
def gather_elements(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return Tensor(shape=indices.shape)


def _gather_nd(x: Array, indices: Array, batch_dims: int) -> Any:
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return x[(*batches, *np.moveaxis(indices, -1, 0))]


@_gatherer("GatherND", "batch_dims", _gather_nd, work=40)
def gather_nd(x: Tensor, indices: Tensor, batch_dims: int) -> Tensor:
    depth = indices.dims[-1]
    if not isinstance(depth, int):
        raise Unknown
    return Tensor(shape=indices.dims[:-1] + x.dims[batch_dims + depth :])


def _scatter_nd(x: Array, indices: Array, updates: Array, reduction: str) -> Array:
    places = indices.reshape(-1, indices.shape[-1]) % np.array(x.shape[: indices.shape[-1]])
    if reduction != "none" or len(np.unique(places, axis=0)) < len(places):
        raise ValueError("the order of the updates matters")
    result = x.copy()
    result[tuple(np.moveaxis(indices, -1, 0))] = updates
    return result


@define("ScatterND", 3, "reduction", evaluate=_scatter_nd, exact=True, partial=always, work=20)
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, reduction: str) -> Tensor:
    return Tensor(shape=x.shape)


def _trilu(x: Array, k: Array | None, upper: int) -> Any:
    return (np.triu if upper else np.tril)(x, 0 if k is None else int(k.item()))


@define("Trilu", 2, "upper", evaluate=_trilu, exact=True, work=2)
def trilu(x: Tensor, k: Tensor, upper: int) -> Tensor:
    return Tensor(shape=x.shape)


@define("NonZero", 1, result=INT64, evaluate=lambda x: np.array(np.nonzero(x)), exact=True, work=20)
def non_zero(x: Tensor) -> Tensor:
    if x.rank == 0:
        raise Unknown
    count = None if x.const is None else int(np.count_nonzero(x.const.array()))
    return Tensor(shape=(x.rank, count))
