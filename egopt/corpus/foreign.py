"""Other people's extractors: Python functions and commands. Their choices are never trusted."""

import copy
import inspect
import math
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import orjson
from numpy.typing import ArrayLike

from egopt.corpus.job import COMMAND_PREFIX, BenchOptions
from egopt.corpus.rows import Row, costs
from egopt.egraph import EGraph
from egopt.errors import EgoptError
from egopt.extraction import Extraction, extract
from egopt.extraction._tree import finite_classes
from egopt.worker import describe_exit


def require(spec: str) -> None:
    """Fail now if an extractor could not even be started."""
    if not spec.startswith(COMMAND_PREFIX):
        _function(spec)
    elif shutil.which(program := _arguments(spec)[0]) is None:
        raise EgoptError(f'--extractor {spec}: there is no program "{program}" that can be run')


def run(spec: str, egraph: EGraph, options: BenchOptions, scratch: str) -> Row:
    if spec.startswith(COMMAND_PREFIX):
        return _run_command(_arguments(spec), egraph, options, scratch)
    function, takes_limit = _function(spec)
    limited = takes_limit and math.isfinite(options.time_limit)
    keywords = {"time_limit": options.time_limit} if limited else {}
    began = time.perf_counter()
    choice = function(copy.copy(egraph), **keywords)
    micros = round(1e6 * (time.perf_counter() - began))
    if not isinstance(choice, Extraction):
        return costs(Extraction(egraph, choice), micros, choices=options.choices)
    best = Extraction(egraph, choice.selected)
    if _close(best.dag, choice.dag):  # else it was made with other costs, and so was its bound
        _take_claims(best, choice.lower_bound, choice.optimal)
    return costs(best, micros, choices=options.choices)


@cache
def _function(spec: str) -> tuple[Callable[..., Extraction | ArrayLike | Mapping[str, str]], bool]:
    """The function, and whether it has a `time_limit` parameter."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        function = resolve_name(spec)
    except (Exception, SystemExit) as error:
        raise EgoptError(
            f"--extractor {spec}: cannot import it as module:function "
            f"({type(error).__name__}: {error}); a command begins with {COMMAND_PREFIX}"
        ) from None
    if not callable(function):
        raise EgoptError(f"--extractor {spec}: it is not a function")
    try:
        return function, "time_limit" in inspect.signature(function).parameters
    except ValueError:  # compiled functions may have no signature
        return function, False


def _arguments(spec: str) -> list[str]:
    try:
        arguments = shlex.split(spec.removeprefix(COMMAND_PREFIX))
    except ValueError as error:
        raise EgoptError(f"--extractor {spec}: {error}") from None
    if not arguments:
        raise EgoptError(f"--extractor {spec}: a command must follow")
    return arguments


def _run_command(arguments: list[str], egraph: EGraph, options: BenchOptions, scratch: str) -> Row:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        source, out, log = (Path(folder, name) for name in ("egraph.json", "out.json", "log"))
        # Plain UTF-8 with the chosen roots, whatever the original was.
        (_without_subsumed(egraph) if egraph.subsumed.any() else egraph).save(source)
        with log.open("wb") as stream:
            began = time.perf_counter()
            command = [*arguments, str(source), "--out", str(out)]
            status = subprocess.call(command, stdout=subprocess.DEVNULL, stderr=stream)
            micros = round(1e6 * (time.perf_counter() - began))
        if status:
            said = " ".join(log.read_bytes()[-300:].decode(errors="replace").split())
            raise EgoptError(f"the command {describe_exit(status)}{': ' if said else ''}{said}")
        try:
            result = orjson.loads(out.read_bytes())
        except FileNotFoundError:
            raise EgoptError("the command wrote nothing to its --out file") from None
        except orjson.JSONDecodeError as error:
            raise EgoptError(f"the command's result is not JSON: {error}") from None
    return _checked(result, egraph, micros, options)


def _without_subsumed(egraph: EGraph) -> EGraph:
    """extraction-gym ignores the flag, so it must not see those nodes, nor any that need them."""
    finite = finite_classes(egraph)
    if not finite[egraph.roots].all():
        extract(egraph, "tree")  # names the root
    allowed = ~egraph.subsumed
    users = np.arange(egraph.node_count).repeat(np.diff(egraph.child_start))
    allowed[users[~finite[egraph.children]]] = False
    nodes = {egraph.node_ids[at]: egraph.node(at) for at in allowed.nonzero()[0].tolist()}
    return EGraph.from_nodes(nodes, [egraph.class_ids[root] for root in egraph.roots])


def _checked(result: object, egraph: EGraph, micros: int, options: BenchOptions) -> Row:
    if not isinstance(result, dict):
        raise EgoptError("the command's result is not a JSON object")
    if result.get("error"):
        raise EgoptError(f"the command reports: {result['error']}")
    for key in ("tree", "dag", "micros", "lower_bound"):
        if type(result.get(key)) not in (int, float, type(None)):
            raise EgoptError(f'the command\'s "{key}" is no number')
    micros = micros if result.get("micros") is None else max(round(result["micros"]), 0)
    if "choices" not in result:
        if result.get("dag") is None:
            raise EgoptError('the command\'s result has neither "choices" nor "dag"')
        _require_bound(result.get("lower_bound"), result["dag"])
        return {
            "tree": result.get("tree"),
            "dag": result["dag"],
            "micros": micros,
            "lower_bound": result.get("lower_bound"),
            "optimal": result.get("optimal") is True,
            "unchecked": True,
        }
    if not isinstance(result["choices"], dict):
        raise EgoptError('the command\'s "choices" is no object from class to node')
    best = Extraction(egraph, result["choices"])
    for key, true in (("dag", best.dag), ("tree", best.tree)):
        if result.get(key) is not None and not _close(result[key], true):
            raise EgoptError(
                f"it reports a {key} cost of {result[key]}, but its choice costs {true}"
            )
    _take_claims(best, result.get("lower_bound"), result.get("optimal") is True)
    return costs(best, micros, choices=options.choices)


def _require_bound(lower_bound: float | None, cost: float) -> None:
    if lower_bound is not None and lower_bound > cost and not _close(lower_bound, cost):
        raise EgoptError(f"it claims a lower bound of {lower_bound}, above its cost {cost}")


def _take_claims(best: Extraction, lower_bound: float | None, optimal: bool) -> None:
    _require_bound(lower_bound, best.dag)
    best.lower_bound = None if lower_bound is None else float(lower_bound)
    best.optimal = bool(optimal)


def _close(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=1e-6, abs_tol=1e-9)
