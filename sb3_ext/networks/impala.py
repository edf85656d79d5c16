"""The residual encoder of Espeholt et al. (2018)."""

from itertools import pairwise
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn
from torch.nn.utils import parametrizations

from sb3_ext.networks.encoders import as_planes, grid_shape, has_channels_first

CHANNELS = (16, 32, 32)


class ImpalaCNN(BaseFeaturesExtractor):
    """Three stages, each a convolution, a max-pool that halves the image, and two residual blocks.

    It ends in no dense layer, so give the policy one with ``net_arch``.

    :param width: multiplies the channels, which are 16, 32 and 32
    :param spectral_norm: hold the residual blocks' convolutions to a largest singular value of 1
    :param pooled: the side that a last max-pool brings the planes to; None leaves them as they are
    :param channels_first: by default true of SB3's images; otherwise two equal sides are the height and width
    """

    def __init__(
        self,
        observation_space: spaces.Box,
        width: int = 1,
        spectral_norm: bool = False,
        pooled: int | None = None,
        channels_first: bool | None = None,
    ) -> None:
        super().__init__(observation_space, features_dim=1)
        self.channels_first = has_channels_first(observation_space, channels_first)
        shape = grid_shape(observation_space, self.channels_first)
        depths = [shape[0], *(width * channels for channels in CHANNELS)]
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise(depths):
            layers += nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(3, stride=2, padding=1)
            layers += ResidualBlock(outputs, spectral_norm), ResidualBlock(outputs, spectral_norm)
        pool = nn.Identity() if pooled is None else nn.AdaptiveMaxPool2d(pooled)
        self.layers = nn.Sequential(*layers, nn.ReLU(), pool, nn.Flatten())
        with torch.no_grad():
            self._features_dim = self.layers(torch.zeros(1, *shape)).shape[1]

    def forward(self, observations: Tensor) -> Tensor:
        planes = as_planes(observations, self.channels_first)
        return self.layers(planes.contiguous(memory_format=torch.channels_last))


class ResidualBlock(nn.Module):
    def __init__(self, channels: int, spectral_norm: bool) -> None:
        super().__init__()
        normalized: Any = parametrizations.spectral_norm if spectral_norm else nn.Identity()
        first, second = (normalized(nn.Conv2d(channels, channels, 3, padding=1)) for _ in range(2))
        self.layers = nn.Sequential(nn.ReLU(), first, nn.ReLU(), second)

    def forward(self, planes: Tensor) -> Tensor:
        return planes + self.layers(planes)
