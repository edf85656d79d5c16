"""Small studies, records and jobs."""

import time

import numpy as np
import psutil

from sb3_ext.compare import Study, Variant
from sb3_ext.compare.merging import merge
from sb3_ext.compare.record import Curve, Entry, Protocol, Record, RunId, Task
from sb3_ext.compare.resolving import resolve
from sb3_ext.compare.running.job import Job

ENVS_MODULE = "tests.compare.envs"
MACHINE = {"cpu": "test", "torch": "2"}


def small_study(algos=("a2c",), envs=("Guess-v0",), **fields):
    defaults = {"seeds": 1, "timesteps": 40, "eval_points": 2, "eval_episodes": 2, "gym_packages": [ENVS_MODULE]}
    return Study(algos, envs, **defaults | fields)


def merged(study, record=None):
    record = record or Record()
    merge(record, study, resolve(study))
    return record


def job_for(algo="a2c", env="Guess-v0", seed=1, params=None, **fields):
    record = merged(small_study([Variant(algo, params=params or {})], [env], **fields))
    return Job.of(RunId(algo, env, seed), record, "cpu")


def record_of(finals, threshold=None):
    """A record from `{env: {label: final returns}}`, whose curves rise from 0 in two equal steps."""
    record = Record(Protocol(points=2))
    for env, by_label in finals.items():
        record.tasks[env] = Task(1000, threshold, "{}")
        for label, returns in by_label.items():
            record.entries[label, env] = Entry(label, "ppo", env, len(returns), {"policy": "MlpPolicy"})
            for seed, final in enumerate(np.asarray(returns, float).tolist(), start=1):
                record.results[RunId(label, env, seed)] = Curve([0, 1, 2], [0, final / 2, final], None, MACHINE)
    record.baseline = record.labels[0]
    return record


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value


def waiting_pids(gate):
    return [int(path.stem) for path in gate.glob("*.pid")]


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
