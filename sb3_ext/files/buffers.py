"""Replay buffers in files, as plain data."""

import os
import pickle
import warnings
import zipfile
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.save_util import load_from_pkl

from sb3_ext.arrays import map_arrays, select
from sb3_ext.files import archive
from sb3_ext.files.archive import File
from sb3_ext.files.plain_data import plain_entries
from sb3_ext.infos import TRUNCATED
from sb3_ext.replay import CompactReplayBuffer

MEMBER = "replay"
# Attributes of SB3's buffers that come from the model's settings, not from the file.
SETTINGS = {"observation_space", "action_space", "obs_shape", "device", "env", "gamma", "n_steps"}
SETTINGS |= {"n_sampled_goal", "her_ratio", "goal_selection_strategy", "copy_info_dict"}


def write_buffer(file: zipfile.ZipFile, buffer: ReplayBuffer, only_plain: bool = False) -> None:
    """:param only_plain: leave out what only a trusted load could read"""
    if isinstance(buffer, CompactReplayBuffer):
        state = buffer.state_dict()
    else:
        state = {name: map_arrays(partial(_filled_rows, buffer), value) for name, value in _contents(buffer).items()}
        if only_plain and (left_out := state.keys() - plain_entries(state).keys()):
            warnings.warn(
                f"The file leaves out {sorted(left_out)} of the replay buffer, which is not plain data.",
                stacklevel=2,
            )
            state = {name: value for name, value in state.items() if name not in left_out}
    archive.write_entries(file, MEMBER, {"_layout": _layout(buffer), **state})


def read_buffer(file: zipfile.ZipFile, buffer: ReplayBuffer, trusted: bool) -> None:
    """Replace the contents of ``buffer``, which keeps its own γ, n and priority settings."""
    state = archive.read_entries(file, MEMBER, trusted)
    _require_same_layout(state.pop("_layout"), _layout(buffer))
    if isinstance(buffer, CompactReplayBuffer):
        buffer.load_state_dict(state)
    else:
        for name, value in state.items():
            setattr(buffer, name, _padded(value, getattr(buffer, name, None)))


def load_buffer(path: File, buffer: ReplayBuffer, trusted: bool) -> None:
    """Fill ``buffer`` from a file of ours, or from one that SB3 pickled."""
    if not _is_pickle(path):
        with archive.reading(path, ".pkl", "replay buffer") as file:
            read_buffer(file, buffer, trusted)
    elif trusted:
        _take_over(load_from_pkl(archive.locate(path, ".pkl")), buffer)
    else:
        raise ValueError(f"{path} is a pickle, and loading it runs code. Pass trusted=True if you trust its source.")


def _is_pickle(file: File) -> bool:
    source = archive.locate(file, ".pkl")
    with source.open("rb") if isinstance(source, Path) else nullcontext(source) as stream:
        first = stream.read(1)
        stream.seek(-len(first), os.SEEK_CUR)
    return first == pickle.PROTO


def _take_over(saved: ReplayBuffer, buffer: ReplayBuffer) -> None:
    if not isinstance(buffer, CompactReplayBuffer):
        _require_same_layout(_layout(saved), _layout(buffer))
        vars(buffer).update(_contents(saved))
        return
    _require_same_layout(
        _layout(saved), {"optimize_memory_usage": False} | _layout(buffer) | {"class": type(saved).__name__}
    )
    buffer.require_room(saved.size())
    buffer.reset()
    for row in np.roll(np.arange(saved.size()), -saved.pos):
        observations = select(saved.observations, row), select(saved.next_observations, row)
        infos = [{TRUNCATED: timeout} for timeout in saved.timeouts[row]]
        buffer.add(*observations, saved.actions[row], saved.rewards[row], saved.dones[row], infos)
    buffer.cut()


def _layout(buffer: ReplayBuffer) -> dict[str, Any]:
    """What two buffers must share for one to take the other's contents."""
    layout = {name: getattr(buffer, name) for name in ("n_envs", "observation_space", "action_space")}
    if isinstance(buffer, CompactReplayBuffer):
        return layout | {"class": CompactReplayBuffer.__name__}
    sizes = {"buffer_size": buffer.buffer_size * buffer.n_envs, "optimize_memory_usage": buffer.optimize_memory_usage}
    return layout | {"class": type(buffer).__name__} | sizes


def _require_same_layout(saved: dict[str, Any], current: dict[str, Any]) -> None:
    for name, value in current.items():
        if saved.get(name) != value:
            raise ValueError(f"The saved replay buffer's {name} is {saved.get(name)}, but this model's is {value}.")


def _contents(buffer: ReplayBuffer) -> dict[str, Any]:
    return {name: value for name, value in vars(buffer).items() if name not in SETTINGS}


def _filled_rows(buffer: ReplayBuffer, value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.shape[:2] == (buffer.buffer_size, buffer.n_envs):
        return value[: buffer.size() + buffer.optimize_memory_usage]
    return value


def _padded(saved: Any, current: Any) -> Any:
    """``saved`` at the full length of ``current``."""
    if isinstance(saved, dict) and isinstance(current, dict):
        return {key: _padded(part, current.get(key)) for key, part in saved.items()}
    if isinstance(saved, np.ndarray) and isinstance(current, np.ndarray) and saved.shape < current.shape:
        padded = current.copy() if current.dtype == object else np.zeros(current.shape, current.dtype)
        padded[: len(saved)] = saved
        return padded
    return saved
