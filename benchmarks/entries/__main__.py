"""Trains the Zoo entries for Atari, MinAtar and MuJoCo. Each command makes the runs that its results file lacks.

python -m benchmarks.entries atari          # timed: run nothing else meanwhile
python -m benchmarks.entries minatar
python -m benchmarks.entries mujoco
python -m benchmarks.entries mujoco_times   # timed
"""

import argparse
import json
from concurrent.futures import ProcessPoolExecutor, as_completed

from benchmarks.entries import atari, minatar, mujoco
from benchmarks.entries.tables import FIELDS, results_file
from benchmarks.suite.contenders import read

# What makes a run, the runs, and how many may be under way at once.
BENCHMARKS = {
    "atari": (atari.run, atari.JOBS, 1),
    "minatar": (minatar.run, minatar.JOBS, 2),
    "mujoco": (mujoco.run, mujoco.JOBS, 2),
    "mujoco_times": (mujoco.time, mujoco.TIMED_JOBS, 1),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("--only", nargs="+", help="contenders or tasks")
    parser.add_argument("--seeds", nargs="+", type=int)
    parser.add_argument("--jobs", type=int, help="how many runs at once")
    arguments = parser.parse_args()
    run, jobs, at_once = BENCHMARKS[arguments.benchmark]
    path = results_file(arguments.benchmark)
    done = {tuple(row[field] for field in FIELDS) for row in read(path)}
    wanted = [job for job in jobs if not arguments.only or set(job) & set(arguments.only)]
    wanted = [job for job in wanted if not arguments.seeds or job[-1] in arguments.seeds]
    with ProcessPoolExecutor(arguments.jobs or at_once) as pool:
        running = {pool.submit(run, *job): job for job in wanted if job not in done}
        for ended in as_completed(running):
            if ended.exception() is None:
                row = dict(zip(FIELDS, running[ended], strict=True)) | ended.result()
                with path.open("a") as file:
                    print(json.dumps(row), file=file)
    # A failure is raised only now, so that it costs no other run its row.
    for ended in running:
        ended.result()


if __name__ == "__main__":
    main()
