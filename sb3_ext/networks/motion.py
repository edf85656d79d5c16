"""A small encoder for stacks of grey frames, made to learn on a CPU."""

import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from sb3_ext.networks.encoders import he_initialised

# Each convolution's channels, kernel and stride.
LAYERS = (16, 4, 2), (32, 3, 2), (32, 3, 1)
MIN_SIDE = 16
# Most pixels never change, so what is left of a frame is faint.
GAIN = 4.0


class MotionCNN(BaseFeaturesExtractor):
    """Three small convolutions, which see what changed from frame to frame, and the newest frame less its mean.

    It is sized for frames of about 52×40 pixels. It misses up to three last rows or columns unless each side is a
    multiple of four. It ends in no dense layer, so give the policy one with ``net_arch``.
    """

    def __init__(self, observation_space: spaces.Box) -> None:
        super().__init__(observation_space, features_dim=1)
        shape = observation_space.shape
        if len(shape or ()) != 3 or min(shape[1:]) < MIN_SIDE:
            raise ValueError(
                f"MotionCNN needs a stack of frames, [frames, height, width], of at least {MIN_SIDE}×{MIN_SIDE} "
                f"pixels, not {observation_space}."
            )
        self.layers, depth = nn.Sequential(), shape[0]
        for channels, kernel, stride in LAYERS:
            self.layers.extend([he_initialised(nn.Conv2d(depth, channels, kernel, stride)), nn.ReLU()])
            depth = channels
        with torch.no_grad():
            self._features_dim = self(torch.zeros(1, *shape)).shape[1]

    def forward(self, frames: Tensor) -> Tensor:
        changes, newest = frames[:, 1:] - frames[:, :-1], frames[:, -1:]
        planes = GAIN * torch.cat([changes, newest - newest.mean((2, 3), keepdim=True)], 1)
        planes = self.layers(planes.contiguous(memory_format=torch.channels_last))
        return planes.permute(0, 2, 3, 1).flatten(1)
