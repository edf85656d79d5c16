"""How priorities become sampling probabilities: in proportion, or by rank."""

import math

import numpy as np

from sb3_ext.replay.kernels import kernel
from sb3_ext.replay.sum_tree import SumTree, set_masses

# Keeps a buffer whose priorities are all zero drawable.
SMALLEST_MASS = 1e-150


class ProportionalPriorities:
    """Pᵢ ∝ pᵢ^α."""

    def __init__(self, capacity: int, alpha: float) -> None:
        self.alpha = alpha
        self.values = np.zeros(capacity)
        self.tree = SumTree(capacity)

    def set(self, indices: np.ndarray, errors: np.ndarray, epsilon: float, count: int) -> float:
        """Give ``indices``, which must be below ``count``, the priorities |errors| + ε. Returns the largest."""
        return _set_proportional(
            self.values, self.tree.nodes, self.tree.starts, indices, errors, epsilon, count, self.alpha
        )

    def prepare(self, count: int) -> None:
        """Get ready to draw from the first ``count`` transitions."""


class RankPriorities(ProportionalPriorities):
    """Pᵢ ∝ rank(i)^−α, largest priority first. Equal priorities share the mass of their ranks.

    All ranks are refreshed once an eighth of the priorities may have changed. Until then, a new priority takes the
    rank that it would have had at the last refresh.
    """

    def __init__(self, capacity: int, alpha: float) -> None:
        super().__init__(capacity, alpha)
        self._sorted = np.zeros(0)
        self._changes = 0

    def prepare(self, count: int) -> None:
        if self._changes * 8 < count:
            return
        order = np.argsort(self.values[:count])
        self._sorted, self._changes = self.values[order], 0
        ties = np.flatnonzero(np.diff(self._sorted, prepend=-1.0))
        sizes = np.diff(ties, append=count)
        masses = np.empty(count)
        masses[order] = np.repeat(np.add.reduceat(np.arange(count, 0, -1.0) ** -self.alpha, ties) / sizes, sizes)
        self.tree.set(np.arange(count), masses)

    def set(self, indices: np.ndarray, errors: np.ndarray, epsilon: float, count: int) -> float:
        largest = _store(self.values, indices, errors, epsilon, count)
        ranks = len(self._sorted) + 1.0 - self._sorted.searchsorted(self.values[indices], side="right")
        self.tree.set(indices, ranks**-self.alpha)
        self._changes += len(indices)
        return largest


PRIORITY_MODES = {"proportional": ProportionalPriorities, "rank": RankPriorities}


@kernel
def _store(values: np.ndarray, indices: np.ndarray, errors: np.ndarray, epsilon: float, count: int) -> float:
    if len(errors) != len(indices):
        raise ValueError("There must be one error per index.")
    largest = 0.0
    for sample in range(len(errors)):
        if not 0 <= indices[sample] < count:
            raise IndexError("No transition is stored at this index.")
        if not math.isfinite(errors[sample]):
            raise ValueError("A priority must be finite.")
        largest = max(largest, abs(errors[sample]) + epsilon)
    for sample in range(len(errors)):
        values[indices[sample]] = abs(errors[sample]) + epsilon
    return largest


@kernel
def _set_proportional(
    values: np.ndarray,
    nodes: np.ndarray,
    starts: np.ndarray,
    indices: np.ndarray,
    errors: np.ndarray,
    epsilon: float,
    count: int,
    alpha: float,
) -> float:
    largest, masses = _store(values, indices, errors, epsilon, count), np.empty(len(indices))
    for sample in range(len(indices)):
        masses[sample] = (abs(errors[sample]) + epsilon) ** alpha + SMALLEST_MASS
    set_masses(nodes, starts, indices, masses)
    return largest
