"""`--typical`: the sizes at which a model mostly runs, and the ones assumed where none is given."""

import os
import zipfile
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import NamedTuple

import numpy as np

from egopt.errors import EgoptError
from egopt.formats.onnx.inference import dynamic_axes
from egopt.formats.onnx.messages import GraphProto
from egopt.formats.onnx.model import Model
from egopt.options import Options
from egopt.tensor import dims
from egopt.tensor.constants import Array
from egopt.tensor.workloads import Workload

# The extents of a first axis, which is mostly a batch, and of any other.
_SHORT, _LONG = (1, 4), (2, 256)
_LARGEST = 2**31


class Typical(NamedTuple):
    """One workload as the user gave it."""

    label: str
    # By the name of an axis. An axis with no name goes by its place, as in "image[2]".
    extents: dict[str, int]
    arrays: dict[str, Array]


def read_typical(given: Model, options: Options) -> list[Typical]:
    """Each is "seq=1,past=64", the path of an .npz file, or a dict of extents or of arrays.

    They speak of the axes as `--input-shape` and `--bind` leave them.
    """
    graph, fixed = given.proto.graph, dict[str, int]()
    if options.typical and (options.input_shape or options.bind):
        from egopt.formats.onnx.binding import specialized

        graph = specialized(given, options)[0].proto.graph
        for old, new in zip(given.proto.graph.input, graph.input):
            for at, name in dynamic_axes(old).items():
                if at not in dynamic_axes(new):
                    fixed[name] = new.type.tensor_type.shape.dim[at].dim_value
    return [_typical(one, graph, fixed) for one in options.typical]


def workloads_of(typical: Sequence[Typical], graph: GraphProto) -> list[Workload]:
    """With none given: short axes, long ones, and a short first input that meets long others."""
    axes = [(value, at, name) for value in graph.input for at, name in dynamic_axes(value).items()]
    names = dict.fromkeys(name for _, _, name in axes)
    inner = {name for _, at, name in axes if at}
    # The rows of a plain matrix are as likely to be many as any other axis.
    batches = {
        name
        for value, _, name in axes
        if name not in inner and (inner or len(value.type.tensor_type.shape.dim) > 2)
    }

    def workload(label: str, extents: Mapping[str, int], other: int | None = None) -> Workload:
        return Workload(label, {dims.symbol_atom(name): n for name, n in extents.items()}, other)

    if typical:
        return [workload(one.label, dict.fromkeys(batches, 1) | one.extents) for one in typical]
    short, long = ({name: pair[name not in batches] for name in names} for pair in (_SHORT, _LONG))
    if not names:
        return [workload("the declared shapes", {})]
    found = [workload("short axes", short, _SHORT[1] ** 2), workload("long axes", long)]
    first = {name: short[name] for name in dynamic_axes(graph.input[0]).values()}
    if inner - set(first) and inner & set(first):
        found.append(workload("a short first input", long | first))
    return found


def _typical(given: object, graph: GraphProto, fixed: Mapping[str, int]) -> Typical:
    known = dict.fromkeys(name for value in graph.input for name in dynamic_axes(value).values())
    valid = f"the dynamic axes are {', '.join(known)}" if known else "no axis is dynamic"
    if isinstance(given, os.PathLike) or (
        isinstance(given, str) and (given.lower().endswith(".npz") or _is_path(given))
    ):
        return _of_arrays(
            os.path.basename(given), f"--typical {given}", _loaded(os.fspath(given)), graph
        )
    if isinstance(given, str):
        pairs = [part.rpartition("=") for part in given.split(",") if part.strip()]
        if not pairs or not all(name.strip() for name, _, _ in pairs):
            raise EgoptError(
                f'--typical takes AXIS=EXTENT,... or an .npz file, not "{given}"; {valid}'
            )
        given = {name.strip(): int(n) if n.strip().isdecimal() else n for name, _, n in pairs}
        if len(given) < len(pairs):
            raise EgoptError("--typical names an axis twice; give it again for another workload")
    if not isinstance(given, Mapping):
        raise EgoptError(f"--typical takes AXIS=EXTENT,... or an .npz file, not {given!r}")
    if given and all(isinstance(item, np.ndarray) for item in given.values()):
        return _of_arrays("the given inputs", "--typical", dict(given), graph)
    for name, extent in given.items():
        if name not in known and name not in fixed:
            raise EgoptError(f'--typical names the axis "{name}", but {valid}')
        if not isinstance(extent, Integral) or not 0 <= int(extent) < _LARGEST:
            raise EgoptError(
                f"--typical gives {name} the extent {extent!r}, "
                f"but it must be a whole number from 0 to {_LARGEST - 1:,}"
            )
        if name not in known and extent != fixed[name]:
            raise EgoptError(
                f"--typical gives {name} the extent {extent}, "
                f"but another flag fixes it at {fixed[name]}; {valid}"
            )
    extents = {name: int(extent) for name, extent in given.items()}
    return Typical(",".join(f"{name}={n}" for name, n in extents.items()), extents, {})


def _is_path(text: str) -> bool:
    return "=" not in text and os.path.exists(text)


def _loaded(path: str) -> dict[str, Array]:
    try:
        with np.load(path) as archive:
            return dict(archive)
    except OSError as error:
        raise EgoptError(f"--typical cannot read {path}: {error.strerror}") from None
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile):
        raise EgoptError(
            f"--typical {path}: it is no .npz file of arrays, or it is cut off"
        ) from None


def _of_arrays(label: str, subject: str, arrays: dict[str, Array], graph: GraphProto) -> Typical:
    inputs = {value.name: value for value in graph.input}
    extents: dict[str, int] = {}
    givers: dict[str, str] = {}
    for name, array in arrays.items():
        if name not in inputs:
            raise EgoptError(f'{subject} holds "{name}", but the inputs are {", ".join(inputs)}')
        tensor, axes = inputs[name].type.tensor_type, dynamic_axes(inputs[name])
        declared = [axes.get(at, dim.dim_value) for at, dim in enumerate(tensor.shape.dim)]
        found = [axes.get(at, extent) for at, extent in enumerate(array.shape)]
        if tensor.HasField("shape") and found != declared:
            raise EgoptError(
                f'{subject} gives "{name}" the shape {list(array.shape)}, '
                f"but the model declares [{', '.join(map(str, declared))}]"
            )
        for at, axis in axes.items():
            if extents.setdefault(axis, array.shape[at]) != array.shape[at]:
                raise EgoptError(
                    f"{subject} gives the axis {axis} the extent {extents[axis]} in "
                    f'"{givers[axis]}", but {array.shape[at]} in "{name}"'
                )
            givers.setdefault(axis, name)
    return Typical(label, extents, arrays)
