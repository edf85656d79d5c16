"""Trains with no settings on tasks in their own units.

python -m benchmarks.suite                        # the runs that results.jsonl lacks, on the tasks set aside
python -m benchmarks.suite --time                 # the timings that times.jsonl lacks; run nothing else meanwhile
python -m benchmarks.suite --tune DuelingDQN --settings "{n_steps: 5}"   # on the other tasks; stores nothing
"""

import argparse
import json
import multiprocessing
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import yaml

from benchmarks.suite import training
from benchmarks.suite.contenders import CONTENDERS, POINTS, RESULTS, SEEDS, TIMED, TIMED_SHARE, TIMES, read, runs, takes
from benchmarks.suite.scoring import TUNING

Job = tuple[str, str, int, int, dict[str, Any]]


def _run(job: Job) -> dict[str, Any]:
    torch.set_num_threads(1)
    return training.run(*job[:4], **job[4])


def run_all(jobs: list[Job], processes: int) -> Iterator[dict[str, Any]]:
    with multiprocessing.get_context("fork").Pool(processes) as pool:
        yield from pool.imap_unordered(_run, jobs)


def fill(path: Path, contenders: list[str], seeds: tuple[int, ...], processes: int, share: float = 1) -> None:
    """Each run is stored as it ends, so a stopped command carries on."""
    done = {(row["contender"], row["task"], row["seed"]) for row in read(path)}
    jobs = [
        (*run, POINTS.get(run[0], 2) if share == 1 else 1, {"share": share})
        for run in runs(contenders, seeds)
        if run not in done
    ]
    for row in run_all(jobs, processes):
        with path.open("a") as file:
            print(json.dumps(row), file=file)


def tune(contender: str, settings: dict[str, Any], tasks: list[str], seed: int, processes: int) -> None:
    jobs = [(contender, task, seed, 5, settings) for task in tasks if takes(contender, task)]
    rows = sorted(run_all(jobs, processes), key=lambda row: tasks.index(row["task"]))
    for row in rows:
        print(f"{row['task']:12}", *(f"{score:5.2f}" for score in row["scores"]), f"{row['seconds'][-1]:5.1f} s")
    means = map(statistics.mean, zip(*(row["scores"] for row in rows), strict=True))
    print(f"{'mean':12}", *(f"{mean:5.2f}" for mean in means))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", default=CONTENDERS, help="contenders")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--time", action="store_true")
    parser.add_argument("--tune", metavar="CONTENDER")
    parser.add_argument("--settings", type=yaml.safe_load, default={})
    parser.add_argument("--tasks", nargs="+", default=(names := [task.__name__ for task in TUNING]), choices=names)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.tune:
        tune(arguments.tune, arguments.settings, arguments.tasks, arguments.seed, arguments.jobs)
    elif arguments.time:
        fill(TIMES, TIMED, SEEDS[:1], processes=1, share=TIMED_SHARE)
    else:
        fill(RESULTS, arguments.only, SEEDS, arguments.jobs)


if __name__ == "__main__":
    main()
