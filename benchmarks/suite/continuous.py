"""Tasks with Box actions, each in the units of its trade."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from benchmarks.suite.task import Task, clip, numbers


class Heating(Task):
    """Hold a room at its set point, in kelvin, with up to 5,000 W."""

    observation_space, action_space, horizon = numbers(3), spaces.Box(0, 5000, (1,)), 96

    def start(self) -> None:
        self.room, self.outside = self.rng.uniform(288, 296), self.rng.uniform(268, 285)
        self.wanted = self.rng.uniform(290, 296)

    def advance(self, action: list[float]) -> float:
        self.room += (action[0] - 120 * (self.room - self.outside)) / 3000
        self.outside += self.rng.normal(0, 0.3)
        return -0.01 * abs(self.room - self.wanted) - 1e-6 * action[0]

    def observe(self) -> list[float]:
        return [self.room, self.outside, self.wanted]

    def good_action(self) -> list[float]:
        return [clip(3000 * (self.wanted - self.room) + 120 * (self.room - self.outside), 0, 5000)]


class Cruise(Task):
    """Follow a changing speed limit over hills, with a force in newtons."""

    observation_space, action_space, horizon = numbers(3), spaces.Box(-6000, 4000, (1,)), 150

    def start(self) -> None:
        self.speed, self.limit = self.rng.uniform(40, 120, 2).tolist()
        self.slope = 0.0

    @property
    def resistance(self) -> float:
        return 0.04 * self.speed**2 + 15_000 * self.slope

    def advance(self, action: list[float]) -> float:
        self.speed = clip(self.speed + (action[0] - self.resistance) / 800, 0, 200)
        error = abs(self.speed - self.limit)
        self.slope = 0.95 * self.slope + self.rng.normal(0, 0.01)
        if self.rng.random() < 0.02:
            self.limit = self.rng.uniform(40, 120)
        return -100 * error

    def observe(self) -> list[float]:
        return [self.speed, self.limit, self.slope]

    def good_action(self) -> list[float]:
        return [clip(800 * (self.limit - self.speed) + self.resistance, -6000, 4000)]


class Reservoir(Task):
    """Release water to meet a town's demand, in cubic metres. A shortfall costs by its square."""

    observation_space, action_space, horizon = numbers(2), spaces.Box(0, 2e5, (1,)), 120

    def start(self) -> None:
        self.level, self.demand = self.rng.uniform(1e5, 1e6), self.rng.uniform(3e4, 9e4)

    def advance(self, action: list[float]) -> float:
        released = min(action[0], self.level)
        shortfall = max(self.demand - released, 0)
        self.level = min(self.level - released + self.rng.exponential(6e4), 1e6)
        self.demand = clip(self.demand + 0.1 * (6e4 - self.demand) + self.rng.normal(0, 8e3), 1e4, 1.2e5)
        return -(shortfall**2) / 1e4

    def observe(self) -> list[float]:
        return [self.level, self.demand]

    def good_action(self) -> list[float]:
        return [self.demand * min(1, 0.7 + self.level / 1e6)]


class Prices(Task):
    """Price three products whose costs and rivals' prices drift. The reward is the day's margin."""

    observation_space, action_space, horizon = numbers(6), spaces.Box(500, 3000, (3,)), 50

    def start(self) -> None:
        self.costs, self.rivals = self.rng.uniform(500, 1200, 3), self.rng.uniform(1200, 2600, 3)

    def advance(self, action: list[float]) -> float:
        sold = 200 / (1 + np.exp((action - self.rivals) / 250))
        margin = np.dot(action - self.costs, sold) * self.rng.normal(1, 0.05)
        self.costs = self.costs + self.rng.normal(0, 15, 3)
        self.rivals = self.rivals + self.rng.normal(0, 30, 3)
        return margin

    def observe(self) -> list[float]:
        return [*self.costs, *self.rivals]

    def good_action(self) -> list[float]:
        prices = np.linspace(500, 3000, 251)[:, None]
        margins = (prices - self.costs) / (1 + np.exp((prices - self.rivals) / 250))
        return prices[margins.argmax(0), 0].tolist()


class Infusion(Task):
    """Keep a drug's level in the tissue on target, through the blood, in grams."""

    observation_space, action_space, horizon = numbers(3), spaces.Box(0, 0.002, (1,)), 80

    def start(self) -> None:
        self.blood, self.tissue, self.target = 0.0, 0.0, self.rng.uniform(1e-5, 4e-5)

    def advance(self, action: list[float]) -> float:
        self.blood += action[0] / 100 - self.rng.uniform(0.15, 0.25) * self.blood
        self.tissue += 0.2 * (self.blood - self.tissue)
        return -abs(self.tissue - self.target)

    def observe(self) -> list[float]:
        return [self.blood, self.tissue, self.target]

    def good_action(self) -> list[float]:
        wanted = self.target + 1.5 * (self.target - self.tissue)
        return [clip(100 * (wanted - 0.8 * self.blood), 0, 0.002)]


class Drone(Task):
    """Fly to a landing pad, in map coordinates. Each metre still to go costs, and arriving ends the flight."""

    observation_space = spaces.Dict(position=numbers(2), velocity=numbers(2), pad=numbers(2))
    action_space, horizon = spaces.Box(-3, 3, (2,)), 60

    def start(self) -> None:
        self.position, self.pad = self.rng.uniform(-100, 100, (2, 2)) + np.array([452_000, 81_000])
        self.velocity = np.zeros(2)

    def advance(self, action: list[float]) -> float:
        self.velocity = 0.8 * self.velocity + action
        self.position = self.position + self.velocity
        distance = math.dist(self.position, self.pad)
        self.is_over = distance < 10
        return -distance

    def observe(self) -> dict[str, Any]:
        return {name: getattr(self, name).astype(np.float32) for name in ("position", "velocity", "pad")}

    def good_action(self) -> list[float]:
        return np.clip(0.3 * (self.pad - self.position) - 0.6 * self.velocity, -3, 3).tolist()
