"""The inputs that a model is run on: given by the user, or seeded at sizes that it accepts."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from egopt.errors import EgoptError
from egopt.formats.onnx import sampling
from egopt.formats.onnx.binding import listing, specialized
from egopt.formats.onnx.hosting import Feeds, tensor_in
from egopt.formats.onnx.inference import NO_NAME, dynamic_axes
from egopt.formats.onnx.model import Model, numpy_type
from egopt.formats.onnx.running import RunError
from egopt.formats.onnx.workloads import Typical, read_typical
from egopt.options import Options
from egopt.targets.target import Datum
from egopt.tensor.constants import FLOATS

# Of the axes that share a name, so many are tried with an extent of their own.
_PROBED_USES = 3


@dataclass(frozen=True)
class Case:
    feeds: Feeds
    results: list[Datum]

    def __str__(self) -> str:
        shapes = (f"{name}{list(getattr(x, 'shape', ()))}" for name, x in self.feeds.items())
        return listing(list(shapes))


class Inputs:
    """`model` is the input model, with the shapes that the options fix and all of its inputs."""

    def __init__(self, given: Model, options: Options) -> None:
        self.model, self._bound = specialized(given, options)
        # From this version on, a runtime lets a value take the place of a default.
        self.model.proto.ir_version = max(self.model.proto.ir_version, 4)
        self.typical = read_typical(given, options)
        self._options, self._graph = options, self.model.proto.graph
        supplied = {*self._bound, *(tensor.name for tensor in self._graph.initializer)}
        self._wanted = [value for value in self._graph.input if value.name not in supplied]

    def seeded(self, turn: sampling.Turn, fixed: Mapping[str, int] = {}) -> Iterator[Feeds]:
        return map(self._with_bound, sampling.candidates(self._graph, self._wanted, turn, fixed))

    def of_workload(self, typical: Typical) -> Iterator[Feeds]:
        """Its arrays, and seeded values of its extents for the inputs that it leaves out."""
        for feeds in self.seeded(sampling.LONG, typical.extents):
            yield self.given(feeds | typical.arrays, f"--typical {typical.label}")

    def long(self) -> list[Iterator[Feeds]]:
        """What is timed where no workload is given. A model with a cache gets one of each kind."""
        return list(
            map(self.seeded, [sampling.LONG, sampling.STEP][: 1 + sampling.has_cache(self._wanted)])
        )

    def extents_in(self, feeds: Feeds) -> str:
        """As `--typical` spells them."""
        extents = {
            name: tensor_in(feeds, value.name).shape[axis]
            for value in self._wanted
            for axis, name in dynamic_axes(value).items()
        }
        return ",".join(f"{name}={n}" for name, n in extents.items()) or "the declared shapes"

    def given(self, given: object, source: str) -> Feeds:
        """Values from a .npz file or a dict, once they are known to fit the inputs."""
        if isinstance(given, str | os.PathLike):
            given, source = _load(given), str(given)
        if not isinstance(given, Mapping):
            raise EgoptError(f"check takes True, a .npz file or a dict of arrays, not {given!r}")
        needed = [value.name for value in self._wanted]
        dtypes = {v.name: numpy_type(v.type.tensor_type.elem_type) for v in self._graph.input}
        if missing := [name for name in needed if name not in given]:
            has = listing(list(map(str, given)))
            raise EgoptError(f'{source} has no value for the input "{missing[0]}"; it has {has}')
        feeds = {}
        for name, value in given.items():
            if name not in dtypes:
                names = listing([*dtypes])
                raise EgoptError(f'{source} names "{name}", but the inputs are {names}')
            dtype = dtypes[name]
            if dtype is not None and (dtype.kind == "O" or not isinstance(value, np.ndarray)):
                try:
                    value = np.asarray(value, dtype)
                except (ValueError, TypeError, OverflowError):
                    raise EgoptError(
                        f'{source} gives "{name}" a value that is no {dtype}'
                    ) from None
            if dtype is not None and value.dtype != dtype:
                raise EgoptError(f'{source} gives "{name}" {value.dtype}, but it takes {dtype}')
            if name in needed or not self._options.freeze_defaults:
                feeds[name] = value
        return self._with_bound(feeds)

    def shared_axes(self) -> dict[str, list[tuple[str, int]]]:
        """By name, the axes of the inputs that egopt takes to have one extent."""
        places: dict[str, list[tuple[str, int]]] = {}
        for value in self._wanted:
            for axis, dim in enumerate(value.type.tensor_type.shape.dim):
                if dim.dim_param not in NO_NAME:
                    places.setdefault(dim.dim_param, []).append((value.name, axis))
        return {name: uses for name, uses in places.items() if len(uses) > 1}

    def unequal(self, feeds: Feeds) -> Iterator[tuple[str, Feeds]]:
        """An axis name, and `feeds` with one axis of that name cut to 1 or made longer."""
        for name, uses in self.shared_axes().items():
            for owner, axis in dict.fromkeys([*uses[: _PROBED_USES - 1], uses[-1]]):
                extent = tensor_in(feeds, owner).shape[axis]
                for other in sorted({1, extent + 1} - {extent}) if extent else ():
                    resized = tensor_in(feeds, owner).take(np.arange(other) % extent, axis)
                    yield name, feeds | {owner: resized}

    def _with_bound(self, feeds: Feeds) -> Feeds:
        return feeds | {name: np.array(value) for name, value in self._bound.items()}


def accepted(run: Callable[[Feeds], list[Datum]], tries: Iterable[Feeds]) -> list[Case]:
    """The first values that the model accepts, or else the first `RunError`.

    Results that are all NaN would prove little, so the next values are added to such a case.
    """
    cases: list[Case] = []
    errors: list[RunError] = []
    for feeds in tries:
        try:
            cases.append(Case(feeds, run(feeds)))
        except RunError as error:
            errors.append(error)
            continue
        arrays = (x for x in cases[-1].results if isinstance(x, np.ndarray))
        if cases[1:] or all(np.isfinite(x).any() for x in arrays if x.dtype in FLOATS and x.size):
            break
    if not cases:
        raise errors[0]
    return cases


def _load(path: str | os.PathLike[str]) -> Feeds:
    try:
        with open(path, "rb") as file, np.load(file) as archive:
            return dict(archive)
    except OSError as error:
        raise EgoptError(f"--check-with cannot read {path}: {error.strerror}") from None
    except Exception:  # From zipfile, zlib or NumPy's header parser.
        raise EgoptError(f"--check-with cannot read {path}: it is no .npz of arrays") from None
