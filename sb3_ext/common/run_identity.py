"""What makes one run the same as another, in a form that can be stored and compared."""

import hashlib
import json
import os
import re
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize

from sb3_ext.common.plain_data import Encoder, class_name

# These change where or how fast a run happens, not what it is.
NOT_SETTINGS = {"verbose", "device", "tensorboard_log", "checkpoint_dir", "checkpoint_interval", "compile"}
NORMALIZER_SETTINGS = ("norm_obs", "norm_reward", "clip_obs", "clip_reward", "gamma", "epsilon", "norm_obs_keys")


class _Describer(Encoder):
    """Describes anything, and the same way in every process, which a pickle does not."""

    def encode(self, key: str, value: Any) -> Any:
        if isinstance(value, type):
            return value.__qualname__
        if isinstance(value, np.ndarray) and value.size > 16 and value.dtype != object:
            return hashlib.sha256(value.tobytes()).hexdigest()[:12]
        return super().encode(key, value)

    def unknown(self, value: Any) -> Any:
        return (
            os.fspath(value)
            if isinstance(value, os.PathLike)
            else getattr(value, "__qualname__", class_name(type(value)))
        )


def describe(settings: dict[str, Any], env: VecEnv) -> dict[str, str]:
    """Each setting that matters, and each trait of the env, as text."""
    traits = {name: value for name, value in settings.items() if name not in NOT_SETTINGS} | _env_traits(env)
    return {name: json.dumps(_Describer().encode(name, value), sort_keys=True) for name, value in traits.items()}


def _env_traits(env: VecEnv) -> dict[str, Any]:
    traits: dict[str, Any] = {"n_envs": env.num_envs}
    layer = env
    while isinstance(layer, VecEnvWrapper):
        if isinstance(layer, VecNormalize):
            traits["VecNormalize"] = {name: getattr(layer, name) for name in NORMALIZER_SETTINGS}
        layer = layer.venv
    if not env.has_attr("spec"):
        return traits | {"env": type(layer).__name__}
    if (spec := env.get_attr("spec", 0)[0]) is None:
        # Gymnasium prints an env as the names of its wrappers and its class.
        return traits | {"env": re.sub(r"0x[0-9a-f]+", "", env.env_method("__str__", indices=0)[0])}
    wrappers = [[wrapper.name, wrapper.kwargs] for wrapper in spec.additional_wrappers if wrapper.name != "Monitor"]
    kwargs = {name: value for name, value in spec.kwargs.items() if name != "render_mode"}
    return traits | {
        "env": spec.id,
        "env kwargs": kwargs,
        "time limit": spec.max_episode_steps,
        "env wrappers": wrappers,
    }


def differences(saved: dict[str, str], current: dict[str, str]) -> list[str]:
    # A setting that a later release adds is absent from older checkpoints, and differs from nothing.
    names = [name for name in saved if saved[name] != current.get(name)]
    names += ["VecNormalize"] if "VecNormalize" in current.keys() - saved.keys() else []
    return [
        f"{name} was {saved.get(name, 'absent'):.200} and is now {current.get(name, 'absent'):.200}" for name in names
    ]
