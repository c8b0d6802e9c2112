"""`--opset`: moving nodes to a later version of the standard operators.

This is a change of spelling that must reach ops the e-graph does not know, so it is no rule.
onnx.version_converter is not used: it loses functions, and the notes and metadata of nodes.
"""

from collections.abc import Callable, Mapping
from functools import cache

import numpy as np
from numpy.typing import DTypeLike
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, defs, helper

from egopt.errors import EgoptError
from egopt.formats.onnx.editing import Editor, copied, rewrite_nodes, take_attribute
from egopt.formats.onnx.model import STANDARD_DOMAINS, Model, all_nodes, describe
from egopt.formats.onnx.operators import OLDEST_OPSET
from egopt.options import Options
from egopt.report import Report
from egopt.targets import resolve_target
from egopt.targets.target import Runtime
from egopt.tensor.constants import DType

# The nodes that go before and after one that a step has changed in place.
Around = tuple[list[NodeProto], list[NodeProto]]
Step = Callable[[NodeProto, Editor], Around]


class Unreachable(Exception):
    """Why a node has no spelling in the wanted opset."""


def _target(opset: object, model: Model, runtime: Runtime | None, report: Report) -> int:
    """The opset that was asked for, or the last one before it in which the model still runs."""
    newest = defs.onnx_opset_version()
    if not isinstance(opset, int | np.integer) or isinstance(opset, bool):
        raise EgoptError(f"--opset takes a whole number, not {opset!r}")
    if opset < model.opset:
        raise EgoptError(f"--opset {opset} is below the model's {model.opset}; it only moves up")
    if 0 < model.opset < min(opset, OLDEST_OPSET):
        raise EgoptError(
            f"--opset starts from opset {OLDEST_OPSET}, and the model has {model.opset}; "
            "onnx.version_converter can move it there"
        )
    if opset > newest:
        raise EgoptError(f"--opset {opset} is unknown: the installed onnx ends at opset {newest}")
    if runtime is None:
        return int(opset)
    editor = Editor(model)

    def last(node: NodeProto) -> float:
        def type_of(at: int) -> DType | None:
            return editor.fact(node.input[at]).dtype if at < len(node.input) else None

        return runtime.last_opset(node.op_type, model.opset, type_of)

    nodes = (node for node in all_nodes(model.proto) if node.domain in STANDARD_DOMAINS)
    first = min(nodes, key=last, default=None)
    if first is None or not model.opset <= last(first) < opset:
        return int(opset)
    report.warn(
        f"--opset {opset} stops at {last(first)}: "
        f"{runtime.name} has no kernel for {describe(first)} in later opsets"
    )
    return int(last(first))


def upgraded_model(given: Model, options: Options, report: Report) -> Model:
    opset = _target(options.opset, given, resolve_target(options.target).opset_runtime, report)
    if opset == given.opset:
        return given
    if given.proto.training_info:
        raise EgoptError(f"--opset {opset} cannot move the model's training graphs")
    ops = {node.op_type for node in all_nodes(given.proto)}
    if options.math == "exact" and given.opset < 19 <= opset and "AveragePool" in ops:
        report.warn("from opset 19 onnxruntime's AveragePool gives other last bits")
    model, editor = copied(given), Editor(given)
    proto = model.proto
    _upgrade(proto.graph, given.opset, opset, editor)
    _set_opset(proto, opset)
    for function in proto.functions:
        for entry in function.opset_import:
            if entry.domain in STANDARD_DOMAINS and entry.version < opset:
                _upgrade(function, entry.version, opset, editor.without_facts())
                entry.version = opset
    needed = (row[1] for row in helper.VERSION_TABLE if row[2] >= opset)
    proto.ir_version = max(proto.ir_version, next(needed, proto.ir_version))
    return model


def _upgrade(owner: GraphProto | FunctionProto, old: int, new: int, editor: Editor) -> None:
    def rewrite(node: NodeProto) -> list[NodeProto] | None:
        try:
            return upgraded(node, old, new, editor)
        except Unreachable as cause:
            raise EgoptError(f"--opset {new} cannot be reached: {describe(node)} {cause}") from None

    rewrite_nodes(owner, rewrite)


