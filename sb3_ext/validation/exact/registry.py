"""Turns a function into an exact check."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from sb3_ext.validation.checks import ExactCheck

Measure = Callable[[np.random.Generator], float]

ROUNDING = 1e-10
FINITE_DIFFERENCES = 1e-6


class ExactChecks(list[ExactCheck]):
    def add(self, formulas: str, checked: str, tolerance: float = ROUNDING) -> Callable[[Measure], Measure]:
        def register(measure: Measure) -> Measure:
            self.append(ExactCheck("exact", formulas, checked, measure, tolerance=tolerance))
            return measure

        return register


def violation(larger: ArrayLike, smaller: ArrayLike) -> float:
    """By how much ``larger ≥ smaller`` fails, at worst."""
    return float(np.max(np.subtract(smaller, larger), initial=0))


def worst(*errors: float) -> float:
    """Unlike ``max``, never drops a NaN."""
    return float(np.max(errors))
