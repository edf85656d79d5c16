"""Defaults follow the problem and the absolute step, and give way to what the user passes."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.logger import Logger

from sb3_ext import (
    REINFORCE,
    DistributionalDQN,
    DuelingDQN,
    ModularDQN,
    NoisyDQN,
    NoisyLinear,
    PPOPenalty,
    Rainbow,
    SoftDQN,
)
from tests.helpers import ALL, DISTINCT, OFF_POLICY, Calling, RandomEnv, box, each, logged, quick, vec_env, weights

SCREEN = spaces.Box(0, 255, (40, 40, 1), np.uint8)


@each([algorithm for algorithm in DISTINCT if algorithm is not REINFORCE])  # A call ends its batch of episodes early.
def test_many_short_calls_equal_one_long_one(algorithm):
    pieces = quick(algorithm)
    while pieces.num_timesteps < 112:
        pieces.learn(8, reset_num_timesteps=False)
    assert torch.equal(weights(pieces), weights(quick(algorithm).learn(112)))


@each(ALL)
def test_the_default_rate_is_a_number_that_decays_and_a_given_one_stays(algorithm, tmp_path):
    model = quick(algorithm)
    rate = model.learning_rate
    model.num_timesteps = model.rate_halved_at
    assert type(rate) is float and model.lr_schedule(1) == rate / 2
    model.save(tmp_path / "model")
    assert algorithm.load(tmp_path / "model").lr_schedule(1) == rate / 2
    assert algorithm.load(tmp_path / "model", learning_rate=rate).lr_schedule(1) == rate
    assert logged(quick(algorithm, learning_rate=rate).learn(30), "train/learning_rate") == rate


def test_epsilon_falls_by_the_step_unless_a_fraction_is_given():
    assert quick(DuelingDQN).learn(100).exploration_rate == pytest.approx(1 - 0.95 * 100 / 10_000)
    assert quick(DuelingDQN, exploration_fraction=0.1).learn(100).exploration_rate == 0.05


@each([Rainbow, NoisyDQN, SoftDQN, DuelingDQN])
@pytest.mark.parametrize("given", [{"exploration_final_eps": 0.05}, {"exploration_initial_eps": 0.01}])
def test_epsilon_never_rises(algorithm, given):
    rates = []
    quick(algorithm, exploration_fraction=0.5, **given).learn(30, Calling(lambda m: rates.append(m.exploration_rate)))
    assert rates == sorted(rates, reverse=True)


@each(OFF_POLICY)
def test_the_number_of_envs_leaves_the_updates_per_step_alone(algorithm, tmp_path):
    def updates_per_step(model):
        return model.gradient_steps / (model.train_freq.frequency * model.n_envs)

    single = algorithm("MlpPolicy", vec_env(algorithm))
    single.save(tmp_path / "model")
    for n_envs in (3, 16):
        assert updates_per_step(algorithm("MlpPolicy", vec_env(algorithm, n_envs))) == updates_per_step(single)
        assert updates_per_step(algorithm.load(tmp_path / "model", vec_env(algorithm, n_envs))) == updates_per_step(
            single
        )


def test_the_number_of_envs_leaves_a_rollouts_size_alone():
    assert {PPOPenalty("MlpPolicy", vec_env(PPOPenalty, n)).n_steps * n for n in (1, 4, 16)} == {1024}


@each(DISTINCT)
def test_screens_get_a_lower_rate(algorithm):
    seeing, plain = (algorithm("auto", vec_env(algorithm, observation_space=space)) for space in (SCREEN, box(3)))
    assert seeing.learning_rate <= plain.learning_rate / 4


def test_rainbow_on_screens_has_noise_in_both_dense_layers():
    network = Rainbow("CnnPolicy", RandomEnv(SCREEN)).q_net
    assert [type(layer) for layer in network.modules() if hasattr(layer, "in_features")] == [NoisyLinear] * 2


@each(ALL)
def test_a_misspelt_argument_gets_the_nearest_name(algorithm):
    with pytest.raises(TypeError, match="Did you mean 'learning_rate'"):
        quick(algorithm, learning_rte=1e-3)
    with pytest.raises(TypeError, match="Did you mean 'net_arch'"):
        quick(algorithm, policy_kwargs={"net_arc": [4]})


def test_an_argument_that_agrees_with_the_preset_is_accepted(tmp_path):
    assert quick(DuelingDQN, dueling=True).dueling == quick(ModularDQN, dueling=True).dueling == "max"
    assert quick(DistributionalDQN, distribution=True).distribution == "categorical"
    quick(Rainbow, dueling=True, double=True, noisy=True, prioritized=True).save(tmp_path / "model")
    assert Rainbow.load(tmp_path / "model", dueling=True).dueling == "mean"


@each(DISTINCT)
def test_every_dump_holds_the_diagnostics(algorithm):
    class Dumps(Logger):
        def dump(self, step=0):
            self.last = dict(self.name_to_value)
            super().dump(step)

    model = quick(algorithm)
    model.set_logger(Dumps(None, []))
    model.learn(100, log_interval=1)
    names = {name.removeprefix("diagnostics/") for name in model.logger.last}
    assert names >= {"predicted_q", "realised_return", "dormant_share", "action_spread", "gradient_clip_share"}
    assert ("support_clip_share" in names) == (algorithm is Rainbow)


def test_halving_a_default_halves_the_value_in_use():
    env = gymnasium.wrappers.TransformReward(RandomEnv(), lambda reward: 1e-6 * reward)
    model = quick(ModularDQN, env, munchausen=True)
    model.num_timesteps = 90_000
    model.learn(8, reset_num_timesteps=False)
    rate, temperature = model.lr_schedule(1), model.temperature
    model.learning_rate /= 2
    model.ent_coef /= 2
    model.learn(4, reset_num_timesteps=False)
    assert (model.lr_schedule(1), model.temperature) == pytest.approx((rate / 2, temperature / 2), rel=0.01)


def test_a_final_epsilon_given_to_load_does_not_make_it_rise(tmp_path):
    quick(Rainbow).save(tmp_path / "model")
    assert Rainbow.load(tmp_path / "model", RandomEnv(), exploration_final_eps=0.05).learn(4).exploration_rate == 0.05