def _set_opset(proto: ModelProto | FunctionProto, opset: int) -> None:
    entries = [entry for entry in proto.opset_import if entry.domain in STANDARD_DOMAINS]
    for entry in entries or [proto.opset_import.add(domain="")]:
        entry.version = opset


def upgraded(node: NodeProto, old: int, new: int, editor: Editor) -> list[NodeProto] | None:
    """What computes in opset `new` what `node` does in `old`. None if that is `node` as it is."""
    if node.domain not in STANDARD_DOMAINS:
        return None
    first, last = schema_of(node.op_type, old), schema_of(node.op_type, new)
    if first is None or last is None or first.since_version == last.since_version:
        if last is not None and first is None and not _is_early(node, last, editor):
            raise Unreachable(f"is no op of opset {old}, and would gain a meaning")
        return None
    before: list[NodeProto] = []
    after: list[NodeProto] = []
    version = old
    while later := [at for at in _STEPS.get(node.op_type, ()) if version < at <= new]:
        version = min(later)
        if any(attribute.ref_attr_name for attribute in node.attribute):
            raise Unreachable("takes an attribute from its function, which must be inlined first")
        try:
            head, tail = _STEPS[node.op_type][version](node, editor)
        except (ValueError, TypeError, IndexError, OverflowError):
            raise Unreachable(f"has inputs or attributes that do not fit opset {old}") from None
        before, after = before + head, tail + after
    if node.op_type == "Upsample" and new == 10:
        node.op_type = "Resize"
    _require_fit(node, schema_of(node.op_type, new), new)
    for added in (*before, *after):
        if schema_of(added.op_type, new) is None:
            raise Unreachable("reads a value whose type is not known, so it needs opset 15")
        if added.op_type == "Reshape" and new >= 14:
            added.attribute.append(helper.make_attribute("allowzero", 1))
    return [*before, node, *after] if before or after else None


def _is_early(node: NodeProto, schema: defs.OpSchema, editor: Editor) -> bool:
    """onnxruntime had these ops before the standard did, with its meaning but for mixed types."""
    return (
        node.op_type in ("LayerNormalization", "ThresholdedRelu")
        and all(attribute.name in schema.attributes for attribute in node.attribute)
        and len({editor.fact(name).dtype for name in node.input} - {None}) < 2
    )


def respelled(node: NodeProto, old: int, new: int, editor: Editor) -> list[NodeProto] | None:
    """As `upgraded`, but a node may also move down if it is spelled the same there."""
    if old <= new or node.domain not in STANDARD_DOMAINS:
        return upgraded(node, old, new, editor)
    own, there = schema_of(node.op_type, old), schema_of(node.op_type, new)
    if own is not None and (
        there is None
        or any(new < version <= old for version in _STEPS.get(node.op_type, ()))
        or len(node.input) > there.max_input
        or any(one.name not in there.attributes for one in node.attribute)
    ):
        raise Unreachable(f"needs --opset {own.since_version}")
    return None


