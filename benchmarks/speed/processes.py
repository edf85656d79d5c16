"""Whole runs: the ``rl_zoo3`` command, a long run, and a million Atari transitions."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from typing import Any
from unittest import mock

import numpy as np
import psutil
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback

from benchmarks.speed.training import make_env, make_model
from benchmarks.speed.workloads import OUR_SETTINGS, SB3_DQN, WORKLOADS
from sb3_ext import PrioritizedDQN, PrioritizedReplayBuffer
from sb3_ext.base import stepper
from sb3_ext.zoo.registry import ALGORITHMS


def zoo_command(name: str, algo: str, steps: int) -> dict[str, float]:
    """``rl_zoo3 train`` from start to exit, at the workload's settings and the default ``compile``."""
    workload = WORKLOADS[name]
    with tempfile.TemporaryDirectory() as folder:
        config = os.path.join(folder, "settings.py")
        entry = {"policy": workload.policy, "n_timesteps": steps, **workload.settings}
        if algo in ALGORITHMS:
            entry |= OUR_SETTINGS.get(workload.ours, {}) | {"auto_scale": False}
        with open(config, "w") as file:
            file.write(f"hyperparams = { ({workload.env: entry})!r}")
        arguments = ["--algo", algo, "--env", workload.env, "-conf", config, "-f", folder, "--seed", "0"]
        started = time.perf_counter()
        command = [sys.executable, "-m", "rl_zoo3.cli", "train", *arguments, "--verbose", "0", "--eval-freq", "-1"]
        subprocess.run(command, check=True, capture_output=True)
        return {"seconds": time.perf_counter() - started}


def checks_cost() -> dict[str, float]:
    """The share of the fastest workload's time that its checks take, from stretches with and without them in turn."""
    model = make_model(WORKLOADS["dqn"], "compiled").learn(2000)
    checks = [
        (stepper, "_require_finite"),
        (model._learner._compiled, "check"),
        (model, "_begin_step"),
        (model, "_follow_changes"),
    ]

    def seconds(skipped: list[tuple[Any, str]]) -> float:
        with ExitStack() as patches:
            for owner, name in skipped:
                patches.enter_context(mock.patch.object(owner, name, lambda *_: True))
            started = time.perf_counter()
            model.learn(1000, reset_num_timesteps=False)
            return time.perf_counter() - started

    return {"share": float(np.median([1 - seconds(checks) / seconds([]) for _ in range(60)]))}


class _Watch(BaseCallback):
    def __init__(self, interval: int) -> None:
        super().__init__()
        self.interval, self.marks = interval, [(time.perf_counter(), 0.0)]

    def _on_step(self) -> bool:
        if self.num_timesteps % self.interval == 0:
            self.marks.append((time.perf_counter(), psutil.Process().memory_info().rss / 1e6))
        return True


def long_run() -> dict[str, Any]:
    """Speed and memory over each tenth of a million steps, the first of which fills the buffer."""
    settings = SB3_DQN | {"buffer_size": 100_000, "n_steps": 3, "auto_scale": False}
    model, watch = (
        PrioritizedDQN("MlpPolicy", make_env(WORKLOADS["dqn_8"]), seed=0, compile=False, **settings),
        _Watch(100_000),
    )
    model.learn(1_000_000, watch)
    times, memory = np.array(watch.marks).T
    return {"rates": (100_000 / np.diff(times)).tolist(), "memory_mb": memory[1:].tolist()}


def atari_memory() -> dict[str, float]:
    """Resident memory for a million stacks of four 84×84 frames, zero-padded, in episodes of 50 steps."""
    n_envs, before = 16, psutil.Process().memory_info().rss
    space = spaces.Box(0, 255, (4, 84, 84), np.uint8)
    buffer = PrioritizedReplayBuffer(1_000_000, space, spaces.Discrete(6), "cpu", n_envs, n_steps=3)
    screens = np.random.default_rng(0).integers(256, size=(101, n_envs, 1, 84, 84), dtype=np.uint8)
    zeros = np.zeros(n_envs)
    for step in range(buffer.buffer_size + 1000):
        if step % 50 == 0:
            stack = np.concatenate([np.zeros((n_envs, 3, 84, 84), np.uint8), screens[-1]], 1)
        following = np.concatenate([stack[:, 1:], screens[step % 100]], 1)
        buffer.add(stack, following, zeros, zeros, zeros + (step % 50 == 49), [{}] * n_envs)
        stack = following
    buffer.sample(32)
    return {"gigabytes": (psutil.Process().memory_info().rss - before) / 1e9}
