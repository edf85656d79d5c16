"""Files that a release has written, and that every later one must open. Never write them again."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from sb3_ext import DoubleDQN, DuelingDQN, PPOPenalty, PrioritizedTD3, Rainbow
from tests.helpers import Calling, CountingEnv, all_transitions, box, quick, weights

FILES = Path(__file__).with_name("format_1")
# Every setting is spelled out where a default could change.
RAINBOW = {
    "n_atoms": 3,
    "policy_kwargs": {"net_arch": []},
    "learning_rate": "lin_0.01",
    "exploration_fraction": 0.1,
    "gamma": 0.5,
}


def test_models():
    rainbow = Rainbow.load(FILES / "rainbow", CountingEnv())
    assert rainbow.num_timesteps == 20 and rainbow.lr_schedule(0.5) == 0.005
    assert weights(rainbow).abs().sum().item() == pytest.approx(41.86190)
    assert rainbow.learn(12, reset_num_timesteps=False).policy.optimizer.state_dict()["state"][0]["step"] == 3 + 3

    assert PPOPenalty.load(FILES / "ppo_penalty").kl_coef == 0.25
    td3 = PrioritizedTD3.load(FILES / "td3", CountingEnv(box(2)))
    assert td3.lr_schedule(0.5) == pytest.approx(0.00025) and np.array_equal(td3.action_noise._sigma, [0.1, 0.2])


def test_a_model_that_names_an_encoder_which_has_moved():
    grids = (torch.arange(32) % 3 == 0).reshape(1, 4, 4, 2)
    q_values = DuelingDQN.load(FILES / "grid", device="cpu").q_net(grids)
    assert q_values[0].tolist() == pytest.approx([0.391235, 0.084395, 0.354723], abs=1e-5)


def test_replay_buffer():
    model = quick(Rainbow, CountingEnv(), **RAINBOW)
    model.load_replay_buffer(FILES / "replay_buffer")
    assert model.replay_buffer.observations[:, 0].tolist() == [[1 + step // 5, step % 5] for step in range(20)]
    assert all_transitions(model).rewards[:5, 0].tolist() == [1.75, 1.75, 1.75, 1.5, 1]
    assert len(set(model.replay_buffer.probabilities())) > 5


def test_checkpoint(tmp_path):
    shutil.copy(FILES / "checkpoint_1_20_steps.zip", tmp_path)
    steps = []
    model = quick(Rainbow, CountingEnv(), checkpoint_dir=tmp_path, **RAINBOW)
    model.learn(40, Calling(lambda model: steps.append(model.num_timesteps)))
    assert steps == list(range(21, 41)) and model.replay_buffer.size() == 40


def test_a_finished_run_can_be_extended_again_and_again(tmp_path):
    shutil.copy(FILES / "checkpoint_1_20_steps.zip", tmp_path)
    for _ in range(3):
        model = quick(Rainbow, CountingEnv(), checkpoint_dir=tmp_path, **RAINBOW).learn(40)
        assert model.learn(8, reset_num_timesteps=False).replay_buffer.size() == 48


def test_a_script_of_several_calls_resumes_and_a_changed_one_is_refused(tmp_path):
    def run(*calls):
        model = quick(DoubleDQN, CountingEnv(), checkpoint_dir=tmp_path, policy_kwargs={"net_arch": []})
        return [model.learn(steps, reset_num_timesteps=False).num_timesteps for steps in calls]

    shutil.unpack_archive(FILES / "three_calls.tar.xz", tmp_path)
    assert run(12, 8, 16) == run(12, 8, 16) == [12, 20, 36]
    with pytest.raises(ValueError, match="total_timesteps was 8 and is now 80"):
        run(12, 80, 16)
