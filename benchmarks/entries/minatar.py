"""MinAtar by its own protocol: six actions, sticky actions, rising difficulty, and the returns of training."""

from itertools import product
from typing import Any

from benchmarks.entries.commands import train

GAMES = "Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders"
JOBS = [("ModularDQN", game, seed) for seed, game in product([101, 102], GAMES)]


def run(contender: str, game: str, seed: int) -> dict[str, Any]:
    options = f"--algo modular_dqn --env MinAtar/{game}-v0 --seed {seed} --eval-freq -1 --num-threads 1"
    trained = train(f"{contender}-MinAtar-{game}-{seed}", options)
    return {"cpu_seconds": trained.cpu_seconds, "score": round(trained.episodes().r.tail(100).mean(), 2)}
