"""Runs batches in local worker processes, and replaces any that hangs or dies."""

from __future__ import annotations

import math
import shutil
import tempfile
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue

from egopt.corpus import rows
from egopt.corpus.job import Backlog, Extractor, Options, Task
from egopt.corpus.sources import checksum
from egopt.errors import EgoptError
from egopt.worker import Message, Worker

_START_SECONDS = 300


@dataclass
class _Assignment:
    """What a worker has still to report. It has no tasks while it starts."""

    deadline: float
    tasks: deque[Task] = field(default_factory=deque)
    began: float = field(default_factory=time.monotonic)
    files: int = 0


class Pool:
    def __init__(self, options: Options, extractors: Sequence[Extractor], jobs: int) -> None:
        self._options, self._extractors, self._jobs = options, extractors, jobs
        self._inbox: SimpleQueue[Message] = SimpleQueue()
        self._idle: list[Worker] = []
        self._busy: dict[Worker, _Assignment] = {}
        self._scratch = tempfile.mkdtemp(prefix="egopt-")

    def close(self) -> None:
        for worker in (*self._idle, *self._busy):
            worker.kill()
        self._idle, self._busy = [], {}
        shutil.rmtree(self._scratch, ignore_errors=True)

    def run(self, backlog: Backlog) -> Iterator[bytes]:
        """One line for each task and extractor, as they finish."""
        while backlog or any(assignment.files for assignment in self._busy.values()):
            self._assign(backlog)
            worker = min(self._busy, key=lambda worker: self._busy[worker].deadline)
            left = self._busy[worker].deadline - time.monotonic()
            try:
                worker, kind, value = self._inbox.get(timeout=min(max(left, 0), 3600))
            except Empty:
                if left <= 0:
                    limit = self._options.time_limit
                    cause = f"was stopped for running past the time limit of {limit:g} s"
                    yield from self._replace(worker, cause, backlog)
                continue
            if worker not in self._busy:  # it was replaced already, or it died while idle
                with suppress(ValueError):
                    self._idle.remove(worker)
            elif kind == "report":
                self._advance(self._busy[worker])
                yield value
            elif kind == "done":
                assignment = self._busy.pop(worker)
                if assignment.files:
                    backlog.timed(assignment.files, time.monotonic() - assignment.began)
                self._idle.append(worker)
            else:
                cause = value if kind == "died" else f"failed: {value}"
                yield from self._replace(worker, cause, backlog)

    def _assign(self, backlog: Backlog) -> None:
        while backlog and self._idle:
            worker, tasks = self._idle.pop(), backlog.take()
            worker.call("egopt.corpus.measure:run_batch", self._options, tasks, self._scratch)
            self._busy[worker] = _Assignment(
                self._deadline(tasks[0]), deque(tasks), files=len(tasks)
            )
        for _ in range(min(self._jobs - len(self._busy), len(backlog) - self._starting())):
            worker = Worker(self._inbox)
            worker.call("egopt.corpus.measure:prepare", self._options, self._extractors)
            self._busy[worker] = _Assignment(time.monotonic() + _START_SECONDS)

    def _starting(self) -> int:
        return sum(not assignment.files for assignment in self._busy.values())

    def _deadline(self, task: Task) -> float:
        return time.monotonic() + self._options.hard_limit(task.entry.size)

    def _advance(self, assignment: _Assignment) -> None:
        """Strike off the first extractor of the first task."""
        entry, extractors, data = assignment.tasks.popleft()
        if len(extractors) > 1:
            assignment.tasks.appendleft(Task(entry, extractors[1:], data))
        assignment.deadline = self._deadline(assignment.tasks[0]) if assignment.tasks else math.inf

    def _replace(self, worker: Worker, cause: str, backlog: Backlog) -> Iterator[bytes]:
        """Blame the one result that was under way, and let the rest of the batch run again."""
        worker.kill()
        assignment = self._busy.pop(worker)
        if not assignment.files:
            raise EgoptError(f"a worker process could not start: it {cause}")
        if assignment.tasks:
            task = assignment.tasks[0].loaded()
            self._advance(assignment)
            backlog.put_back(assignment.tasks)
            outcome = rows.failure(f"the worker {cause}")
            if isinstance(task.data, bytes):
                outcome["checksum"] = checksum(task.data)
            yield rows.line(task.entry.name, task.extractors[0], outcome, self._options)
