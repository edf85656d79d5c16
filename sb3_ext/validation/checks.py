"""The three kinds of check, and how each reaches its verdict."""

import itertools
import math
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from sb3_ext.validation.departures import Allowed, Departure
from sb3_ext.validation.reference.calculus import relative_error
from sb3_ext.validation.results import Difference, Result, Verdict

SEEDS = (0, 1, 2)


@dataclass(frozen=True)
class Check(ABC):
    """:param formulas: the ids it covers, separated by spaces"""

    subject: str
    formulas: str
    checked: str
    tolerance: float = field(kw_only=True)

    def run(self) -> Result:
        try:
            return self._judge()
        except Exception as error:
            detail = f"{type(error).__name__}: {error}"
            return self._result(Verdict.FAIL, math.nan, detail, trace=traceback.format_exc())

    @abstractmethod
    def _judge(self) -> Result: ...

    def _result(
        self, verdict: Verdict, error: float, detail: str = "", differences: Sequence[Difference] = (), trace: str = ""
    ) -> Result:
        formulas, finite_error = tuple(self.formulas.split()), error if math.isfinite(error) else None
        return Result(
            self.subject, formulas, self.checked, verdict, finite_error, self.tolerance, detail, (*differences,), trace
        )


@dataclass(frozen=True)
class ExactCheck(Check):
    """An identity or inequality on random problems.

    :param measure: draws a problem; returns the gap between the two sides, or by how much the inequality is violated
    """

    measure: Callable[[np.random.Generator], float]

    def _judge(self) -> Result:
        # np.max keeps a NaN, which the builtin may drop.
        error = float(np.max([self.measure(np.random.default_rng(seed)) for seed in SEEDS]))
        return self._result(Verdict.PASS if error <= self.tolerance else Verdict.FAIL, error)


@dataclass(frozen=True)
class Misprint(Check):
    """A wrong form that circulates.

    :param counter_example: returns what the wrong form gives, and the true value
    """

    counter_example: Callable[[], tuple[ArrayLike, ArrayLike]]

    def _judge(self) -> Result:
        written, true = self.counter_example()
        gap = relative_error(written, true)
        detail = f"gives {_numbers(written)}, not {_numbers(true)}"
        return self._result(Verdict.REFUTED if gap > self.tolerance else Verdict.FAIL, gap, detail)


@dataclass(frozen=True)
class Trial:
    """What the real code did once, and what the reference expects of it.

    :param expected: the reference, given the departures that it may allow for
    :param figures: side measurements for the report
    """

    observed: Mapping[str, ArrayLike]
    expected: Callable[[Allowed], Mapping[str, ArrayLike]]
    figures: Mapping[str, float] = field(default_factory=dict)

    def including(self, observed: Mapping[str, ArrayLike], expected: Mapping[str, ArrayLike]) -> "Trial":
        """The same trial with more quantities to compare."""
        all_observed = {**self.observed, **observed}
        return Trial(all_observed, lambda allowed: {**self.expected(allowed), **expected}, self.figures)

    def errors(self, allowed: Allowed) -> dict[str, float]:
        expected = self.expected(allowed)
        return {name: relative_error(self.observed[name], expected[name]) for name in {**self.observed, **expected}}


@dataclass(frozen=True)
class StepCheck(Check):
    """An algorithm's real update against the float64 reference.

    :param experiment: runs the algorithm with a seed
    :param departures: where the algorithm is known to leave the formula under these settings
    """

    experiment: Callable[[int], Trial]
    departures: tuple[Departure, ...] = ()
    tolerance: float = field(default=1e-3, kw_only=True)

    def _judge(self) -> Result:
        trials = [self.experiment(seed) for seed in SEEDS]
        # All the known departures first; fewer only if the library no longer behaves as documented.
        for count in range(len(self.departures), -1, -1):
            for allowed in map(frozenset, itertools.combinations(self.departures, count)):
                error, _ = _worst(trials, allowed)
                if error <= self.tolerance:
                    differences = self._differences(trials, allowed)
                    return self._result(_verdict(differences), error, _figure_ranges(trials), differences)
        error, name = _worst(trials, frozenset(self.departures))
        return self._result(Verdict.FAIL, error, f"largest mismatch in {name}")

    def _differences(self, trials: Sequence[Trial], allowed: Allowed) -> list[Difference]:
        differences = []
        for departure in self.departures:
            size = _worst(trials, allowed - {departure})[0] if departure in allowed else None
            if size is None or size > self.tolerance:
                differences.append(Difference(departure.name, departure.summary, departure.remedy, size))
        return differences


def _worst(trials: Sequence[Trial], allowed: Allowed) -> tuple[float, str]:
    errors = (item for trial in trials for item in trial.errors(allowed).items())
    return max((math.inf if math.isnan(error) else error, name) for name, error in errors)


def _verdict(differences: Sequence[Difference]) -> Verdict:
    if any(difference.size is None for difference in differences):
        return Verdict.CHANGED
    return Verdict.KNOWN_DIFFERENCE if differences else Verdict.PASS


def _figure_ranges(trials: Sequence[Trial]) -> str:
    ranges = []
    for name in trials[0].figures:
        values = [trial.figures[name] for trial in trials]
        ranges.append(f"{name}: " + " to ".join(dict.fromkeys(f"{end:.3g}" for end in (min(values), max(values)))))
    return "; ".join(ranges)


def _numbers(values: ArrayLike) -> str:
    numbers = [f"{value:.5g}" for value in np.ravel(np.round(np.asarray(values, dtype=float), 8) + 0.0)]
    return numbers[0] if len(numbers) == 1 else f"({', '.join(numbers)})"
