"""What a checkpoint needs from the envs: what they were built from, and the statistics that their wrappers keep."""

import inspect
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
from gymnasium.wrappers.utils import RunningMeanStd
from stable_baselines3.common import running_mean_std
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper

from sb3_ext.checkpoints.descriptions import Description, describe, describe_unsure, public_attributes
from sb3_ext.envs.vector import ADAPTER_OPTIONS, VectorEnvAdapter

WATCHING_WRAPPERS = re.compile("Monitor|Record|Render|Checker|OrderEnforcing|CheckNan")
ACTING_WRAPPERS = gymnasium.RewardWrapper, gymnasium.ObservationWrapper, gymnasium.ActionWrapper
# Arguments of an env that are likely to differ between two starts of the same job.
INCIDENTAL = re.compile(r"render(_mode|_fps)?|verbose|training|(.*_)?(seed|port|pid)|rank|(worker|run|job)_(id|index)")


def layers_of(env: Any) -> Iterator[Any]:
    """The wrappers of an env or of a ``VecEnv``, outermost first, and then what they wrap."""
    yield env
    if isinstance(env, VecEnvWrapper | gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        yield from layers_of(env.venv if isinstance(env, VecEnvWrapper) else env.env)


def in_each_env(env: VecEnv, function: Callable[..., Any], *arguments: Any) -> list[Any]:
    """``function(single_env, index, *arguments)``, in whichever process each one lives. Other kinds give nothing."""
    *_, inner = layers_of(env)
    if isinstance(inner, DummyVecEnv):
        return [function(single, index, *arguments) for index, single in enumerate(inner.envs)]
    if isinstance(inner, VectorEnvAdapter):
        return [function(inner.env, 0, *arguments)]
    if not isinstance(inner, SubprocVecEnv):
        return []
    if inner.waiting:
        raise ConnectionError("The workers are in the middle of a step.")
    inner.set_attr("call_for_checkpoints", _in_worker)
    calls = (inner.env_method("call_for_checkpoints", function, n, *arguments, indices=n) for n in range(env.num_envs))
    return [result for (result,) in calls]


def _in_worker(function: Callable[..., Any], *arguments: Any) -> Any:
    """An env need not be picklable, and SB3's worker hands its env to no function but in its frame."""
    return function(sys._getframe(1).f_locals["env"], *arguments)


def core_of(env: VecEnv) -> object:
    """What stays the same object when an env is wrapped anew."""
    *_, inner = layers_of(env)
    if isinstance(inner, VectorEnvAdapter):
        return inner.env.unwrapped
    return inner.envs[0].unwrapped if isinstance(inner, DummyVecEnv) else inner


def describe_env(env: VecEnv) -> Description:
    *wrappers, inner = layers_of(env)
    description = describe("n_envs", env.num_envs) | _describe_wrappers("vec_env wrappers", wrappers)
    for option in ADAPTER_OPTIONS:
        if getattr(inner, option, False):
            description |= describe(f"vec_env {option}", True)
    first, *others = in_each_env(env, _describe_single) or [describe("env", type(inner))]
    for number, other in enumerate(others, 2):
        differing = (path for path in first | other if first.get(path) != other.get(path))
        description |= {f"{path} (in env {number})": other.get(path, "not set") for path in differing}
    return description | first


def _describe_single(env: gymnasium.Env, index: int) -> Description:
    *wrappers, inner = layers_of(env)
    description = describe("env", inner.spec.id if inner.spec else type(inner))
    description |= _describe_instance("env", inner, inner.spec.kwargs if inner.spec else None)
    return description | _describe_wrappers("env wrappers", wrappers)


def _describe_wrappers(name: str, layers: list[Any]) -> Description:
    description: Description = {}
    acting: list[str] = []
    for layer in layers:
        kind = type(layer).__name__
        path = f"{name}.{kind}" + "'" * acting.count(kind)
        if isinstance(layer, ACTING_WRAPPERS) or not WATCHING_WRAPPERS.search(kind):
            acting.append(kind)
            description |= _describe_instance(path, layer, vars(layer).get("_saved_kwargs"))
        elif _is_users(type(layer)) and _may_change_steps(type(layer)):
            description |= describe_unsure(path, _arguments(layer)[0] | {"code": _code_of(type(layer))})
    return describe(name, " ".join(acting)) | description


def _describe_instance(name: str, instance: Any, recorded: dict[str, Any] | None) -> Description:
    """By its constructor's arguments. If some are nowhere to be found, by its attributes too."""
    arguments, is_complete = (recorded, True) if recorded else _arguments(instance)
    description = describe(name, _essential(arguments))
    if _is_users(type(instance)):
        others = {} if is_complete else _essential(public_attributes(instance))
        others = {key: value for key, value in others.items() if key not in arguments}
        description |= describe_unsure(name, others | {"code": _code_of(type(instance))}, depth=4)
    return description


def _arguments(instance: Any) -> tuple[dict[str, Any], bool]:
    """Those that are kept in attributes of the same name, and whether that is all of them."""
    attributes = vars(instance)
    names = _essential(dict(inspect.signature(type(instance).__init__).parameters))
    kept = {name: key for name in names for key in (f"_{name}", name) if key in attributes}
    return {name: attributes[key] for name, key in kept.items()}, len(kept) == len(names)


def _essential(arguments: dict[str, Any]) -> dict[str, Any]:
    named = {
        name: value for name, value in arguments.items() if name not in ("self", "env", "venv", "call_for_checkpoints")
    }
    return {name: value for name, value in named.items() if not INCIDENTAL.fullmatch(name)}


def _is_users(kind: type) -> bool:
    return kind.__module__.partition(".")[0] not in ("builtins", "typing", "abc", "gymnasium", "stable_baselines3")


def _may_change_steps(kind: type) -> bool:
    return bool(_code_of(kind).keys() & {"step", "step_wait"})


def _code_of(kind: type) -> dict[str, Any]:
    members = (item for ancestor in reversed(kind.__mro__) if _is_users(ancestor) for item in vars(ancestor).items())
    return {name: member for name, member in members if inspect.isfunction(member)}


def statistics_of(env: VecEnv) -> dict[str, Any]:
    """Those of ``VecNormalize`` and of Gymnasium's ``Normalize…`` wrappers."""
    return {"vec_env": _read(env, 0), "envs": in_each_env(env, _read)}


def restore_statistics(env: VecEnv, statistics: dict[str, Any]) -> None:
    _write(env, 0, [statistics["vec_env"]])
    if any(statistics["envs"]):
        in_each_env(env, _write, statistics["envs"])


def _running(env: Any) -> list[Any]:
    kinds = RunningMeanStd, running_mean_std.RunningMeanStd
    values = (vars(layer).get(name) for layer in layers_of(env) for name in ("ret_rms", "return_rms", "obs_rms"))
    parts = (part for value in values for part in (value.values() if isinstance(value, dict) else [value]))
    return [part for part in parts if isinstance(part, kinds)]


def _read(env: Any, index: int) -> list[dict[str, Any]]:
    return [dict(vars(running)) for running in _running(env)]


def _write(env: Any, index: int, by_env: list[list[dict[str, Any]]]) -> None:
    for running, saved in zip(_running(env), by_env[index], strict=False):
        vars(running).update(saved)
