"""What a run prints: its progress, and the before and after table."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from typing import TYPE_CHECKING, cast

import click
import orjson

from egopt.cli.corpus_flags import say
from egopt.corpus.tables import printable
from egopt.pipeline import Progress
from egopt.report import ReportDict, Tuning

if TYPE_CHECKING:
    import rich.progress

_OP_ROWS = 16
_SIZES = {"file_bytes": "file size", "bytes": "memory traffic"}
# A run that ends sooner shows no bar, and does not pay for importing one.
_PATIENCE = 0.5


@contextmanager
def progress_bar(quiet: bool) -> Iterator[Progress]:
    started = time.monotonic()
    tasks: dict[str, rich.progress.TaskID] = {}
    bars: list[rich.progress.Progress] = []

    def advance(task: str, done: int, total: int) -> None:
        if quiet or not sys.stderr.isatty() or time.monotonic() - started < _PATIENCE:
            return
        if not bars:
            from rich import console, progress

            bar = progress.Progress(console=console.Console(stderr=True), transient=True)
            bars.append(stack.enter_context(bar))
        if task not in tasks:
            tasks[task] = bars[0].add_task(task)
        bars[0].update(tasks[task], completed=done, total=total)

    with ExitStack() as stack:
        yield advance


def report_json(report: ReportDict) -> bytes:
    return orjson.dumps(report, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def show(report: ReportDict, *, as_json: bool, quiet: bool) -> None:
    _print(report, chain(_table(report), _notes(report)), as_json, quiet)


def show_written(what: str, report: ReportDict, *, as_json: bool, quiet: bool) -> None:
    """For a command whose result is a file."""
    notes = islice(_notes(report), not report["stop_reason"].endswith("-limit"), None)
    _print(report, chain([f"Wrote {printable(what)}."], notes), as_json, quiet)


def _print(report: ReportDict, lines: Iterable[str], as_json: bool, quiet: bool) -> None:
    for warning in () if quiet else report["warnings"]:
        say("warning", warning)
    if as_json:
        click.echo(report_json(report), nl=False)
    elif not quiet:
        click.echo("\n".join(lines))


def _table(report: ReportDict) -> list[str]:
    """What was won, and under a line the ops."""
    totals = [
        (name, spell(old), spell(new), _change(old, new))
        for name, old, new, spell in _totals(report)
    ]
    ops = [(name, _count(old), _count(new), "") for name, old, new in _ops(report)]
    cells = [("", "before", "after", ""), *totals, *ops]
    widths = [max(len(row[column]) for row in cells) for column in range(4)]
    lines = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in cells
    ]
    lines.insert(1 + len(totals), "-" * (sum(widths) + 6))
    return lines


def _totals(report: ReportDict) -> Iterator[tuple[str, float, float, Callable[[float], str]]]:
    before, after = (cast(dict[str, float], report[side]) for side in ("before", "after"))
    for row in report.get("estimated", ()):
        name = ", ".join(filter(None, ["estimated time", printable(row["workload"])]))
        yield name, row["before"], row["after"], duration
    if report["cost_unit"] != "ns":
        name = " in ".join(filter(None, ["cost", report["cost_unit"]]))
        yield name, before["cost"], after["cost"], _count
    elif not report.get("estimated"):
        yield "estimated time", before["cost"] / 1e9, after["cost"] / 1e9, duration
    for key, name in _SIZES.items():
        if key in before:
            yield name, before[key], after[key], _size
    for name in before:
        if name not in ("cost", "ops", *_SIZES):
            yield name.replace("_", " "), before[name], after[name], _count


def _ops(report: ReportDict) -> list[tuple[str, int, int]]:
    """The ops that the input lacks come first, and then those whose counts changed most."""
    before, after = Counter(report["before"]["ops"]), Counter(report["after"]["ops"])
    changed = [op for op in before | after if before[op] != after[op]]
    changed.sort(key=lambda op: (before[op] > 0, -abs(before[op] - after[op])))
    rows = [(printable(op), before.pop(op, 0), after.pop(op, 0)) for op in changed[:_OP_ROWS]]
    return [*rows, ("other ops", before.total(), after.total())] if before or after else rows


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e9, ("ns", "us", "ms", "s"))


def _size(count: float) -> str:
    return _scaled(count, ("B", "kB", "MB", "GB"))


def _scaled(number: float, units: tuple[str, ...]) -> str:
    """Three digits, in the first unit that they fit. Each unit is 1,000 of the one before."""
    power = next((at for at in range(len(units)) if number < 999.5 * 1000**at), len(units) - 1)
    number /= 1000**power
    decimals = (number < 9.995) + (number < 99.95) if power else 0
    return f"{number:,.{decimals}f} {units[power]}"


def _count(number: float) -> str:
    return f"{number:,.0f}"


def _change(old: float, new: float) -> str:
    if not old or abs(new / old - 1) < 0.0005:
        return ""
    return f"{new / old - 1:+.{int(abs(new / old - 1) < 0.0995)}%}"


def _tuning(tuned: Tuning) -> Iterator[str]:
    winner = {"input": "the input", "untuned": "the untuned model"}.get(tuned["choice"])
    winner = winner or printable(f"the model {' and '.join(tuned['moves'])}")
    new, tried = tuned["measurements"], tuned["candidates"]
    work = f"{new} new measurement{'s' * (new > 1)}" if new else "the cache"
    yield f"Tuned: of {tried} candidate{'s' * (tried > 1)}, {winner} is the choice, by {work}."
    for row in tuned["times"]:
        times = ", ".join(f"{name} {duration(row[name])}" for name in row if name != "workload")
        yield f"  {printable(row['workload'])}: {times}"


def _notes(report: ReportDict) -> Iterator[str]:
    size = f"{report['iterations']} iterations and {report['enodes']:,} e-nodes"
    if report["stop_reason"] == "saturated":
        yield f"Saturated after {size}."
    elif report["stop_reason"] == "finished":
        yield f"The schedule ended after {size}."
    else:
        # egglog counts the matches of a program's rules, but not the e-nodes that each adds.
        verb, counts = (
            ("added", report["growth"]) if report["growth"] else ("matched", report["matches"])
        )
        grower = next(iter(counts), None)
        cause = f" The rule that {verb} most is {printable(grower)}." if grower else ""
        yield f"Stopped at the {report['stop_reason'].replace('-', ' ')}, after {size}.{cause}"
    for reason, count in report["declined"].items():
        yield f"Declined {count:,}: {printable(reason)}."
    if plans := report.get("fusion"):
        merged, chosen = (duration(x["cost"] / 1e9) for x in (plans["merger"], plans["chosen"]))
        yield f"XLA fuses too: an estimated {merged} by its policy, and {chosen} by this plan."
    for name, count in report.get("calls", {}).items():
        if count:
            yield f"Fused {count:,} call{'s' * (count > 1)} of {printable(name)}."
        else:
            cause = "no rule of this --math level shows that the model computes it"
            yield f"Fused no call of {printable(name)}: {cause}."
    if tuned := report.get("tuned"):
        yield from _tuning(tuned)
    for row in report.get("measured", ()):
        sides = (row["before"], row["before_spread"]), (row["after"], row["after_spread"])
        old, new = (f"{duration(time)} +-{spread / time:.1%}" for time, spread in sides)
        label, ratio = printable(row["workload"]), row["after"] / row["before"]
        yield f"Measured, {label}: {old} before, {new} after, ratio {ratio:.2f}."
    if isinstance(report.get("check"), str):
        yield f"Checked: {report['check']}"
    for one in report.get("checked", ()):
        figures = "largest error {largest:.1e}, RMS error {rms:.1e}, bound {bound:.1e}"
        weakness = f"; weak evidence, since {one['weak']}" if "weak" in one else ""
        yield f"  {printable(one['output'])}: {figures.format(**one)}{weakness}"
