"""Real processes, killed at random moments or denied disk space."""

import multiprocessing
import os
import random
import resource
import signal
import time
import warnings

import pytest

from sb3_ext import PPOPenalty, Rainbow
from tests.helpers import Calling, each, quick, weights

STEPS = 1600
# Children are forked from a server that has already imported everything, so that each starts at once.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["tests.helpers", "torch._dynamo"])


def train(algorithm, folder, started, largest_file=None):
    """Spends most of its time saving."""
    warnings.simplefilter("ignore")
    model = quick(algorithm, checkpoint_dir=folder / "run", checkpoint_interval=4)
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))

    def each_step(model):
        if model._n_updates and model.num_timesteps % 8 == 1 and not largest_file:
            if started.value:
                model.save(folder / "model")
            started.value += 1

    model.learn(STEPS, Calling(each_step))
    assert model.num_timesteps == STEPS


def start(algorithm, folder, **options):
    started = PROCESSES.RawValue("i", 0)
    process = PROCESSES.Process(target=train, args=(algorithm, folder, started), kwargs=options)
    process.start()
    while started.value < 2 and process.is_alive():
        time.sleep(0.001)
    return process


def newest(algorithm, folder):
    """Every checkpoint must load."""
    return max(algorithm.load(path).num_timesteps for path in folder.glob("run/checkpoint_*"))


@pytest.mark.slow
@each([Rainbow, PPOPenalty])
def test_a_run_survives_kills_at_random_moments(algorithm, tmp_path):
    rng, reached, cut_saves = random.Random(0), 0, 0
    for _ in range(int(os.environ.get("SB3_EXT_KILLS", "12"))):
        process = start(algorithm, tmp_path)
        time.sleep(rng.uniform(0, 0.015))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        cut_saves += any(tmp_path.rglob("*.partial"))
        for partial in tmp_path.glob("*.partial"):
            partial.unlink()
        assert weights(algorithm.load(tmp_path / "model")).isfinite().all()
        assert reached <= (reached := newest(algorithm, tmp_path))
    assert cut_saves > 0
    process = start(algorithm, tmp_path)
    process.join()
    assert process.exitcode == 0 and newest(algorithm, tmp_path) == STEPS
    assert not any(tmp_path.glob("run/*.partial"))


@pytest.mark.slow
def test_sigterm_writes_a_checkpoint_and_ends_the_process(tmp_path):
    process = start(Rainbow, tmp_path)
    process.terminate()
    process.join()
    assert process.exitcode == -signal.SIGTERM and not any(tmp_path.rglob("*.partial"))
    assert Rainbow.load(tmp_path / "model").num_timesteps <= newest(Rainbow, tmp_path) < STEPS


@pytest.mark.slow
def test_a_run_finishes_when_its_checkpoints_outgrow_the_disk(tmp_path):
    process = start(Rainbow, tmp_path, largest_file=90_000)
    process.join()
    assert process.exitcode == 0 and 0 < newest(Rainbow, tmp_path) < STEPS
