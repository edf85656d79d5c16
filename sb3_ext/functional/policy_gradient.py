"""Returns and objectives of policy-gradient methods."""

import torch
from torch import Tensor

from sb3_ext.functional.values import Scalar


def discounted_returns(rewards: Tensor, discounts: Tensor) -> Tensor:
    """Gₜ = rₜ + γₜ Gₜ₊₁, in log₂ T passes that each double the horizon.

    :param rewards: ``[time, ...]``
    :param discounts: the same shape: γ, or 0 at an episode's last step
    """
    returns, discounts = rewards.clone(), discounts.clone()
    span = 1
    while span < len(returns):
        returns[:-span] += discounts[:-span] * returns[span:]
        discounts[:-span] = discounts[:-span] * discounts[span:]
        span *= 2
    return returns


def standardize(advantages: Tensor) -> Tensor:
    """(A − mean) / std over a ``[batch]``. A single sample has no spread and is left as it is."""
    if advantages.shape[0] < 2:
        return advantages
    return (advantages - advantages.mean()) / (advantages.std() + 1e-8)


def penalized_surrogate(log_ratio: Tensor, advantages: Tensor, kl: Tensor, kl_coef: Scalar) -> Tensor:
    """E[ρA − β·KL], from three ``[batch]`` tensors."""
    return (log_ratio.exp() * advantages - kl_coef * kl).mean()


def adapt_kl_coef(kl_coef: float, kl: float, kl_target: float) -> float:
    """Halve β if KL < δ/1.5; double it if KL > 1.5δ."""
    if kl < kl_target / 1.5:
        return kl_coef / 2
    if kl > kl_target * 1.5:
        return kl_coef * 2
    return kl_coef


def clipped_values(values: Tensor, old_values: Tensor, clip_range: Scalar) -> Tensor:
    """V_old + clip(V − V_old, −ε, ε)."""
    return old_values + torch.clamp(values - old_values, -clip_range, clip_range)  # type: ignore[arg-type]


def excess_squared(means: Tensor, bound: Scalar) -> Tensor:
    """Σ max(|μ| − bound, 0)², ``[batch]``, for ``[batch, dimensions]``."""
    return (means.abs() - bound).relu().square().sum(1)
