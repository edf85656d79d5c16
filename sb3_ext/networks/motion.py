"""A small encoder for stacks of grey frames, made to learn on a CPU."""

import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from sb3_ext.networks.encoders import he_initialised

# Each convolution's channels, kernel, stride and padding.
LAYERS = (16, 4, 2, 0), (32, 4, 2, 1), (32, 3, 1, 0)
MIN_SIDE = 14
# Few pixels move, so they must be bright to outweigh those that stand still.
MOTION_GAIN = 10.0
STILL_GAIN = 3.0


class MotionCNN(BaseFeaturesExtractor):
    """Three small convolutions and a normalised dense layer.

    They see what changed from frame to frame, and the newest frame less the mean of each row, which is mostly
    background. It is sized for frames of about 2,000 pixels. It misses the last row or column of an odd side.
    """

    def __init__(self, observation_space: spaces.Box, features_dim: int = 128) -> None:
        super().__init__(observation_space, features_dim)
        shape = observation_space.shape
        if len(shape or ()) != 3 or min(shape[1:]) < MIN_SIDE:
            raise ValueError(
                f"MotionCNN needs a stack of frames, [frames, height, width], of at least {MIN_SIDE}×{MIN_SIDE} "
                f"pixels, not {observation_space}."
            )
        self.layers, depth = nn.Sequential(), shape[0]
        for channels, kernel, stride, padding in LAYERS:
            self.layers.extend([he_initialised(nn.Conv2d(depth, channels, kernel, stride, padding)), nn.ReLU()])
            depth = channels
        with torch.no_grad():
            width = self._convolved(torch.zeros(1, *shape)).shape[1]
        # Without the normalisation, many of these units die at a high learning rate.
        self.linear = nn.Sequential(nn.Linear(width, features_dim), nn.LayerNorm(features_dim), nn.ReLU())

    def forward(self, frames: Tensor) -> Tensor:
        return self.linear(self._convolved(frames))

    def _convolved(self, frames: Tensor) -> Tensor:
        changes, newest = frames[:, 1:] - frames[:, :-1], frames[:, -1:]
        foreground = newest - newest.mean(3, keepdim=True)
        planes = torch.cat([MOTION_GAIN * changes, STILL_GAIN * foreground], 1)
        planes = self.layers(planes.contiguous(memory_format=torch.channels_last))
        return planes.permute(0, 2, 3, 1).flatten(1)
