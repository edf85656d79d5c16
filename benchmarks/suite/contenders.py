"""Who runs on which task, and where the results are kept."""

import json
from pathlib import Path
from typing import Any

from benchmarks.suite.scoring import SET_ASIDE
from benchmarks.suite.training import NORMALIZED, has_box_actions

RESULTS = Path(__file__).with_name("results.jsonl")
TIMES = Path(__file__).with_name("times.jsonl")
SEEDS = (101, 102, 103)

DQNS = [
    "DuelingDQN",
    "Rainbow",
    "DoubleDQN",
    "NoisyDQN",
    "PrioritizedDQN",
    "DistributionalDQN",
    "SoftDQN",
    "ModularDQN",
]
CONTINUOUS = ["PrioritizedSAC", "PrioritizedTD3", "SoftQLearning"]
PEERS = [name + wrapper for name in ("PPO", "A2C", "DQN", "SAC") for wrapper in (NORMALIZED, "")]
CONTENDERS = [*DQNS, "PPOPenalty", "REINFORCE", "QActorCritic", *CONTINUOUS, *PEERS]
RIVAL = "PPO" + NORMALIZED
# These get the first seed alone.
ONE_SEED = {*PEERS, "ModularDQN"} - {RIVAL}
TIMED = ["DuelingDQN", "Rainbow", "PPOPenalty", RIVAL]
# Training goes at a steady rate, so this share of a run is timed.
TIMED_SHARE = 0.2
# Evaluations per run, where more than two are needed.
POINTS = dict.fromkeys(TIMED[:3], 10)


def takes(contender: str, task: str) -> bool:
    name = contender.removesuffix(NORMALIZED)
    return name not in ([*DQNS, "DQN"] if has_box_actions(task) else [*CONTINUOUS, "SAC"])


def runs(contenders: list[str], seeds: tuple[int, ...]) -> list[tuple[str, str, int]]:
    """On the tasks set aside."""
    entries = [(name, seed) for seed in seeds for name in contenders if name not in ONE_SEED or seed == seeds[0]]
    return [(name, task.__name__, seed) for name, seed in entries for task in SET_ASIDE if takes(name, task.__name__)]


def read(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
