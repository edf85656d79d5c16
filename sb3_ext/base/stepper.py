"""The boundary with the env. Nothing that an env returns is taken on trust."""

import math
import operator
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_ext.arrays import with_rows
from sb3_ext.base.spaces import agent_space, as_agent_sees, as_env_actions
from sb3_ext.engine import NonFiniteError
from sb3_ext.scoped import replaced

StepResult = tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]
# Up to here, Python adds numbers faster than NumPy gets started.
FEW_ELEMENTS = 32


class EnvStepper:
    """Steps a ``VecEnv``. Results are finite arrays of the declared shape and type, which the env cannot change.

    With ``VecNormalize`` they are also checked beneath it, before its running statistics see them.
    """

    def __init__(self, env: VecEnv) -> None:
        self.env = env
        self.normalizer = unwrap_vec_normalize(env)
        self._action_space = env.action_space
        # Normalised observations are floats, whatever the space says.
        self._checker = _Checker(env, keeps_type=self.normalizer is not None)
        self._beneath = None if self.normalizer is None else _Checker(self.normalizer.venv)
        self._marks: list[Any] | None = None

    def step(self, actions: np.ndarray, timestep: int) -> StepResult:
        """:param timestep: the count after this step, for error messages"""
        if actions.dtype.kind == "f" and not _is_finite(actions):
            _refuse_non_finite("action (from a diverged policy, or from action_noise)", actions, timestep)
        if actions.dtype != self._action_space.dtype and isinstance(self._action_space, spaces.Box):
            actions = as_env_actions(actions, self._action_space, scaled=False)
        self._checker.timestep = timestep
        if self._beneath is None:
            return self._checker.checked(self.env.step(actions))
        self._beneath.timestep = timestep
        with replaced(self.normalizer, venv=self._beneath):
            return self._checker.checked(self.env.step(actions))

    def reset(self, timestep: int) -> tuple[Any, Any]:
        """The first observations, as the agent sees them and as a replay buffer stores them."""
        self._checker.timestep = timestep
        if self._beneath is None:
            observations = self._checker.reset()
            return observations, observations
        self._beneath.timestep = timestep
        with replaced(self.normalizer, venv=self._beneath):
            observations = self._checker.reset()
        return observations, self._beneath.observations if self.stores_raw_observations else observations

    def seed(self, seed: int) -> None:
        self.env.seed(seed)

    @property
    def stores_raw_observations(self) -> bool:
        return stores_raw_observations(self.env, self.normalizer)

    def for_replay(self, observations: Any, rewards: np.ndarray, dones: np.ndarray, infos: Any) -> tuple[Any, Any, Any]:
        """The latest step as a replay buffer stores it, without normalisation.

        :return: the observations, the same with each ended episode's last one in place of the reset, and the rewards
        """
        if self._beneath is not None:
            rewards = self._beneath.rewards
            if self.stores_raw_observations:
                raw = self._beneath.observations
                return raw, with_rows(raw, self._beneath.last_observations), rewards
        if True not in dones.tolist():
            return observations, observations, rewards
        return observations, with_rows(observations, last_observations(dones, infos)), rewards

    def take(self) -> bool:
        """Start to use the env. Returns whether its episodes may have moved on since ``release``."""
        marks, current = self._marks, self._current_marks()
        self._marks = [object()]  # Matches no env, and stays if an exception keeps it from being released.
        return marks is not None and (len(marks) != len(current) or any(map(operator.is_not, marks, current)))

    def release(self) -> None:
        self._marks = self._current_marks()

    def _current_marks(self) -> list[Any]:
        """Objects that a ``VecEnv`` replaces when it resets or steps."""
        innermost = vars(self.env.unwrapped)
        return [*innermost.get("reset_infos", ()), *innermost.get("buf_infos", ())]


def stores_raw_observations(env: VecEnv | None, normalizer: Any) -> bool:
    """Raw observations are normalised anew at each draw, unless a later wrapper stacks or reshapes them."""
    if env is None or normalizer is None or not normalizer.norm_obs:
        return False
    return normalizer is env or normalizer.observation_space == env.observation_space


