"""Soft Q-Learning for continuous actions: the importance-sampled value and the Stein variational gradient.

Particles are ``[particles, ..., dimensions]``, before tanh.
"""

import numpy as np

from sb3_ext.validation.reference.action_values import soft_value
from sb3_ext.validation.reference.calculus import Array
from sb3_ext.validation.reference.distributions import Gaussian


def log_jacobian(unsquashed: Array) -> Array:
    """Σ log(1 − tanh²u)"""
    return -2 * np.log(np.cosh(unsquashed)).sum(axis=-1)


def mixture_log_density(unsquashed: Array, gaussian: Gaussian) -> Array:
    """Of a = tanh u, under an equal mixture of a squashed Gaussian and the uniform distribution on [−1, 1]ᵈ."""
    uniform = -unsquashed.shape[-1] * np.log(2)
    return np.logaddexp(gaussian.log_prob(unsquashed) - log_jacobian(unsquashed), uniform) - np.log(2)


def sampled_soft_value(q_values: Array, log_proposal: Array, alpha: float) -> Array:
    """α·log meanₖ exp(Qₖ/α)/qₖ, from ``[samples, batch]``."""
    return soft_value((q_values - alpha * log_proposal).T, alpha) - alpha * np.log(len(q_values))


def stein_direction(moving: Array, fixed: Array, scores: Array) -> Array:
    """Δᵢ = meanⱼ[k(uⱼ, uᵢ)·∇ℓ(uⱼ) + ∇ⱼk(uⱼ, uᵢ)]"""
    offsets = fixed[None] - moving[:, None]
    distances = np.sum(offsets**2, axis=-1, keepdims=True)
    bandwidth = np.maximum(np.median(distances, axis=(0, 1)) / np.log(len(fixed)), 1e-3)
    kernel = np.exp(-distances / bandwidth)
    return np.mean(kernel * (scores - 2 * offsets / bandwidth), axis=1)
