"""Where an env says which actions are legal, and what counts as a mask.

A mask has a flag for each choice of each action dimension, side by side, as in sb3-contrib's ``MaskablePPO``.
"""

import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from sb3_ext.base.spaces import choice_sizes
from sb3_ext.envs.vector import VectorEnvAdapter
from sb3_ext.infos import LAST_OBSERVATION, TRUNCATED
from sb3_ext.scoped import replaced

METHOD, KEY = "action_masks", "action_mask"
SOURCES = {"method": f"the env's {METHOD}()", "observation": f"observation[{KEY!r}]", "info": f"info[{KEY!r}]"}
MISSING = (
    "This model learned with action masks, and may choose an illegal action without one. Pass action_masks=, as in "
    "model.predict(obs, action_masks=env.unwrapped.action_masks()). To evaluate it, use MaskableEvalCallback or "
    "evaluate_policy from sb3_contrib.common.maskable. To do without masks, build or load it with use_masking=False."
)


def find_source(env: VecEnv, use_masking: bool | str) -> str | None:
    """Which of ``SOURCES`` gives the masks. An ``info`` exists only once the env runs, so it is the last resort."""
    if use_masking is False or (use_masking == "auto" and isinstance(env.action_space, spaces.Box)):
        return None
    if _has_method(env):
        return "method"
    if isinstance(env.observation_space, spaces.Dict) and KEY in env.observation_space.spaces:
        return "observation"
    if use_masking is True:
        return "info"
    if near_miss := _near_miss(env):
        warnings.warn(
            f"The env has {near_miss}, which is not used as an action mask. That must be a method {METHOD}(), or the "
            f"key {KEY!r} of a Dict observation. To do without one, pass use_masking=False.",
            stacklevel=2,
        )
    return None


def _near_miss(env: VecEnv) -> str | None:
    if METHOD in getattr(env.observation_space, "spaces", ()):
        return f"the observation key {METHOD!r}"
    with suppress(AttributeError, NotImplementedError):
        return next((f"the attribute {name!r}" for name in (METHOD, KEY) if env.has_attr(name)), None)
    return None


def _has_method(env: VecEnv) -> bool:
    if isinstance(env.unwrapped, SubprocVecEnv | VectorEnvAdapter):  # Fetching the method would pickle the whole env.
        return env.has_attr(METHOD)
    with suppress(AttributeError, NotImplementedError):
        return any(map(callable, env.get_attr(METHOD) or ()))
    return False


class MaskFormat:
    """The masks of one action space."""

    def __init__(self, space: spaces.Space) -> None:
        if isinstance(space, spaces.Box):
            raise ValueError("Action masks need Discrete, MultiDiscrete or MultiBinary actions, not a Box.")
        sizes = choice_sizes(space)
        self.width = sum(sizes)
        self.starts = np.cumsum([0, *sizes[:-1]])

    def clean(self, values: Any, rows: int, what: str) -> np.ndarray:
        """A copy of ``values`` as ``[rows, width]`` booleans."""
        try:
            array = np.array(values)
        except ValueError:  # One array for each dimension, as Gymnasium's ``sample`` takes them.
            array = np.concatenate([np.hstack(row) for row in values])
        if array.size != rows * self.width or (rows > 1 and len(array) not in (1, rows)):
            expected = f"{self.width} flags" if rows == 1 else f"{rows} rows of {self.width} flags"
            raise ValueError(f"{what} must hold {expected}, one for each choice, but has the shape {array.shape}.")
        flags = array.astype(bool, copy=False)
        if flags is not array and not np.array_equal(flags, array):
            raise ValueError(
                f"{what} must hold only 0 and 1, or False and True, not {array[flags != array].flat[0]}."
                + (" Leave it out of VecNormalize's norm_obs_keys." if array.dtype.kind == "f" else "")
            )
        return flags.reshape(rows, self.width)

    def has_a_choice(self, masks: np.ndarray) -> Any:
        """For each row, whether every dimension has a legal choice."""
        return np.logical_or.reduceat(masks, self.starts, axis=1).all(1)

    def for_acting(self, values: Any, rows: int, what: str) -> np.ndarray:
        masks = self.clean(values, rows, what)
        if False in (playable := self.has_a_choice(masks).tolist()):
            raise ValueError(
                f"{what} allows no action{f' in row {playable.index(False)}' if rows > 1 else ''}. A state with no "
                "legal action must end the episode. Otherwise give the env an action that is always legal."
            )
        return masks

    def for_backups(self, masks: np.ndarray, terminated: np.ndarray) -> np.ndarray:
        """Next states' masks as they are stored: all true after a termination, and all false where none is known."""
        return (masks & self.has_a_choice(masks)[:, None]) | terminated[:, None]


