"""Steps per second through ``learn``."""

import copy
import importlib
import inspect
import resource
import time
from collections.abc import Callable
from typing import Any

import gymnasium
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack

from benchmarks.speed.workloads import OUR_SETTINGS, WORKLOADS, Workload

REPEATS = 3
MODULES = {"sb3": "stable_baselines3", "sbx": "sbx"}
MATRIX_PRODUCTS = ("aten::mm", "aten::addmm", "aten::bmm", "mkldnn::_linear_pointwise", "convolution")


def _dict_cartpole() -> gymnasium.Env:
    half = gymnasium.spaces.Box(-float("inf"), float("inf"), (2,))
    space = gymnasium.spaces.Dict({"cart": half, "pole": half})
    return gymnasium.wrappers.TransformObservation(
        gymnasium.make("CartPole-v1"), lambda o: {"cart": o[:2], "pole": o[2:]}, space
    )


def make_env(workload: Workload) -> VecEnv:
    if workload.policy == "CnnPolicy":
        importlib.import_module("ale_py")
        return VecFrameStack(make_atari_env(workload.env, workload.n_envs, seed=0), 4)
    return make_vec_env(_dict_cartpole if workload.env == "DictCartPole" else workload.env, workload.n_envs, seed=0)


def make_model(workload: Workload, contender: str) -> Any:
    settings = copy.deepcopy(workload.settings)
    if contender in MODULES:
        algorithm = getattr(importlib.import_module(MODULES[contender]), workload.peers[contender])
    else:
        algorithm = getattr(importlib.import_module("sb3_ext"), workload.ours)
        ours = OUR_SETTINGS.get(workload.ours, {}) | {"auto_scale": False, "compile": contender != "eager"}
        known = inspect.signature(algorithm).parameters  # An earlier revision may lack some.
        settings |= {name: value for name, value in ours.items() if name in known}
    return algorithm(workload.policy, make_env(workload), seed=0, device="cpu", **settings)


def trainer(workload: Workload, contender: str) -> Callable[[int], int]:
    """A function that trains for about so many more steps, and says how many it took."""
    if contender == "tianshou":
        peers = importlib.import_module("benchmarks.speed.tianshou_peers")
        return getattr(peers, workload.peers[contender])(workload)
    model = make_model(workload, contender)

    def train(steps: int) -> int:
        before = model.num_timesteps
        model.learn(steps, reset_num_timesteps=False)
        if contender == "sbx":
            model.predict(model.observation_space.sample(), deterministic=True)  # JAX returns before it has finished.
        return model.num_timesteps - before

    return train


def throughput(name: str, contender: str) -> dict[str, float]:
    """The best of a few timed stretches, after a warm-up that takes in all compilation."""
    workload, started = WORKLOADS[name], time.perf_counter()
    if contender == "bfloat16":
        importlib.import_module("torch").backends.mkldnn.matmul.fp32_precision = "bf16"
    train = trainer(workload, contender)
    train(workload.warm_up)
    start_up, rates = time.perf_counter() - started, []
    for _ in range(REPEATS):
        started = time.perf_counter()
        rates.append(train(workload.steps) / (time.perf_counter() - started))
    return {
        "rate": max(rates),
        "start_up": start_up,
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def shares(name: str) -> dict[str, float]:
    """Seconds per env step that the env and the matrix products take, which no overhead cut can remove."""
    import torch

    workload = WORKLOADS[name]
    model = make_model(workload, "eager").learn(workload.warm_up)
    env, spent = model.env, 0.0
    step = env.step

    def timed_step(actions: Any) -> Any:
        nonlocal spent
        started = time.perf_counter()
        result = step(actions)
        spent += time.perf_counter() - started
        return result

    env.step, before = timed_step, model.num_timesteps
    model.learn(workload.steps // 4, reset_num_timesteps=False)
    in_env, before = spent / (model.num_timesteps - before), model.num_timesteps
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        model.learn(min(workload.steps // 4, 400), reset_num_timesteps=False)
    events = [event for event in profile.key_averages() if any(kind in event.key for kind in MATRIX_PRODUCTS)]
    return {
        "env": in_env,
        "products": sum(e.self_cpu_time_total for e in events) / 1e6 / (model.num_timesteps - before),
    }
