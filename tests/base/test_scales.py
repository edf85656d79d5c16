"""``auto_scale``: the same learning in any units, from a model that carries its scales."""

import copy

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, PPO, HerReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch.testing import assert_close

from sb3_ext import DuelingDQN, ModularDQN, PPOPenalty, PrioritizedSAC, QActorCritic
from sb3_ext.base.reviews import Rewards
from sb3_ext.base.scaler import Scaler
from sb3_ext.functional import merged_moments, return_moments
from sb3_ext.networks.scales import ObservationScale, last_layer
from tests.helpers import (
    ALL,
    DISTINCT,
    ON_POLICY,
    RandomEnv,
    action_space_for,
    box,
    each,
    learns,
    logged,
    quick,
    vec_env,
)

FACTORS, SHIFTS = np.float32([1024, 2**-12, 4]), np.float32([4096, 0, -64])


class InUnits(gymnasium.Wrapper):
    def __init__(self, env, reward_factor=1.0, factors=1.0, shifts=0.0):
        super().__init__(env)
        self.reward_factor, self.factors, self.shifts = reward_factor, factors, shifts
        self.observation_space = box(3, bound=np.inf)

    def reset(self, **arguments):
        observation, info = self.env.reset(**arguments)
        return observation * self.factors + self.shifts, info

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation * self.factors + self.shifts, reward * self.reward_factor, *rest


def trained(algorithm, settings=None, **units):
    env = InUnits(RandomEnv(action_space=action_space_for(algorithm)), **units)
    return quick(algorithm, env, **settings or {}).learn(40)


def parameters(model):
    return torch.nn.utils.parameters_to_vector(model.policy.parameters())


VARIANTS = [(algorithm, {}) for algorithm in ALL]
VARIANTS += [(ModularDQN, {"munchausen": True}), (ModularDQN, {"distribution": "implicit", "loss": "huber"})]


@pytest.mark.parametrize(("algorithm", "settings"), VARIANTS)
@pytest.mark.parametrize("factor", [2**-20, 2**20])
def test_the_unit_of_rewards_does_not_change_the_weights(algorithm, settings, factor):
    expected = parameters(trained(algorithm, settings))
    assert_close(parameters(trained(algorithm, settings, reward_factor=factor)), expected, atol=2e-4, rtol=0)


@each([algorithm for algorithm in ALL if algorithm not in ON_POLICY])
def test_the_units_of_observations_do_not_change_the_weights(algorithm):
    def after_warming_up(**units):
        env = InUnits(RandomEnv(action_space=action_space_for(algorithm)), **units)
        model = quick(algorithm, env, learning_starts=12).learn(12)
        model.train(1)  # So that no action is chosen before the first fit.
        return parameters(model.learn(28, reset_num_timesteps=False))

    assert_close(after_warming_up(factors=FACTORS, shifts=SHIFTS), after_warming_up(), atol=2e-3, rtol=0)


@each(DISTINCT)
def test_a_file_alone_acts_rightly_and_so_does_a_model_given_its_parameters(algorithm, tmp_path):
    model = trained(algorithm, reward_factor=1e4, factors=FACTORS, shifts=SHIFTS)
    model.save(tmp_path / "model")
    other = quick(algorithm, model.env, seed=1)
    other.set_parameters(tmp_path / "model")
    observations = np.random.default_rng(0).uniform(-1, 1, (50, 3)).astype(np.float32) * FACTORS + SHIFTS
    expected, _ = model.predict(observations, deterministic=True)
    for twin in (algorithm.load(tmp_path / "model"), other, copy.deepcopy(model.policy)):
        np.testing.assert_allclose(twin.predict(observations, deterministic=True)[0], expected, atol=1e-4)
    with pytest.raises(ValueError, match="learned with auto_scale=True"):
        quick(algorithm, model.env, auto_scale=False).set_parameters(tmp_path / "model", exact_match=False)


def test_weights_without_scales_give_the_same_values_and_keep_their_units():
    stock = DQN("MlpPolicy", RandomEnv(), policy_kwargs={"net_arch": [8]}, device="cpu")
    model = trained(ModularDQN, {"learning_rate": 0}, reward_factor=1e4, factors=FACTORS)
    model.set_parameters(stock.get_parameters())
    observations = 100 * torch.randn(5, 3)
    assert torch.equal(model.learn(40).q_net(observations), stock.q_net(observations))


