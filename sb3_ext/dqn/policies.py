"""The three policies of the DQN family."""

import warnings
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, NatureCNN
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.dqn.policies import DQNPolicy
from torch import Tensor, nn

from sb3_ext.common.spaces import suits_nature_cnn
from sb3_ext.dqn.networks import Architecture, ImplicitQNetwork, ModularQNetwork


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


class MlpPolicy(DQNPolicy):
    """SB3's ``DQNPolicy``, with its arguments, around a ``ModularQNetwork``. The algorithm sets ``architecture``."""

    q_net: ModularQNetwork
    q_net_target: ModularQNetwork

    def __init__(self, *args: Any, architecture: Architecture | None = None, **kwargs: Any) -> None:
        vars(self)["architecture"] = architecture or Architecture()  # The parent's constructor already needs it.
        if len(args) < 4 and kwargs.get("net_arch") is None:
            convolves = kwargs.get("features_extractor_class") in (NatureCNN, GridCNN)
            kwargs["net_arch"] = [] if convolves else [256, 256]
        super().__init__(*args, **kwargs)

    def make_q_net(self) -> ModularQNetwork:
        architecture = vars(self)["architecture"]
        network = ImplicitQNetwork if architecture.distribution == "implicit" else ModularQNetwork
        return network(**self._update_features_extractor(self.net_args), architecture=architecture).to(self.device)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"architecture": self.q_net.architecture}


class CnnPolicy(MlpPolicy):
    """For images, through ``NatureCNN``, and for grids too small for it, through ``GridCNN``."""

    def __init__(
        self, observation_space: spaces.Space, action_space: spaces.Discrete, lr_schedule: Schedule, **kwargs: Any
    ) -> None:
        shape = observation_space.shape or ()
        if "features_extractor_class" not in kwargs:
            if not isinstance(observation_space, spaces.Box | spaces.MultiBinary) or len(shape) != 3:
                raise ValueError(f"CnnPolicy needs observations with three dimensions, not {observation_space}.")
            kwargs["features_extractor_class"] = NatureCNN if suits_nature_cnn(shape) else GridCNN
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)


class MultiInputPolicy(MlpPolicy):
    """For Dict observations."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs.setdefault("features_extractor_class", CombinedExtractor)
        super().__init__(*args, **kwargs)
