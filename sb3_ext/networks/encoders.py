"""Feature extractors for images that are too small for SB3's ``NatureCNN``."""

import warnings
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, NatureCNN
from torch import Tensor, nn

# NatureCNN's three convolutions leave nothing of a smaller image.
NATURE_CNN_MIN_SIDE = 36


def suits_nature_cnn(space: spaces.Space) -> bool:
    return sorted(space.shape or ())[1] >= NATURE_CNN_MIN_SIDE


def image_extractor(space: spaces.Space) -> type[BaseFeaturesExtractor]:
    if not isinstance(space, spaces.Box | spaces.MultiBinary) or len(space.shape) != 3:
        raise ValueError(f"CnnPolicy needs observations with three dimensions, not {space}.")
    return NatureCNN if suits_nature_cnn(space) else GridCNN


class GridCNN(BaseFeaturesExtractor):
    """One 3×3 convolution and one linear layer, for small grids such as MinAtar's.

    :param channels_first: by default true of SB3's images; otherwise two equal sides are the height and width
    """

    def __init__(
        self,
        observation_space: spaces.Box,
        features_dim: int = 128,
        channels: int = 16,
        channels_first: bool | None = None,
    ) -> None:
        super().__init__(observation_space, features_dim)
        first, middle, last = observation_space.shape
        if channels_first is None and is_image_space(observation_space):
            channels_first = True
        elif channels_first is None and middle in (first, last):
            channels_first = middle != first
        elif channels_first is None:
            channels_first = first < last
            warnings.warn(
                f"Taking the {'first' if channels_first else 'last'} axis of {observation_space.shape} as channels. "
                'Say which with policy_kwargs={"features_extractor_kwargs": {"channels_first": ...}}.',
                stacklevel=2,
            )
        self.channels_first = channels_first
        depth, height, width = (first, middle, last) if channels_first else (last, first, middle)
        padding = int(min(height, width) < 3)
        cells = (height - 2 + 2 * padding) * (width - 2 + 2 * padding)
        self.convolution = nn.Conv2d(depth, channels, 3, padding=padding)
        self.linear = nn.Sequential(nn.ReLU(), nn.Linear(channels * cells, features_dim), nn.ReLU())

    def forward(self, observations: Tensor) -> Tensor:
        planes = self.convolution(observations if self.channels_first else observations.permute(0, 3, 1, 2))
        return self.linear(torch.flatten(planes.permute(0, 2, 3, 1), 1))


class MixedExtractor(CombinedExtractor):
    """SB3's ``CombinedExtractor``, with the same weights, except that small images go through ``GridCNN``."""

    def __init__(
        self, observation_space: spaces.Dict, cnn_output_dim: int = 256, normalized_image: bool = False
    ) -> None:
        BaseFeaturesExtractor.__init__(self, observation_space, features_dim=1)
        extractors: dict[str, nn.Module] = {}
        widths = []
        space: Any
        for key, space in observation_space.items():
            is_image = is_image_space(space, normalized_image=normalized_image)
            if not is_image:
                extractors[key] = nn.Flatten()
            elif min(space.shape[1:]) >= NATURE_CNN_MIN_SIDE:
                extractors[key] = NatureCNN(space, cnn_output_dim, normalized_image)
            else:
                extractors[key] = GridCNN(space, cnn_output_dim, channels_first=space.shape[0] <= space.shape[2])
            widths.append(cnn_output_dim if is_image else get_flattened_obs_dim(space))
        self.extractors = nn.ModuleDict(extractors)
        self._features_dim = int(sum(widths))
