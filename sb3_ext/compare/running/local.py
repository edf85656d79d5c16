"""Runs jobs on this machine's cores."""

import os
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial

import torch

from sb3_ext.compare.errors import StudyError
from sb3_ext.compare.record import RunId
from sb3_ext.compare.running.isolation import run_isolated
from sb3_ext.compare.running.job import Job, OnProgress, Outcome
from sb3_ext.compare.values import whole_number


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class LocalRunner:
    def __init__(self, jobs: int | None, device: str) -> None:
        _check_device(device)
        n_jobs = usable_cores() if jobs is None else whole_number("jobs", jobs)
        self.description = f"Training up to {n_jobs} at a time, on one thread each."
        # These threads only wait for processes.
        self._pool = ThreadPoolExecutor(n_jobs)
        self._closed = threading.Event()

    def run(self, jobs: Mapping[RunId, Job], on_progress: OnProgress) -> Iterator[tuple[RunId, Outcome]]:
        runs = {
            self._pool.submit(run_isolated, job, partial(on_progress, run), self._closed.is_set): run
            for run, job in jobs.items()
        }
        for future in as_completed(runs):
            yield runs.pop(future), future.result()

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._closed.set()
        self._pool.shutdown()


def _check_device(device: str) -> None:
    try:
        if device != "auto":
            torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise StudyError(f"cannot use the device {device!r}: {error}") from None
