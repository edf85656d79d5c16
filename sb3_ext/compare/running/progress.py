"""One display for all runs: a bar for the study, a bar for each run in progress, a line for each that ends."""

import threading
from collections.abc import Mapping
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.text import Text

from sb3_ext.compare.record import Curve, Failure, RunId


class StudyProgress:
    def __init__(self, budgets: Mapping[RunId, int], console: Console) -> None:
        self._budgets = budgets
        self._steps = dict.fromkeys(budgets, 0)
        self._ended: set[RunId] = set()
        self._bars: dict[RunId, TaskID] = {}
        self._lock = threading.Lock()
        self._display = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            console=console,
            transient=True,
            refresh_per_second=2,
            speed_estimate_period=600,
            disable=not (console.is_terminal or console.is_jupyter),
        )
        self._study_bar = self._display.add_task("Study", total=sum(budgets.values()))

    def __enter__(self) -> Self:
        self._display.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._display.stop()

    def advance(self, run: RunId, steps: int) -> None:
        with self._lock:
            if run in self._ended:  # A cluster's progress messages can arrive after the result.
                return
            if run not in self._bars:
                self._bars[run] = self._display.add_task(f"  {run}", total=self._budgets[run])
            self._display.update(self._bars[run], completed=steps)
            self._count(run, steps)

    def finish(self, run: RunId, result: Curve | Failure) -> None:
        with self._lock:
            self._ended.add(run)
            if run in self._bars:
                self._display.remove_task(self._bars.pop(run))
            self._count(run, self._budgets[run])
        heading = f"[{len(self._ended)}/{len(self._budgets)}] {run}"
        if isinstance(result, Curve):
            line = Text(f"{heading}: return {result.greedy[-1]:.4g} after {result.seconds[-1]:.1f} s")
        else:
            line = Text(f"{heading} failed: {result.error}", style="red")
        self._display.console.print(line, soft_wrap=True)

    def _count(self, run: RunId, steps: int) -> None:
        self._display.advance(self._study_bar, steps - self._steps[run])
        self._steps[run] = steps
