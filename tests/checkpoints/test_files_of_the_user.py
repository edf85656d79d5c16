"""A second start leaves no file worse than the first did, and survives what happens to its own."""

import errno
import multiprocessing
import os
import shutil
import sys
import time
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.wrappers import NormalizeObservation, TransformReward
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import Monitor, load_results
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from sb3_ext import DoubleDQN
from sb3_ext.checkpoints import run_state
from sb3_ext.checkpoints.folder import CheckpointFolder, _is_locked_by_another
from tests.helpers import Calling, CountingEnv, logged, quick, stop_at, weights


def test_a_buffer_and_a_model_saved_between_two_calls_are_kept(tmp_path):
    for _ in range(2):
        model = quick(DoubleDQN, checkpoint_dir=tmp_path / "run").learn(20)
        model.save_replay_buffer(tmp_path / "buffer")
        model.save(tmp_path / "model")
        model.learn(12, reset_num_timesteps=False)
    assert DoubleDQN.load(tmp_path / "model").policy.optimizer.state_dict()["state"][0]["step"] == 3
    model.load_replay_buffer(tmp_path / "buffer")
    assert model.replay_buffer.size() == 20


@pytest.mark.parametrize("interval", [12, 1000])
def test_a_best_score_from_after_the_last_checkpoint_survives_a_kill(interval, tmp_path):
    folder = tmp_path / "run"

    def run(reward, *others):
        env = Monitor(TransformReward(CountingEnv(), lambda _: reward(model.num_timesteps)))
        evaluation = EvalCallback(env, eval_freq=10, best_model_save_path=folder, log_path=folder, verbose=0)
        model = quick(DoubleDQN, CountingEnv(), checkpoint_dir=folder / "checkpoints", checkpoint_interval=interval)
        model.learn(40, [evaluation, *others])

    copy_as_a_kill_leaves_it = Calling(
        lambda m: m.num_timesteps != 21 or bool(shutil.copytree(folder, tmp_path / "killed"))
    )
    run(lambda step: 100 if step == 20 else 1, copy_as_a_kill_leaves_it)
    shutil.rmtree(folder)
    (tmp_path / "killed").rename(folder)
    run(lambda step: 2, stop_at(14))
    run(lambda step: 2)
    assert DoubleDQN.load(folder / "best_model").num_timesteps == 20
    assert np.load(folder / "evaluations.npz")["results"].mean(1).tolist() == [5, 500, 10, 10]


@pytest.mark.parametrize("kind", [DummyVecEnv, partial(SubprocVecEnv, start_method="fork")], ids=["local", "worker"])
def test_curves_are_whole_and_a_wrappers_statistics_carry_on(kind, tmp_path):
    def run(callback):
        env = kind([lambda: NormalizeObservation(Monitor(CountingEnv(), str(tmp_path)))])
        model = quick(DoubleDQN, env, checkpoint_dir=tmp_path / "run")
        model.set_logger(configure(str(tmp_path), ["csv"]))
        count = model.learn(40, callback, log_interval=1).env.get_attr("obs_rms")[0].count
        env.close()
        return count

    assert run(stop_at(20)) + 20 < run(None)
    assert load_results(str(tmp_path))["index"].tolist() == list(range(8))
    assert pd.read_csv(tmp_path / "progress.csv")["time/total_timesteps"].tolist() == list(range(5, 41, 5))


@pytest.mark.parametrize(
    "change", [{"learning_rate": 1e-5}, {"lr_schedule": lambda _: 1e-5}, {"learning_rate": lambda _: 1e-5}]
)
def test_a_rate_that_a_callback_lowered_stays_low(change, tmp_path):
    lower = Calling(lambda model: vars(model).update(change) if model.num_timesteps == 10 else None)
    quick(DoubleDQN, checkpoint_dir=tmp_path).learn(40, [lower, stop_at(22)])
    assert logged(quick(DoubleDQN, checkpoint_dir=tmp_path).learn(40), "train/learning_rate") == pytest.approx(1e-5)


