"""The setting ``vector_env``, with which RL Zoo's commands make their envs through ``gymnasium.make_vec``."""

import functools
import inspect
import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext.envs import atari
from sb3_ext.envs.vector import ADAPTER_OPTIONS, VectorEnvAdapter
from sb3_ext.scoped import replaced

SETTING = "vector_env"


def support_vector_envs(manager: Any, is_ours: Any) -> None:
    """:param is_ours: of an algorithm's name"""
    import rl_zoo3.exp_manager
    import rl_zoo3.utils

    preprocess, create_envs = manager._preprocess_hyperparams, manager.create_envs
    create_test_env = rl_zoo3.utils.create_test_env

    @functools.wraps(preprocess)
    def take_setting(self: Any, hyperparams: dict[str, Any]) -> Any:
        self.vector_env = hyperparams.pop(SETTING, None)
        if self.vector_env and not is_ours(self.algo):
            raise ValueError(f"{SETTING} is for sb3_ext's algorithms. {self.algo} would learn from its reset steps.")
        return preprocess(self, hyperparams)

    @functools.wraps(create_envs)
    def create_vector_envs(self: Any, *arguments: Any, **options: Any) -> VecEnv:
        if not is_ours(self.algo):
            return create_envs(self, *arguments, **options)
        with _vectorised(rl_zoo3.exp_manager, self.env_name.gym_id, getattr(self, SETTING, None)):
            return create_envs(self, *arguments, **options)

    @functools.wraps(create_test_env)
    def create_vector_test_env(*arguments: Any, **options: Any) -> VecEnv:
        given = inspect.signature(create_test_env).bind(*arguments, **options).arguments
        setting = (given.get("hyperparams") or {}).get(SETTING)
        if isinstance(setting, dict):  # Outside Atari, `enjoy` scores an episode by the rewards and ends that it sees.
            setting = setting | dict.fromkeys(ADAPTER_OPTIONS, False)
        with _vectorised(rl_zoo3.utils, given["env_id"], setting):
            return create_test_env(*arguments, **options)

    manager._preprocess_hyperparams, manager.create_envs = take_setting, create_vector_envs
    rl_zoo3.create_test_env = rl_zoo3.utils.create_test_env = create_vector_test_env


def _vectorised(module: Any, env_id: str, setting: Any) -> AbstractContextManager[None]:
    """An id that is registered only as a vector env needs no setting."""
    if not isinstance(setting, bool | dict | None):
        raise ValueError(f"{SETTING} must be True, or a mapping of arguments for make_vec, not {setting!r}.")
    if setting in (None, False) and gymnasium.spec(env_id).entry_point is not None:
        return nullcontext()
    return replaced(module, make_vec_env=functools.partial(_make, env_id, setting if isinstance(setting, dict) else {}))


def _make(
    env_id: str,
    setting: dict[str, Any],
    _make_one: Any,
    n_envs: int,
    seed: int | None,
    env_kwargs: dict[str, Any] | None,
    monitor_dir: str | None,
    wrapper_class: Any,
    **_: Any,
) -> VecEnv:
    """In place of SB3's ``make_vec_env``."""
    arguments = setting | (env_kwargs or {})
    if wrapper_class is not None:
        arguments = {"vectorization_mode": "sync", "wrappers": [wrapper_class]} | arguments
    for_adapter = {name: arguments.pop(name, False) for name in ADAPTER_OPTIONS}
    monitor_file = None if monitor_dir is None else os.path.join(monitor_dir, "0")
    env = VectorEnvAdapter(_make_vec(env_id, n_envs, **arguments), monitor_file, **for_adapter)
    env.seed(seed)
    return env


def _make_vec(env_id: str, n_envs: int, **arguments: Any) -> VectorEnv:
    spec = gymnasium.spec(env_id)
    if arguments.get("vectorization_mode") == "vector_entry_point" and spec.vector_entry_point is None:
        raise ValueError(
            f"These settings use an env's own vector env, and {env_id} has none. "
            "For an Atari game, use an id such as ALE/Pong-v5."
        )
    is_ales_own = spec.vector_entry_point == atari.VECTOR_ENTRY_POINT
    is_ales_own &= arguments.get("vectorization_mode") in (None, "vector_entry_point")
    render_mode = arguments.pop("render_mode", None) if is_ales_own else None
    make = functools.partial(gymnasium.make_vec, env_id, n_envs, **arguments)
    if render_mode is None:
        return make()
    return atari.with_screen(make, render_mode, (spec.kwargs | arguments)["frameskip"])
