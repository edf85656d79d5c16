"""What a model hands to SB3's policy: its arguments, and a user's observations."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy

from sb3_ext.base import settings
from sb3_ext.base.spaces import as_agent_sees
from sb3_ext.networks.encoders import MixedExtractor, image_extractor


def policy_arguments(
    kind: type[BasePolicy],
    aliases: dict[str, type[BasePolicy]],
    given: dict[str, Any],
    space: spaces.Space,
    default_net_arch: list[int] | None,
) -> dict[str, Any]:
    """A copy of ``given``, since SB3's policies write to it. A stock policy's is checked and gets our defaults."""
    arguments = settings.copy_containers(given)
    if kind.__init__ not in [stock.__init__ for stock in aliases.values()]:
        return arguments
    settings.refuse_unknown(kind, arguments, settings.argument_names(kind), TypeError)
    if arguments.get("net_arch") is None and default_net_arch is not None:
        arguments["net_arch"] = list(default_net_arch)
    if "features_extractor_class" not in arguments:
        if isinstance(space, spaces.Dict):
            arguments["features_extractor_class"] = MixedExtractor
        elif issubclass(kind, aliases["CnnPolicy"]):
            arguments["features_extractor_class"] = image_extractor(space)
    return arguments


def as_batch(observation: Any, env_space: spaces.Space, policy: BasePolicy) -> tuple[Any, bool]:
    """What a user passes as a batch of arrays or tensors, and whether it was a batch already."""
    if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
        raise ValueError("predict got the (observation, info) pair of Gymnasium's reset. Pass the observation.")
    space = policy.observation_space
    if space is not env_space:
        observation = as_agent_sees(env_space, observation)
    if isinstance(observation, np.ndarray) and space.shape in (observation.shape, observation.shape[1:]):
        observation = np.asarray(observation)
        return (observation[None], False) if observation.shape == space.shape else (observation, True)
    return policy.obs_to_tensor(observation)
