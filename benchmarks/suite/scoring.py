"""The tasks, and the scale on which 0 is a random policy and 1 is a task's ``good_action``."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.suite import classic, continuous, discrete
from benchmarks.suite.task import Task

TUNING = [
    *(discrete.Stock, discrete.CallCentre, discrete.Seats, discrete.Antenna, discrete.Maintenance, discrete.Routing),
    *(classic.CartPole, classic.MountainCar, classic.Taxi),
    *(continuous.Heating, continuous.Reservoir, continuous.Infusion, continuous.Drone, classic.Pendulum),
]
# No default was tuned on these. docs/results.md names the two changes made after a look at them.
SET_ASIDE = [
    *(discrete.Battery, discrete.Treatment, discrete.Fishery, discrete.Warehouse, classic.Acrobot),
    *(continuous.Cruise, continuous.Prices),
]
TASKS = {task.__name__: task for task in TUNING + SET_ASIDE}
FIRST_EVALUATION_SEED = 10_000
EVALUATION_STEPS = 3000


def mean_return(name: str, act: Callable[[Task, Any], Any]) -> float:
    """Every policy plays the same episodes."""
    task, total = TASKS[name](), 0.0
    task.action_space.seed(0)
    episodes = max(EVALUATION_STEPS // task.horizon, 10)
    for episode in range(episodes):
        (observation, _), done = task.reset(seed=FIRST_EVALUATION_SEED + episode), False
        while not done:
            observation, reward, terminated, truncated, _ = task.step(act(task, observation))
            total += reward
            done = terminated or truncated
    return total / episodes


@functools.cache
def references(name: str) -> tuple[float, float]:
    """The returns of the random and the good policy."""
    random = mean_return(name, lambda task, _: task.action_space.sample())
    return random, mean_return(name, lambda task, _: np.array(task.good_action()))


def score(name: str, policy: Callable[[Any], Any]) -> float:
    random, good = references(name)
    return (mean_return(name, lambda _, observation: policy(observation)) - random) / (good - random)
