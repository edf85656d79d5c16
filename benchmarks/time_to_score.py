"""Training seconds until 20 greedy episodes average an env's reward threshold.

    python -m benchmarks.time_to_score [--again]

The committed studies say at which step each run gets there, but they ran side by side. This trains a run up to that
step again, in a new process with no compiled code cached, and checks that it gets the same score. Run nothing else
meanwhile.
"""

import argparse
import json
import math
import multiprocessing
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path

from stable_baselines3.common.utils import set_random_seed

from sb3_ext import register
from sb3_ext.compare.folder import StudyFolder
from sb3_ext.compare.record import Record, RunId
from sb3_ext.compare.running.evaluation import Evaluator
from sb3_ext.compare.running.experiment import Experiment

STUDIES = Path(__file__).with_name("studies")
RESULTS = Path(__file__).with_suffix(".json")
# The entry that we time on each env. docs/results.md says which were chosen after a look at the reported seeds.
OURS = {
    "CartPole-v1": "ppo_penalty",
    "Acrobot-v1": "ppo_penalty",
    "MountainCar-v0": "rainbow",
    "LunarLander-v3": "dueling_dqn",
}
BASELINES = "dqn", "ppo", "a2c", "trpo"
# Where two studies hold the same entry, the later one counts.
SOURCES = "dqn_family", "lunar_lander", "policy_gradient", "policy_gradient_landers", "a2c", "trpo", "acrobot_race"


def first_point(record: Record, run: RunId) -> float:
    """The first evaluation at or above the threshold, or infinity."""
    threshold = record.tasks[run.env].reward_threshold
    return next((point for point, score in enumerate(record.curves[run].greedy) if score >= threshold), math.inf)


def runs_to_time() -> Iterator[tuple[Record, RunId]]:
    """Every seed of ours. A baseline trains at a steady rate, so its median run in steps stands for its median time."""
    records = [StudyFolder(STUDIES / name).load() for name in SOURCES]
    holders = {(label, env): record for record in records for label, env in record.entries if env in OURS}
    for (label, env), record in holders.items():
        runs = sorted(record.entries[label, env].run_ids, key=partial(first_point, record))
        if label == OURS[env]:
            yield from ((record, run) for run in runs)
        elif label in BASELINES:
            yield record, runs[(len(runs) - 1) // 2]


def train_to(record: Record, run: RunId, steps: int) -> tuple[float, float]:
    """The seconds that the run's first ``steps`` take, and its score then."""
    register()
    set_random_seed(run.seed)
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(None):
        entry, budget = record.entries[run.label, run.env], record.tasks[run.env].timesteps
        experiment = Experiment(entry, Path(folder), run.seed, budget, "cpu")
        model, protocol = experiment.build_model(), replace(record.protocol, points=1)
        evaluator = Evaluator(experiment.build_eval_env(protocol), protocol, steps, lambda: None)
        model.learn(budget, evaluator, log_interval=None)
    return evaluator.seconds[-1], evaluator.greedy[-1]


def measure(record: Record, run: RunId, cache: Path) -> dict:
    """A run that never gets there is timed over its whole budget."""
    reached = (point := first_point(record, run)) < math.inf
    point = int(point) if reached else -1
    steps, expected = record.steps(run.env)[point], record.curves[run].greedy[point]
    for file in filter(Path.is_file, list(cache.rglob("*"))):
        file.unlink()
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        seconds, score = pool.submit(train_to, record, run, steps).result()
    if score != expected:
        raise SystemExit(f"{run} scores {score}, not the study's {expected}. Run the study again on this machine.")
    return run._asdict() | {"reached": reached, "steps": steps, "seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--again", action="store_true", help=f"also measure what {RESULTS.name} already holds")
    rows = [] if parser.parse_args().again or not RESULTS.exists() else json.loads(RESULTS.read_text())
    multiprocessing.set_forkserver_preload(["sb3_ext.compare.running.training", "torch._dynamo"])
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(OMP_NUM_THREADS="1", NUMBA_CACHE_DIR=cache, SB3_EXT_CACHE_DIR=cache)
        for record, run in runs_to_time():
            if not any(run._asdict().items() <= row.items() for row in rows):
                rows.append(measure(record, run, Path(cache)))
                print(rows[-1], flush=True)
                RESULTS.write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")


if __name__ == "__main__":
    main()
