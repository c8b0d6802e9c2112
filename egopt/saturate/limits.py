"""The limits of a run, and the part of them that saturation may use up."""

import time
from dataclasses import dataclass
from math import inf

# Pricing, extracting and writing an e-graph take about half the time that growing it took, and
# about as much memory again.
_TIME_SHARE = 2 / 3
_MEMORY_SHARE = 1 / 2
# A child is measured from outside, so it may pass the mark a little before that is seen.
_HEADROOM = 0.85
POLL_SECONDS = 0.01


@dataclass(frozen=True)
class Limits:
    iterations: int
    nodes: int | None = None
    deadline: float | None = None  # On the clock of time.monotonic.
    memory: int | None = None  # Resident bytes of this process and its search together.
    # Whether egglog runs in a child process. Nothing else can stop it inside an iteration.
    supervised: bool = False

    def seconds_left(self) -> float:
        return inf if self.deadline is None else self.deadline - time.monotonic()


class Budget:
    """The time and memory that one saturation may use, from now on."""

    def __init__(self, limits: Limits, time_share: float = _TIME_SHARE) -> None:
        self._deadline = time.monotonic() + time_share * limits.seconds_left()
        self._total = self._own = inf
        self._held = self._held_by_child = 0
        self._measured = -inf
        self.child: int | None = None
        if limits.supervised:
            import psutil

            self._held = resident_bytes(None)
            memory = limits.memory or self._held + psutil.virtual_memory().available
            self._total = _HEADROOM * memory
            self._own = self._held + _MEMORY_SHARE * (self._total - self._held)

    def used(self) -> tuple[float, int]:
        """A reading of the clock and of this process's memory."""
        return time.monotonic(), self._held

    def exceeded(self, seconds: float = 0, size: float = 0) -> str | None:
        """The limit that is met, or would be after so much more."""
        now = time.monotonic()
        if now + seconds > self._deadline:
            return "time-limit"
        if self._total < inf and now - self._measured >= POLL_SECONDS:
            self._measured, self._held = now, resident_bytes(None)
            self._held_by_child = 0 if self.child is None else resident_bytes(self.child)
        held = self._held + size
        if held > self._own or held + (self._held_by_child if self.child else 0) > self._total:
            return "memory-limit"
        return None


def resident_bytes(process: int | None) -> int:
    import psutil

    try:
        return int(psutil.Process(process).memory_info().rss)
    except psutil.Error:  # It has just ended.
        return 0
