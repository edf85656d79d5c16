"""Feature extractors for images that are too small for SB3's ``NatureCNN``, and the rule for an image's axes."""

import warnings
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, NatureCNN
from torch import Tensor, nn

# NatureCNN's three convolutions leave nothing of a smaller image.
NATURE_CNN_MIN_SIDE = 36
# The row or column of a cell at the edge, as PooledCNN sees it: faint beside the 1 of an object.
EDGE = 0.3


def suits_nature_cnn(space: spaces.Space) -> bool:
    return sorted(space.shape or ())[1] >= NATURE_CNN_MIN_SIDE


def _require_grid(space: spaces.Space) -> None:
    if not isinstance(space, spaces.Box | spaces.MultiBinary) or len(space.shape) != 3:
        raise ValueError(f"A convolutional network needs observations with three dimensions, not {space}.")


def image_extractor(space: spaces.Space) -> type[BaseFeaturesExtractor]:
    _require_grid(space)
    return NatureCNN if suits_nature_cnn(space) else GridCNN


def he_initialised(convolution: nn.Conv2d) -> nn.Conv2d:
    """torch's own initial weights let sparse inputs fade from layer to layer."""
    nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
    nn.init.zeros_(convolution.bias)  # type: ignore[arg-type]
    return convolution


def has_channels_first(space: spaces.Box, given: bool | None) -> bool:
    """Unless it is ``given``: true of SB3's images, and otherwise two equal sides are the height and width."""
    _require_grid(space)
    first, middle, last = space.shape
    if given is False and is_image_space(space) and first < min(middle, last):
        warnings.warn(
            f"channels_first=False takes {last} as the channels of {space.shape}. If the env's own shape is another, "
            "SB3 has already moved the channels to the front, so leave the setting out.",
            stacklevel=3,
        )
    if given is not None:
        return given
    if is_image_space(space):  # SB3 takes the shortest axis for the channels, and has moved it to the front.
        is_first, is_a_guess = True, first == middle < last
    elif middle in (first, last):
        is_first, is_a_guess = middle != first, False
    else:
        is_first, is_a_guess = first < last, True
    if is_a_guess:
        warnings.warn(
            f"Taking the {'first' if is_first else 'last'} axis of {space.shape} as channels. "
            'Say which with policy_kwargs={"features_extractor_kwargs": {"channels_first": ...}}.',
            stacklevel=3,
        )
    return is_first


def grid_shape(space: spaces.Box, channels_first: bool) -> tuple[int, int, int]:
    """Its channels, height and width."""
    first, middle, last = space.shape
    return (first, middle, last) if channels_first else (last, first, middle)


def as_planes(observations: Tensor, channels_first: bool) -> Tensor:
    """``[batch, channels, height, width]``."""
    return observations if channels_first else observations.permute(0, 3, 1, 2)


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
        self.channels_first = has_channels_first(observation_space, channels_first)
        depth, height, width = grid_shape(observation_space, self.channels_first)
        padding = int(min(height, width) < 3)
        cells = (height - 2 + 2 * padding) * (width - 2 + 2 * padding)
        self.convolution = nn.Conv2d(depth, channels, 3, padding=padding)
        self.linear = nn.Sequential(nn.ReLU(), nn.Linear(channels * cells, features_dim), nn.ReLU())

    def forward(self, observations: Tensor) -> Tensor:
        planes = self.convolution(as_planes(observations, self.channels_first))
        return self.linear(torch.flatten(planes.permute(0, 2, 3, 1), 1))


class PooledCNN(BaseFeaturesExtractor):
    """Two 3×3 convolutions, and then each channel's largest value anywhere on the grid.

    What it learns in one place holds in every other, which suits a task where nearby cells decide the action. Two more
    channels tell it each cell's row and column. It ends in no dense layer, so give the policy one with ``net_arch``.

    :param channels_first: by default true of SB3's images; otherwise two equal sides are the height and width
    """

    places: Tensor

    def __init__(
        self,
        observation_space: spaces.Box,
        features_dim: int = 32,
        channels: int = 16,
        channels_first: bool | None = None,
    ) -> None:
        super().__init__(observation_space, features_dim)
        self.channels_first = has_channels_first(observation_space, channels_first)
        depth, *sides = grid_shape(observation_space, self.channels_first)
        lines = [torch.linspace(-EDGE, EDGE, side) for side in sides]
        self.register_buffer("places", torch.stack(torch.meshgrid(*lines, indexing="ij"), -1))
        first = he_initialised(nn.Conv2d(depth + 2, channels, 3, padding=1))
        second = he_initialised(nn.Conv2d(channels, features_dim, 3, padding=1))
        self.layers = nn.Sequential(first, nn.ReLU(), second, nn.ReLU())

    def forward(self, observations: Tensor) -> Tensor:
        cells = observations.permute(0, 2, 3, 1) if self.channels_first else observations
        cells = torch.cat([cells, self.places.expand(cells.shape[0], -1, -1, -1)], 3)
        planes = self.layers(cells.permute(0, 3, 1, 2))
        return planes.permute(0, 2, 3, 1).flatten(1, 2).amax(1)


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
