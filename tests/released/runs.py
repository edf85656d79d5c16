"""Short seeded runs of every algorithm, and what a release makes of them.

    python -m tests.released.runs FOLDER

writes each run's model, its replay buffer, and a checkpoint from the middle of it. Copied into a checkout of a release,
it gives that release's test data. Run before and after a change that only moves code, it gives equal weights.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ext import (
    REINFORCE,
    ModularDQN,
    NoisyDQN,
    PPOPenalty,
    PrioritizedSAC,
    PrioritizedTD3,
    QActorCritic,
    Rainbow,
    SoftDQN,
    SoftQLearning,
)
from tests.helpers import ALL, box, quick, stop_at, vec_env

STEPS, PAUSE = 48, 22
TINY = {"net_arch": [3]}
DICT = spaces.Dict({"a": box(2), "b": spaces.Discrete(3)})
GRID = spaces.Box(0, 1, (3, 3, 2), bool)
GRID_POLICY = {"features_extractor_kwargs": {"features_dim": 3, "channels": 2}}

# By name: the algorithm, its env's arguments, and its own.
RUNS = {algorithm.__name__: (algorithm, {}, {}) for algorithm in ALL} | {
    "munchausen_iqn": (ModularDQN, {}, {"munchausen": True, "distribution": "implicit", "n_steps": 2}),
    "dict": (ModularDQN, {"observation_space": DICT}, {"policy": "MultiInputPolicy"}),
    "grid": (ModularDQN, {"observation_space": GRID}, {"policy": "CnnPolicy", "policy_kwargs": GRID_POLICY}),
    "normalized": (ModularDQN, {"normalize": True}, {"n_steps": 2}),
    "sde_sac": (PrioritizedSAC, {}, {"use_sde": True, "ent_coef": 0.2}),
    "noisy_td3": (PrioritizedTD3, {}, {"action_noise": NormalActionNoise(np.zeros(2), np.full(2, 0.1))}),
    "sde_ppo": (PPOPenalty, {"action_space": box(2), "normalize": True}, {"use_sde": True}),
    "dict_ppo": (PPOPenalty, {"observation_space": DICT}, {"policy": "MultiInputPolicy"}),
    "bits_reinforce": (REINFORCE, {"action_space": spaces.MultiBinary(2)}, {}),
    "box_q_actor_critic": (QActorCritic, {"action_space": box(2)}, {}),
}
# The defaults of the first release, where they have changed since.
FIRST_DEFAULTS = {
    OffPolicyAlgorithm: {"gradient_steps": 1, "priority_beta": 0.4},
    ModularDQN: {
        "learning_rate": LinearSchedule(2e-3, 5e-5, 0.9),
        "exploration_fraction": 0.1,
        "loss": "huber",
        "n_steps": 1,
    },
    NoisyDQN: {"exploration_initial_eps": 0},
    SoftDQN: {"exploration_initial_eps": 0, "ent_coef": "auto_0.1"},
    Rainbow: {"exploration_initial_eps": 0, "exploration_final_eps": 0, "n_steps": 3},
    PrioritizedSAC: {"learning_rate": 3e-4, "tau": 0.005, "n_steps": 1},
    PrioritizedTD3: {"learning_rate": 1e-3, "tau": 0.005, "n_steps": 1, "exploration_noise": 0},
    SoftQLearning: {"learning_rate": 1e-3, "tau": 0.01, "n_particles": 16, "n_value_samples": 16},
    PPOPenalty: {"learning_rate": 3e-4, "kl_target": 0.01, "ent_coef": 0},
    REINFORCE: {"learning_rate": 2e-3, "normalize_advantage": False, "ent_coef": 0},
    QActorCritic: {
        "learning_rate": LinearSchedule(1e-3, 3e-5, 0.9),
        "ent_coef": 0.2,
        "gamma": 0.95,
        "vf_coef": 0.5,
        "baseline": False,
        "normalize_advantage": True,
    },
}


def first_defaults(name):
    algorithm, _, settings = RUNS[name]
    parts = [part.items() for kind, part in FIRST_DEFAULTS.items() if issubclass(algorithm, kind)]
    return {key: value for part in parts for key, value in part if key not in settings} | {"auto_scale": False}


def make_env(name):
    algorithm, arguments, _ = RUNS[name]
    plain = {key: value for key, value in arguments.items() if key != "normalize"}
    env = vec_env(algorithm, 2, truncates=True, **plain)
    return VecNormalize(env) if "normalize" in arguments else env


def make_model(name, **overrides):
    algorithm, _, settings = RUNS[name]
    atoms = {"n_atoms": 5, "n_quantiles": 3} if issubclass(algorithm, ModularDQN) else {}
    return quick(algorithm, make_env(name), **{"policy_kwargs": TINY} | atoms | settings | overrides)


def actions_of(model, name):
    env = make_env(name)
    env.seed(1)
    return np.array([model.predict(env.reset(), deterministic=True)[0] for _ in range(8)])


def write(folder):
    folder.mkdir(parents=True)
    actions = {}
    for name in RUNS:
        model = make_model(name).learn(STEPS)
        model.save(folder / name)
        actions[name] = actions_of(model, name)
        if hasattr(model, "replay_buffer"):
            model.save_replay_buffer(folder / name)
        with tempfile.TemporaryDirectory() as scratch:
            make_model(name, checkpoint_dir=scratch).learn(STEPS, stop_at(PAUSE))
            shutil.copy(Path(scratch, f"checkpoint_1_{PAUSE}_steps.zip"), folder / f"{name}_paused.zip")
            make_model(name, checkpoint_dir=scratch).learn(STEPS).save(folder / f"{name}_resumed")
    np.savez(folder / "actions", **actions)


if __name__ == "__main__":
    torch.set_num_threads(1)
    write(Path(sys.argv[1]))
