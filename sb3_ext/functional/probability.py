"""Densities, entropies and divergences, in log space and summed over the last dimension."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


def categorical_entropy(log_probs: Tensor) -> Tensor:
    """H = −Σ p log p. Independent categoricals laid side by side give the sum of their entropies."""
    return -(log_probs.exp() * log_probs).sum(-1)


def categorical_kl(old_log_probs: Tensor, new_log_probs: Tensor) -> Tensor:
    """KL(old‖new) = Σ p_old (log p_old − log p_new), finite even where p_new rounds to zero."""
    return (old_log_probs.exp() * (old_log_probs - new_log_probs)).sum(-1)


def bernoulli_log_probs(logits: Tensor) -> Tensor:
    """log P(0) and log P(1) of each bit, side by side.

    :param logits: ``[batch, bits]``
    :return: ``[batch, 2 · bits]``
    """
    return F.logsigmoid(torch.stack([-logits, logits], -1)).flatten(-2)


def gaussian_log_prob(samples: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """log N(x; μ, diag σ²)."""
    return (-0.5 * ((samples - mean) * (-log_std).exp()).square() - log_std - HALF_LOG_TWO_PI).sum(-1)


def gaussian_entropy(log_std: Tensor) -> Tensor:
    """H = Σ log σ + ½ log 2πe."""
    return (log_std + (HALF_LOG_TWO_PI + 0.5)).sum(-1)


def gaussian_kl(old_mean: Tensor, old_log_std: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """KL(old‖new) = Σ log(σ/σ_old) + (σ_old² + (μ_old − μ)²) / 2σ² − ½."""
    log_ratio = old_log_std - log_std
    shift = (old_mean - mean) * (-log_std).exp()
    return (0.5 * (torch.expm1(2 * log_ratio) + shift.square()) - log_ratio).sum(-1)


def tanh_log_jacobian(unsquashed: Tensor, epsilon: float = 0.0) -> Tensor:
    """Σ log(1 − tanh² u + ε). With ε = 0 it stays exact where tanh saturates."""
    if epsilon:
        return torch.log(1 - unsquashed.tanh().square() + epsilon).sum(-1)
    return (2 * (math.log(2) - unsquashed - F.softplus(-2 * unsquashed))).sum(-1)


def state_dependent_log_std(features: Tensor, weight_std: Tensor, epsilon: float) -> Tensor:
    """gSDE's log σ(s) = ½ log(φ(s)² · σ_w² + ε).

    :param features: ``[batch, features]``
    :param weight_std: ``[features, actions]``
    """
    return 0.5 * torch.log(features.square() @ weight_std.square() + epsilon)


def state_dependent_noise(features: Tensor, weight_std: Tensor, normal: Tensor) -> Tensor:
    """gSDE's perturbation φ(s) · (σ_w ⊙ ε).

    :param features: ``[batch, features]``
    :param normal: ε, ``[features, actions]`` for the whole batch or ``[batch, features, actions]``
    :return: ``[batch, actions]``
    """
    return (features.unsqueeze(1) @ (weight_std * normal)).squeeze(1)
