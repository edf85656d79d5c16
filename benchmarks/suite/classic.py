"""Gymnasium's own tasks, in other units."""

import functools
import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from benchmarks.suite.task import Task, clip, numbers


class Converted(Task):
    """Observes ``factors · x + shifts``, and pays ``reward_factor · r``."""

    name: str
    factors: list[float]
    shifts: list[float]
    reward_factor: float

    def __init__(self) -> None:
        self.env = gymnasium.make(self.name).unwrapped
        self.horizon = gymnasium.spec(self.name).max_episode_steps
        self.action_space = self.env.action_space
        is_box = isinstance(self.env.observation_space, spaces.Box)
        self.observation_space = numbers(len(self.factors)) if is_box else self.env.observation_space

    def start(self) -> None:
        self.state, _ = self.env.reset(seed=int(self.rng.integers(2**31)))

    def advance(self, action: Any) -> float:
        self.state, reward, self.is_over, _, _ = self.env.step(action)
        return self.reward_factor * reward

    def observe(self) -> Any:
        return [a * x + b for a, x, b in zip(self.factors, self.state.tolist(), self.shifts, strict=True)]


class CartPole(Converted):
    name, factors, shifts, reward_factor = "CartPole-v1", [1000, 1000, 57.3, 0.01], [5000, 0, 90, 0], 1e-4

    def good_action(self) -> int:
        return int(np.dot(self.state, [0.1, 0.5, 10, 2]) > 0)


class Acrobot(Converted):
    name, factors, shifts, reward_factor = "Acrobot-v1", [500] * 4 + [1e-3] * 2, [2000] * 4 + [0] * 2, 3600

    def good_action(self) -> int:
        return 2 if self.state[5] > 0 else 0


class MountainCar(Converted):
    name, factors, shifts, reward_factor = "MountainCar-v0", [1e4, 1], [3e4, 0], 0.02

    def good_action(self) -> int:
        position, velocity = self.state
        return 2 if velocity > 0 or (velocity == 0 and position < -0.49) else 0


class Pendulum(Converted):
    name, factors, shifts, reward_factor = "Pendulum-v1", [1000, 1000, 0.01], [0, 1500, 0], 1e4

    def good_action(self) -> list[float]:
        cosine, sine, speed = self.state.tolist()
        if cosine > 0.85:
            return [clip(-10 * math.atan2(sine, cosine) - 2 * speed, -2, 2)]
        missing_energy = 15 * (1 - cosine) - speed**2 / 2
        return [clip(math.copysign(1, speed) * missing_energy, -2, 2)]


class Taxi(Converted):
    name, reward_factor = "Taxi-v4", 50

    def observe(self) -> int:
        return self.state

    def good_action(self) -> int:
        return int(self.best_actions[self.state])

    @functools.cached_property
    def best_actions(self) -> np.ndarray:
        """By value iteration. Each action has one outcome."""
        outcomes = np.array([[row[action][0] for action in row] for row in self.env.P.values()])
        _, following, rewards, ends = outcomes.transpose(2, 0, 1)
        q_values = np.zeros_like(rewards)
        for _ in range(50):
            q_values = rewards + (1 - ends) * q_values.max(1)[following.astype(int)]
        return q_values.argmax(1)
