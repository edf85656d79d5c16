"""The updates of DDPG, TD3 and SAC. Actions lie in [−1, 1]."""

import numpy as np

from sb3_ext.validation.reference.calculus import Array, Weights, gradient
from sb3_ext.validation.reference.distributions import Gaussian
from sb3_ext.validation.reference.experience import Batch
from sb3_ext.validation.reference.networks import critics, hidden, linear, mlp


def td_errors(weights: Weights, batch: Batch, next_values: Array) -> Array:
    """r + γV̄′ − Qᵢ, ``[critics, batch]``."""
    return batch.rewards + batch.discounts * next_values - critics(weights, "critic", batch.observations, batch.actions)


def priorities(weights: Weights, batch: Batch, next_values: Array) -> Array:
    """The critics' mean |δ|."""
    return np.abs(td_errors(weights, batch, next_values)).mean(axis=0)


def critic_gradient(weights: Weights, batch: Batch, next_values: Array, importance: Array | float) -> Weights:
    """∇ Σᵢ E[w·½δᵢ²]"""

    def loss(weights: Weights) -> float:
        return np.mean(importance * td_errors(weights, batch, next_values) ** 2 / 2, axis=1).sum()

    return gradient(loss, weights, "critic.")


def deterministic_actions(weights: Weights, name: str, observations: Array) -> Array:
    return np.tanh(mlp(weights, f"{name}.mu", observations))


def smoothed_values(weights: Weights, observations: Array, noise: Array | float) -> Array:
    """minᵢ Q̄ᵢ(s′, clip(μ̄(s′) + noise))"""
    actions = np.clip(deterministic_actions(weights, "actor_target", observations) + noise, -1, 1)
    return critics(weights, "critic_target", observations, actions).min(axis=0)


def deterministic_policy_gradient(weights: Weights, observations: Array) -> Weights:
    """∇ E[Q₁(s, μ(s))]"""

    def value(weights: Weights) -> float:
        return critics(weights, "critic", observations, deterministic_actions(weights, "actor", observations))[0].mean()

    return gradient(value, weights, "actor.")


def squashed_sample(weights: Weights, observations: Array, noise: Array, epsilon: float = 0.0) -> tuple[Array, Array]:
    """a = tanh(μ + σξ) and log π(a|s).

    :param epsilon: added to the Jacobian 1 − a², as SB3 does
    """
    features = hidden(weights, "actor.latent_pi", observations)
    gaussian = Gaussian(linear(weights, "actor.mu", features), linear(weights, "actor.log_std", features))
    unsquashed = gaussian.sample(noise)
    log_jacobian = np.log(np.cosh(unsquashed) ** -2 + epsilon).sum(axis=-1)
    return np.tanh(unsquashed), gaussian.log_prob(unsquashed) - log_jacobian
