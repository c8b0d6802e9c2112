"""When an extraction must stop."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Clock:
    def __init__(self, time_limit: float | None) -> None:
        self._deadline = math.inf if time_limit is None else time.monotonic() + time_limit
        self.interrupted = False

    def left(self) -> float:
        return 0.0 if self.interrupted else max(self._deadline - time.monotonic(), 0.0)

    def expired(self) -> bool:
        return self.left() == 0

    @contextmanager
    def stopped_by_ctrl_c(self) -> Iterator[None]:
        """Let the first Ctrl-C end the time, unless the program handles that signal itself."""
        if (
            threading.current_thread() is not threading.main_thread()
            or signal.getsignal(signal.SIGINT) is not signal.default_int_handler
        ):
            yield
            return

        def interrupt(*_: object) -> None:
            self.interrupted = True
            signal.signal(signal.SIGINT, signal.default_int_handler)

        signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
