"""A small encoder for stacks of grey frames, made to learn on a CPU."""

import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from sb3_ext.networks.encoders import as_planes, grid_shape, has_channels_first, he_initialised

MIN_SIDE = 14
# Few pixels move, so they must be bright to outweigh those that stand still.
MOTION_GAIN = 10.0
STILL_GAIN = 3.0


class MotionCNN(BaseFeaturesExtractor):
    """Three small convolutions and a normalised dense layer, for a stack of grey frames of about 2,000 pixels each.

    They see what changed from frame to frame, and the newest frame less the mean of each row. That removes most of a
    plain background, and also anything still that fills a whole row. Every channel is taken to be a frame.

    :param channels_first: by default true of SB3's images; otherwise two equal sides are the height and width
    """

    def __init__(
        self, observation_space: spaces.Box, features_dim: int = 128, channels_first: bool | None = None
    ) -> None:
        super().__init__(observation_space, features_dim)
        self.channels_first = has_channels_first(observation_space, channels_first)
        n_frames, height, width = grid_shape(observation_space, self.channels_first)
        if min(height, width) < MIN_SIDE:
            raise ValueError(f"MotionCNN needs frames of at least {MIN_SIDE}×{MIN_SIDE} pixels, not {height}×{width}.")
        # Unpadded, the first convolution would miss the last row or column of an odd side.
        self.layers = nn.Sequential(
            he_initialised(nn.Conv2d(n_frames, 16, 4, stride=2, padding=(height % 2, width % 2))),
            nn.ReLU(),
            he_initialised(nn.Conv2d(16, 32, 4, stride=2, padding=1)),
            nn.ReLU(),
            he_initialised(nn.Conv2d(32, 32, 3)),
            nn.ReLU(),
        )
        with torch.no_grad():
            n_convolved = self._convolved(torch.zeros(1, n_frames, height, width)).shape[1]
        # Without the normalisation, many of these units die at a high learning rate.
        self.linear = nn.Sequential(nn.Linear(n_convolved, features_dim), nn.LayerNorm(features_dim), nn.ReLU())

    def forward(self, observations: Tensor) -> Tensor:
        return self.linear(self._convolved(as_planes(observations, self.channels_first)))

    def _convolved(self, frames: Tensor) -> Tensor:
        changes, newest = frames[:, 1:] - frames[:, :-1], frames[:, -1:]
        foreground = newest - newest.mean(3, keepdim=True)
        planes = torch.cat([MOTION_GAIN * changes, STILL_GAIN * foreground], 1)
        planes = self.layers(planes.contiguous(memory_format=torch.channels_last))
        return planes.permute(0, 2, 3, 1).flatten(1)
