"""What makes one run the same as another, in a form that can be stored and compared."""

import dataclasses
import enum
import functools
import hashlib
import inspect
import json
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any

import gymnasium
import numpy as np
from stable_baselines3.common.noise import VectorizedActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper
from torch import Tensor

from sb3_ext.files.plain_data import RECIPES

# These change where or how fast a run happens, not what it is.
NOT_SETTINGS = {"verbose", "device", "compile", "checkpoint_dir", "checkpoint_interval"}
NOT_SETTINGS |= {"tensorboard_log", "_stats_window_size"}
WATCHING_WRAPPERS = re.compile("Monitor|Record|Render|Checker|OrderEnforcing|CheckNan")
# Arguments of an env that are likely to differ between two starts of the same job.
INCIDENTAL_ARGUMENTS = re.compile(r"render|verbose|training|seed|(^|_)(port|pid|id|rank|index)$")

Description = dict[str, str]


class History:
    """The calls of ``learn`` that a model has made, by which a checkpoint knows its run."""

    def __init__(self) -> None:
        self.calls: tuple[Description, ...] = ()
        self._origin: str | None = None
        self._env: tuple[VecEnv, Description] | None = None

    def note_weights(self, weights: Iterable[Tensor]) -> None:
        """Tell apart weights that were loaded, which the settings and the seed do not determine."""
        self._origin = digest(b"".join(weight.float().numpy(force=True).tobytes() for weight in weights))

    def followed_by(self, env: VecEnv, settings: dict[str, Any]) -> tuple[Description, ...]:
        """The calls so far, and one more."""
        if self._env is None or self._env[0] is not env:  # Only once, since an env's attributes may change as it runs.
            self._env = env, describe_env(env)
        # Later calls start from what the run has learned, which a rerun need not reproduce to the bit.
        origin = {"starting weights": None if self.calls else self._origin}
        return (*self.calls, self._env[1] | describe_settings(settings | origin))


def describe(name: str, value: Any) -> Description:
    """``value`` as short texts by dotted path. Unlike a pickle, they are the same in every process."""
    parts = _parts(value)
    if not isinstance(parts, dict):
        return {name: json.dumps(parts)}
    return {path: text for key, part in parts.items() for path, text in describe(f"{name}.{key}", part).items()}


def _parts(value: Any) -> Any:
    """Something that JSON takes, or a dict of values to describe in turn."""
    match value:
        case enum.Enum() | PurePath() | np.dtype():
            return str(value)
        case None | bool() | int() | float() | str() | dict():
            return value
        case np.generic():
            return value.item()
        case np.ndarray() if value.dtype != object:
            return value.tolist() if value.size <= 8 else digest(value.tobytes())
        case list() | tuple():
            return dict(enumerate(value))
        case set() | frozenset():
            return sorted(map(repr, value))
        case type():
            return value.__qualname__
        case functools.partial():
            return {"function": value.func, "arguments": value.args, **value.keywords}
        case VectorizedActionNoise():  # SB3 adds this wrapper itself, inside learn.
            return _parts(value.base_noise)
    if type(value) in RECIPES:
        return {type(value).__name__: RECIPES[type(value)][0](value)}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if inspect.isfunction(value):
        code, captured = value.__code__, inspect.getclosurevars(value).nonlocals
        constants = [constant for constant in code.co_consts if isinstance(constant, int | float | str)]
        return {"code": digest(code.co_code + repr((code.co_names, constants)).encode()), **_numbers(captured)}
    return getattr(value, "__qualname__", type(value).__qualname__)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def describe_settings(settings: dict[str, Any]) -> Description:
    described = (describe(name, value) for name, value in settings.items() if name not in NOT_SETTINGS)
    return {path: text for description in described for path, text in description.items()}


def describe_env(env: VecEnv) -> Description:
    description, layers = describe("n_envs", env.num_envs), []
    while isinstance(env, VecEnvWrapper):
        layers.append(env)
        env = env.venv
    description |= _describe_wrappers("vec_env wrappers", layers)
    if isinstance(env, DummyVecEnv):
        return description | _describe_single(env.envs[0])
    if isinstance(env, SubprocVecEnv):
        env.set_attr("describe_for_checkpoints", _describe_in_worker, 0)
        return description | env.env_method("describe_for_checkpoints", indices=0)[0]
    return description | describe("env", type(env))


def _describe_in_worker() -> Description:
    """Neither an env nor its spec need be picklable, and SB3's worker hands its env to no function but in its frame."""
    return _describe_single(sys._getframe(1).f_locals["env"])


def _describe_single(env: gymnasium.Env) -> Description:
    layers = []
    while isinstance(env, gymnasium.Wrapper):
        layers.append(env)
        env = env.env
    name, arguments = (env.spec.id, env.spec.kwargs) if env.spec else (type(env), _arguments(env))
    arguments = {key: value for key, value in arguments.items() if not INCIDENTAL_ARGUMENTS.search(key)}
    return describe("env", name) | describe("env", arguments) | _describe_wrappers("env wrappers", layers)


def _describe_wrappers(name: str, layers: list[Any]) -> Description:
    acting = [layer for layer in layers if not WATCHING_WRAPPERS.search(type(layer).__name__)]
    names = [type(layer).__name__ for layer in acting]
    return describe(name, " ".join(names)) | describe(name, dict(zip(names, map(_arguments, acting), strict=True)))


def _arguments(instance: Any) -> dict[str, Any]:
    """Constructor arguments that Gymnasium recorded, or else the numbers kept in attributes of the same name."""
    attributes = vars(instance)
    names = inspect.signature(type(instance).__init__).parameters
    found = attributes.get("_saved_kwargs") or _numbers({n: attributes.get(n, attributes.get(f"_{n}")) for n in names})
    return {name: value for name, value in found.items() if not INCIDENTAL_ARGUMENTS.search(name)}


def _numbers(values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if isinstance(value, int | float)}


def differences(saved: Description, current: Description) -> Iterator[str]:
    # A setting that a later release adds is absent from older checkpoints, and differs from nothing.
    known = {path.partition(".")[0] for path in saved} | {"policy_kwargs", "replay_buffer_kwargs"}
    for path in saved | current:
        if saved.get(path) != current.get(path) and path.partition(".")[0] in known:
            yield f"{path} was {saved.get(path, 'not set')} and is now {current.get(path, 'not set')}"