@cache
def schema_of(op: str, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(op, opset, "")
    except (defs.SchemaError, TypeError):
        return None


def _require_fit(node: NodeProto, schema: defs.OpSchema | None, opset: int) -> None:
    """A guard against changes that `_STEPS` does not know, in versions of onnx yet to come."""
    if schema is None or schema.deprecated:
        raise Unreachable(f"has no place in opset {opset}")
    for attribute in node.attribute:
        if attribute.name not in _attribute_names(node.op_type, opset):
            raise Unreachable(f'has the attribute "{attribute.name}", which opset {opset} lacks')


@cache
def _attribute_names(op: str, opset: int) -> frozenset[str]:
    return frozenset(defs.get_schema(op, opset, "").attributes)


def _to_operands(*names: str, dtype: DTypeLike = np.int64) -> Step:
    """These attributes become the operands after those that the node has."""

    def step(node: NodeProto, editor: Editor) -> Around:
        values = {name: take_attribute(node, name) for name in names}
        return _append(node, editor, values, dtype), []

    return step


def _append(
    node: NodeProto, editor: Editor, values: Mapping[str, object], dtype: DTypeLike
) -> list[NodeProto]:
    nodes = []
    for name, value in values.items():
        if value is not None and value != []:
            nodes.append(editor.constant(f"{node.output[0]}_{name}", value, dtype))
        node.input.append(nodes[-1].output[0] if value is not None and value != [] else "")
    while not node.input[-1]:
        node.input.pop()
    return nodes


def _append_like_data(
    node: NodeProto, editor: Editor, values: Mapping[str, object]
) -> list[NodeProto]:
    """Append float attributes as operands that have the type of the first one."""
    dtype, count = editor.fact(node.input[0]).dtype, len(node.input)
    with np.errstate(over="ignore"):
        nodes = _append(node, editor, values, np.float32 if dtype is None else dtype)
    for at, name in enumerate(node.input) if dtype is None else ():
        if at >= count and name:
            node.input[at] = editor.fresh(name)
            nodes.append(helper.make_node("CastLike", [name, node.input[0]], [node.input[at]]))
    return nodes


def _set(node: NodeProto, **attributes: object) -> Around:
    node.attribute.extend(helper.make_attribute(*pair) for pair in attributes.items())
    return [], []


def _batch_normalization(node: NodeProto, _: Editor) -> Around:
    if take_attribute(node, "spatial", 1) != 1:
        raise Unreachable("has spatial=0, which ended with opset 8")
    return [], []


def _training_outputs(node: NodeProto, _: Editor) -> Around:
    if any(node.output[1:]):
        raise Unreachable("is in training, whose outputs changed in opset 14")
    del node.output[1:]
    return [], []


def _clip(node: NodeProto, editor: Editor) -> Around:
    """A bound that is left out is float32's largest number before, and the type's own after."""
    limit = float(np.finfo(np.float32).max)
    wide = editor.fact(node.input[0]).dtype == np.float64
    low = take_attribute(node, "min", -limit if wide else None)
    high = take_attribute(node, "max", limit if wide else None)
    return _append_like_data(node, editor, {"min": low, "max": high}), []


def _pad(node: NodeProto, editor: Editor) -> Around:
    nodes = _append(node, editor, {"pads": take_attribute(node, "pads")}, np.int64)
    value = take_attribute(node, "value", 0.0)
    if value != 0 or np.signbit(value):
        nodes += _append_like_data(node, editor, {"value": value})
    return nodes, []


def _dropout_mask(node: NodeProto, editor: Editor) -> Around:
    """The mask had the type of the data, and is boolean now."""
    if not any(node.output[1:]):
        return [], []
    dtype = editor.fact(node.input[0]).dtype
    code = TensorProto.FLOAT if dtype is None else helper.np_dtype_to_tensor_dtype(dtype)
    mask, node.output[1] = node.output[1], editor.fresh(node.output[1])
    return [], [helper.make_node("Cast", [node.output[1]], [mask], to=code)]


def _top_k(node: NodeProto, editor: Editor) -> Around:
    return _append(node, editor, {"k": [take_attribute(node, "k")]}, np.int64), []


def _renamed(op: str) -> Step:
    def step(node: NodeProto, _: Editor) -> Around:
        node.op_type = op
        return [], []

    return step


def _refused(cause: str) -> Step:
    def step(node: NodeProto, _: Editor) -> Around:
        raise Unreachable(cause)

    return step


def _resize_11(node: NodeProto, editor: Editor) -> Around:
    """Opset 10 rounds to the nearest pixel down where it enlarges, and up where it shrinks."""
    if not any(a.name == "mode" and a.s != b"nearest" for a in node.attribute):
        shrinks = False
        if node.op_type == "Resize":
            const = editor.fact(node.input[1]).const
            if const is None or const.array().min() < 1 < const.array().max():
                raise Unreachable("may both shrink and enlarge, which opset 11 rounds differently")
            shrinks = const.array().min() < 1
        _set(node, nearest_mode="ceil" if shrinks else "floor")
    _set(node, coordinate_transformation_mode="asymmetric")
    region = editor.constant(f"{node.output[0]}_roi", [], np.float32)
    node.input.insert(1, region.output[0])
    node.op_type = "Resize"
    return [region], []


def _resize_13(node: NodeProto, _: Editor) -> Around:
    if any(attribute.s == b"tf_half_pixel_for_nn" for attribute in node.attribute):
        raise Unreachable("uses tf_half_pixel_for_nn, which ended with opset 12")
    if any(node.input[3:]):
        node.input[2] = ""
    return [], []


def _softmax(node: NodeProto, editor: Editor) -> Around:
    """It worked on all axes from `axis` on, and works on that one alone now."""
    axis, x, y = take_attribute(node, "axis", 1), node.input[0], node.output[0]
    shape = editor.fact(x).shape
    if axis == -1 or (shape is not None and axis == len(shape) - 1):
        return [], []
    if shape is not None and all(extent == 1 for extent in shape[axis:][1:]):
        return _set(node, axis=axis)
    extents = editor.fresh(f"{x}_shape")
    node.input[0], node.output[0] = editor.fresh(f"{x}_rows"), editor.fresh(f"{y}_rows")
    before = [
        helper.make_node("Shape", [x], [extents]),
        helper.make_node("Flatten", [x], [node.input[0]], axis=axis),
    ]
    return before, [helper.make_node("Reshape", [node.output[0], extents], [y])]


def _split_18(node: NodeProto, _: Editor) -> Around:
    return ([], []) if any(node.input[1:]) else _set(node, num_outputs=len(node.output))


def _roi_align(node: NodeProto, _: Editor) -> Around:
    return _set(node, coordinate_transformation_mode="output_half_pixel")


def _dft(node: NodeProto, editor: Editor) -> Around:
    node.input.extend([""] * (2 - len(node.input)))
    return _append(node, editor, {"axis": take_attribute(node, "axis", 1)}, np.int64), []


def _grid_sample(node: NodeProto, _: Editor) -> Around:
    return _set(node, mode=take_attribute(node, "mode", b"bilinear").removeprefix(b"bi"))


def _group_normalization(node: NodeProto, editor: Editor) -> Around:
    """The scale and the bias were given for each group, and are given for each channel now."""
    channels = (editor.fact(node.input[0]).shape or (None, None))[1]
    groups = next((a.i for a in node.attribute if a.name == "num_groups"), 0)
    if not isinstance(channels, int) or groups < 1:
        raise Unreachable("reads a value whose number of channels is not known")
    nodes = [editor.constant(f"{node.output[0]}_groups", np.arange(channels) * groups // channels)]
    for at in (1, 2):
        name = editor.fresh(f"{node.input[at]}_by_channel")
        nodes.append(helper.make_node("Gather", [node.input[at], nodes[0].output[0]], [name]))
        node.input[at] = name
    return nodes, []


def _needs_floats(node: NodeProto, editor: Editor) -> Around:
    dtype = editor.fact(node.input[0]).dtype
    if dtype is not None and dtype.kind in "iu":
        raise Unreachable(f"reads {dtype}, which later opsets do not allow")
    return [], []


_AXES = _to_operands("axes")
_REDUCTIONS = ("L1", "L2", "Max", "Mean", "Min", "Prod", "SumSquare")

# By op and opset, the changes that do more than allow new types, attributes or operands.
_STEPS: dict[str, dict[int, Step]] = {
    **{f"Reduce{kind}": {18: _AXES} for kind in _REDUCTIONS},
    **{op: {18: _AXES, 28: _needs_floats} for op in ("ReduceLogSum", "ReduceLogSumExp")},
    **{op: {13: _AXES} for op in ("ReduceSum", "Squeeze", "Unsqueeze")},
    **{op: {13: _softmax} for op in ("Softmax", "LogSoftmax", "Hardmax")},
    "BatchNormalization": {9: _batch_normalization, 14: _training_outputs},
    "Clip": {11: _clip},
    "DFT": {20: _dft},
    "Dropout": {10: _dropout_mask, 12: _to_operands("ratio", dtype=np.float32)},
    "GridSample": {20: _grid_sample},
    "GroupNormalization": {21: _group_normalization},
    "Pad": {11: _pad},
    "Resize": {11: _resize_11, 13: _resize_13},
    "RoiAlign": {16: _roi_align},
    "Scan": {9: _refused("has a batch axis, which ended with opset 8")},
    "Scatter": {11: _renamed("ScatterElements")},
    "Slice": {10: _to_operands("starts", "ends", "axes")},
    "Split": {13: _to_operands("split"), 18: _split_18},
    "TopK": {10: _top_k},
    "Upsample": {9: _to_operands("scales", dtype=np.float32), 11: _resize_11},
}
