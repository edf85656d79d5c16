"""Holds SIGTERM and Ctrl-C back until training is at a point where it can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class DeferredSignals:
    """A second Ctrl-C is not held."""

    def __init__(self) -> None:
        self.pending: int | None = None
        # Whether a signal has been let through, so that the exception in flight is its own.
        self.delivered = False
        self._handlers: dict[int, Any] = {}

    @contextmanager
    def held(self) -> Iterator[None]:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (None, signal.SIG_IGN):
                    self._handlers[number] = signal.signal(number, self._note)
        try:
            yield
        finally:
            for held, handler in self._handlers.items():
                signal.signal(held, handler)
            if self.pending is not None:
                signal.raise_signal(self.pending)

    def deliver(self) -> None:
        """Let the pending signal do what it would have done. Returns only if the program's own handler does."""
        assert self.pending is not None
        number, self.pending, self.delivered = self.pending, None, True
        signal.signal(number, self._handlers[number])
        signal.raise_signal(number)
        signal.signal(number, self._note)
        self.delivered = False

    def _note(self, number: int, frame: object) -> None:
        if number == self.pending == signal.SIGINT:
            self.pending, self.delivered = None, True
            raise KeyboardInterrupt
        self.pending = number
