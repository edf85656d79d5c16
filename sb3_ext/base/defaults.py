"""Arguments that the caller left to the class."""

import math
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_ext.arrays import parts_of
from sb3_ext.base.settings import PRESET
from sb3_ext.networks.encoders import suits_nature_cnn


def update_rhythm(model: Any, steps_per_update: int) -> dict[str, int]:
    """``train_freq`` and ``gradient_steps`` for one update per so many env steps, with any number of envs."""
    if model.train_freq is not PRESET or model.gradient_steps is not PRESET:
        return {"train_freq": steps_per_update, "gradient_steps": 1}
    shared = math.gcd(steps_per_update, model.n_envs)
    return {"train_freq": steps_per_update // shared, "gradient_steps": model.n_envs // shared}


def convolves(model: Any) -> bool:
    """Whether the model sees screens or grids through convolutions."""
    grids = [part for part in _observation_parts(model) if len(part.shape or ()) == 3]
    flattens = model.policy_kwargs.get("features_extractor_class", FlattenExtractor) is FlattenExtractor
    return bool(grids) and not (flattens and model.policy_class is model.policy_aliases["MlpPolicy"])


def sees_screens(model: Any) -> bool:
    return convolves(model) and any(
        len(part.shape) == 3 and suits_nature_cnn(part) for part in _observation_parts(model)
    )


def _observation_parts(model: Any) -> list[Any]:
    space = model.observation_space
    return list(space) if isinstance(space, spaces.Tuple) else parts_of(getattr(space, "spaces", space))


def forget(data: dict[str, Any], names: set[str]) -> None:
    """In a saved model's attributes, count some settings as the caller's from now on."""
    data["_defaulted"] = {name: value for name, value in data["_defaulted"].items() if name not in names}


def reopen(data: dict[str, Any], names: tuple[str, ...]) -> None:
    """In a saved model's attributes, have some settings chosen anew if they are all still at their defaults."""
    if all(name in data["_defaulted"] and data["_defaulted"][name] == data[name] for name in names):
        data.update(dict.fromkeys(names, PRESET))
