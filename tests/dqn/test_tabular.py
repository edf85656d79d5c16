"""On a small task, every preset learns the values that dynamic programming gives."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from scipy.special import logsumexp, softmax

from sb3_ext import ModularDQN, Rainbow, SoftDQN
from tests.helpers import DQNS, each, logged, quick

GAMMA = 0.7
# State 3 is terminal.
NEXT = np.array([[1, 2], [0, 2], [1, 3]])
REWARDS = np.array([[0.0, -0.5], [0.2, 0.4], [-0.3, 1.0]])


class Maze(gymnasium.Env):
    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.integers(3)
        return self.state, {}

    def step(self, action):
        reward, self.state = REWARDS[self.state, action], NEXT[self.state, action]
        return self.state, reward, self.state == 3, False, {}


def fixed_point(value):
    q_values = np.zeros((3, 2))
    for _ in range(200):
        q_values = REWARDS + GAMMA * np.append(value(q_values), 0)[NEXT]
    return q_values


OPTIMAL = fixed_point(lambda q_values: q_values.max(1))


def soft_optimal(temperature):
    return fixed_point(lambda q_values: temperature * logsumexp(q_values / temperature, 1))


def trained(algorithm, steps=1000, **options):
    settings = {
        "learning_rate": "lin_0.01",
        "train_freq": 1,
        "batch_size": 32,
        "target_update_interval": 20,
        "learning_starts": 100,
        "buffer_size": 400,
    }
    env = gymnasium.wrappers.TimeLimit(Maze(), 4)
    return quick(algorithm, env, gamma=GAMMA, policy_kwargs={"net_arch": [32]}, **settings | options).learn(
        steps, log_interval=None
    )


def learned(model):
    return model.q_net(torch.arange(3)).detach().numpy()


RANDOM = {"exploration_initial_eps": 1, "exploration_final_eps": 1}


@each([algorithm for algorithm in DQNS if algorithm is not SoftDQN])
def test_each_preset_learns_the_optimal_values(algorithm):
    # Longer returns would mix in the random behaviour's own values.
    np.testing.assert_allclose(learned(trained(algorithm, n_steps=1, **RANDOM)), OPTIMAL, atol=0.02)


@pytest.mark.parametrize("head", ["quantile", "implicit"])
@pytest.mark.slow
def test_quantile_heads_learn_the_optimal_values(head):
    np.testing.assert_allclose(
        learned(trained(ModularDQN, distribution=head, n_quantiles=8, **RANDOM)), OPTIMAL, atol=0.02
    )


def test_rainbow_with_three_steps_learns_the_values_of_its_optimal_policy():
    np.testing.assert_allclose(learned(trained(Rainbow)).max(1), OPTIMAL.max(1), atol=0.03)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_steps": 3},
        {"dueling": "max", "prioritized": True},
        {"distribution": "categorical"},
        {"distribution": "quantile", "n_quantiles": 8},
    ],
    ids=str,
)
@pytest.mark.slow
def test_soft_dqn_reaches_the_fixed_point_of_soft_q_iteration(options):
    model = trained(SoftDQN, ent_coef=0.5, **{"buffer_size": 1000, "n_steps": 1} | options)
    np.testing.assert_allclose(learned(model), soft_optimal(0.5), atol=0.05 if "n_steps" in options else 0.02)


@pytest.mark.slow
def test_munchausen_learns_the_policy_of_a_lower_temperature():
    model = trained(
        ModularDQN, 1500, munchausen=True, ent_coef=1.0, munchausen_scale=0.5, munchausen_clip=-50, **RANDOM
    )
    np.testing.assert_allclose(softmax(learned(model), 1), softmax(soft_optimal(0.5) / 0.5, 1), atol=0.01)


@pytest.mark.parametrize("target", [0.3, 0.6])
@pytest.mark.slow
def test_the_entropy_settles_at_its_target(target):
    model = trained(SoftDQN, 1500, ent_coef="auto_0.3", target_entropy=target)
    model.train(20, batch_size=256)
    assert logged(model, "train/entropy") == pytest.approx(target, abs=0.03)
