"""Measures sb3_ext and its peers side by side, and rewrites the tables in docs/speed.md.

    python -m benchmarks.speed             # everything that results.json lacks
    python -m benchmarks.speed --again ppo # measure afresh whatever has "ppo" in its name

Each measurement runs in a process of its own. Run nothing else meanwhile.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.speed import tables
from benchmarks.speed.workloads import WORKLOADS

RESULTS = Path(__file__).with_name("results.json")
WORKER = """
import importlib, json, os, sys
module, function, arguments, cores = json.loads(sys.argv[1])
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
print(json.dumps(getattr(importlib.import_module("benchmarks.speed." + module), function)(*arguments)))
"""


class Job(NamedTuple):
    module: str
    function: str
    arguments: tuple[Any, ...]
    cores: int = 1
    cold: bool = False

    @property
    def key(self) -> str:
        return "/".join(map(str, (self.function, *self.arguments, "cold" if self.cold else self.cores)))


def jobs() -> Iterator[Job]:
    for name, workload in WORKLOADS.items():
        if name in tables.COLD:
            yield Job("training", "throughput", (name, "compiled"), cold=True)
        for contender in (*workload.modes, *workload.peers):
            for cores in (1, 2) if name in tables.ON_TWO_CORES else (1,):
                yield Job("training", "throughput", (name, contender), cores)
        yield Job("training", "shares", (name,))
    yield Job("training", "throughput", ("sac", "bfloat16"))
    for name in tables.CALLS:
        for contender in ("eager", "sb3", "sbx"):
            yield Job("calls", "model_calls", (name, contender))
    for rows in tables.REPLAY_ROWS:
        for contender in ("ours", "cpprb", "tianshou"):
            yield Job("calls", "replay", (rows, contender))
    for name, steps, *algos in tables.COMMANDS:
        for algo in algos:
            yield Job("processes", "zoo_command", (name, algo, steps))
    yield Job("processes", "checks_cost", ())
    yield Job("processes", "long_run", ())
    yield Job("processes", "atari_memory", ())


def run(job: Job) -> Any:
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {"OMP_NUM_THREADS": str(job.cores), "CUDA_VISIBLE_DEVICES": ""}
        if job.cold:
            environment |= {"SB3_EXT_CACHE_DIR": empty, "TORCHINDUCTOR_CACHE_DIR": empty, "TMPDIR": empty}
        command = [sys.executable, "-c", WORKER, json.dumps(job[:4])]
        finished = subprocess.run(command, env=environment, capture_output=True, text=True)
    if finished.returncode:
        sys.exit(f"{job.key} failed:\n{finished.stderr}")
    return json.loads(finished.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--again", nargs="?", const="", help="measure afresh what has this in its name, or everything")
    again = parser.parse_args().again
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    for job in jobs():
        if job.key not in results or (again is not None and again in job.key):
            if job.function == "throughput" and job.arguments[1] in ("compiled", "bfloat16") and not job.cold:
                run(job)  # Fills the cache of compiled steps.
            results[job.key] = run(job)
            print(job.key, results[job.key], flush=True)
            RESULTS.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n")
    tables.write(results, Path(__file__).parents[2] / "docs" / "speed.md")


if __name__ == "__main__":
    main()
