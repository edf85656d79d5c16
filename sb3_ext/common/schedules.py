"""Schedules as plain data."""

import math

import numpy as np
from stable_baselines3.common.type_aliases import Schedule


class TableSchedule:
    """A schedule given by its values at evenly spaced points of the remaining progress, from 0 to 1."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values
        self._points = np.linspace(0, 1, len(values))

    @classmethod
    def sampled_from(cls, schedule: Schedule) -> "TableSchedule":
        if isinstance(schedule, cls):
            return schedule
        # Many schedules are not defined at exactly 0.
        return cls(np.array([float(schedule(max(step / 1000, 1e-12))) for step in range(1001)]))

    def __call__(self, progress_remaining: float) -> float:
        return float(np.interp(progress_remaining, self._points, self.values))


def value_at(name: str, setting: float | Schedule, progress_remaining: float) -> float:
    """The present value of a non-negative setting that may be a schedule."""
    value = float(setting(progress_remaining) if callable(setting) else setting)
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} is {value} at progress_remaining={progress_remaining:g}; it must be in [0, inf).")
    return value
