"""`--measure`: models are timed in turns in the target's runtime, with all its optimizations on."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from math import inf
from statistics import quantiles
from typing import NamedTuple

from egopt.errors import EgoptError, require_extra
from egopt.formats.onnx import hosting
from egopt.formats.onnx.cases import Inputs, accepted
from egopt.formats.onnx.hosting import Effort, Feeds
from egopt.formats.onnx.model import Model
from egopt.formats.onnx.running import Crash, Host, RunError, Session, hosted, runtime_of
from egopt.formats.onnx.workloads import Typical
from egopt.options import Options
from egopt.pipeline import Pipeline


class Comparison(NamedTuple):
    """Of two models on one workload. The middle half of a model's runs spans two of its spreads."""

    before: float
    before_spread: float
    after_spread: float
    # The median of the rounds' ratios, which has no drift, and the range that it surely lies in.
    low: float
    ratio: float
    high: float


_MEASURING = Effort(1.0, 5)
_LOADS = 3


def require_runtime(options: Options) -> None:
    runtime = runtime_of(options)
    require_extra(runtime.package, runtime.extra, "--tune" if options.tune else "--measure")


def timing_host(options: Options, deadline: float = inf) -> AbstractContextManager[Host]:
    return hosted(runtime_of(options), options.threads, optimized=True, deadline=deadline)


def measure(before: Model, after: Model, pipeline: Pipeline) -> None:
    report, rows = pipeline.report, list[dict[str, object]]()
    report.details["measured"] = rows
    inputs = Inputs(before, pipeline.options)
    with timing_host(pipeline.options) as host, ExitStack() as stack:

        @contextmanager
        def costing(what: str) -> Iterator[None]:
            try:
                yield
            except RunError as error:
                report.warn(f"--measure got no times for {what} from {host.runtime.name}: {error}")

        with costing("the models"):
            with blaming_the_input("--measure", host):
                first = stack.enter_context(host.session(inputs.model))
            second = stack.enter_context(host.session(after))
            for done, typical in enumerate(inputs.typical or [None]):
                pipeline.progress("Measuring", done, len(inputs.typical) or 1)
                with costing(typical.label if typical else "the models"):
                    with blaming_the_input("--measure", host):
                        workloads = workloads_for(inputs, first, typical)
                    for label, feeds in workloads:
                        rows.append(_row(label, _over_loads(first, second, feeds)))


def _over_loads(old: Session, new: Session, feeds: Feeds) -> Comparison:
    """The middle one of several comparisons, since a load now and then runs a tenth slower."""
    found = [compare(old, new, feeds, _MEASURING)]
    while len(found) < _LOADS:
        old.reset()
        new.reset()
        found.append(compare(old, new, feeds, _MEASURING))
    return sorted(found, key=lambda one: one.ratio)[_LOADS // 2]


def _row(label: str, found: Comparison) -> dict[str, object]:
    times = {"before": found.before, "after": found.before * found.ratio}
    spreads = {"before_spread": found.before_spread, "after_spread": found.after_spread}
    return {"workload": label, **times, **spreads}


@contextmanager
def blaming_the_input(flag: str, host: Host) -> Iterator[None]:
    """A runtime that refuses the input can time nothing, but a crash may not happen again."""
    try:
        yield
    except Crash:
        raise
    except RunError as error:
        raise EgoptError(
            f"{flag}: {host.runtime.name} cannot run the input model: {error}"
        ) from None


def workloads_for(
    inputs: Inputs, session: Session, typical: Typical | None
) -> list[tuple[str, Feeds]]:
    """One of `--typical`, or else long inputs that the model accepts, each with its label."""
    first = partial(accepted, session.run)
    if typical:
        return [(typical.label, first(inputs.of_workload(typical))[-1].feeds)]
    found: list[tuple[str, Feeds]] = []
    for tries in inputs.long():
        try:
            feeds = first(tries)[-1].feeds
        except RunError as error:
            if not found:
                raise type(error)(f"{error} (give its usual inputs in --typical)") from None
        else:
            found.append((inputs.extents_in(feeds), feeds))
    return found


def compare(old: Session, new: Session, feeds: Feeds, effort: Effort) -> Comparison:
    runs = [(session.loading, session.own(feeds)) for session in (old, new)]
    rounds = old.host.call(hosting.time_in_turns, runs, effort)
    before, after = (quantiles(times, method="inclusive") for times in zip(*rounds))
    spreads = (before[2] - before[0]) / 2, (after[2] - after[0]) / 2
    return Comparison(before[1], *spreads, *hosting.ratio_of(rounds))
