"""A call of an ONNX function, written out as the function's body.

onnx.inliner is not used: it drops the defaults of attributes, and cannot join two opsets.
"""

from collections.abc import Callable

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, helper

from egopt.errors import EgoptError
from egopt.formats.onnx.editing import Editor, keep_only, rewrite_nodes
from egopt.formats.onnx.model import STANDARD_DOMAINS, bodies, describe, nested_nodes
from egopt.formats.onnx.upgrading import Unreachable, respelled


def body_for(call: NodeProto, function: FunctionProto, opset: int, editor: Editor) -> GraphProto:
    """The function's nodes, in `opset`, reading and making the values of the call."""
    for kind, given, formal in (
        ("input", call.input, function.input),
        ("output", call.output, function.output),
    ):
        if any(given[len(formal) :]):
            raise EgoptError(
                f"{describe(call)} has {len(given)} {kind}s, but its function has {len(formal)}"
            )
    body = GraphProto(node=function.node)
    _rename(body, call, function, editor)
    attributes = {given.name: given for given in (*function.attribute_proto, *call.attribute)}
    # The caller's graphs are in the model's opset already, and in its names.
    graphs = (AttributeProto.GRAPH, AttributeProto.GRAPHS)
    _pass_attributes(body, attributes, lambda wanted: wanted.type not in graphs)
    own = max((o.version for o in function.opset_import if o.domain in STANDARD_DOMAINS), default=0)

    def rewrite(node: NodeProto) -> list[NodeProto] | None:
        try:
            return respelled(node, own or opset, opset, editor)
        except Unreachable as cause:
            raise EgoptError(
                f"the function {function.name} has opset {own} and the model {opset}, "
                f"but its {node.op_type} node {cause}"
            ) from None

    if own != opset:
        rewrite_nodes(body, rewrite)
    _pass_attributes(body, attributes, lambda wanted: True)
    return body


def _rename(body: GraphProto, call: NodeProto, function: FunctionProto, editor: Editor) -> None:
    prefix = call.name or function.name
    names = {"": "", **dict.fromkeys(function.input, ""), **dict(zip(function.input, call.input))}
    copies = []
    for own, given in zip(function.output, call.output):
        if given and own in names:
            copies.append((own, given))
        elif given:
            names[own] = given

    def renamed(name: str) -> str:
        if name not in names:
            names[name] = editor.fresh(f"{prefix}/{name}")
        return names[name]

    for node in nested_nodes(body.node):
        node.input[:] = list(map(renamed, node.input))
        node.output[:] = list(map(renamed, node.output))
        if node.name:
            node.name = f"{prefix}/{node.name}"
        for graph in bodies(node):
            sparse = (tensor.values for tensor in graph.sparse_initializer)
            for value in (*graph.input, *graph.output, *graph.value_info):
                value.name = renamed(value.name)
            for tensor in (*graph.initializer, *sparse):
                tensor.name = renamed(tensor.name)
    body.node.extend(helper.make_node("Identity", [names[own]], [given]) for own, given in copies)


def _pass_attributes(
    body: GraphProto,
    attributes: dict[str, AttributeProto],
    is_due: Callable[[AttributeProto], bool],
) -> None:
    for node in list(nested_nodes(body.node)):
        due = [one for one in node.attribute if one.ref_attr_name and is_due(one)]
        unset = {one.name for one in due if one.ref_attr_name not in attributes}
        for wanted in due:
            if (name := wanted.name) not in unset:
                wanted.CopyFrom(attributes[wanted.ref_attr_name])
                wanted.name = name
        if unset:
            keep_only(node.attribute, (one for one in node.attribute if one.name not in unset))
