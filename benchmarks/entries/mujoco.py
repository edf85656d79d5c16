"""HalfCheetah and Hopper for 100,000 steps, each algorithm at its Zoo entry."""

from itertools import product
from typing import Any

import numpy as np

from benchmarks.entries.commands import train

STEPS = 100_000
EVALUATION_INTERVAL = 10_000
# Past the 10,000 steps after which SB3's entries start to learn.
TIMED_STEPS = 14_000
OPTIONS = {
    "PrioritizedSAC": "--algo prioritized_sac",
    "SB3 SAC": "--algo sac",
    "PrioritizedTD3": "--algo prioritized_td3",
    "SB3 TD3": "--algo td3",
    "SoftQLearning": "--algo soft_q",
}
SEEDS = 101, 102, 103
RACERS = [name for name in OPTIONS if name != "SoftQLearning"]
CONTESTS = [*product(RACERS, ["HalfCheetah"]), ("SoftQLearning", "Hopper")]
JOBS = [(*contest, seed) for contest in CONTESTS for seed in SEEDS]
TIMED_JOBS = list(product(RACERS, ["HalfCheetah"], SEEDS[:1]))


def run(contender: str, task: str, seed: int) -> dict[str, Any]:
    """The greedy policy's mean return on five episodes, at each evaluation."""
    options = f"{OPTIONS[contender]} --env {task}-v4 --seed {seed} -n {STEPS} --num-threads 1"
    trained = train(f"{contender}-{task}-{seed}", f"{options} --eval-freq {EVALUATION_INTERVAL} --eval-episodes 5")
    returns = np.load(trained.folder / "evaluations.npz")["results"].mean(1)
    return {"scores": returns.round().tolist()}


def time(contender: str, task: str, seed: int) -> dict[str, Any]:
    """The seconds of a short run from start to exit, and those of each step near its end."""
    options = f"{OPTIONS[contender]} --env {task}-v4 --seed {seed} -n {TIMED_STEPS} --eval-freq -1"
    trained = train(f"timed-{contender}-{task}-{seed}", options)
    last = trained.episodes().tail(4)
    pace = (last.t.iloc[-1] - last.t.iloc[0]) / last.l.iloc[1:].sum()
    return {"seconds": trained.seconds, "seconds_per_step": round(pace, 6)}
