"""A user's schedule as plain data."""

import math
import pickle
import types
import warnings

import cloudpickle
import numpy as np
from stable_baselines3.common.type_aliases import Schedule

from sb3_ext.scoped import global_random_state_kept


class TableSchedule:
    """A schedule given by its values at evenly spaced points of the remaining progress, from 0 to 1.

    :param original: the schedule itself, if the table cannot stand for it
    """

    def __init__(self, values: np.ndarray, original: Schedule | None = None) -> None:
        self.values = values
        self.original = original
        self._points = np.linspace(0, 1, len(values))

    def __call__(self, progress_remaining: float) -> float:
        return float(np.interp(progress_remaining, self._points, self.values))


def tabulated(name: str, schedule: Schedule, progress_remaining: float) -> TableSchedule:
    """The values of a copy of ``schedule``, since a call may change it."""
    if isinstance(schedule, TableSchedule):
        return schedule
    twin, earliest = _copy_of(schedule), 1e-12  # Many schedules are not defined at exactly 0.
    with global_random_state_kept():
        present = float(twin(max(progress_remaining, earliest)))
        values = np.array([float(twin(max(step / 1000, earliest))) for step in range(1001)])
        if math.isclose(twin(max(progress_remaining, earliest)), present):
            return TableSchedule(values)
    warnings.warn(
        f"{name} keeps state, so a load without trusted=True will hold it at its present value.", stacklevel=2
    )
    return TableSchedule(np.full(2, present), None if twin is schedule else schedule)


def _copy_of(schedule: Schedule) -> Schedule:
    detached = schedule
    if isinstance(schedule, types.FunctionType):
        # cloudpickle copies a function's globals only if its module does not hold that very function.
        parts = schedule.__code__, schedule.__globals__, None, schedule.__defaults__, schedule.__closure__
        detached = types.FunctionType(*parts)
        detached.__kwdefaults__ = schedule.__kwdefaults__
    try:
        return pickle.loads(cloudpickle.dumps(detached))
    except Exception:  # It refers to something that cannot be copied, such as a log file.
        return schedule