def test_each_restore_prints_one_line(tmp_path, capsys):
    for callback in (stop_at(13), None, None):
        quick(DoubleDQN, checkpoint_dir=tmp_path).learn(21, callback)
    assert capsys.readouterr().err.splitlines() == [
        f"Restored {tmp_path}/checkpoint_1_13_steps.zip: resuming at step 13, with 8 left to train.",
        f"Restored {tmp_path}/checkpoint_2_24_steps.zip: finished at step 24, with nothing left to train.",
    ]


def test_a_finished_call_keeps_little_more_than_its_weights(tmp_path):
    model = quick(DoubleDQN, checkpoint_dir=tmp_path, policy_kwargs={})
    for _ in range(12):
        model.learn(4, reset_num_timesteps=False)
    assert (tmp_path / "after_call_12.zip").stat().st_size < 1.25 * 4 * len(weights(model))


def test_a_large_buffer_is_not_written_after_every_short_call(tmp_path, monkeypatch):
    def script(calls):
        model = quick(DoubleDQN, checkpoint_dir=tmp_path).learn(400)
        for _ in range(calls):
            model.learn(4, reset_num_timesteps=False)
        return model

    monkeypatch.setattr(run_state, "SMALL_REPLAY_BYTES", 0)
    first = script(3)
    assert [path.name for path in tmp_path.glob("checkpoint_*")] == ["checkpoint_1_400_steps.zip"]
    assert torch.equal(weights(script(3)), weights(first))
    longer = script(4)
    assert (longer.num_timesteps, longer.replay_buffer.size()) == (416, 404)


@pytest.mark.filterwarnings("ignore:.*damaged")
def test_a_checkpoint_damaged_anywhere_in_its_zip_directory_is_passed_over_or_reads_the_same(tmp_path):
    def members(path):
        with zipfile.ZipFile(path) as file:
            return {name: file.read(name) for name in file.namelist()}

    quick(DoubleDQN, checkpoint_dir=tmp_path, checkpoint_interval=12).learn(99, stop_at(18))
    newest = tmp_path / "checkpoint_2_18_steps.zip"
    content, expected, chosen = newest.read_bytes(), members(newest), set()
    with newest.open("r+b", buffering=0) as file:
        for position in range(content.index(b"PK\x01\x02"), len(content), 7):
            os.pwrite(file.fileno(), bytes([content[position] ^ 0xFF]), position)
            chosen.add(path := CheckpointFolder(tmp_path).newest())
            assert path != newest or members(path) == expected, position
            os.pwrite(file.fileno(), content[position : position + 1], position)
    assert len(chosen) == 2


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_that_will_not_delete(number, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(number, "refused")

    unlink = Path.unlink
    monkeypatch.setattr("fcntl.lockf", refuse)
    monkeypatch.setattr(Path, "unlink", lambda path, **kw: refuse() if path.suffix == ".zip" else unlink(path, **kw))
    for stop in (30, 0):
        model = quick(DoubleDQN, checkpoint_dir=tmp_path, checkpoint_interval=4).learn(40, stop_at(stop))
    assert model.num_timesteps == 31


def test_another_process_is_kept_out_and_a_forked_child_can_be_terminated(tmp_path):
    forks = multiprocessing.get_context("fork")

    def try_the_lock():
        with (tmp_path / ".lock").open("a") as file:
            sys.exit(7 * _is_locked_by_another(file.fileno()))

    def check(_):
        simulator = forks.Process(target=time.sleep, args=(20,))
        intruder = forks.Process(target=try_the_lock)
        simulator.start(), intruder.start(), intruder.join()
        simulator.terminate(), simulator.join(5)
        assert (simulator.exitcode, intruder.exitcode) == (-15, 7)
        return False

    assert quick(DoubleDQN, checkpoint_dir=tmp_path).learn(20, Calling(check)).num_timesteps == 1
