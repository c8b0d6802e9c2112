"""egglog in a child process, which is killed when it meets a limit.

Only the search is there. The e-graph, its facts and the caller's functions stay here, so a kill
loses nothing but the matches of one iteration.
"""

import gc
import os
import pickle
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any

from egopt.errors import EgoptError
from egopt.saturate.engine import Engine, Row
from egopt.saturate.limits import POLL_SECONDS, Budget
from egopt.worker import Message, Worker, describe_exit

_CHUNK = 2048
# Ordering and applying matches takes this many times the time and memory that reading them took.
_TIME_TO_APPLY = 3
_MEMORY_TO_APPLY = 2
# egglog aborts when an allocation fails, and the system kills what uses too much.
_OUT_OF_MEMORY = {describe_exit(-number) for number in (signal.SIGABRT, 9)}


class Supervisor:
    """A child process under a budget. It starts with the first call."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.limit_met: str | None = None
        self._inbox: SimpleQueue[Message] = SimpleQueue()
        self._worker: Worker | None = None

    def reports(self, function: str, *arguments: object) -> Iterator[Any]:
        """What `function` reports, until it returns or `limit_met` is set."""
        if self._worker is None:
            self._worker = Worker(self._inbox)
            self.budget.child = self._worker.pid
        self._worker.call(function, *arguments)
        while not self.stop(self.budget.exceeded()):
            try:
                _, kind, value = self._inbox.get(timeout=POLL_SECONDS)
            except Empty:
                continue
            if kind == "report":
                yield value
            elif kind == "done":
                return
            elif value in _OUT_OF_MEMORY or value.startswith("MemoryError"):
                self.stop("memory-limit")
            else:
                raise EgoptError(f"egglog {value}" if kind == "died" else value)

    def stop(self, limit: str | None) -> bool:
        if limit is not None and self.limit_met is None:
            self.limit_met = limit
            self.close()
        return self.limit_met is not None

    def close(self) -> None:
        if self._worker is not None:
            self._worker.kill()
            self.budget.child = None


class SupervisedEngine(Supervisor):
    """Stands in for an `Engine`. Rules are searched one at a time, to tell which is slow."""

    def __init__(self, budget: Budget) -> None:
        super().__init__(budget)
        # The rule that took most of a search that was cut short, or gave most of its matches.
        self.culprit: int | None = None
        self._rulesets: dict[int, str] = {}

    def ruleset(self, rule: int) -> tuple[str, str]:
        name = self._rulesets[rule] = f"search{rule}"
        return name, f"(ruleset {name})"

    def step(self, script: str, tables: Mapping[str, int]) -> Iterator[Row]:
        budget, rules = self.budget, list(self._rulesets.items())
        starts: list[float] = []
        counts: Counter[int] = Counter()
        before = None
        for chunk in self.reports(f"{__name__}:search", script, rules, dict(tables)):
            if chunk is None:
                starts.append(time.monotonic())
                continue
            before = before or budget.used()
            rows: list[Row] = pickle.loads(chunk)
            counts[rows[0][0]] += 1
            yield from rows
            seconds, size = (now - then for now, then in zip(budget.used(), before))
            self.stop(budget.exceeded(_TIME_TO_APPLY * seconds, _MEMORY_TO_APPLY * size))
        if self.limit_met is None:
            return
        if counts.total() > 1:
            self.culprit = counts.most_common(1)[0][0]
        elif starts:
            spans = [end - start for start, end in zip(starts, [*starts[1:], time.monotonic()])]
            self.culprit = max(zip(spans, rules))[1][0]


def quiet_child() -> None:
    """egglog prints its own account of a failure, where egopt gives one message."""
    os.environ["RUST_BACKTRACE"] = "0"
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    gc.disable()


@cache
def _engine_of_child() -> Engine:
    quiet_child()
    return Engine()


def search(
    report: Callable[[bytes | None], None],
    script: str,
    rules: Sequence[tuple[int, str]],
    tables: Mapping[str, int],
) -> None:
    """The child's side of a step. It reports None before and after each search, then the rows."""
    engine = _engine_of_child()
    engine.include(script)
    for _, ruleset in rules:
        report(None)
        engine.search(ruleset)
    report(None)
    rows = engine.rows(tables)
    while chunk := list(islice(rows, _CHUNK)):
        report(pickle.dumps(chunk))
