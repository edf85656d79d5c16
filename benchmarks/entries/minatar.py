"""MinAtar by its own protocol: six actions, sticky actions, rising difficulty, and the returns of training."""

from itertools import product
from pathlib import Path
from typing import Any

import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import sb3_ext
from benchmarks.entries.commands import train

# MinAtar's DQN explores more than ours to the end, so ours is also scored at its rate.
THEIR_EPSILON = 0.1
EPISODES = 100
GAMES = "Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders"
JOBS = [("ModularDQN", game, seed) for seed, game in product([101, 102], GAMES)]


def run(contender: str, game: str, seed: int) -> dict[str, Any]:
    env_id = f"MinAtar/{game}-v0"
    options = f"--algo modular_dqn --env {env_id} --seed {seed} --eval-freq -1 --num-threads 1"
    trained = train(f"{contender}-MinAtar-{game}-{seed}", options)
    return {
        "cpu_seconds": trained.cpu_seconds,
        "score": round(trained.episodes().r.tail(EPISODES).mean(), 2),
        "score_at_their_epsilon": play(next(trained.folder.glob("*.zip")), env_id, seed + 1000),
    }


def play(file: Path, env_id: str, seed: int) -> float:
    sb3_ext.register()
    torch.set_num_threads(1)
    model = sb3_ext.ModularDQN.load(file, device="cpu", seed=seed)
    model.exploration_rate = THEIR_EPSILON
    mean, _ = evaluate_policy(model, make_vec_env(env_id, EPISODES, seed), EPISODES, deterministic=False)
    return round(float(mean), 2)
