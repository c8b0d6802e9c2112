"""`--keep`: the outputs are chosen, sliced or exposed. The rules then drop what nobody reads."""

import ast
import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from types import EllipsisType

from onnx import GraphProto, NodeProto, ValueInfoProto, helper

from egopt.errors import EgoptError
from egopt.formats.onnx.declaring import misleads_inference
from egopt.formats.onnx.editing import Editor, copied, keep_only
from egopt.formats.onnx.model import Model, bodies, nested_nodes, type_code
from egopt.tensor import dims
from egopt.tensor.dims import Dim
from egopt.tensor.ops.cutting import span_of
from egopt.tensor.ops.leaves import END

Index = tuple[int | slice | EllipsisType, ...]

_SLICE_OPERANDS = 10
_LISTED = 20


def kept(given: Model, wanted: Sequence[str]) -> Model:
    """The model with just these outputs, in this order. A sliced one keeps its name."""
    if not wanted:
        return given
    model, editor = copied(given), Editor(given)
    graph = model.proto.graph
    chosen: dict[str, Index] = {}
    for text in wanted:
        for name, index in _selected(text, graph):
            if chosen.setdefault(name, index) != index:
                raise EgoptError(
                    f'--keep asks for "{name}" in two ways, but an output has one name'
                )
    declared = {value.name: value for value in graph.output}
    outputs = [declared.get(name) or _declaration(name, editor) for name in chosen]
    is_misled = misleads_inference(given)
    for output, index in zip(outputs, chosen.values()):
        if index:
            _cut(output, index, model, editor)
        if is_misled and (index or output.name not in declared):
            for dim in output.type.tensor_type.shape.dim:
                dim.Clear()
    keep_only(graph.output, outputs)
    keep_only(graph.value_info, (value for value in graph.value_info if value.name not in chosen))
    return model


def _selected(text: str, graph: GraphProto) -> Iterator[tuple[str, Index]]:
    outputs = [value.name for value in graph.output]
    values = [name for node in graph.node for name in node.output if name]
    sliced = re.fullmatch(r"(.+?)\s*\[([^\[\]]*)\]\s*", text, re.S)
    name, index = text, Index()
    if sliced and text not in (*outputs, *values):
        name, index = sliced[1], _index(sliced[2], text)
    pattern = name.replace("[", "[[]")
    for names in ([name] * (name in (*outputs, *values)), outputs, values):
        if found := [one for one in names if one == name or fnmatchcase(one, pattern)]:
            yield from ((one, index) for one in found)
            return
    listed = ", ".join(outputs[:_LISTED]) + ", ..." * (len(outputs) > _LISTED)
    close = get_close_matches(name, sorted(set(values) - set(outputs)), 3)
    hint = f"; the closest inner values are {', '.join(close)}" if close else ""
    raise EgoptError(f'--keep names "{name}", but the outputs are {listed}{hint}')


def _index(inside: str, text: str) -> Index:
    def whole_number(node: ast.expr | None) -> int | None:
        value = None if node is None else ast.literal_eval(node)
        if node is not None and (type(value) is not int or abs(value) > END):
            raise ValueError
        return value

    def item(node: ast.expr) -> int | slice | EllipsisType:
        if isinstance(node, ast.Slice) and whole_number(node.step) != 0:
            return slice(*map(whole_number, (node.lower, node.upper, node.step)))
        if isinstance(node, ast.Constant) and node.value is ...:
            return ...
        return whole_number(node) or 0

    try:
        tree = ast.parse(f"x[{inside},]".replace(",,]", ",]"), mode="eval").body
        if isinstance(tree, ast.Subscript) and isinstance(tree.slice, ast.Tuple):
            index = tuple(map(item, tree.slice.elts))
            if index.count(...) < 2:
                return index
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        pass
    raise EgoptError(
        f'--keep "{text}": a slice holds whole numbers, ranges such as 1:5 or ::2, and one ...'
    )


