"""Fused ops in opsets that lack them, written as the nodes that runtimes fuse when they load.

Folding a piece of such a pattern into its neighbours saves a node and loses the fused kernel.
Pricing the whole pattern as one kernel lets the extractor see that.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from egopt.ir.graph import Attrs
from egopt.tensor.constants import FLOAT32, Stored
from egopt.tensor.facts import ABSENT, Tensor

# Takes an op, its operands (values or constants) and its attributes, and gives a value.
Make = Callable[..., Any]


def node_count(op: str, attrs: Attrs, operands: Sequence[Tensor], opset: int) -> int | None:
    """How many nodes `expand` writes, if this op can be written so."""
    if not operands or operands[0].dtype != FLOAT32 or operands[0].shape is None:
        return None
    if op == "Gelu":
        return 8 if attrs[0] == "tanh" else 5 if opset >= 9 else None
    if op == "LayerNormalization" and operands[2] is not ABSENT:
        return 9
    return 6 if op == "RMSNormalization" else None


def expand(make: Make, op: str, attrs: Attrs, args: Sequence[Any], rank: int) -> Any:
    x = args[0]
    if op == "Gelu" and attrs[0] == "tanh":
        cube = make("Mul", [make("Pow", [x, _float(3)]), _float(0.044715)])
        inner = make("Mul", [make("Add", [x, cube]), _float(np.sqrt(2 / np.pi))])
        gate = make("Add", [make("Tanh", [inner]), _float(1)])
        return make("Mul", [make("Mul", [x, _float(0.5)]), gate], last=True)
    if op == "Gelu":
        gate = make("Add", [make("Erf", [make("Div", [x, _float(np.sqrt(2))])]), _float(1)])
        return make("Mul", [make("Mul", [x, gate]), _float(0.5)], last=True)
    axes = Stored(np.arange(attrs[0] % rank - rank, 0, dtype=np.int64))
    centered = op == "LayerNormalization"
    if centered:
        x = make("Sub", [x, make("ReduceMean", [x, axes], (1, 0))])
    mean = make("ReduceMean", [make("Pow", [x, _float(2)]), axes], (1, 0))
    unit = make("Div", [x, make("Sqrt", [make("Add", [mean, _float(attrs[1])])])])
    scaled = make("Mul", [unit, args[1]], last=not centered)
    return make("Add", [scaled, args[2]], last=True) if centered else scaled


def _float(value: float) -> Stored:
    return Stored(np.array(value, np.float32))
