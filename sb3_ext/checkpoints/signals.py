"""Holds SIGTERM and Ctrl-C back until training is at a point where it can be saved."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_HOLDING: list["DeferredSignals"] = []


def _release_in_child() -> None:
    """A simulator that the env forks must not inherit handlers that only take note."""
    while _HOLDING:
        _HOLDING.pop()._put_handlers_back()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_in_child)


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
        _HOLDING.append(self)
        try:
            yield
        finally:
            if self in _HOLDING:
                _HOLDING.remove(self)
            self._put_handlers_back()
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

    def _put_handlers_back(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _note(self, number: int, frame: object) -> None:
        if number == self.pending == signal.SIGINT:
            self.pending, self.delivered = None, True
            raise KeyboardInterrupt
        self.pending = number