def _declaration(name: str, editor: Editor) -> ValueInfoProto:
    fact = editor.fact(name)
    if fact.dtype is None:
        raise EgoptError(f'--keep cannot make an output of "{name}": its type is not known')
    shape = None if fact.shape is None else list(map(_spelled, fact.shape))
    return helper.make_tensor_value_info(name, type_code(fact.dtype), shape)


def _spelled(extent: Dim | None) -> int | str | None:
    if extent is None or isinstance(extent, int):
        return extent
    return str(extent) if str(extent).isidentifier() else None


def _cut(output: ValueInfoProto, index: Index, model: Model, editor: Editor) -> None:
    graph, name, tensor = model.proto.graph, output.name, output.type.tensor_type
    if name in {value.name for value in graph.input}:
        raise EgoptError(f'--keep cannot slice "{name}": it is an input too, and inputs stay')
    shape = editor.fact(name).shape
    if shape is None and not tensor.HasField("shape"):
        raise EgoptError(f'--keep cannot slice "{name}": the number of its axes is not known')
    extents = shape if shape is not None else [None] * len(tensor.shape.dim)
    items = [item for item in index if not isinstance(item, EllipsisType)]
    if len(items) > len(extents):
        raise EgoptError(
            f'--keep gives "{name}" {len(items)} indices, but it has {len(extents)} axes'
        )
    first = index.index(...) if ... in index else len(items)
    items[first:first] = [slice(None)] * (len(extents) - len(items))
    value = editor.fresh(f"{name}/whole")
    _rename(graph, name, value)
    declared = list(tensor.shape.dim) if len(tensor.shape.dim) == len(extents) else None
    for at, item in reversed(list(enumerate(items))):
        extent, result = extents[at], editor.fresh(f"{name}/part")
        if isinstance(item, int):
            if isinstance(extent, int) and not -extent <= item < extent:
                raise EgoptError(
                    f'--keep asks for index {item} of "{name}", but axis {at} has only {extent}'
                )
            place = editor.constant(f"{name}/index", item)
            graph.node.extend(
                [place, helper.make_node("Gather", [value, *place.output], [result], axis=at)]
            )
            if declared:
                del declared[at]
        elif item == slice(None):
            continue
        else:
            step = item.step or 1
            start, end = (0, END) if step > 0 else (-1, -END)
            start, end = (a if b is None else b for a, b in ((start, item.start), (end, item.stop)))
            graph.node.extend(_slice(value, result, (start, end, at, step), model.opset, editor))
            span = None if extent is None else span_of(extent, start, end, step)
            if declared:
                declared[at].Clear()
                if span and not dims.atoms(span[1]):
                    declared[at].dim_value = int(str(span[1]))
        value = result
    graph.node.append(helper.make_node("Identity", [value], [name]))
    if declared is not None:
        keep_only(tensor.shape.dim, declared)


def _slice(x: str, y: str, numbers: Sequence[int], opset: int, editor: Editor) -> list[NodeProto]:
    if opset >= _SLICE_OPERANDS:
        operands = [editor.constant(f"{y}/bound", [number]) for number in numbers]
        return [*operands, helper.make_node("Slice", [x, *(c.output[0] for c in operands)], [y])]
    start, end, axis, step = numbers
    if step != 1:
        raise EgoptError(
            f"--keep takes a step only from opset {_SLICE_OPERANDS} on; the model has {opset}"
        )
    return [helper.make_node("Slice", [x], [y], starts=[start], ends=[end], axes=[axis])]


def _rename(graph: GraphProto, old: str, new: str) -> None:
    for node in nested_nodes(graph.node):
        for names in (node.input, node.output):
            if old in names:
                names[:] = [new if name == old else name for name in names]
        for value in (value for body in bodies(node) for value in (*body.input, *body.output)):
            value.name = new if value.name == old else value.name
    for tensor in graph.initializer:
        tensor.name = new if tensor.name == old else tensor.name
