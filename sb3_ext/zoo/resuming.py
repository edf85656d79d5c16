"""Makes several starts of one ``rl_zoo3 train`` command one run, in one log folder."""

import functools
import json
import os
from pathlib import Path
from typing import Any

import yaml

from sb3_ext.base.settings import argument_names
from sb3_ext.checkpoints.descriptions import Description, describe
from sb3_ext.checkpoints.earlier_defaults import earlier_defaults
from sb3_ext.checkpoints.identity import NOT_SETTINGS, DifferentRunError

NOTE = "zoo_folder.json"
OLD_SETTINGS = "zoo_settings.yml"


def support_resuming(manager: Any) -> None:
    read, learn = manager.read_hyperparameters, manager.learn

    @functools.wraps(read)
    def read_and_choose_folder(self: Any) -> Any:
        hyperparams, unprocessed = read(self)
        if hyperparams.get("checkpoint_dir"):
            _reuse_log_folder(self, hyperparams)
        return hyperparams, unprocessed

    @functools.wraps(learn)
    def learn_or_give_settings(self: Any, model: Any) -> None:
        try:
            learn(self, model)
        except DifferentRunError as error:
            if (found := earlier_defaults(model.checkpoint_dir, type(model), set())) is None:
                raise
            path = Path(model.checkpoint_dir, OLD_SETTINGS).expanduser()
            path.write_text(yaml.safe_dump({self.env_name.gym_id: _entry_of(found[1], type(model))}))
            raise DifferentRunError(
                f"{error} It began with a Zoo entry of 0.1.0. To continue it, pass -conf {path}"
            ) from None

    manager.read_hyperparameters, manager.learn = read_and_choose_folder, learn_or_give_settings


def _reuse_log_folder(manager: Any, hyperparams: dict[str, Any]) -> None:
    """Only for the same command, since the Zoo writes over the folder's settings before a start can be refused."""
    settings = {name: value for name, value in hyperparams.items() if name not in {*NOT_SETTINGS, "callback"}}
    where = manager.env_name.gym_id, os.path.abspath(manager.log_path)
    command = describe("", [where, manager.seed, manager.n_timesteps, manager.env_kwargs, settings])
    note = Path(hyperparams["checkpoint_dir"], NOTE).expanduser()
    if not (note.exists() and any(note.parent.glob("*.zip"))):  # Until then, no run has begun.
        note.parent.mkdir(parents=True, exist_ok=True)
        written = note.with_name(f".{NOTE}")
        written.write_text(json.dumps({"command": command, "name": os.path.basename(manager.save_path)}))
        written.replace(note)
    first = json.loads(note.read_text())
    if first["command"] == command:
        manager.save_path = os.path.join(manager.log_path, os.path.basename(first["name"]))
        manager.params_path = f"{manager.save_path}/{manager.env_name}"


def _entry_of(call: Description, algorithm: type) -> dict[str, Any]:
    """A Zoo entry that repeats ``call``. What it leaves out, such as a schedule, comes from the checkpoint."""
    values = {path: json.loads(text) for path, text in call.items() if text not in ("not set", "null")}
    entry = {name: values[name] for name in argument_names(algorithm) if name in values and name not in ("env", "seed")}
    entry |= {"policy": "auto", "n_timesteps": values["total_timesteps"], "n_envs": values["n_envs"]}
    if "train_freq.TrainFreq.0" in values:
        entry["train_freq"] = values["train_freq.TrainFreq.0"]
    if widths := [value for path, value in values.items() if path.startswith("policy_kwargs.net_arch.")]:
        entry["policy_kwargs"] = {"net_arch": widths}
    if "VecNormalize" in values["vec_env wrappers"]:
        entry["normalize"] = {
            name: values[f"vec_env wrappers.VecNormalize.{name}"] for name in ("norm_obs", "norm_reward")
        }
    if sigma := values.get("action_noise.NormalActionNoise.1"):
        entry |= {"noise_type": "normal", "noise_std": sigma[0]}
    return {name: value for name, value in entry.items() if not name.endswith("_class")}
