"""What SB3's own callbacks remember, so that a resumed run does not overwrite its best model with a worse one."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stable_baselines3.common import callbacks as sb3

REMEMBERED = {"n_calls", "n_episodes", "no_improvement_evals", "best_mean_reward", "last_best_mean_reward"}
REMEMBERED |= {"last_mean_reward", *(f"evaluations_{name}" for name in ("results", "timesteps", "length", "successes"))}
FINAL_STOPS = (sb3.StopTrainingOnRewardThreshold, sb3.StopTrainingOnMaxEpisodes, sb3.StopTrainingOnNoModelImprovement)


def each_callback(callback: Any) -> Iterator[sb3.BaseCallback]:
    """Those in a list or under an event, at any depth."""
    if isinstance(callback, list | sb3.CallbackList):
        for child in callback if isinstance(callback, list) else callback.callbacks:
            yield from each_callback(child)
    elif isinstance(callback, sb3.BaseCallback):
        yield callback
        yield from each_callback([getattr(callback, name, None) for name in ("callback", "callback_on_new_best")])


def _by_name(callback: Any) -> dict[str, sb3.BaseCallback]:
    named: dict[str, sb3.BaseCallback] = {}
    for found in each_callback(callback):
        kind = type(found).__name__
        named[f"{kind} {sum(name.startswith(f'{kind} ') for name in named)}"] = found
    return named


def stops_for_good(callback: Any) -> bool:
    """Whether an early stop means that the run has met its goal, rather than that it was paused."""
    return any(isinstance(found, FINAL_STOPS) for found in each_callback(callback))


def _files(callback: sb3.BaseCallback) -> dict[str, Path]:
    if not isinstance(callback, sb3.EvalCallback):
        return {}
    best = {"best_model.zip": Path(callback.best_model_save_path)} if callback.best_model_save_path else {}
    return best | ({"evaluations.npz": Path(callback.log_path).parent} if callback.log_path else {})


def state_of(callback: Any) -> dict[str, Any]:
    return {
        name: {
            "attributes": {key: value for key, value in vars(found).items() if key in REMEMBERED},
            "folders": {file: str(folder) for file, folder in _files(found).items()},
        }
        for name, found in _by_name(callback).items()
    }


def restore(callback: Any, state: dict[str, Any]) -> None:
    for name, found in _by_name(callback).items():
        if name not in state:
            continue
        vars(found).update({key: value for key, value in state[name]["attributes"].items() if key in REMEMBERED})
        # RL Zoo gives each start a new log folder.
        for file, folder in _files(found).items():
            earlier = Path(state[name]["folders"].get(file, folder), file)
            if earlier.exists() and not (folder / file).exists():
                folder.mkdir(parents=True, exist_ok=True)
                shutil.copy(earlier, folder)
