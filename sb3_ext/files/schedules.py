"""A user's schedule as plain data."""

import io
import math
import pickle
import types
import warnings
from typing import Any

import cloudpickle
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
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
    twin = _copy_of(schedule)
    earliest = 1e-12  # Many schedules are not defined at exactly 0.
    now = max(progress_remaining, earliest)
    with global_random_state_kept():
        present = float(twin(now))
        # Asked first, since state that lies in another module is shared with the copy.
        if math.isclose(twin(now), present):
            values = np.array([float(twin(max(step / 1000, earliest))) for step in range(1001)])
            if math.isclose(twin(now), present):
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
    stream = io.BytesIO()
    copier = _Copier(stream)
    try:
        copier.dump(detached)
    except Exception:  # Pickling fails in many ways.
        return schedule
    stream.seek(0)
    return _Reader(stream, copier.stand_ins).load()


class _Copier(cloudpickle.Pickler):
    """Leaves a model that a schedule reads uncopied, and gives the copy files of its own to write to."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.stand_ins: list[Any] = []

    def persistent_id(self, value: Any) -> int | None:
        if not isinstance(value, BaseAlgorithm | io.IOBase):
            return None
        scratch = io.StringIO() if isinstance(value, io.TextIOBase) else io.BytesIO()
        self.stand_ins.append(value if isinstance(value, BaseAlgorithm) else scratch)
        return len(self.stand_ins) - 1


class _Reader(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, stand_ins: list[Any]) -> None:
        super().__init__(stream)
        self._stand_ins = stand_ins

    def persistent_load(self, position: int) -> Any:
        return self._stand_ins[position]
