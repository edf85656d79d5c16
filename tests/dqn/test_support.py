import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_ext import DistributionalDQN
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
    before = model.q_net(states)
    model.learning_rate = 0.0
    model.set_env(paying(lambda env: surprise * (env.age == 5)))
    low, high = support(model.learn(400, reset_num_timesteps=False))
    assert low <= surprise <= high
    return (model.q_net(states) - before).abs() / ((high - low) / 50)


@pytest.mark.parametrize(("surprise", "options"), [(-3.0, {}), (3.0, {"dueling": "mean", "noisy": True})])
def test_values_stay_as_they_were_when_the_support_grows(surprise, options):
    assert atoms_by_which_values_move(surprise, **options).max() < 1


def test_with_dueling_by_the_maximum_they_stay_on_average():
    """Its logits jump wherever the best action changes, which stalls the fit."""
    assert atoms_by_which_values_move(-3.0, dueling="max").mean() < 2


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
