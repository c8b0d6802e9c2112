"""`--bind`, `--input-shape` and `--freeze-defaults`: inputs get a value or a shape."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from onnx import TensorProto, TensorShapeProto, ValueInfoProto, helper

from egopt.errors import EgoptError
from egopt.formats.onnx.editing import copied, keep_only
from egopt.formats.onnx.inference import NO_NAME
from egopt.formats.onnx.model import Model, numpy_type
from egopt.options import Options
from egopt.tensor.constants import PLAIN, Array, Stored
from egopt.tensor.input_values import array_from, is_literal

Extent = int | str
_LISTED = 12


def specialized(given: Model, options: Options) -> tuple[Model, dict[str, Array]]:
    """The model with its shapes fixed, and the values of the bound inputs, which it still has."""
    model = copied(given)
    graph = model.proto.graph
    extents: dict[str, Extent] = {}
    shapes = {name: _as_shape(name, shape) for name, shape in options.input_shape.items()}
    _untie(model, shapes)
    for name, shape in shapes.items():
        value = _input(model, "--input-shape", name)
        _fix_shape(value, shape, extents, f'--input-shape gives "{name}"')
        default = next((list(t.dims) for t in graph.initializer if t.name == name), None)
        if default is not None and name not in options.bind:
            _fix_shape(value, default, {}, f'after --input-shape, the default gives "{name}"')
    _substitute(graph.input, extents)
    values = {}
    for name, text in options.bind.items():
        value = _input(model, "--bind", name)
        values[name] = _as_array(value, text)
        _fix_shape(value, values[name].shape, extents, f'--bind gives "{name}"')
    _substitute((*graph.input, *graph.output, *graph.value_info), extents)
    return model, values


def bound(given: Model, options: Options) -> Model:
    model, values = specialized(given, options)
    graph = model.proto.graph
    fixed = set(values)
    if options.freeze_defaults:
        fixed.update(tensor.name for tensor in graph.initializer)
    keep_only(graph.input, (value for value in graph.input if value.name not in fixed))
    for at in range(len(graph.initializer) - 1, -1, -1):
        if graph.initializer[at].name in values:
            del graph.initializer[at]
    for name, array in values.items():
        if array.dtype == object:
            strings = [text.encode() for text in array.reshape(-1)]
            tensor = helper.make_tensor(name, TensorProto.STRING, array.shape, strings)
            graph.initializer.append(tensor)
        else:
            model.store(graph.initializer.add(name=name), Stored(array))
    return model


def listing(names: Sequence[str]) -> str:
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more or "none"


def declared_shape(value: ValueInfoProto) -> str:
    dims = value.type.tensor_type.shape.dim
    return _text([d.dim_value if d.HasField("dim_value") else d.dim_param or "?" for d in dims])


def _text(shape: Iterable[Extent]) -> str:
    return f"[{','.join(map(str, shape))}]"


def _input(model: Model, flag: str, name: str) -> ValueInfoProto:
    inputs = model.proto.graph.input
    for value in inputs:
        if value.name == name and not value.type.HasField("tensor_type"):
            raise EgoptError(f'{flag} names "{name}", which is no tensor')
        if value.name == name:
            return value
    raise EgoptError(
        f'{flag} names "{name}", but the inputs are {listing([v.name for v in inputs])}'
    )


def _as_shape(name: str, shape: object) -> list[Extent]:
    def is_extent(one: object) -> bool:
        if isinstance(one, str):
            return one.isidentifier()
        return isinstance(one, int | np.integer) and -1 <= int(one) < 2**63

    if not isinstance(shape, list | tuple) or not all(map(is_extent, shape)):
        raise EgoptError(
            f'--input-shape gives "{name}" the shape {shape!r}, but each extent must be '
            "a whole number, a name, or -1 to keep it"
        )
    return [one if isinstance(one, str) else int(one) for one in shape]


def _untie(model: Model, shapes: Mapping[str, Sequence[Extent]]) -> None:
    """Where the axes of one name get several names, each gets its own and no other follows."""
    renamed: dict[str, list[tuple[TensorShapeProto.Dimension, str]]] = defaultdict(list)
    for name, shape in shapes.items():
        declared = _input(model, "--input-shape", name).type.tensor_type.shape.dim
        for dim, extent in zip(declared, shape) if len(shape) == len(declared) else ():
            if isinstance(extent, str):
                renamed[dim.dim_param].append((dim, extent))
    untied = {old for old, uses in renamed.items() if len({new for _, new in uses}) > 1}
    for dim, new in (use for old in untied - {*NO_NAME} for use in renamed[old]):
        dim.dim_param = new
    for value in (*model.proto.graph.output, *model.proto.graph.value_info):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param and dim.dim_param in untied:
                dim.ClearField("dim_param")


def _fix_shape(
    value: ValueInfoProto, shape: Sequence[Extent], extents: dict[str, Extent], subject: str
) -> None:
    """`extents` gathers what the model's named axes have become."""
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        tensor.shape.SetInParent()
        for _ in shape:
            tensor.shape.dim.add()
    subject += f" the shape {_text(shape)}"
    misfit = EgoptError(f"{subject}, but it has {declared_shape(value)}")
    if len(shape) != len(tensor.shape.dim):
        raise misfit
    for dim, extent in zip(tensor.shape.dim, shape):
        if extent == -1 or extent == dim.dim_param:
            continue
        if dim.HasField("dim_value") and dim.dim_value >= 0 and dim.dim_value != extent:
            raise misfit
        name = dim.dim_param
        if name not in NO_NAME and extents.setdefault(name, extent) != extent:
            raise EgoptError(f'{subject}, but its axis "{name}" is {extents[name]} elsewhere')
        _set(dim, extent)


def _substitute(values: Iterable[ValueInfoProto], extents: Mapping[str, Extent]) -> None:
    for value in values:
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param in extents:
                _set(dim, extents[dim.dim_param])


def _set(dim: TensorShapeProto.Dimension, extent: Extent) -> None:
    setattr(dim, "dim_param" if isinstance(extent, str) else "dim_value", extent)


def _as_array(value: ValueInfoProto, given: object) -> Array:
    dtype, subject = numpy_type(value.type.tensor_type.elem_type), f'--bind gives "{value.name}"'
    if dtype is None or (dtype not in PLAIN and dtype.kind != "O"):
        raise EgoptError(f"{subject} a value, but inputs of type {dtype} cannot be bound")
    array = array_from(given, dtype, subject)
    dims = value.type.tensor_type.shape.dim
    if array.ndim or not dims or not is_literal(given):
        return array
    if not all(dim.HasField("dim_value") and dim.dim_value >= 0 for dim in dims):
        raise EgoptError(
            f"{subject} one value, but its shape {declared_shape(value)} is dynamic; "
            "give all values, or add --input-shape"
        )
    return np.broadcast_to(array, [dim.dim_value for dim in dims])
