"""Every tensor op, in one table."""

from egopt.tensor.ops import elementwise, indexing, layout, leaves, linear, normalizing
from egopt.tensor.ops.table import OPS, TensorOp

__all__ = [
    "OPS",
    "TensorOp",
    "elementwise",
    "indexing",
    "layout",
    "leaves",
    "linear",
    "normalizing",
]
