"""Returns and advantages, summed term by term from an environment's own record."""

from dataclasses import dataclass

import numpy as np

from sb3_ext.validation.reference.calculus import Array


@dataclass(frozen=True)
class Batch:
    """Transitions whose target is ``rewards + discounts · (value of next_observations)``."""

    observations: Array
    actions: Array
    rewards: Array
    discounts: Array
    next_observations: Array


@dataclass(frozen=True)
class Experience:
    """Consecutive steps, one environment after the other.

    :param times: steps since the episode began
    :param ended: the episode terminated or hit its time limit
    :param last: no later step of this episode is on record
    """

    observations: Array
    actions: Array
    rewards: Array
    next_observations: Array
    times: Array
    terminated: Array
    ended: Array
    last: Array

    def __len__(self) -> int:
        return len(self.rewards)

    def remaining(self, row: int) -> Array:
        """The rows from ``row`` to the end of its episode."""
        return np.arange(row, row + np.argmax(self.last[row:]) + 1)

    def discounted_sums(self, terms: Array, factor: float) -> Array:
        """Σᵢ factorⁱ·terms[t + i] to the end of each episode: G_t from rewards and γ, GAE from δ and γλ."""
        tails = (terms[self.remaining(row)] for row in range(len(self)))
        return np.array([factor ** np.arange(len(tail)) @ tail for tail in tails])

    def td_errors(self, values: Array, next_values: Array, gamma: float) -> Array:
        """δ = r + γV′ − V. V′ vanishes at termination, not at a time limit."""
        return self.rewards + gamma * np.where(self.terminated, 0, next_values) - values

    def n_step(self, rows: Array, gamma: float, n_steps: int) -> Batch:
        """Σ_{i<m} γⁱrᵢ and γᵐ, where m is ``n_steps`` or what is left of the episode."""
        windows = [self.remaining(row)[:n_steps] for row in rows]
        ends = np.array([window[-1] for window in windows])
        return Batch(
            self.observations[rows],
            self.actions[rows],
            np.array([gamma ** np.arange(len(window)) @ self.rewards[window] for window in windows]),
            np.where(self.terminated[ends], 0, gamma ** (ends - rows + 1)),
            self.next_observations[ends],
        )

    def inside_windows(self, bonuses: Array, rows: Array, gamma: float, n_steps: int) -> Array:
        """Σ_{0<i<m} γⁱ·bonusᵢ: what the states strictly inside each n-step window add to its return."""
        insides = (self.remaining(row)[1:n_steps] for row in rows)
        return np.array([gamma ** np.arange(1, len(inside) + 1) @ bonuses[inside] for inside in insides])

    def find(self, observations: Array) -> Array:
        """The row of each observation. They are random, so each occurs once."""
        matches = (observations[:, None] == self.observations).all(axis=-1)
        if not (matches.sum(axis=1) == 1).all():
            raise LookupError("the batch holds an observation that the environment never acted on")
        return matches.argmax(axis=1)
