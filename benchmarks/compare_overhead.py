"""What `sb3-ext compare` costs: a study against the same RL Zoo commands in a row, and the report of a large study.

python benchmarks/compare_overhead.py [--only study|report]
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time

import numpy as np
import torch

from sb3_ext.compare.folder import StudyFolder
from sb3_ext.compare.record import Curve, Entry, Record, Task
from sb3_ext.compare.running.training import describe_machine

ALGOS, ENV, SEEDS = ("ppo", "a2c"), "CartPole-v1", 10
# Whole rollouts of both algorithms, so that RL Zoo does not overshoot the budget.
TIMESTEPS, EVAL_POINTS, EVAL_EPISODES = 5120, 4, 5


def seconds_for(module_and_arguments: str, folder: str) -> float:
    start = time.perf_counter()
    command = [sys.executable, "-m", *module_and_arguments.split()]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def time_study(folder: str) -> None:
    together = seconds_for(
        f"sb3_ext compare --algos {' '.join(ALGOS)} --envs {ENV} --seeds {SEEDS} --timesteps {TIMESTEPS}"
        f" --eval-points {EVAL_POINTS} --eval-episodes {EVAL_EPISODES} --jobs 2",
        folder,
    )
    # RL Zoo at its fastest on small networks: one thread, and the evaluation episodes side by side.
    in_a_row = sum(
        seconds_for(
            f"rl_zoo3.train --algo {algo} --env {ENV} --seed {seed} -n {TIMESTEPS} --verbose 0 --num-threads 1"
            f" --eval-freq {TIMESTEPS // EVAL_POINTS} --eval-episodes {EVAL_EPISODES} --n-eval-envs {EVAL_EPISODES}",
            folder,
        )
        for algo, seed in itertools.product(ALGOS, range(1, SEEDS + 1))
    )
    print(f"{len(ALGOS) * SEEDS} runs: study {together:.1f} s, in a row {in_a_row:.1f} s, {together / in_a_row:.0%}")


def time_report(folder: str) -> None:
    """On made-up curves: 10 stochastic algorithms × 10 envs × 10 seeds, at the default evaluation points."""
    rng, record = np.random.default_rng(0), Record(baseline="algo0")
    progress = np.linspace(0, 1, record.protocol.points + 1)
    for algo, env in itertools.product(range(10), range(10)):
        entry = Entry(f"algo{algo}", "ppo", f"Env{env}-v0", 10, {"policy": "MlpPolicy"})
        record.tasks[entry.env] = Task(100_000, 400.0, "{}")
        record.entries[entry.label, entry.env] = entry
        for run in entry.run_ids:
            greedy, sampled = rng.normal(500 * np.tanh(progress * (1 + algo / 3)), 40, (2, len(progress))).tolist()
            record.results[run] = Curve((progress * (20 + algo)).tolist(), greedy, sampled, {"cpu": "none"})
    StudyFolder(f"{folder}/large").save(record)
    print(f"report for {len(record.results):,} runs: {seconds_for('sb3_ext compare --report large', folder):.1f} s")


if __name__ == "__main__":
    parts = {"study": time_study, "report": time_report}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    print(describe_machine(torch.device("cpu")))
    with tempfile.TemporaryDirectory() as scratch:
        for name in [only] if only else parts:
            parts[name](scratch)
