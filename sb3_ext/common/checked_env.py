"""Steps an environment, and stops before a NaN or an infinity gets any further."""

import math
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_ext.engine import NonFiniteError

StepResult = tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]
# Up to here, Python adds numbers faster than NumPy gets started.
FEW_ELEMENTS = 32


class CheckedEnv:
    """With ``VecNormalize``, this stands in for the env beneath it during each step.

    There it sees a bad value before the running statistics do, and an episode's last observation before it is clipped.
    """

    def __init__(self, env: VecEnv) -> None:
        self.env, self.normalizer = env, unwrap_vec_normalize(env)
        self._source = env if self.normalizer is None else self.normalizer.venv
        self._timestep = 0
        # By env index, for the episodes that the latest step ended.
        self.raw_terminal_observations: dict[int, Any] = {}

    def step(self, actions: np.ndarray, timestep: int) -> StepResult:
        self._timestep = timestep
        if actions.dtype.kind == "f":
            require_finite("action (from a diverged policy, or from action_noise)", actions, timestep)
        if self.normalizer is None:
            return self._checked(self.env.step(actions))
        self.normalizer.venv = self  # type: ignore[assignment]
        try:
            return self.env.step(actions)
        finally:
            self.normalizer.venv = self._source

    def step_wait(self) -> StepResult:
        return self._checked(self._source.step_wait())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._source, name)

    def _checked(self, result: StepResult) -> StepResult:
        observations, rewards, dones, infos = result
        self.raw_terminal_observations = {}
        if True in dones.tolist():
            for index in np.flatnonzero(dones).tolist():
                if (terminal := infos[index].get("terminal_observation")) is not None:
                    require_finite("last observation", terminal, self._timestep, index)
                    self.raw_terminal_observations[index] = terminal
        if not surely_finite(rewards, observations):
            require_finite("reward", rewards, self._timestep)
            require_finite("observation", observations, self._timestep)
        return result


def surely_finite(rewards: np.ndarray, observations: Any) -> bool:
    """A quick yes for the few numbers of a small task, where a step is too short to afford more."""
    few = type(observations) is np.ndarray and observations.size <= FEW_ELEMENTS
    return few and math.isfinite(sum(observations.ravel().tolist(), sum(rewards.tolist())))


def require_finite(what: str, values: Any, timestep: int, env_index: int | None = None) -> None:
    """:param values: an array or a dict of them, with one row per env unless ``env_index`` is given"""
    if isinstance(values, dict):
        for key, part in values.items():
            require_finite(f"{what}[{key!r}]", part, timestep, env_index)
        return
    array = np.asarray(values)
    if array.dtype.kind != "f":
        return
    # A dot product is the quickest way to meet every element. If it merely overflows, the search finds nothing.
    if math.isfinite(np.vdot(array, array)) or np.isfinite(array).all():
        return
    position = tuple(np.argwhere(~np.isfinite(array))[0])
    raise NonFiniteError(
        f"The {what} of env {position[0] if env_index is None else env_index} at step {timestep} contains "
        f"{array[position]}. Training stopped before it was stored or learned from."
    )


def with_terminal_observations(observations: Any, terminals: dict[int, Any]) -> Any:
    """Each env's true next observation: where an episode ended, its last one in place of the reset."""
    if not terminals:
        return observations
    if isinstance(observations, dict):
        return {
            key: with_terminal_observations(part, {index: terminal[key] for index, terminal in terminals.items()})
            for key, part in observations.items()
        }
    observations = observations.copy()
    for index, terminal in terminals.items():
        observations[index] = terminal
    return observations


def seen_terminal_observations(checked: CheckedEnv, infos: list[dict[str, Any]]) -> dict[int, Any]:
    """The last observations of the episodes that just ended, as the agent sees them."""
    return {index: infos[index]["terminal_observation"] for index in checked.raw_terminal_observations}
