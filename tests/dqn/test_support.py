from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch.nn.utils import prune
from torch.nn.utils.parametrizations import spectral_norm

from sb3_ext import DistributionalDQN
from sb3_ext.dqn.widening import average_neighbours
from tests.helpers import CountingEnv, quick


def support(model):
    assert torch.equal(model.q_net.head.support, model.q_net_target.head.support)
    return model.q_net.head.support[[0, -1]].tolist()


def paying(reward, **kwargs):
    env = CountingEnv(**kwargs)
    return gymnasium.wrappers.TransformReward(env, lambda _: reward(env))


@pytest.mark.parametrize(("env", "expected"), [("CartPole-v1", [0, 100]), ("Acrobot-v1", [-100, 0])])
def test_the_support_fits_a_constant_reward(env, expected):
    assert support(quick(DistributionalDQN, env, learning_starts=600).learn(604)) == pytest.approx(expected)


def test_the_support_spans_both_signs_on_lunar_lander():
    model = quick(DistributionalDQN, "LunarLander-v3", learning_starts=2000).learn(2004)
    low, high = support(model)
    assert -1000 < low < -200 and 50 < high < 500


def test_a_short_time_limit_does_not_hide_the_values_that_bootstrapping_reaches():
    model = quick(DistributionalDQN, paying(lambda _: 2.0, length=3, truncates=True)).learn(20)
    assert support(model) == pytest.approx([0, 200])


def test_the_support_grows_when_a_new_reward_appears_and_survives_load(tmp_path):
    model = quick(DistributionalDQN, paying(lambda env: 50.0 * (env.episode > 50 and env.age == 5)), train_freq=50)
    assert support(model.learn(200))[1] < 2
    assert support(model.learn(600, reset_num_timesteps=False)) == [0, 50]
    model.save(tmp_path / "model")
    loaded = DistributionalDQN.load(tmp_path / "model", paying(lambda _: 0.01))
    assert support(loaded.learn(100)) == [0, 50]


def atoms_by_which_values_move(surprise, **options):
    """After learning on [0, 1], the model stops learning and meets a reward far outside."""
    env = paying(lambda env: (env.episode % 3) / 2 * (env.age == 5))
    model = quick(DistributionalDQN, env, gamma=0.9, train_freq=1, learning_rate=3e-3, **options).learn(400)
    states = model.replay_buffer.sample(64).observations
    before = torch.stack([model.q_net(states), model.q_net_target(states)])
    model.learning_rate = 0.0
    model.target_update_interval = 10**9
    model.set_env(paying(lambda env: surprise * (env.age == 5)))
    low, high = support(model.learn(400, reset_num_timesteps=False))
    assert low <= surprise <= high
    after = torch.stack([model.q_net(states), model.q_net_target(states)])
    return (after - before).abs() / ((high - low) / 50)


@pytest.mark.parametrize(("surprise", "options"), [(-3.0, {}), (3.0, {"dueling": "mean", "noisy": True})])
def test_values_stay_as_they_were_when_the_support_grows(surprise, options):
    assert atoms_by_which_values_move(surprise, **options).max() < 1


def test_with_dueling_by_the_maximum_they_stay_on_average():
    """Its logits jump wherever the best action changes, so the fit can miss single states."""
    assert atoms_by_which_values_move(-3.0, dueling="max").mean() < 2


def test_a_new_atom_takes_the_mean_weights_and_moments_of_the_old_ones_near_it():
    layer = torch.nn.Linear(1, 3)
    layer.load_state_dict({"weight": torch.tensor([[3.0], [6.0], [12.0]]), "bias": torch.zeros(3)})
    optimizer = torch.optim.Adam(layer.parameters())
    optimizer.state[layer.weight] = {"step": torch.tensor(7.0), "exp_avg": 2 * layer.weight.detach()}
    average_neighbours(layer, torch.tensor([0.0, 1, 2]), torch.tensor([0.0, 2, 4]), optimizer)
    assert layer.weight.ravel().tolist() == pytest.approx([4, 10, 10])
    assert optimizer.state[layer.weight]["exp_avg"].ravel().tolist() == pytest.approx([8, 20, 20])
    assert layer.bias.exp().tolist() == pytest.approx([1, 1, 0.01])


@pytest.mark.parametrize("alter", [partial(prune.l1_unstructured, name="weight", amount=0.3), spectral_norm])
def test_the_support_grows_under_a_last_layer_that_cannot_be_rewritten(alter):
    model = quick(DistributionalDQN, paying(lambda env: (env.age == 5) * (1.0 + 3 * (env.episode > 10))), compile=False)
    for network in (model.q_net, model.q_net_target):
        alter(network.q_net[-1])
    model.policy.optimizer = torch.optim.Adam(model.q_net.parameters())
    assert support(model.learn(40)) == [0, 1]
    assert support(model.learn(160, reset_num_timesteps=False)) == [0, 4]


@pytest.mark.parametrize("spread", [0.01, 0.004])
def test_atoms_far_from_zero_can_be_told_apart(spread):
    env = paying(lambda env: 1000 + spread * (env.age % 2 + 0.4 * (env.episode > 10)), truncates=True)
    model = quick(DistributionalDQN, env).learn(160)
    assert (model.q_net.head.support.diff() > 0).all()
    assert model.q_net(torch.ones(1, 2)).mean().item() == pytest.approx(100_000, rel=1e-3)


def test_the_support_is_in_the_units_of_normalised_rewards():
    env = VecNormalize(DummyVecEnv([lambda: paying(lambda _: 1e4, truncates=True)]), training=False, clip_reward=2)
    assert support(quick(DistributionalDQN, env, gamma=0.9).learn(20)) == pytest.approx([0, 20])


def test_the_support_leaves_room_for_entropy():
    model = quick(DistributionalDQN, paying(lambda _: 0.0, truncates=True), ent_coef=2.0, gamma=0.9).learn(20)
    assert support(model) == pytest.approx([0, 20 * np.log(2)])


def test_undiscounted_returns_get_a_finite_support():
    assert support(quick(DistributionalDQN, paying(lambda _: 1.0, length=8), gamma=1, n_steps=1).learn(20)) == [0, 10]


def test_a_given_range_is_kept_but_clipping_is_not_silent():
    with pytest.warns(UserWarning, match="being clipped to v_min=-10, v_max=10"):
        model = quick(DistributionalDQN, "CartPole-v1", v_min=-10, v_max=10, learning_starts=100).learn(104)
    assert support(model) == [-10, 10]


def test_the_support_follows_transitions_that_a_script_adds_itself():
    model = quick(DistributionalDQN, CountingEnv(), gamma=0.5)
    for reward in [0.01] * 10 + [100] * 500:
        model.replay_buffer.add(np.zeros((1, 2)), np.ones((1, 2)), np.zeros(1), np.array([reward]), np.ones(1), [{}])
        if model.replay_buffer.size() % 10 == 0:
            model.train(1)
    assert support(model) == [0, 100]
