"""The short way from an observation to an action."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import Tensor, nn

from sb3_ext.engine.torch_private import has_hooks

MODE_FREE_LAYERS = (nn.Linear, nn.Conv2d, nn.Flatten, nn.ReLU, nn.Tanh, nn.Sequential, nn.ModuleDict, nn.Hardtanh)


def depends_on_mode(network: nn.Module) -> bool:
    """Whether train and eval mode may differ. Where they cannot, the walk over all modules at each switch is saved."""
    return any(
        type(module) not in MODE_FREE_LAYERS
        and not type(module).__module__.startswith(("sb3_ext.", "stable_baselines3."))
        for module in network.modules()
    )


def as_tensors(observations: Any, device: torch.device) -> PyTorchObs:
    if isinstance(observations, dict):
        return {key: as_tensors(part, device) for key, part in observations.items()}  # type: ignore[misc]
    tensor = observations if isinstance(observations, Tensor) else torch.from_numpy(np.array(observations))
    return tensor if device.type == "cpu" else tensor.to(device, non_blocking=device.type == "cuda")


def batch_size_of(observations: Any) -> int:
    return (next(iter(observations.values())) if isinstance(observations, dict) else observations).shape[0]


def as_array(tensor: Tensor) -> np.ndarray:
    return tensor.numpy() if tensor.is_cpu else tensor.cpu().numpy()


def is_own_features(model: BaseModel, extractor: nn.Module) -> bool:
    """Whether observations are flat vectors, which SB3's preprocessing and ``extractor`` return as they are."""
    space = model.observation_space
    flat = type(space) is spaces.Box and len(space.shape) == 1
    return flat and type(extractor) is FlattenExtractor and not has_hooks(extractor)


def extract_features(model: BaseModel, observations: PyTorchObs, extractor: nn.Module) -> Tensor:
    """SB3's ``extract_features``, skipped where it would do nothing."""
    if isinstance(observations, Tensor) and is_own_features(model, extractor):
        return observations.float()
    return BaseModel.extract_features(model, observations, extractor)  # type: ignore[arg-type]


def sample_categorical(logits: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
    """One draw from softmax(logits) per row, by the Gumbel-max trick. Without ``rng``, the mode."""
    return (logits if rng is None else logits + rng.gumbel(size=logits.shape)).argmax(-1)


def as_env_actions(actions: np.ndarray, space: spaces.Box, scaled: bool) -> np.ndarray:
    """Flat actions in the shape, type and bounds of ``space``. ``scaled`` ones are given in [-1, 1]."""
    actions = actions.reshape(-1, *space.shape)
    if scaled:
        actions = space.low + 0.5 * (actions + 1) * (space.high - space.low)
    return np.minimum(np.maximum(actions, space.low), space.high).astype(space.dtype, copy=False)


def refuse_overrides(instance: object, base: type, methods: tuple[str, ...]) -> None:
    """Refuse a subclass of ``base`` whose own version of one of ``methods`` would be bypassed."""
    if not isinstance(instance, base):
        raise ValueError(f"{type(instance).__name__} must be a subclass of {base.__name__}.")
    for name in methods:
        if getattr(type(instance), name) is not getattr(base, name):
            raise ValueError(
                f"{type(instance).__name__} overrides {name}, which sb3_ext's algorithms do not call. "
                "Customise the networks inside it instead, as with features_extractor_class."
            )
