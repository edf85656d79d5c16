"""Tasks with Discrete actions, each in the units of its trade."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from benchmarks.suite.task import Task, clip, numbers


class Stock(Task):
    """Order 0 to 1,000 units, which arrive a day later. The reward is the day's profit in dollars."""

    observation_space, action_space, horizon = numbers(3), spaces.Discrete(11), 60

    def start(self) -> None:
        self.stock, self.arriving, self.demand = self.rng.uniform(0, 800), 0.0, self.rng.uniform(200, 600)

    def advance(self, action: int) -> float:
        sold = min(self.stock, self.demand * self.rng.gamma(16, 1 / 16))
        self.stock = min(self.stock - sold + self.arriving, 3000)
        self.arriving = 100.0 * action
        self.demand += 0.05 * (400 - self.demand) + self.rng.normal(0, 25)
        self.demand = clip(self.demand, 50, 900)
        return 30 * sold - 18 * self.arriving - 3 * self.stock

    def observe(self) -> list[float]:
        return [self.stock, self.arriving, self.demand]

    def good_action(self) -> int:
        left = max(max(self.stock - self.demand, 0) + self.arriving - self.demand, 0)
        return round(clip((1.15 * self.demand - left) / 100, 0, 10))


class CallCentre(Task):
    """Staff 0 to 7 desks as calls rise and fall. Wages and waiting are both costs."""

    observation_space, action_space, horizon = numbers(2), spaces.Discrete(8), 96

    def start(self) -> None:
        self.waiting, self.phase = 0, self.rng.uniform(0, 2 * math.pi)

    @property
    def rate(self) -> float:
        return 30 + 22 * math.sin(self.phase + self.time / 8)

    def advance(self, action: int) -> float:
        self.waiting = clip(self.waiting + self.rng.poisson(self.rate) - 10 * action, 0, 200)
        return -250 * action - 20 * self.waiting

    def observe(self) -> list[float]:
        return [self.waiting, 4 * self.rate]

    def good_action(self) -> int:
        return round(clip((self.waiting + self.rate - 1) / 10, 0, 7))


class Seats(Task):
    """Sell 100 seats in 30 days, at one of 40 prices."""

    observation_space, action_space, horizon, ends_at_horizon = numbers(3), spaces.Discrete(40), 30, True

    def start(self) -> None:
        self.seats, self.budget = 100, self.rng.uniform(600, 2400)

    def advance(self, action: int) -> float:
        price = 100.0 * (action + 1)
        sold = min(self.seats, self.rng.poisson(12 * math.exp(-price / self.budget)))
        self.seats -= sold
        self.is_over = self.seats == 0
        return price * sold

    def observe(self) -> list[float]:
        return [self.seats, self.horizon - self.time, self.budget]

    def good_action(self) -> int:
        markup = max(1, math.log(12 * (self.horizon - self.time) / self.seats))
        return round(clip(markup * self.budget / 100 - 1, 0, 39))


class Battery(Task):
    """Charge, hold or sell 2,500 Wh each hour, at a price per Wh. The reward is in thousands of dollars."""

    observation_space, action_space, horizon = numbers(4), spaces.Discrete(3), 96

    def start(self) -> None:
        self.charge, self.first_hour = 0.0, int(self.rng.integers(24))
        self._draw_price()

    @property
    def angle(self) -> float:
        return 2 * math.pi * (self.first_hour + self.time) / 24

    def _draw_price(self) -> None:
        self.price = 2e-4 + 1e-4 * math.sin(self.angle) + self.rng.normal(0, 1e-5)

    def advance(self, action: int) -> float:
        change = clip(self.charge + 2500 * (1 - action), 0, 10_000) - self.charge
        self.charge += change
        paid = self.price * change * (1 if change > 0 else 0.9)
        self._draw_price()
        return -paid / 1000

    def observe(self) -> list[float]:
        return [self.charge, self.price, math.sin(self.angle), math.cos(self.angle)]

    def good_action(self) -> int:
        return 0 if self.price < 1.2e-4 else 2 if self.price > 2.8e-4 else 1


class Treatment(Task):
    """Dose a drug that lowers the viral load and harms the liver, more so in frail patients."""

    observation_space = spaces.Dict(load=numbers(1), enzymes=numbers(1), frailty=spaces.Discrete(3))
    action_space, horizon = spaces.Discrete(5), 60

    def start(self) -> None:
        self.load, self.enzymes, self.frailty = self.rng.uniform(2e5, 6e5), 40.0, int(self.rng.integers(3))

    def advance(self, action: int) -> float:
        self.load = clip(self.load + 2e4 - 2.5e4 * action + self.rng.normal(0, 5e3), 0, 1e6)
        self.enzymes += 0.15 * (40 - self.enzymes) + (6 + 4 * self.frailty) * action
        self.is_over = self.enzymes > 200
        return 0 if self.is_over else (1 - self.load / 1e6) / 365

    def observe(self) -> dict[str, Any]:
        return {"load": np.float32([self.load]), "enzymes": np.float32([self.enzymes]), "frailty": self.frailty}

    def good_action(self) -> int:
        safe = (195 - 0.85 * self.enzymes - 6) / (6 + 4 * self.frailty)
        return int(clip(min(safe, self.load / 2.5e4 + 1.8), 0, 4))


