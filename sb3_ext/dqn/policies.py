"""The three policies of the DQN family."""

from typing import Any

from gymnasium import spaces
from stable_baselines3.common.sb2_compat import rmsprop_tf_like  # noqa: F401  So that the Atari entries' models load.
from stable_baselines3.common.torch_layers import CombinedExtractor
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_ext.dqn.networks import DENSE_ENDED, Architecture, ImplicitQNetwork, ModularQNetwork
from sb3_ext.networks.encoders import GridCNN, image_extractor  # noqa: F401  Files of version 1 name GridCNN here.


class MlpPolicy(DQNPolicy):
    """SB3's ``DQNPolicy``, with its arguments, around a ``ModularQNetwork``. The algorithm sets ``architecture``."""

    q_net: ModularQNetwork
    q_net_target: ModularQNetwork

    def __init__(self, *args: Any, architecture: Architecture | None = None, **kwargs: Any) -> None:
        vars(self)["architecture"] = architecture or Architecture()  # The parent's constructor already needs it.
        if len(args) < 4 and kwargs.get("net_arch") is None:
            kwargs["net_arch"] = [] if kwargs.get("features_extractor_class") in DENSE_ENDED else [256, 256]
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
        self, observation_space: spaces.Space, action_space: spaces.Space, lr_schedule: Schedule, **kwargs: Any
    ) -> None:
        if "features_extractor_class" not in kwargs:
            kwargs["features_extractor_class"] = image_extractor(observation_space)
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)


class MultiInputPolicy(MlpPolicy):
    """For Dict observations."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs.setdefault("features_extractor_class", CombinedExtractor)
        super().__init__(*args, **kwargs)
