"""`--check`: the input and the output run on the same values, and their results are compared."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from importlib.util import find_spec

import numpy as np
from onnx import helper

from egopt.errors import CheckError, EgoptError, require_extra
from egopt.formats.onnx import blaming, sampling
from egopt.formats.onnx.cases import Case, Inputs, accepted
from egopt.formats.onnx.editing import copied
from egopt.formats.onnx.hosting import REFERENCE, Feeds, tensor_in
from egopt.formats.onnx.judging import Finding, Judge
from egopt.formats.onnx.keeping import kept
from egopt.formats.onnx.model import Model, numpy_type
from egopt.formats.onnx.noise import draws_of, results_of
from egopt.formats.onnx.preparing import spelled_out
from egopt.formats.onnx.running import Host, RunError, Session, hosted, runtime_of
from egopt.options import Options
from egopt.pipeline import Pipeline
from egopt.report import Report
from egopt.targets import onnxruntime
from egopt.targets.target import Runtime
from egopt.tensor.constants import FLOATS
from egopt.worker import core_count

# Cases in which the axes of one name are unequal, with that name.
_Probes = list[tuple[str, Case]]


class _CannotLoad(EgoptError):
    pass


class _DoesNotRun(EgoptError):
    pass


def compare(given: Model, after: Model, pipeline: Pipeline) -> str:
    """Say what was compared, or raise `CheckError`. The report gets a row for each output."""
    options = pipeline.options
    before = kept(given, options.keep)
    # A lowering rounds in its own way, and the op that it replaces may have no kernel at all.
    if not (options.lower and options.math == "exact"):
        try:
            return _compare(given, before, after, pipeline)
        except _CannotLoad:
            if not options.lower:
                raise
    lowered = spelled_out(before, options, Report())
    return f"{_compare(given, lowered, after, pipeline)} The input was lowered first."


def _compare(given: Model, before: Model, after: Model, pipeline: Pipeline) -> str:
    options = pipeline.options
    inputs = Inputs(before, options)
    seeds = _seeds(inputs.model, after)
    before, after = _seeded(inputs.model, seeds), _seeded(after, seeds)
    with ExitStack() as stack:
        host, cases, probes = _results_of_input(before, inputs, options, stack)
        judge = Judge(host, before, cases, options)
        try:
            with host.session(after) as session:
                findings = judge.all_findings(session, after)
                if not (failure := _failure(findings)):
                    _warn_of_axes(judge, probes, session, after, pipeline.report)
                    return _verdict(judge, findings, pipeline.report)
            problem = _mismatch(judge, after, failure, inputs)
        except RunError as error:
            problem = f"does not run in {host.runtime.name}: {str(error).rstrip('.')}."
        rule = blaming.culprit(given, pipeline, lambda model: _fails(judge, _seeded(model, seeds)))
    cause = f'The rule "{rule}" brings this about' if rule else "No rule brings this about"
    raise CheckError(f"the optimized model {problem} {cause}. Nothing was written.")


def _runtimes(model: Model, options: Options) -> list[Runtime]:
    """The target's. The reference evaluator may stand in for onnxruntime, but for no other."""
    runtime = runtime_of(options)
    if runtime is not onnxruntime.RUNTIME:
        require_extra(runtime.package, runtime.extra, "--check on this target")
        return [runtime]
    graph = model.proto.graph
    dtypes = [numpy_type(v.type.tensor_type.elem_type) for v in (*graph.input, *graph.output)]
    # onnxruntime takes and gives only NumPy's own types.
    passable = all(dtype is None or dtype.isbuiltin == 1 for dtype in dtypes)
    return [runtime] * bool(passable and find_spec(runtime.package)) + [REFERENCE]


def _results_of_input(
    model: Model, inputs: Inputs, options: Options, stack: ExitStack
) -> tuple[Host, list[Case], _Probes]:
    """In the first runtime that loads the model."""
    failures: list[str] = []
    for runtime in _runtimes(model, options):
        host = stack.enter_context(hosted(runtime, core_count()))
        try:
            with host.session(model) as session:
                return host, *_cases(session, model, inputs, options)
        except RunError as error:
            failures.append(f"{runtime.name} cannot load the input model: {error}")
        except _DoesNotRun:
            if not failures:
                raise
    raise _CannotLoad(f"--check: {failures[0]}")


def _cases(
    session: Session, model: Model, inputs: Inputs, options: Options
) -> tuple[list[Case], _Probes]:
    is_seeded, run = options.check is True, partial(results_of, session, model)
    rounds: list[Iterable[Feeds]] = [inputs.seeded(turn) for turn in sampling.CHECKING]
    cases, errors, probes = list[Case](), list[RunError](), _Probes()
    for tries in rounds if is_seeded else [[inputs.given(options.check, "check")]]:
        try:
            cases += accepted(run, tries)
        except RunError as error:
            errors.append(error)
    for typical in inputs.typical:
        try:
            cases += accepted(run, inputs.of_workload(typical))
        except RunError as error:
            raise _DoesNotRun(
                f"--check: the input model does not run on the workload {typical.label}. "
                f"{session.host.runtime.name} says: {error}"
            ) from None
    if not cases:
        what = "seeded inputs; give real ones in --check-with INPUTS.npz"
        what = what if is_seeded else "the given inputs"
        raise _DoesNotRun(
            f"--check: the input model does not run on {what}. "
            f"{session.host.runtime.name} says: {errors[0]}"
        )
    for axis, feeds in inputs.unequal(cases[0].feeds) if is_seeded else ():
        with suppress(RunError):
            probes.append((axis, Case(feeds, run(feeds))))
    return cases, probes