class MaskReader:
    """Reads the masks of a ``VecEnv`` from one of ``SOURCES``."""

    def __init__(self, env: VecEnv, source: str) -> None:
        self.env, self.source = env, source
        self._format = MaskFormat(env.action_space)
        self._last_masks: dict[int, Any] = {}

    def current(self, observations: Any, dones: np.ndarray | None = None, infos: Any = None) -> np.ndarray:
        """For the observations that the latest step returned, or without ``dones`` the latest reset."""
        if self.source == "method":
            values = self.env.env_method(METHOD)
        elif self.source == "observation":
            values = observations[KEY]
        else:
            first_infos = self.env.unwrapped.reset_infos
            ended = [True] * self.env.num_envs if dones is None else dones
            values = [_of_info(first_infos[env] if done else infos[env]) for env, done in enumerate(ended)]
        what = f"The mask from {SOURCES[self.source]}"
        if isinstance(adapter := self.env.unwrapped, VectorEnvAdapter):  # An episode's last state needs no action.
            values = self._format.clean(values, self.env.num_envs, what) | adapter.awaits_reset[:, None]
        return self._format.for_acting(values, self.env.num_envs, what)

    def following(self, current: np.ndarray, dones: np.ndarray, infos: Any) -> np.ndarray:
        """For the states that the latest step led to, in the form of ``MaskFormat.for_backups``."""
        if True not in dones.tolist():
            return current
        masks, terminated = current.copy(), dones.copy()
        for env in dones.nonzero()[0].tolist():
            if infos[env].get(TRUNCATED):
                terminated[env] = False
                last = self._last_mask(env, infos[env])
                masks[env] = False if last is None else self._format.clean(last, 1, "An episode's last mask")
        return self._format.for_backups(masks, terminated)

    def watching_resets(self) -> ExitStack:
        """A context for a step. A ``DummyVecEnv`` resets within it, and an episode's last mask is read just before."""
        self._last_masks = {}
        stack, inner = ExitStack(), self.env.unwrapped
        if self.source != "observation" and isinstance(inner, DummyVecEnv):
            for index, env in enumerate(inner.envs):
                stack.enter_context(replaced(env, reset=partial(self._read_then_reset, inner, index, env.reset)))
        return stack

    def _read_then_reset(self, inner: DummyVecEnv, index: int, reset: Callable[..., Any], **options: Any) -> Any:
        info = inner.buf_infos[index]
        if info.get(TRUNCATED):
            with suppress(Exception):  # An env need not answer once its episode is over.
                mask = info[KEY] if self.source == "info" else inner.env_method(METHOD, indices=index)
                self._last_masks[index] = np.array(mask)
        return reset(**options)

    def _last_mask(self, env: int, info: dict[str, Any]) -> Any:
        if self.source == "method" or env in self._last_masks:
            return self._last_masks.get(env)
        return (info if self.source == "info" else info.get(LAST_OBSERVATION, {})).get(KEY)


def _of_info(info: dict[str, Any]) -> Any:
    if KEY not in info:
        raise ValueError(
            f"use_masking=True, but the env gives no mask. It needs an {METHOD}() method, an {KEY!r} key in a Dict "
            f"observation, or info[{KEY!r}] from both reset and step."
        )
    return info[KEY]


class _CarrierArray(np.ndarray):
    read_masks: Callable[[str], np.ndarray]


class _CarrierDict(dict[str, Any]):
    read_masks: Callable[[str], np.ndarray]


class _CarrierTuple(tuple[Any, ...]):
    read_masks: Callable[[str], np.ndarray]


def with_masks(observations: Any, read_masks: Callable[[str], np.ndarray]) -> Any:
    """``observations`` that bring their masks along, through code that passes only them to ``predict``."""
    carrier: Any
    if isinstance(observations, np.ndarray):
        carrier = observations.view(_CarrierArray)
    else:
        carrier = (_CarrierDict if isinstance(observations, dict) else _CarrierTuple)(observations)
    carrier.read_masks = read_masks
    return carrier


def masks_to_act_on(observation: Any, given: Any, rows: int, source: str | None, space: spaces.Space) -> Any:
    """For a user's ``observation`` and ``action_masks``, and a model that learned with masks from ``source``."""
    if given is not None:
        return MaskFormat(space).for_acting(given, rows, "action_masks")
    if source != "observation" and hasattr(observation, "read_masks"):
        return observation.read_masks(source)
    if isinstance(observation, dict) and KEY in observation:
        return MaskFormat(space).for_acting(observation[KEY], rows, SOURCES["observation"])
    raise ValueError(MISSING)
