"""Single calls: ``predict``, saving and loading, and prioritized replay."""

import importlib
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from benchmarks.speed.training import make_model
from benchmarks.speed.workloads import WORKLOADS

ALPHA, BETA = 0.6, 0.4


def _microseconds(call: Callable[[], object], seconds: float = 0.1) -> float:
    call()
    number = max(int(seconds / timeit.timeit(call, number=1)), 1)
    return min(timeit.repeat(call, number=number, repeat=3)) / number * 1e6


def model_calls(name: str, contender: str) -> dict[str, float]:
    model = make_model(WORKLOADS[name], contender)
    one = model.observation_space.sample()
    many = np.stack([model.observation_space.sample() for _ in range(1024)])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.zip")
        return {
            "predict, batch 1": _microseconds(lambda: model.predict(one, deterministic=True)),
            "predict, batch 1,024": _microseconds(lambda: model.predict(many, deterministic=True)),
            "save": _microseconds(lambda: model.save(path)),
            "load": _microseconds(lambda: type(model).load(path)),
        }


def replay(rows: int, contender: str) -> dict[str, float]:
    """One sample and one priority update, on a full buffer of CartPole-sized transitions with uneven priorities."""
    rng = np.random.default_rng(0)
    observations = rng.standard_normal((rows + 1, 4), np.float32)
    sample, update = {"ours": _ours, "cpprb": _cpprb, "tianshou": _tianshou}[contender](rows, observations)
    update(np.arange(rows), rng.exponential(size=rows))
    errors = rng.exponential(size=256)
    return {f"batch {size}": _microseconds(lambda n=size: update(sample(n), errors[:n])) for size in (32, 256)}


def _ours(rows: int, observations: np.ndarray) -> tuple[Any, Any]:
    from sb3_ext import PrioritizedReplayBuffer

    space = spaces.Box(-np.inf, np.inf, (4,))
    buffer = PrioritizedReplayBuffer(rows, space, spaces.Discrete(2), "cpu", alpha=ALPHA, beta=BETA)
    # What adding one long episode step by step would leave, without the wait.
    numbers = (np.arange(rows)[:, None, None] + [[0], [1]]).astype(np.int32)
    frames = {"": {"stacking": (1, 1), "numbers": numbers, "chunks": [observations.view(np.uint8)]}}
    columns = {"actions": 0, "rewards": np.ones((rows, 1)), "dones": 0, "timeouts": 0, "continues": True}
    buffer.load_state_dict(columns | {"frames": frames})
    return lambda size: buffer.sample(size).indices, buffer.update_priorities


def _cpprb(rows: int, observations: np.ndarray) -> tuple[Any, Any]:
    fields = {"obs": {"shape": 4}, "act": {"dtype": np.int64}, "rew": {}, "next_obs": {"shape": 4}, "done": {}}
    buffer = importlib.import_module("cpprb").PrioritizedReplayBuffer(rows, fields, alpha=ALPHA)
    zeros = np.zeros(rows)
    buffer.add(obs=observations[:rows], act=zeros, rew=zeros + 1, next_obs=observations[1:], done=zeros)
    return lambda size: buffer.sample(size, beta=BETA)["indexes"], buffer.update_priorities


def _tianshou(rows: int, observations: np.ndarray) -> tuple[Any, Any]:
    data = importlib.import_module("tianshou.data")
    never = np.zeros(rows, bool)
    filled = data.ReplayBuffer.from_data(
        observations[:rows], np.zeros(rows, np.int64), np.ones(rows), never, never, never, observations[1:]
    )
    buffer = data.PrioritizedReplayBuffer(rows, ALPHA, BETA)
    buffer.update(filled)
    return lambda size: buffer.sample(size)[1], buffer.update_weight
