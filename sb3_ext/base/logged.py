"""Checks logged transitions against the env's spaces, and puts them into a replay buffer."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.her import HerReplayBuffer

from sb3_ext.arrays import select
from sb3_ext.base import memory
from sb3_ext.base.batches import require_mask_storage
from sb3_ext.base.masks import KEY, MaskFormat
from sb3_ext.base.spaces import agent_space, as_agent_sees, as_stored_choices
from sb3_ext.infos import TRUNCATED
from sb3_ext.replay import CompactReplayBuffer

FLAG = spaces.Box(0, 1, (), np.int8)
REWARD = spaces.Box(-np.inf, np.inf, (), np.float32)
# A number that went through a text file may lie beyond its bound by this share of it.
ROUNDING = 1e-6


class Log(NamedTuple):
    """As a replay buffer stores them."""

    observations: Any
    next_observations: Any
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    masks: np.ndarray | None
    next_masks: np.ndarray | None


def choose_masks(model: Any, obs: Any, next_obs: Any, masks: Any, next_masks: Any) -> tuple[Any, Any] | None:
    """The masks that ``model`` is to store with a log, if any."""
    if (masks is None) != (next_masks is None):
        raise ValueError("Pass both action_masks and next_action_masks, or neither.")
    if masks is not None:
        return None if model.use_masking is False else (masks, next_masks)
    if model._mask_source == "observation":
        return _entry(obs, KEY, "obs"), _entry(next_obs, KEY, "next_obs")
    if model._mask_source is not None:
        raise ValueError(
            "The env has action masks, so the log needs action_masks and next_action_masks. To do without them, pass "
            "use_masking=False to the model."
        )
    return None


def checked_log(
    observation_space: spaces.Space,
    action_space: spaces.Space,
    obs: Any,
    actions: Any,
    rewards: Any,
    next_obs: Any,
    terminated: Any,
    truncated: Any,
    masks: tuple[Any, Any] | None,
) -> Log:
    rewards = _column("rewards", rewards, REWARD, None)
    rows = len(rewards)
    observations = _observations("obs", obs, observation_space, rows)
    next_observations = _observations("next_obs", next_obs, observation_space, rows)
    actions = _stored_actions(_column("actions", actions, action_space, rows), action_space)
    terminated = _column("terminated", terminated, FLAG, rows).astype(bool)
    truncated = _column("truncated", truncated, FLAG, rows).astype(bool) & ~terminated
    log = Log(observations, next_observations, actions, rewards, terminated, truncated, None, None)
    return log if masks is None else _with_masks(log, MaskFormat(action_space), *masks)


def store(log: Log, buffer: ReplayBuffer, may_overwrite: bool) -> None:
    """Each env's column of the buffer takes a stretch of the log. The last is filled up from the log's start.

    :param may_overwrite: whether the oldest rows may make way, as they do in ``learn``
    """
    rows, n_envs = len(log.rewards), buffer.n_envs
    length = -(-rows // n_envs)
    if isinstance(buffer, HerReplayBuffer):
        raise ValueError("add_transitions cannot fill a HerReplayBuffer, which needs each step's info.")
    kept = 0 if may_overwrite else buffer.size()
    if kept + length > buffer.buffer_size:
        raise ValueError(
            f"The logs come to {kept * n_envs + rows:,} rows, but buffer_size is {buffer.buffer_size * n_envs:,}. "
            "Pass a larger one to the model."
        )
    if log.masks is not None:
        require_mask_storage(buffer)
    by_step = (np.arange(length * n_envs) % rows).reshape(n_envs, length).T
    middle = by_step[length // 2]
    memory.require_room(buffer, rows, select(log.observations, middle), select(log.next_observations, middle))
    dones = log.terminated | log.truncated
    infos: Any = np.array([{}, {TRUNCATED: True}])[log.truncated.astype(np.intp)]
    _cut(buffer)
    for at in by_step:
        observations = select(log.observations, at), select(log.next_observations, at)
        masks = () if log.masks is None else ((log.masks[at], select(log.next_masks, at)),)
        buffer.add(*observations, log.actions[at], log.rewards[at], dones[at], infos[at], *masks)
    _cut(buffer)


def _cut(buffer: ReplayBuffer) -> None:
    if isinstance(buffer, CompactReplayBuffer):
        buffer.cut()
    elif buffer.optimize_memory_usage or getattr(buffer, "n_steps", 1) > 1:
        raise ValueError(
            f"This {type(buffer).__name__} would join rows that do not follow each other. Use the default."
        )


def _observations(name: str, values: Any, space: spaces.Space, rows: int) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _observations(f"{name}[{key!r}]", _entry(values, key, name), space[key], rows) for key in space}
    if isinstance(space, spaces.Tuple):
        columns = values if isinstance(values, tuple) else list(zip(*values, strict=True))
        if len(columns) != len(space):
            raise ValueError(f"{name} has {len(columns)} parts, but the observation space has {len(space)}.")
        parts = [_column(f"{name}[{at}]", column, space[at], rows) for at, column in enumerate(columns)]
        return as_agent_sees(space, parts)
    if is_image_space(space) and np.shape(next(iter(values), ())) != space.shape:  # SB3 has put the channels first.
        channels, height, width = space.shape  # type: ignore[misc]
        return np.moveaxis(_column(name, values, spaces.Box(0, 255, (height, width, channels), np.uint8), rows), -1, 1)
    return _column(name, values, space, rows).reshape(rows, *agent_space(space).shape)  # type: ignore[misc]


def _entry(values: Any, key: str, name: str) -> Any:
    """One key's column, from a dict of columns, a table, or a list of dicts."""
    if isinstance(values, Mapping) or hasattr(values, "columns"):
        if key not in values:
            raise ValueError(f"{name} lacks the key {key!r} of the observation space.")
        return values[key]
    values = list(values)
    _refuse(name, [not (isinstance(row, Mapping) and key in row) for row in values], f"lacks the key {key!r}")
    return [row[key] for row in values]