class Antenna(Task):
    """Keep a receiver tuned to a drifting carrier near 144,000 kHz."""

    observation_space, action_space, horizon = numbers(3), spaces.Discrete(5), 100

    def start(self) -> None:
        self.tuned, self.carrier = (144_000 + self.rng.uniform(-50, 50, 2)).tolist()
        self.drift = 0.0

    def advance(self, action: int) -> float:
        self.tuned = clip(self.tuned + 4 * (action - 2), 143_900, 144_100)
        self.carrier += self.drift
        self.drift = 0.9 * self.drift + 0.005 * (144_000 - self.carrier) + self.rng.normal(0, 1)
        return -1e-6 * abs(self.tuned - self.carrier)

    def observe(self) -> list[float]:
        return [self.tuned, self.carrier, self.drift]

    def good_action(self) -> int:
        return round(clip((self.carrier + self.drift - self.tuned) / 4, -2, 2)) + 2


class Maintenance(Task):
    """Run, service or replace a pump. A breakdown is rare, and costs fifty times a service."""

    observation_space, action_space, horizon = numbers(2), spaces.Discrete(3), 200

    def start(self) -> None:
        self.hours, self.vibration = self.rng.uniform(0, 5000), 0.001

    def advance(self, action: int) -> float:
        cost = (0, 2000, 15_000)[action]
        if action == 0 and self.rng.random() < 0.02 * (self.vibration / 0.01) ** 3:
            cost, action = 100_000, 2
        self.hours = 0 if action == 2 else min(self.hours + 168, 30_000)
        wear = self.rng.exponential(2e-4 * (1 + self.hours / 3000))
        self.vibration = 0.001 if action else min(self.vibration + wear, 0.03)
        return -cost

    def observe(self) -> list[float]:
        return [self.hours, self.vibration]

    def good_action(self) -> int:
        return 0 if self.vibration < 0.006 else 2 if self.hours > 9000 else 1


class Routing(Task):
    """Send each job to one of six servers of unequal speed. The cost is its delay in seconds."""

    SPEEDS = np.array([1, 1, 2, 2, 3, 5]) * 1e9
    observation_space = spaces.Dict(backlog=numbers(6), job=numbers(1))
    action_space, horizon = spaces.Discrete(6), 200

    def start(self) -> None:
        self.backlog, self.job = np.zeros(6), 1e6

    def advance(self, action: int) -> float:
        self.backlog[action] += self.job
        delay = self.backlog[action] / self.SPEEDS[action]
        self.backlog = np.minimum(np.maximum(self.backlog - 1e-4 * self.SPEEDS, 0), 1e7)
        self.job = self.rng.uniform(2e5, 2e6)
        return -delay

    def observe(self) -> dict[str, Any]:
        return {"backlog": self.backlog.astype(np.float32), "job": np.float32([self.job])}

    def good_action(self) -> int:
        return int(np.argmin((self.backlog + 1.5 * self.job) / self.SPEEDS))


class Fishery(Task):
    """Catch 0 to 20% of a stock that regrows logistically, for 500 seasons. The reward is in tonnes."""

    observation_space, action_space, horizon = numbers(1), spaces.Discrete(21), 500

    def start(self) -> None:
        self.fish = self.rng.uniform(1e5, 1e6)

    def advance(self, action: int) -> float:
        catch = self.fish * action / 100
        growth = self.rng.normal(0.12, 0.03) * self.fish * (1 - self.fish / 1e6)
        self.fish = max(self.fish + growth - catch, 1e3)
        return catch

    def observe(self) -> list[float]:
        return [self.fish]

    def good_action(self) -> int:
        return round(clip(100 * (1 - 4.7e5 / self.fish), 0, 20))


class Warehouse(Task):
    """Reach the dock from any of 225 cells, known only by number. Arriving is the only reward."""

    SIDE, DOCK = 15, (4, 10)
    observation_space, action_space, horizon = spaces.Discrete(225), spaces.Discrete(4), 40

    def start(self) -> None:
        self.row, self.column = self.rng.integers(self.SIDE, size=2).tolist()

    def advance(self, action: int) -> float:
        self.row = clip(self.row + (1, -1, 0, 0)[action], 0, self.SIDE - 1)
        self.column = clip(self.column + (0, 0, 1, -1)[action], 0, self.SIDE - 1)
        self.is_over = (self.row, self.column) == self.DOCK
        return 250 * self.is_over

    def observe(self) -> int:
        return self.row * self.SIDE + self.column

    def good_action(self) -> int:
        if self.row != self.DOCK[0]:
            return int(self.row > self.DOCK[0])
        return 2 + (self.column > self.DOCK[1])
