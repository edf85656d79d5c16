"""Policies that do not train: ``random``, and a user's function from an observation to an action."""

from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext.arrays import map_nested
from sb3_ext.base.masks import MaskFormat, find_source
from sb3_ext.base.spaces import as_env_choices


class RandomRule:
    """Uniform over the action space, or over the legal actions where the env has masks."""

    def __init__(self, env: VecEnv, seed: int) -> None:
        self._env, self._source = env, find_source(env, "auto")
        self._rng = np.random.default_rng(seed)
        env.action_space.seed(seed)

    def predict(self, observations: Any, **_: Any) -> tuple[np.ndarray, None]:
        space = self._env.action_space
        if self._source is None:
            return np.array([space.sample() for _ in range(self._env.num_envs)]), None
        masks = observations.read_masks(self._source)
        draws = np.split(np.where(masks, self._rng.random(masks.shape), -1), MaskFormat(space).starts[1:], axis=1)
        return as_env_choices(np.stack([part.argmax(1) for part in draws], 1), space), None


class FunctionRule:
    def __init__(self, env: VecEnv, function: Callable[[Any], Any]) -> None:
        self._env, self._function = env, function

    def predict(self, observations: Any, **_: Any) -> tuple[np.ndarray, None]:
        return np.array([self._act(_row(observations, env)) for env in range(self._env.num_envs)]), None

    def _act(self, observation: Any) -> np.ndarray:
        space, given = self._env.action_space, self._function(observation)
        action = np.asarray(given)
        if action.dtype.kind in "biuf" and action.size == np.prod(space.shape or ()):
            typed = action.astype(space.dtype).reshape(space.shape or ())
            if space.contains(typed) and (typed.dtype.kind == "f" or np.array_equal(typed.ravel(), action.ravel())):
                return typed
        raise ValueError(f"the rule returned {given!r}, which is not in the action space {space}")


def rule_for(function: Callable[[Any], Any] | None, env: VecEnv, seed: int) -> Any:
    return RandomRule(env, seed) if function is None else FunctionRule(env, function)


def _row(observations: Any, env: int) -> Any:
    return map_nested(lambda batch: np.asarray(batch)[env], observations)