def _column(name: str, values: Any, space: Any, rows: int | None) -> np.ndarray:
    """``values`` as ``[rows, *space.shape]``, in the space's type."""
    array = _numbers(name, values, space.shape)
    if rows is not None and len(array) != rows:
        raise ValueError(f"{name} has {len(array):,} rows, but rewards has {rows:,}.")
    if not _fits(array.shape[1:], space.shape):
        raise ValueError(f"Row 0 of {name} has the shape {array.shape[1:]}, not {space.shape}. Nothing was added.")
    array = array.reshape(len(array), *space.shape)
    low, high = _bounds(space)
    is_float = space.dtype.kind == "f"
    with np.errstate(over="ignore", invalid="ignore"):
        typed = array.astype(space.dtype, copy=False)
        slack = ROUNDING * is_float
        outside = (array < low - slack * np.abs(low)) | (array > high + slack * np.abs(high))
    _refuse(name, ~np.isfinite(typed if is_float else array), "holds NaN or an infinity", array)
    _refuse(name, outside, "is neither 0 nor 1" if space is FLAG else f"lies outside {space}", array)
    if not is_float:
        _refuse(name, typed != array, "is not a whole number", array)
    return typed


def _numbers(name: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError:  # Rows of different lengths.
        array = np.fromiter(values, object)
    if array.ndim == 0 or not len(array):
        raise ValueError(f"{name} must have a row for each step, and at least one.")
    if array.dtype.kind in "biuf":
        return array
    numbers = np.empty((len(array), *shape))
    for position, row in enumerate(array):
        try:
            converted = np.asarray(row, float)
        except (TypeError, ValueError):
            raise ValueError(f"Row {position} of {name} is not made of numbers: {row!r}. Nothing was added.") from None
        if not _fits(converted.shape, shape):
            raise ValueError(
                f"Row {position} of {name} has the shape {converted.shape}, not {shape}. Nothing was added."
            )
        numbers[position] = converted.reshape(shape)
    return numbers


def _fits(shape: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    return [length for length in shape if length != 1] == [length for length in wanted if length != 1]


def _bounds(space: Any) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(space, spaces.Box):
        return space.low.astype(float), space.high.astype(float)
    start = np.asarray(getattr(space, "start", 0), float)
    sizes = 2 if isinstance(space, spaces.MultiBinary) else getattr(space, "nvec", None)
    return start, start + (space.n if sizes is None else sizes) - 1


def _stored_actions(actions: np.ndarray, space: spaces.Space) -> np.ndarray:
    if not isinstance(space, spaces.Box):
        return as_stored_choices(actions, space)
    low, high = _bounds(space)
    return (2 * (actions - low) / (high - low) - 1).clip(-1, 1).reshape(len(actions), -1).astype(np.float32)


def _with_masks(log: Log, format: MaskFormat, masks: Any, next_masks: Any) -> Log:
    rows, flags = len(log.rewards), spaces.MultiBinary(format.width)
    masks = _column("action_masks", masks, flags, rows).astype(bool)
    next_masks = _column("next_action_masks", next_masks, flags, rows).astype(bool)
    is_legal = np.take_along_axis(masks, log.actions + format.starts, 1)
    _refuse("actions", ~is_legal, "is illegal under its row of action_masks")
    is_stuck = ~(format.has_a_choice(next_masks) | log.terminated | log.truncated)
    _refuse("next_action_masks", is_stuck, "allows no action, although the episode goes on")
    return log._replace(masks=masks, next_masks=format.for_backups(next_masks, log.terminated))


def _refuse(name: str, is_wrong: Any, fault: str, values: np.ndarray | None = None) -> None:
    rows = np.unique(np.nonzero(is_wrong)[0])
    if len(rows):
        shown = "" if values is None else f": {np.array2string(np.asarray(values[rows[0]]), threshold=12)}"
        others = f" The same goes for {len(rows) - 1:,} later rows." if len(rows) > 1 else ""
        raise ValueError(f"Row {rows[0]} of {name} {fault}{shown}.{others} Nothing was added.")