def last_observations(dones: np.ndarray, infos: list[dict[str, Any]]) -> dict[int, Any]:
    """By env index, for the episodes that have just ended."""
    found = {index: infos[index].get("terminal_observation") for index in np.flatnonzero(dones).tolist()}
    return {index: observation for index, observation in found.items() if observation is not None}


class _Checker:
    """Checks what ``env`` returns, and keeps the latest of it. It can stand in for ``env`` beneath a wrapper."""

    def __init__(self, env: VecEnv, keeps_type: bool = False) -> None:
        self._env, self._keeps_type = env, keeps_type
        self._space = agent_space(env.observation_space)
        self._adapts = self._space is not env.observation_space
        self._rows = (env.num_envs,)
        self.timestep = 0

    def reset(self) -> Any:
        self.observations = self._observations("observation", self._env.reset())
        return self.observations

    def step_wait(self) -> StepResult:
        return self.checked(self._env.step_wait())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._env, name)

    def checked(self, result: Any) -> StepResult:
        observations, rewards, dones, infos = result
        self.rewards = self._array("reward", rewards, np.float32, self._rows)
        dones = self._array("done flag", dones, np.bool_, self._rows)
        infos = list(infos)
        self.last_observations = last_observations(dones, infos) if True in dones.tolist() else {}
        for index, raw in self.last_observations.items():
            self.last_observations[index] = last = self._observations("last observation", raw, index)
            truncated = bool(infos[index].get("TimeLimit.truncated"))
            infos[index] = infos[index] | {"terminal_observation": last, "TimeLimit.truncated": truncated}
        self.observations = self._observations("observation", observations)
        return self.observations, self.rewards, dones, infos

    def _observations(self, what: str, values: Any, env: int | None = None) -> Any:
        """:param env: whose single observation this is; None for a row per env"""
        if self._adapts:
            values = as_agent_sees(self._env.observation_space, values)
        if self._space.shape is not None:
            return self._part(what, values, self._space, env)
        return {key: self._part(f"{what}[{key!r}]", values[key], part, env) for key, part in self._space.items()}  # type: ignore[attr-defined]

    def _part(self, what: str, values: Any, space: Any, env: int | None) -> np.ndarray:
        shape = self._rows + space.shape if env is None else space.shape
        array = self._array(what, values, None if self._keeps_type else space.dtype, shape, env)
        if type(space) is not spaces.Box and isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            outside = (array < 0) | (array >= (space.n if isinstance(space, spaces.Discrete) else space.nvec))
            if np.count_nonzero(outside):
                raise ValueError(f"The {what} at step {self.timestep} holds {array[outside][0]}, not in {space}.")
        return array

    def _array(self, what: str, values: Any, dtype: Any, shape: tuple[int, ...], env: int | None = None) -> np.ndarray:
        given = np.asarray(values)
        array = np.array(given, dtype)
        if array.shape != shape:
            if array.squeeze().shape != tuple(length for length in shape if length != 1):
                raise ValueError(f"The {what} at step {self.timestep} has the shape {array.shape}, not {shape}.")
            array = array.reshape(shape)
        # A cast to integers would hide a NaN, and one from objects can make one.
        floats = array if array.dtype.kind == "f" else given
        if floats.dtype.kind == "f" and not _is_finite(floats):
            _refuse_non_finite(what, floats, self.timestep, env)
        return array


def _is_finite(array: np.ndarray) -> bool:
    # A sum or a dot product is the quickest way to meet every element, but it may merely overflow.
    total = sum(array.ravel().tolist()) if array.size <= FEW_ELEMENTS else np.vdot(array, array)
    return math.isfinite(total) or bool(np.isfinite(array).all())


def _refuse_non_finite(what: str, array: np.ndarray, timestep: int, env: int | None = None) -> None:
    position = tuple(np.argwhere(~np.isfinite(array))[0])
    raise NonFiniteError(
        f"The {what} of env {position[0] if env is None else env} at step {timestep} contains {array[position]}. "
        "Training stopped before it was stored or learned from."
    )
