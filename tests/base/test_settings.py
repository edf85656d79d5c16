import math

import numpy as np
import pytest
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit

from sb3_ext import DuelingDQN, ModularDQN, PPOPenalty
from sb3_ext.base.settings import argument_names
from tests.helpers import ALL, DISTINCT, each, logged, quick, vec_env

BAD = {
    "gamma": [1.5, math.nan, -0.1, "high", None],
    "tau": [2, 0],
    "n_steps": [-2, 0, 2.5],
    "buffer_size": [-5],
    "batch_size": [0, True],
    "max_grad_norm": [0],
    "learning_rate": [-1e-3, math.inf, "lin_fast", lambda _: -1.0],
    "train_freq": [0, (1, "epoch")],
    "seed": [-1],
    "compile": ["sometimes"],
    "checkpoint_interval": [0],
    "priority_alpha": [-1],
    "priority_beta": [1.1],
    "priority_mode": ["sorted"],
    "ent_coef": [-0.1, "automatic"],
    "stats_window_size": [0],
    "policy_kwargs": ["net_arch=[8]", {"net_arch": 64}, {"net_arch": [0]}, {"activation_fn": "relu"}],
    "action_noise": [0.1],
}


@each(DISTINCT)
def test_bad_values_are_refused_by_name_at_construction_and_at_load(algorithm, tmp_path):
    quick(algorithm).save(tmp_path / "model")
    for name in BAD.keys() & argument_names(algorithm):
        for value in BAD[name]:
            with pytest.raises(ValueError, match=f"^{name} must be"):
                quick(algorithm, **{name: value})
            with pytest.raises(ValueError, match=f"^{name} must be"):
                algorithm.load(tmp_path / "model", **{name: value})


@each(ALL)
def test_every_argument_has_a_rule(algorithm):
    checked_elsewhere = {"policy", "env", "device", "verbose", "tensorboard_log", "_init_setup_model", "action_noise"}
    checked_elsewhere |= {"replay_buffer_class", "rollout_buffer_class"}
    rules = {name.lstrip("_") for name in algorithm.setting_rules}
    assert set(argument_names(algorithm)) - checked_elsewhere <= rules


def test_the_message_gives_the_range():
    with pytest.raises(ValueError, match=r"gamma must be a number in \[0, 1\], not 1.5"):
        quick(ModularDQN, gamma=1.5)


def test_values_as_people_type_them_are_read_like_clean_ones():
    typed = {"buffer_size": 1e3, "batch_size": "8", "learning_rate": "1e-3", "gamma": np.float32(0.5)}
    model = quick(ModularDQN, dueling=" Mean", double="True", noisy="false", train_freq=[2.0, "Step"], **typed)
    assert (model.buffer_size, model.batch_size, model.learning_rate, model.gamma) == (1000, 8, 1e-3, 0.5)
    assert (model.dueling, model.double, model.noisy) == ("mean", True, False)
    assert model.train_freq == TrainFreq(2, TrainFrequencyUnit.STEP)
    assert model.learn(2e1).num_timesteps == 20


def test_the_zoos_linear_schedules_work_for_our_own_arguments():
    model = quick(ModularDQN, ent_coef="lin_0.5").learn(40, lambda scope, _: scope["self"].num_timesteps < 21)
    assert logged(model, "train/ent_coef") == pytest.approx(0.25)


def test_a_builtin_from_unquoted_params_shows_the_quoting():
    with pytest.raises(ValueError, match="-params dueling:\"'max'\""):
        quick(DuelingDQN, dueling=max)


def test_a_schedule_that_turns_negative_stops_training():
    with pytest.raises(ValueError, match="learning_rate must be .* not -"):
        quick(PPOPenalty, learning_rate=lambda left: left - 0.5).learn(40)


def test_counting_episodes_needs_one_env():
    with pytest.raises(ValueError, match="train_freq can count episodes only with one env"):
        quick(ModularDQN, vec_env(ModularDQN, 2), train_freq=(1, "episode"))
    assert quick(ModularDQN, train_freq=(2, "episode"), gradient_steps=-1).learn(20)._n_updates == 28