def test_a_policy_that_was_trained_by_other_means_is_not_rescaled():
    model = quick(PPOPenalty, InUnits(RandomEnv(), factors=FACTORS), learning_rate=0)
    model.policy.action_net.weight.detach().normal_()
    observations = torch.randn(50, 3).numpy()
    before, _ = model.predict(observations, deterministic=True)
    with pytest.warns(match="set before training"):
        model.learn(20)
    assert (model.predict(observations, deterministic=True)[0] == before).all()


@each(ON_POLICY)
def test_a_gaussian_policy_starts_across_its_action_space(algorithm):
    env = RandomEnv(action_space=spaces.Box(np.float32([1000, 0]), np.float32([5000, 1e-3])))
    quick(algorithm, env, learning_rate=0).learn(200)
    assert np.mean(env.actions, 0) == pytest.approx([3000, 5e-4], rel=0.1)
    assert np.std(env.actions, 0) == pytest.approx([1000, 2.5e-4], rel=0.2)


def test_a_custom_extractor_gets_its_indices_and_images_as_they_are():
    class Looking(BaseFeaturesExtractor):
        def __init__(self, space):
            super().__init__(space, 3)

        def forward(self, observations):
            self.seen = observations
            return observations["level"]

    image = spaces.Box(0, 255, (1, 4, 4), np.uint8)
    space = spaces.Dict(index=spaces.Box(0, 900, (1,), int), image=image, level=box(3, bound=1e4))
    settings = {"features_extractor_class": Looking}
    model = quick(ModularDQN, RandomEnv(space), "MultiInputPolicy", policy_kwargs=settings).learn(40)
    model.predict(observation := space.sample(), deterministic=True)
    seen = model.q_net.features_extractor.seen
    assert seen["index"] == observation["index"][0] and seen["level"].abs().max() < 4
    assert_close(seen["image"][0], torch.from_numpy(observation["image"]) / 255)


def test_a_constant_feature_a_flag_and_a_feature_that_first_moves_late():
    scale = ObservationScale((3,), keeps_whole_numbers=False)
    scale.fit(torch.tensor([[1e6, 0, 7], [1e6, 1, 7]]), steps=98)
    assert scale(torch.tensor([1e6, 1, 9000])).tolist() == [0, 1, 1]
    scale.fit(torch.tensor([[1e6, 0, 107]]), steps=2)
    assert scale(torch.tensor([1e6, 1, 23])).tolist() == pytest.approx([0, 1, 1])
    assert scale(torch.tensor([1e6, 1, 9000]))[2] == 10


def rewards(*values, has_forgotten=False):
    column = np.array(values, float)[:, None]
    return Rewards(column, *np.ones((2, *column.shape), bool), has_forgotten)


@each([DuelingDQN, PrioritizedSAC, QActorCritic])
def test_a_larger_unit_keeps_the_values_and_an_outdated_one_starts_anew(algorithm):
    model = quick(algorithm)
    scaler = Scaler(model.policy, layers := [last_layer(network) for network in model._value_layers()], enabled=True)
    inputs = torch.randn(5, layers[0].in_features)
    scaler.fit_values(rewards(10, 14), 0.9, starts_at_mean=True)
    before = layers[0](inputs)
    assert scaler.unit == 2 and before.mean().item() == pytest.approx(12, abs=3)
    scaler.fit_values(rewards(0, 2000), 0.9, starts_at_mean=True)
    assert scaler.unit == 1000
    assert_close(layers[0](inputs), before)
    scaler.fit_values(rewards(0, 2), 0.9, starts_at_mean=True)
    assert scaler.unit == 1000
    assert scaler.fit_values(rewards(0, 2, has_forgotten=True), 0.9, starts_at_mean=True) == 1e-3


def test_only_a_lone_and_extreme_reward_is_left_out_of_the_scales():
    for given, kept in (([1, -2, 1e6], 2), ([1, 1e6, 1e6], 1e6), ([0, 0, 1e6], 1e6), ([1, 1, 90], 90)):
        assert np.abs(rewards(*given).without_lone_outlier().values).max() == kept


@each(DISTINCT)
def test_the_first_reward_sets_the_unit_at_once(algorithm):
    env = RandomEnv(action_space=action_space_for(algorithm))
    sparse = gymnasium.wrappers.TransformReward(env, lambda _: 1e6 * (len(env.actions) == 301))
    assert quick(algorithm, sparse).learn(312)._scaler.unit > 1e4


