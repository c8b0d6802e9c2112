"""What converters and viewers ask of a file: a name for each node, and the known shapes."""

from collections.abc import Iterator

from egopt.formats.onnx.inference import NO_NAME, infer_outputs
from egopt.formats.onnx.lowering import Choice, UniqueNames
from egopt.formats.onnx.messages import GraphProto, TypeProto
from egopt.formats.onnx.model import Model, bodies, nested_nodes, type_code
from egopt.tensor import dims
from egopt.tensor.dims import Dim
from egopt.tensor.facts import Tensor

# Runtimes stretch an extent of 1 in these, where ONNX's shape inference does not.
_STRETCHING = ("Einsum", "PRelu")


def name_nodes(graph: GraphProto) -> None:
    """No two nodes of a model share a name. The first of each name keeps it."""
    taken, nameless = {""}, []
    for node in nested_nodes(graph.node):
        if node.name in taken:
            nameless.append(node)
        taken.add(node.name)
    names = UniqueNames(taken)
    for node in nameless:
        node.name = names.claim(node.name or node.op_type)


def misleads_inference(model: Model) -> bool:
    """ONNX infers a wrong shape in it, so that its checker would refuse the right ones."""
    nodes = [node for node in nested_nodes(model.proto.graph.node) if node.op_type in _STRETCHING]
    if not nodes:
        return False
    from egopt.formats.onnx.editing import Editor

    fact = Editor(model).fact
    for node in nodes:
        for inferred in infer_outputs(model, node, list(map(fact, node.input))) or ():
            theirs, ours = inferred.shape, fact(node.output[0]).shape
            if theirs is None or ours is None:
                continue
            if len(theirs) != len(ours) or any(a == 1 != b for a, b in zip(theirs, ours)):
                return True
    return False


def declare_outputs(graph: GraphProto, choice: Choice, *, extents: bool) -> None:
    """An extent that is a number is declared as one. A nameless axis is named as in the input."""
    symbols = _symbols(graph)
    for output, root in zip(graph.output, choice.best.graph.roots):
        fact, tensor = choice.best.facts[root], output.type.tensor_type
        if fact.shape is None or not output.type.HasField("tensor_type"):
            continue
        shape = fact.shape if extents else (None,) * fact.rank
        if not tensor.HasField("shape"):
            _declare(output.type, Tensor(fact.dtype, shape), symbols)
        for dim, extent in zip(tensor.shape.dim, shape):
            if isinstance(extent, int) and extent < 2**63:
                dim.dim_value = extent
            elif extent in symbols and not dim.WhichOneof("value"):
                dim.dim_param = symbols[extent]


def declare_values(model: Model) -> None:
    """Write `value_info` for each inner value whose type is known."""
    from egopt.formats.onnx.editing import Editor

    main, editor = model.proto.graph, Editor(model)
    symbols = _symbols(main)
    for graph in _graphs(main):
        outputs = {value.name for value in graph.output}
        declared = {value.name: value for value in graph.value_info}
        for name in (name for node in graph.node for name in node.output):
            fact = editor.fact(name)
            if name and name not in outputs and fact.dtype is not None:
                if name not in declared:
                    _declare(graph.value_info.add(name=name).type, fact, symbols)
                elif fact.shape is not None and not declared[name].type.tensor_type.shape.dim:
                    _declare(declared[name].type, fact, symbols)


def _graphs(main: GraphProto) -> Iterator[GraphProto]:
    yield main
    yield from (body for node in nested_nodes(main.node) for body in bodies(node))


def _symbols(graph: GraphProto) -> dict[Dim, str]:
    """The names that the inputs give to their axes."""
    names = {dim.dim_param for value in graph.input for dim in value.type.tensor_type.shape.dim}
    return {dims.symbol(name): name for name in names if name not in NO_NAME}


def _declare(declared: TypeProto, fact: Tensor, symbols: dict[Dim, str]) -> None:
    tensor = declared.tensor_type
    if fact.dtype is not None:
        tensor.elem_type = type_code(fact.dtype)
    if fact.shape is not None:
        tensor.shape.SetInParent()
        for extent in fact.shape:
            is_number = isinstance(extent, int) and extent < 2**63
            tensor.shape.dim.add(
                dim_value=extent if is_number else None, dim_param=symbols.get(extent)
            )
