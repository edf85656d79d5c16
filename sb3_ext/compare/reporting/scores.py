"""The finished runs of one variant on one env, as arrays and as statistics."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sb3_ext.compare.record import Curve, Entry, Failure, Record
from sb3_ext.compare.reporting import statistics
from sb3_ext.compare.reporting.statistics import Estimate


@dataclass(frozen=True)
class ToThreshold:
    """How many runs reached the env's reward threshold, and the medians over all runs of what it took."""

    reached: int
    steps: float
    seconds: float


class Scores:
    """Arrays are ``[points, seeds]``. With ``n == 0`` there are no statistics to ask for."""

    def __init__(self, record: Record, entry: Entry) -> None:
        results = [record.results.get(run) for run in entry.run_ids]
        curves = [result for result in results if isinstance(result, Curve)]
        self.entry = entry
        self.n = len(curves)
        self.failed = sum(isinstance(result, Failure) for result in results)
        self.missing = entry.seeds - self.n - self.failed
        self.threshold = record.tasks[entry.env].reward_threshold
        self.steps = np.array(record.steps(entry.env))
        self.seconds = np.array([curve.seconds for curve in curves]).T
        self.greedy = np.array([curve.greedy for curve in curves]).T
        is_stochastic = bool(curves) and all(curve.sampled for curve in curves)
        self.sampled = np.array([curve.sampled for curve in curves]).T if is_stochastic else None

    @property
    def finals(self) -> np.ndarray:
        return self.greedy[-1]

    @cached_property
    def greedy_curve(self) -> Estimate:
        return statistics.mean(self.greedy)

    @cached_property
    def sampled_curve(self) -> Estimate | None:
        return None if self.sampled is None else statistics.mean(self.sampled)

    @property
    def final(self) -> Estimate:
        return _last_point(self.greedy_curve)

    @property
    def final_sampled(self) -> Estimate | None:
        return None if self.sampled_curve is None else _last_point(self.sampled_curve)

    @cached_property
    def iqm(self) -> Estimate:
        return statistics.interquartile_mean([self.finals])

    @property
    def median_seconds(self) -> np.ndarray:
        return np.median(self.seconds, axis=-1)

    @property
    def to_threshold(self) -> ToThreshold | None:
        if self.threshold is None:
            return None
        return ToThreshold(
            reached=int((self.greedy >= self.threshold).any(axis=0).sum()),
            steps=statistics.median_to_threshold(self.greedy, self.steps[:, None], self.threshold),
            seconds=statistics.median_to_threshold(self.greedy, self.seconds, self.threshold),
        )


def _last_point(curve: Estimate) -> Estimate:
    return Estimate(*(part[-1] for part in curve))