def test_a_temperature_that_the_user_gives_is_in_the_envs_units():
    assert trained(ModularDQN, {"ent_coef": 5.0}, reward_factor=1e4).temperature == 5
    assert trained(ModularDQN, {"munchausen": True}, reward_factor=1e4).temperature > 100


def test_moments_merge_as_if_taken_at_once():
    first, second = torch.randn(7, 3), 5 + 3 * torch.randn(2, 3)
    merged = merged_moments(*(torch.var_mean(part, 0, correction=0)[::-1] for part in (first, second)), 2 / 9)
    assert_close(merged, torch.var_mean(torch.cat([first, second]), 0, correction=0)[::-1])


def test_return_moments_are_those_of_simulated_returns():
    values, discounts = torch.tensor([1.0, -3, 20]), torch.tensor([0.9, 0.9, 0])
    returns = torch.zeros(100_000)
    for drawn in torch.randint(3, (40, 100_000)):
        returns = values[drawn] + discounts[drawn] * returns
    assert_close(return_moments(values, discounts), (returns.mean(), returns.std()), rtol=0.01, atol=0)


@each(DISTINCT)
def test_each_env_count_gets_its_scales(algorithm):
    model = quick(algorithm, vec_env(algorithm, 3, observation_space=box(2, 4, bound=500))).learn(300)
    for scale in (module for module in model.policy.modules() if isinstance(module, ObservationScale)):
        assert_close(scale.std, torch.full((2, 4), 500 / 3**0.5), rtol=0.2, atol=0)


def test_one_glitch_of_a_sensor_leaves_its_features_scale_alone():
    scale, rows = ObservationScale((2,), keeps_whole_numbers=False), torch.randn(1000, 2)
    rows[17, 0] = 1e6
    scale.fit(rows, steps=1000)
    assert scale.std.tolist() == pytest.approx([1, 1], abs=0.1)


def test_the_first_steps_after_a_load_do_not_inflate_the_unit(tmp_path):
    def env():
        inner = RandomEnv(truncates=True)
        return gymnasium.wrappers.TransformReward(inner, lambda _: 1000.0 + (len(inner.actions) % 20 == 19))

    model = quick(ModularDQN, env(), learning_starts=100).learn(200)
    model.save(tmp_path / "model")
    assert (
        ModularDQN.load(tmp_path / "model", env()).learn(60, reset_num_timesteps=False)._scaler.unit
        == model._scaler.unit
    )


def test_hindsight_rewards_set_the_unit_before_any_real_success():
    class Paying(BitFlippingEnv):
        def compute_reward(self, *arguments):
            return 1000 * (1 + super().compute_reward(*arguments))

    settings = {"replay_buffer_class": HerReplayBuffer, "learning_starts": 40}
    model = quick(ModularDQN, Paying(20, max_steps=5), "MultiInputPolicy", **settings).learn(60)
    assert not model.replay_buffer.rewards.any() and model._scaler.unit > 100


def test_a_gaussian_policy_from_sb3_is_not_drawn_towards_the_unit_box():
    def env():
        return gymnasium.wrappers.TransformReward(RandomEnv(action_space=spaces.Box(0, 100, (1,))), lambda _: 0.0)

    stock = PPO("MlpPolicy", env(), policy_kwargs={"net_arch": [8]}, device="cpu")
    stock.policy.action_net.bias.detach().fill_(50)
    model = quick(PPOPenalty, env())
    model.set_parameters(stock.get_parameters())
    model.learn(8)
    assert logged(model, "train/loss") < 10
    assert model.predict(np.zeros(3, np.float32), deterministic=True)[0] == pytest.approx(50, abs=0.1)


def test_bounds_that_stand_for_none_are_not_scaled_to():
    env = RandomEnv(action_space=box(1, bound=np.finfo(np.float32).max))
    assert learns(quick(PPOPenalty, env)) and np.abs(env.actions).max() < 10


def test_a_q_network_saved_alone_gives_the_same_values(tmp_path):
    network = trained(DuelingDQN, reward_factor=1e4, factors=FACTORS).q_net
    network.save(tmp_path / "q")
    observations = torch.randn(5, 3)
    assert_close(type(network).load(tmp_path / "q", "cpu")(observations), network(observations), rtol=1e-4, atol=0.1)
