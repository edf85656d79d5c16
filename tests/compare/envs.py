"""Tiny envs whose returns tell what a run did."""

import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np


class Guess(gym.Env):
    """Action 1 earns `prize`, for three steps.

    `trouble` strikes at the tenth step of the env that was seeded with `troubled_seed`. "wait" notes the process id in
    the folder `gate`, then blocks until a file named "open" is there.
    """

    observation_space = gym.spaces.Box(-1, 1, (2,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, prize=1.0, trouble=None, troubled_seed=None, gate=None, length=3):
        self.prize, self.trouble, self.troubled_seed, self.gate, self.length = (
            prize,
            trouble,
            troubled_seed,
            gate,
            length,
        )
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self._observe(), {}

    def step(self, action):
        self.steps += 1
        self.age += 1
        if self.steps == 10 and self.np_random_seed == self.troubled_seed:
            self._make_trouble()
        return self._observe(), self.prize * float(action), self.age == self.length, False, {}

    def _observe(self):
        return self.np_random.uniform(-1, 1, 2).astype(np.float32)

    def _make_trouble(self):
        if self.trouble == "raise":
            raise RuntimeError("the <b>motor</b> [red]burnt[/] out")
        if self.trouble == "interrupt":
            raise KeyboardInterrupt
        if self.trouble == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.trouble == "wait":
            Path(self.gate, f"{os.getpid()}.pid").touch()
            while not Path(self.gate, "open").exists():
                time.sleep(0.02)


class Lottery(Guess):
    """The return depends on the env's seed alone."""

    def step(self, action):
        observation, _, terminated, truncated, info = super().step(action)
        return observation, self.prize * float(observation[0]), terminated, truncated, info


class Billed(Guess):
    """Sees a Dict, and reports a cost at each step and a success at the end."""

    observation_space = gym.spaces.Dict(x=Guess.observation_space)

    def step(self, action):
        observation, reward, terminated, truncated, _ = super().step(action)
        info = {"cost": 2.0 * action + self.age, "note": "text"} | ({"is_success": bool(action)} if terminated else {})
        return observation, reward, terminated, truncated, info

    def _observe(self):
        return {"x": super()._observe()}


def always(observation):
    assert observation["x"].shape == (2,)
    return 1


def never(observation):
    return 0


def halfway(observation):
    return 0.5


gym.register("Billed-v0", "tests.compare.envs:Billed")
gym.register("Guess-v0", "tests.compare.envs:Guess", reward_threshold=2.5)
gym.register("Lottery-v0", "tests.compare.envs:Lottery")
gym.register("Masked-v0", "tests.helpers:MaskedEnv")
gym.register("Lives-v0", "tests.helpers:WithLives")
