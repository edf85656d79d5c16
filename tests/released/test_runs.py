"""The runs in ``runs.py``, as the first release saved them: they open whole, resume, and repeat."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from torch.testing import assert_close

from tests.helpers import OFF_POLICY, all_transitions, weights
from tests.released.runs import PAUSE, RUNS, STEPS, actions_of, first_defaults, make_env, make_model

each_run = pytest.mark.parametrize("name", RUNS)
# CPUs round differently, and Adam magnifies that.
ROUNDING = {"atol": 1e-4, "rtol": 1e-4}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format_1")
    shutil.unpack_archive(Path(__file__).with_name("format_1") / "runs.tar.xz", folder)
    return folder


def load(name, path, **arguments):
    return RUNS[name][0].load(path, device="cpu", **arguments)


@each_run
def test_a_model_gives_the_same_actions_and_learns_on(name, files):
    model = load(name, files / name, env=make_env(name))
    np.testing.assert_allclose(actions_of(model, name), np.load(files / "actions.npz")[name], atol=1e-4)
    before, steps = weights(model), model.num_timesteps
    model.learn(STEPS, reset_num_timesteps=False)
    assert model.num_timesteps >= steps + STEPS and not weights(model).equal(before)


@each_run
def test_a_seed_gives_the_same_weights(name, files):
    assert_close(
        weights(make_model(name, **first_defaults(name)).learn(STEPS)), weights(load(name, files / name)), **ROUNDING
    )


@pytest.mark.parametrize("name", [name for name in RUNS if RUNS[name][0] in OFF_POLICY])
def test_a_replay_buffer_holds_the_same_transitions(name, files):
    model = make_model(name, **first_defaults(name)).learn(STEPS)
    collected = all_transitions(model)
    model.replay_buffer.reset()
    model.load_replay_buffer(files / name)
    assert_close(all_transitions(model), collected, **ROUNDING)


@each_run
def test_a_paused_run_resumes_to_the_same_weights(name, files, tmp_path):
    shutil.copy(files / f"{name}_paused.zip", tmp_path / f"checkpoint_1_{PAUSE}_steps.zip")
    resumed = make_model(name, checkpoint_dir=tmp_path).learn(STEPS)
    assert_close(weights(resumed), weights(load(name, files / f"{name}_resumed")), **ROUNDING)
