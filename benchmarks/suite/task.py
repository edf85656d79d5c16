"""What the suite's tasks share."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


def numbers(count: int) -> spaces.Box:
    """Unbounded, as users who do not know the range write it."""
    return spaces.Box(-np.inf, np.inf, (count,))


def clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


class Task(gymnasium.Env):
    """An episode is cut off after ``horizon`` steps. ``good_action`` is the policy that scores 1."""

    horizon: int
    # Whether the horizon is part of the task, and the time left part of the observation.
    ends_at_horizon = False

    def start(self) -> None:
        raise NotImplementedError

    def advance(self, action: Any) -> float:
        """Returns the reward, and sets ``is_over`` to end the episode early."""
        raise NotImplementedError

    def observe(self) -> Any:
        raise NotImplementedError

    def good_action(self) -> Any:
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.rng, self.time, self.is_over = self.np_random, 0, False
        self.start()
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward = float(self.advance(action.tolist() if isinstance(action, np.ndarray | np.generic) else action))
        self.time += 1
        out_of_time = self.time >= self.horizon
        terminated = bool(self.is_over) or (out_of_time and self.ends_at_horizon)
        return self._observation(), reward, terminated, out_of_time and not terminated, {}

    def _observation(self) -> Any:
        observation = self.observe()
        return np.array(observation, np.float32) if isinstance(observation, list) else observation
