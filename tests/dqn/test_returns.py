"""What a model says about returns, against a task whose distributions are known."""

import functools

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from scipy.stats import wasserstein_distance

from sb3_ext import DistributionalDQN, DuelingDQN, PPOPenalty, Rainbow
from sb3_ext.functional import conditional_value_at_risk
from tests.helpers import MaskedEnv, quick

START = np.zeros(1, np.float32)
# Each action's rewards, all equally likely: a sure 200, a gamble with the mean 450, and a sure loss.
REWARDS = np.array([[200, 200, 200, 200], [-600, 800, 800, 800], [-100, -100, -100, -100]])


class Gamble(gymnasium.Env):
    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return START, {}

    def step(self, action):
        return START, float(self.np_random.choice(REWARDS[action])), True, False, {}


@functools.cache
def trained(distribution):
    settings = {"learning_starts": 2000, "buffer_size": 2000, "batch_size": 128, "n_quantiles": 16}
    model = quick(DistributionalDQN, Gamble(), distribution=distribution, policy_kwargs={"net_arch": [32]}, **settings)
    model.learn(2000)
    for model.learning_rate in (0.02, 0.002):
        model.train(400)
    return model


each_head = pytest.mark.parametrize("distribution", ["categorical", "quantile", "implicit"])


@each_head
@pytest.mark.slow
def test_the_distributions_are_the_exact_ones(distribution):
    model = trained(distribution)
    values, probabilities = model.return_distribution(START)
    assert np.all(np.diff(values) >= 0) and probabilities.sum(1) == pytest.approx(1)
    assert model.q_values(START) == pytest.approx((values * probabilities).sum(1), rel=1e-4)
    for action, rewards in enumerate(REWARDS):
        assert wasserstein_distance(values[action], rewards, probabilities[action]) < 0.06 * np.ptp(REWARDS)


@each_head
def test_risk_turns_the_gamble_down(distribution):
    chosen = [trained(distribution).predict(START, risk=risk)[0] for risk in (0.1, 0.25, 0.9, 1)]
    assert chosen == [0, 0, 1, 1]


def test_cvar_splits_the_atom_at_the_boundary():
    values, probabilities = torch.tensor([-10.0, 0, 30]), torch.tensor([0.1, 0.6, 0.3])
    computed = [conditional_value_at_risk(values, probabilities, level).item() for level in (0.05, 0.25, 0.8, 1)]
    assert computed == pytest.approx([-10, -4, 2.5, 8])


def test_shapes_and_illegal_actions():
    model, masks = quick(Rainbow, MaskedEnv(), n_atoms=7), np.tile([True, False, True, True], (5, 1))
    observations = np.zeros((5, 4), np.float32)
    assert [part.shape for part in model.return_distribution(observations, masks)] == [(5, 4, 7)] * 2
    assert np.array_equal(np.isneginf(model.q_values(observations, masks)), ~masks)
    assert 1 not in model.predict(observations, action_masks=masks, risk=0.5)[0]


def test_the_plot_shows_each_legal_action_under_its_own_name():
    axes = trained("quantile").plot_returns(START, [1, 1, 0], names=["$5 to $10", "gamble", "lose"])
    axes.figure.canvas.draw()
    assert [text.get_text().partition(" (")[0] for text in axes.get_legend().get_texts()] == ["gamble", "$5 to $10"]


@pytest.mark.parametrize(
    ("algorithm", "risk", "message"),
    [(DuelingDQN, 0.5, "only the mean"), (PPOPenalty, 0.5, "has none"), (Rainbow, 0, "risk"), (Rainbow, 25, "risk")],
)
def test_risk_is_refused_where_it_means_nothing(algorithm, risk, message):
    with pytest.raises(ValueError, match=message):
        quick(algorithm).predict(np.zeros(3, np.float32), risk=risk)