def _seeds(*models: Model) -> dict[str, int]:
    """Each random op gets its own numbers, if those of the two models can be paired."""
    first, second = (sorted(node.output[0] for node in draws_of(model)) for model in models)
    return {name: at + 1 for at, name in enumerate(first)} if first == second else {}


def _seeded(given: Model, seeds: dict[str, int]) -> Model:
    model = copied(given)
    for node in draws_of(model):
        if not any(attribute.name == "seed" for attribute in node.attribute):
            seed = seeds.get(node.output[0], 1)
            value = seed if node.op_type == "Dropout" else float(seed)
            node.attribute.append(helper.make_attribute("seed", value))
    return model


def _failure(findings: Iterable[Finding]) -> Finding | None:
    return next((one for one in findings if one.difference.fault), None)


def _fails(judge: Judge, model: Model) -> bool:
    try:
        with judge.host.session(model) as session:
            return _failure(judge.all_findings(session, model)) is not None
    except RunError:
        return True


def _mismatch(judge: Judge, after: Model, failure: Finding, inputs: Inputs) -> str:
    found, feeds = failure.difference, failure.case.feeds
    text = f'differs in "{failure.output}" {found.fault}'
    if found.largest:
        text += f", with a largest error of {found.largest:.1e} and an RMS error of {found.rms:.1e}"
    text += f" ({judge.host.runtime.name}, inputs {failure.case})."
    for name, uses in inputs.shared_axes().items():
        if len({tensor_in(feeds, owner).shape[axis] for owner, axis in uses}) > 1:
            text += f' The axes named "{name}" are unequal there, but egopt takes them to be equal.'
    return f'{text} The first value that differs is "{blaming.first_value(judge, after, failure)}".'


def _warn_of_axes(
    main: Judge, probes: _Probes, session: Session, after: Model, report: Report
) -> None:
    judge, named = Judge(main.host, main.model, [case for _, case in probes], main.options), set()
    for at, (axis, case) in enumerate(probes):
        with suppress(RunError):
            if axis in named or not _failure(judge.findings(session, after, at)):
                continue
        named.add(axis)
        usual = main.cases[0].feeds
        odd = Case({name: x for name, x in case.feeds.items() if x is not usual[name]}, [])
        report.warn(
            f'the axes named "{axis}" are taken to be equal. The input model also runs with {odd}, '
            "which breaks that, and the optimized one then differs; "
            "to untie them, give them different names with --input-shape"
        )


def _verdict(judge: Judge, findings: list[Finding], report: Report) -> str:
    count = len(judge.model.proto.graph.output)
    rows = [_row(judge, output, findings[output::count]) for output in range(count)]
    report.details["checked"] = rows
    largest = max((one.difference.largest for one in findings), default=0)
    verdict = f"differ by at most {largest:.1e}" if largest else "are equal"
    verdict = "are the same, bit for bit," if judge.is_bitwise else verdict
    sizes = len(set(map(str, judge.cases)))
    inputs = "seeded inputs" if judge.options.check is True else "the given inputs"
    inputs += " and the typical ones" * bool(judge.options.typical)
    inputs += f", of {sizes} sizes" * (sizes > 1)
    notes = [f"the outputs {verdict} on {inputs}, in {judge.host.runtime.name}."]
    if excused := sum(one.difference.excused for one in findings):
        notes.append(f"{excused:,} results that were not finite changed.")
    if judge.options.math == "exact" and largest and judge.options.tolerance is None:
        notes.append("Bits were not compared, since the runtime chooses when to round.")
    if all("weak" in row for row in rows):
        notes.append("The evidence is weak; give real inputs in --check-with.")
    return " ".join(notes)


def _row(judge: Judge, output: int, findings: list[Finding]) -> dict[str, object]:
    """The worst case of an output. It is weak only if no case says much about it."""
    worst = max((one.difference for one in findings), key=lambda found: found.largest)
    row = {"output": findings[0].output, "largest": worst.largest, "rms": worst.rms}
    row["bound"] = worst.bound
    if all(one.difference.weakness for one in findings):
        row["weak"] = findings[0].difference.weakness
    elif judge.cases[1:] and judge.cases[0].feeds and not any(_responses(judge, output)):
        row["weak"] = "it hardly changes with the inputs"
    return row


def _responses(judge: Judge, output: int) -> Iterator[bool]:
    """Whether the check would tell an output of the first case from that of each other case."""
    first, *others = (case.results[output] for case in judge.cases)
    for other in others:
        if not isinstance(first, np.ndarray) or first.dtype not in FLOATS:
            yield True
        else:
            flat = np.asarray(other).ravel()[: first.size]
            yield bool(judge.difference(first.ravel()[: flat.size], flat).fault)
