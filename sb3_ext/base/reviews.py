"""What the scales, C51's support and the diagnostics are fitted to, and how often."""

from typing import Any, NamedTuple

import numpy as np

from sb3_ext.arrays import as_array, map_arrays
from sb3_ext.base.batches import Batch

# A reward that alone lies this many times further out than all the others is taken for a glitch when sizing things.
LONE_OUTLIER = 100
REVIEW_INTERVAL = 1000
# How many steps an algorithm without a replay buffer remembers the rewards of.
REMEMBERED_STEPS = 20_000


class Rewards(NamedTuple):
    """Steps in the order they were taken. Each is ``[rows, n_envs]``."""

    values: np.ndarray
    ended: np.ndarray
    terminated: np.ndarray
    # Whether older steps have been dropped to make room.
    has_forgotten: bool = False

    @classmethod
    def of_replay(cls, buffer: Any, normalizer: Any = None) -> "Rewards":
        order = np.arange(buffer.pos - buffer.size(), buffer.pos) % buffer.buffer_size
        values = buffer.rewards[order] if normalizer is None else normalizer.normalize_reward(buffer.rewards[order])
        ended = buffer.dones[order] > 0
        return cls(values.astype(float), ended, ended & (buffer.timeouts[order] == 0), buffer.full)

    @classmethod
    def of_batch(cls, batch: Batch) -> "Rewards":
        """Single steps, in no order."""
        terminated = as_array(batch.discounts == 0)[:, None]
        return cls(as_array(batch.rewards).astype(float)[:, None], np.ones_like(terminated), terminated)

    def tell_steps_apart(self) -> bool:
        """False if every step has the same return."""
        return bool(np.ptp(self.values) > 0 or (self.terminated.any() and self.values.any()))

    def without_lone_outlier(self) -> "Rewards":
        if self.values.size < 2:
            return self
        runner_up, largest = np.partition(np.abs(self.values).ravel(), -2)[-2:]
        if not 0 < LONE_OUTLIER * runner_up < largest:
            return self
        return self._replace(values=np.where(np.abs(self.values) == largest, np.median(self.values), self.values))


def is_review_due(new_steps: int, earlier_steps: int, stored_steps: int = 0) -> bool:
    """Often at first, and then so that reading all ``stored_steps`` stays a small share of the time."""
    return new_steps > max(min(earlier_steps // 2, REVIEW_INTERVAL - 1), stored_steps // 20)


class ReplayClock:
    """Counts the transitions that reach a replay buffer between reviews."""

    def __init__(self) -> None:
        self._last_seen: tuple[int, int] | None = None
        self._new_rows = self._earlier_rows = 0

    def take_new_rows(self, buffer: Any, timestep: int, at_once: bool) -> int:
        """How many rows are new, if a review is due or wanted ``at_once``. Otherwise 0."""
        last_seen = self._last_seen
        self._last_seen = buffer.pos, timestep
        if last_seen is None:
            self._new_rows = buffer.size()
        else:
            # The position misses a whole lap of the buffer, and the step count misses what a script adds itself.
            moved = (buffer.pos - last_seen[0]) % buffer.buffer_size
            self._new_rows += max(moved, (timestep - last_seen[1]) // buffer.n_envs)
        rows, n_envs = self._new_rows, buffer.n_envs
        if not (at_once or is_review_due(rows * n_envs, self._earlier_rows * n_envs, buffer.size() * n_envs)):
            return 0
        self._earlier_rows += rows
        self._new_rows = 0
        return min(rows, buffer.size())

    def state(self, buffer: Any) -> dict[str, Any]:
        """Relative to the buffer's position, which saving does not keep."""
        last_seen = self._last_seen and [buffer.pos - self._last_seen[0], self._last_seen[1]]
        return {"last_seen": last_seen, "counts": [self._new_rows, self._earlier_rows]}

    def restore(self, state: dict[str, Any], buffer: Any) -> None:
        last_seen = state["last_seen"]
        self._last_seen = last_seen and (buffer.pos - last_seen[0], last_seen[1])
        self._new_rows, self._earlier_rows = state["counts"]


class RecentSteps:
    """Gathers rollouts between reviews."""

    def __init__(self) -> None:
        self._rewards: list[Rewards] = []
        self._observations: list[Any] = []
        self._reviewed_observations: tuple[Any, int] | None = None
        self._new_steps = self._earlier_steps = 0

    def add(self, rewards: Rewards, observations: Any) -> None:
        """:param observations: a row per step, or None if they are not needed"""
        self._rewards.append(rewards)
        self._new_steps += rewards.values.size
        if observations is not None:
            self._observations.append(observations)

    def is_due(self) -> bool:
        return is_review_due(self._new_steps, self._earlier_steps)

    def review(self) -> Rewards:
        """The remembered rewards."""
        rows = max(REMEMBERED_STEPS, self._new_steps) // self._rewards[-1].values.shape[1]
        values, ended, terminated = (np.concatenate(parts)[-rows:] for parts in [*zip(*self._rewards, strict=True)][:3])
        self._rewards = [Rewards(values, ended, terminated, has_forgotten=len(values) == rows)]
        if self._observations:
            joined = map_arrays(lambda *parts: np.concatenate(parts), *self._observations)
            self._reviewed_observations = joined, self._new_steps
            self._observations = []
        self._earlier_steps += self._new_steps
        self._new_steps = 0
        return self._rewards[0]

    def state(self) -> dict[str, Any]:
        return vars(self) | {"_rewards": list(map(list, self._rewards))}

    def restore(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._rewards = [Rewards(*parts) for parts in state["_rewards"]]

    def take_observations(self) -> tuple[Any, int] | None:
        """Those up to the latest review, and how many they are, unless they have been taken."""
        reviewed = self._reviewed_observations
        self._reviewed_observations = None
        return reviewed
