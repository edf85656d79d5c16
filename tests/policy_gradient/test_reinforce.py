import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_ext import REINFORCE
from sb3_ext.policy_gradient import reinforce
from tests.helpers import Calling, CountingEnv, box, logged, quick, record_updates, stop_at, vec_env

GAMMA = 0.6
# From state 0 the action picks the next state; there, action 1 ends the episode early. State 3 always ends it.
NEXT = {(0, 0): 1, (0, 1): 2, (1, 0): 3, (2, 0): 3}
REWARDS = np.array([[4.0, 3.0], [5.0, 2.0], [3.0, 6.0], [2.0, 7.0]])


class Tree(gymnasium.Env):
    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.state = 0
        return 0, {}

    def step(self, action):
        reward, self.state = REWARDS[self.state, action], NEXT.get((self.state, int(action)))
        return self.state or 0, reward, self.state is None, False, {}


def state_values(probabilities):
    values = {None: 0.0}
    for state in (3, 2, 1, 0):
        values[state] = sum(
            probabilities[state, a] * (REWARDS[state, a] + GAMMA * values[NEXT.get((state, a))]) for a in (0, 1)
        )
    return torch.stack([values[state] for state in range(4)])


def gradient_estimates(**options):
    """Estimates of ∇J at one fixed tabular policy, from many envs at once, and the exact gradient."""
    settings = {"learning_rate": 0, "max_grad_norm": np.inf, "policy_kwargs": {"net_arch": []}, "n_episodes": 32}
    model = quick(REINFORCE, DummyVecEnv([Tree] * 16), gamma=GAMMA, **settings | options)
    actor, critic = model.policy.action_net, model.policy.value_net
    with torch.no_grad():
        actor.weight.copy_(torch.tensor([[0.3, -0.4, 0.2, 0.5], [0.0, 0.0, 0.0, 0.0]]))
    values = state_values(actor(torch.eye(4)).softmax(1))
    with torch.no_grad():
        critic.weight.copy_(values[None])
    estimates, train = [], model.train
    model.train = lambda: (train(), estimates.append(-actor.weight.grad[0].clone()))
    model.learn(10**6, Calling(lambda _: len(estimates) < 300), log_interval=None)
    return torch.stack(estimates), torch.autograd.grad(values[0], actor.weight)[0][0]


def errors_in_standard_errors(estimates, exact):
    return ((estimates.mean(0) - exact) / (estimates.std(0) / len(estimates) ** 0.5)).abs()


def test_each_phi_is_unbiased_and_each_step_up_the_ladder_lowers_the_variance():
    ladder = [{"reward_to_go": False}, {"baseline": False, "discount_gradient": True}, {"discount_gradient": True}]
    variances = []
    for options in ladder:
        estimates, exact = gradient_estimates(**options)
        assert errors_in_standard_errors(estimates, exact).max() < 3.5
        variances.append(estimates.var(0).sum())
    assert variances[0] > 1.3 * variances[1] > 10 * variances[2]


def test_without_the_discount_weight_the_estimate_is_the_customary_biased_one():
    estimates, exact = gradient_estimates()
    assert errors_in_standard_errors(estimates, exact).max() > 10
    assert errors_in_standard_errors(estimates, exact / GAMMA ** torch.tensor([0, 1, 1, 2])).max() < 3.5


def test_a_time_limit_ends_the_return_without_the_critics_value():
    model = quick(REINFORCE, vec_env(REINFORCE, 1, CountingEnv, length=3, truncates=True), gamma=0.5, n_episodes=1)
    with torch.no_grad():
        model.policy.value_net.bias.fill_(1000)
    assert model.learn(3).rollout_buffer.returns[:, 0].tolist() == [1.75, 1.5, 1]


def test_every_env_gives_the_same_number_of_whole_episodes_from_one_policy():
    envs = iter([CountingEnv(length=2), CountingEnv(length=9, first=1000)])
    model = quick(REINFORCE, make_vec_env(lambda: next(envs), 2), n_episodes=4)
    updates, began_under = record_updates(model), {}

    def note_policy(model):
        for episode, age in model._last_obs.tolist():
            if age == 0:
                began_under[episode] = len(updates)

    model.learn(108, Calling(note_policy))
    assert len(updates) == 3
    for number, (observations, *_) in enumerate(updates):
        assert observations[:, 1].tolist() == [0, 1] * 2 + list(range(9)) * 2
        assert {began_under[episode] for episode in observations[:, 0].tolist()} == {number}
    assert np.mean([episode["l"] for episode in model.ep_info_buffer]) == 5.5


def test_the_budget_is_passed_by_less_than_one_episode():
    model = quick(REINFORCE, vec_env(REINFORCE, 1, CountingEnv), n_episodes=100).learn(12)
    assert (model.num_timesteps, model._n_updates, sum(model._episodes.ages == 0)) == (15, 1, 3)


def test_an_episode_left_half_played_is_not_learned_from():
    model = quick(REINFORCE, vec_env(REINFORCE, 1, CountingEnv), n_episodes=1).learn(50, stop_at(3))
    assert model.learn(5, reset_num_timesteps=False).rollout_buffer.observations[:, 0, 1].tolist() == [0, 1, 2, 3, 4]


def test_an_endless_episode_is_an_error():
    with pytest.raises(ValueError, match="max_episode_steps=50 steps without ending.*TimeLimit"):
        quick(REINFORCE, vec_env(REINFORCE, 2, CountingEnv, length=None), max_episode_steps=50).learn(10)


def test_an_endless_episode_of_large_observations_stops_before_memory_runs_out(monkeypatch):
    monkeypatch.setattr(reinforce, "available_memory", lambda: 2 * 10**8)
    model = quick(REINFORCE, vec_env(REINFORCE, observation_space=box(20_000), length=None))
    with pytest.raises(MemoryError, match="TimeLimit"):
        model.learn(10)
    assert model.num_timesteps * 20_000 * 4 < 10**8


def test_it_logs_the_baselines_fit_and_the_variance_of_phi():
    model = quick(REINFORCE, vec_env(REINFORCE, 1, CountingEnv, length=3), gamma=1, n_episodes=1)
    with torch.no_grad():
        model.policy.value_net.weight.zero_()
    model.learn(3)
    assert logged(model, "train/phi_variance") == pytest.approx(2 / 3)
    assert logged(model, "train/explained_variance") == 0


@pytest.mark.parametrize("name", ["baseline", "discount_gradient"])
def test_options_of_reward_to_go_are_refused_without_it(name):
    assert not quick(REINFORCE, reward_to_go=False).baseline
    with pytest.raises(ValueError, match=f"{name}=True"):
        quick(REINFORCE, reward_to_go=False, **{name: True})
