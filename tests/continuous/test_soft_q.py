import math

import numpy as np
import pytest
import torch
from gymnasium import spaces

from sb3_ext import PrioritizedSAC, SoftQLearning
from tests.helpers import RandomEnv, box, each, logged, quick

STATES = np.zeros((4000, 1), np.float32)


def sampler_fitted_to(q_function, action_space, temperature=1.0, steps=600):
    """A model whose critics are ``q_function`` of the action in [-1, 1], and whose sampler has been trained on it."""
    model = quick(
        SoftQLearning, RandomEnv(box(1), action_space), ent_coef=temperature, policy_kwargs={"net_arch": [64, 64]}
    )
    for critic in (model.critic, model.critic_target):
        critic.of_particles = lambda _, actions: q_function(actions)
    for step in range(steps):
        model.policy.sampler.optimizer.param_groups[0]["lr"] = 3e-3 * (1 - step / steps)
        model._fit_sampler(torch.zeros(16, 1), model._normal(16, 16, action_space.shape[0]), temperature)
    return model


def test_a_flat_q_gives_uniform_actions_on_any_bounds():
    space = spaces.Box(np.float32([2, -30]), np.float32([3, 10]))
    actions = sampler_fitted_to(lambda actions: 0 * actions.sum(2), space).predict(STATES)[0]
    fractions = (actions - space.low) / (space.high - space.low)
    np.testing.assert_allclose(fractions.var(0), 1 / 12, rtol=0.08)
    for column in fractions.T:
        np.testing.assert_allclose(np.histogram(column, 5, (0, 1))[0] / len(column), 0.2, atol=0.03)


@pytest.mark.parametrize("dimensions", [1, 2, 6, 17])
@pytest.mark.slow
def test_the_value_of_a_quadratic_q_holds_up_with_a_trained_sampler(dimensions):
    # exp(Q / α) is a Gaussian of σ = 0.2 around 0.1. A uniform proposal alone is off by about 24 α at 17 dimensions.
    model = sampler_fitted_to(
        lambda actions: -(actions - 0.1).square().sum(2) / 0.16,
        box(dimensions),
        temperature=0.5,
        steps=600 + 60 * dimensions,
    )
    bias = model.soft_value(STATES).mean() / 0.5 - dimensions / 2 * math.log(2 * math.pi * 0.04)
    assert -0.05 - 0.04 * dimensions < bias < 0.02
    assert model.predict(STATES)[0].std(0).mean() == pytest.approx(0.2, rel=0.2)
    np.testing.assert_allclose(model.predict(STATES[0], deterministic=True)[0], 0.1, atol=0.06)


def test_both_modes_are_sampled_and_the_deterministic_action_is_one_of_them():
    model = sampler_fitted_to(
        lambda actions: torch.logsumexp(-(actions - torch.tensor([-0.6, 0.6])).square() / 0.08, 2), box(1)
    )
    assert 0.3 < (model.predict(STATES)[0] > 0).mean() < 0.7
    actions = {model.predict(STATES[0], deterministic=True)[0].item() for _ in range(5)}
    assert len(actions) == 1 and abs(actions.pop()) == pytest.approx(0.6, abs=0.02)


def test_the_effective_sample_size_is_logged():
    assert 1 < logged(quick(SoftQLearning, n_value_samples=10).learn(20), "train/effective_sample_size") < 10


def test_it_names_its_sibling():
    with pytest.raises(ValueError, match="use SoftDQN"):
        SoftQLearning("MlpPolicy", "CartPole-v1")


@each([SoftQLearning, PrioritizedSAC])
@pytest.mark.parametrize("temperature", [0, -1])
def test_a_temperature_must_be_positive(algorithm, temperature):
    with pytest.raises(ValueError, match="ent_coef must be"):
        quick(algorithm, ent_coef=temperature)
