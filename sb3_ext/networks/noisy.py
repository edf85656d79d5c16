"""A linear layer with learned, factorised Gaussian noise."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sb3_ext.functional import factorised_noise, noisy_linear


class NoisyLinear(nn.Module):
    """y = (μ + σ ⊙ f(ε_out) f(ε_in)ᵀ) x + b, with f(ε) = sign(ε) √|ε|.

    The layer is noisy from ``reset_noise()`` until ``remove_noise()``, in train and eval mode alike. It starts without
    noise. Inside a DQN's network, the algorithm supplies the noise.

    :param sigma: σ₀; each σ starts at σ₀ / √in_features
    """

    def __init__(self, in_features: int, out_features: int, sigma: float = 0.5) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        bound = 1 / math.sqrt(in_features)
        self.weight = nn.Parameter(torch.empty(out_features, in_features).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(out_features).uniform_(-bound, bound))
        self.weight_sigma = nn.Parameter(torch.full_like(self.weight, sigma * bound))
        self.bias_sigma = nn.Parameter(torch.full_like(self.bias, sigma * bound))
        self.noise: Tensor | None = None

    @property
    def noise_size(self) -> int:
        return self.in_features + self.out_features

    def set_noise(self, noise: Tensor | None) -> None:
        """:param noise: f(ε_in) then f(ε_out): ``[noise_size]``, or ``[batch, noise_size]`` for a draw per row"""
        vars(self)["noise"] = noise  # Module.__setattr__ takes as long as the layer itself.

    def reset_noise(self, generator: torch.Generator | None = None) -> None:
        self.set_noise(factorised_noise(torch.randn(self.noise_size, generator=generator).to(self.weight)))

    def remove_noise(self) -> None:
        self.set_noise(None)

    def forward(self, inputs: Tensor) -> Tensor:
        if self.noise is None:
            return F.linear(inputs, self.weight, self.bias)
        else:  # TorchScript leaves out a branch that cannot be taken, but not what follows a return.
            return self.forward_with(F.linear, inputs)

    def forward_with(self, linear: Callable[[Tensor, Tensor, Tensor], Tensor], inputs: Tensor) -> Tensor:
        """:param linear: the kernel that computes x Wᵀ + b"""
        if self.noise is None:
            return linear(inputs, self.weight, self.bias)
        return noisy_linear(inputs, self.weight, self.bias, self.weight_sigma, self.bias_sigma, self.noise, linear)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}"
