"""Shapes of common ops that pass through, in symbolic dims, which ONNX's own inference loses."""

from collections.abc import Sequence

from egopt.formats.onnx.messages import AttributeProto, NodeProto
from egopt.formats.onnx.model import STANDARD_DOMAINS, numpy_type
from egopt.tensor import dims
from egopt.tensor.dims import Dim
from egopt.tensor.facts import ABSENT, Tensor, Unknown
from egopt.tensor.values import UNDECIDED

_SAME_SHAPE = frozenset(
    [
        "RandomNormalLike",
        "RandomUniformLike",
        "InstanceNormalization",
        "GroupNormalization",
        "LRN",
        "Celu",
        "PRelu",
        "Clip",
        "LogSoftmax",
        "ScatterElements",
    ]
)

Attributes = dict[str, AttributeProto]


def symbolic_output(node: NodeProto, operands: Sequence[Tensor], opset: int) -> Tensor | None:
    if node.domain not in STANDARD_DOMAINS or len(node.output) != 1 or not operands:
        return None
    op, x = node.op_type, operands[0]
    given = {attribute.name: attribute for attribute in node.attribute}
    try:
        if op in _SAME_SHAPE:
            return Tensor(numpy_type(given["dtype"].i) if "dtype" in given else x.dtype, x.shape)
        if op in ("GlobalAveragePool", "GlobalMaxPool"):
            return Tensor(x.dtype, x.dims[:2] + (1,) * (x.rank - 2))
        if op in ("MaxPool", "AveragePool") and "kernel_shape" in given:
            return Tensor(x.dtype, (*x.dims[:2], *_pooled(x, given)))
        if op == "Resize" and opset >= 11:
            return Tensor(x.dtype, _resized(operands, given))
    except UNDECIDED:
        pass
    return None


def _pooled(x: Tensor, given: Attributes) -> list[Dim | None]:
    """Runtimes disagree on the last window where it is rounded up or padded automatically."""
    count = x.rank - 2
    kernel, strides, dilations, pads = (
        list(given[name].ints) if name in given else default
        for name, default in (
            ("kernel_shape", []),
            ("strides", [1] * count),
            ("dilations", [1] * count),
            ("pads", [0] * 2 * count),
        )
    )
    automatic = "auto_pad" in given and given["auto_pad"].s != b"NOTSET"
    if automatic or ("ceil_mode" in given and given["ceil_mode"].i):
        raise Unknown
    spatial = []
    for at, extent in enumerate(x.dims[2:]):
        room = extent + pads[at] + pads[count + at] - (kernel[at] - 1) * dilations[at] - 1
        if isinstance(room, int) and room < 0:
            raise Unknown
        spatial.append(dims.floor_divide(room + strides[at], strides[at]))
    return spatial


def _resized(operands: Sequence[Tensor], given: Attributes) -> tuple[Dim | None, ...]:
    x, _, scales, sizes = [*operands, ABSENT, ABSENT, ABSENT][:4]
    mode = given.get("coordinate_transformation_mode")
    crops = mode is not None and mode.s == b"tf_crop_and_resize"
    if crops or given.keys() & {"axes", "keep_aspect_ratio_policy"}:
        raise Unknown
    if sizes is not ABSENT and len(sizes.entries()) == x.rank:
        return sizes.entries()
    if scales.const is None or (scales.const.array() % 1).any():
        raise Unknown
    return tuple(dim * int(k) for dim, k in zip(x.dims, scales.const.array().flat, strict=True))
