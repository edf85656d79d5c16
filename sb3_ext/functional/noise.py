"""Factorised Gaussian parameter noise."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor


def factorised_noise(normal: Tensor) -> Tensor:
    """f(ε) = sign(ε) √|ε|."""
    return normal.abs().sqrt().copysign(normal)


def noisy_linear(
    inputs: Tensor,
    weight: Tensor,
    bias: Tensor,
    weight_sigma: Tensor,
    bias_sigma: Tensor,
    noise: Tensor,
    linear: Callable[[Tensor, Tensor, Tensor], Tensor] = F.linear,
) -> Tensor:
    """y = (μ + σ ⊙ f(ε_out) f(ε_in)ᵀ) x + μ_b + σ_b ⊙ f(ε_out).

    :param inputs: ``[batch, ..., in]``
    :param weight: μ, ``[out, in]``, like ``weight_sigma``
    :param bias: μ_b, ``[out]``, like ``bias_sigma``
    :param noise: f(ε_in) then f(ε_out): ``[in + out]`` for the whole batch, or ``[batch, in + out]``
    :param linear: the kernel that computes x Wᵀ + b
    """
    noise_in, noise_out = noise.split_with_sizes([weight.shape[1], weight.shape[0]], -1)
    if noise.dim() == 1:
        noisy_weight = torch.addcmul(weight, weight_sigma, torch.outer(noise_out, noise_in))
        return linear(inputs, noisy_weight, torch.addcmul(bias, bias_sigma, noise_out))
    # The same product, factored so that no row needs a matrix of its own.
    for _ in range(inputs.dim() - 2):
        noise_in, noise_out = noise_in.unsqueeze(1), noise_out.unsqueeze(1)
    perturbation = linear(inputs * noise_in, weight_sigma, bias_sigma)
    return torch.addcmul(linear(inputs, weight, bias), perturbation, noise_out)
