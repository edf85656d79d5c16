"""Builds a model from its file, in the order of SB3's ``load``."""

import zipfile
from contextlib import nullcontext
from typing import Any

import torch
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import check_for_correct_spaces

from sb3_ext.engine.provenance import is_custom
from sb3_ext.files import limits, models
from sb3_ext.scoped import global_random_state_kept


def attach_env(kind: Any, data: dict[str, Any], env: GymEnv | str, force_reset: bool) -> None:
    """Have the saved attributes ``data`` describe a model on ``env``."""
    wrapped = kind._wrap_env(maybe_make_env(env, data["verbose"]), data["verbose"])
    check_for_correct_spaces(wrapped, data["observation_space"], data["action_space"])
    if force_reset or wrapped.num_envs != data["n_envs"]:
        data["_last_obs"] = None
    data |= {"env": wrapped, "n_envs": wrapped.num_envs, "action_space": wrapped.action_space}


def _has_own_network(data: dict[str, Any]) -> bool:
    """A user's class may build more than it keeps, as when it cuts down a pretrained network."""
    kinds = data["policy_class"], data["policy_kwargs"].get("features_extractor_class")
    return any(isinstance(kind, type) and is_custom(kind) for kind in kinds)


def build_model(
    file: zipfile.ZipFile,
    kind: Any,
    data: dict[str, Any],
    changes: dict[str, Any],
    device: torch.device | str,
    trusted: bool,
) -> Any:
    """A ``kind`` with the saved attributes ``data``, some ``changes`` to them, and the file's tensors."""
    tensors = models.read_tensors(file)
    holds_experience = data.pop(models.HOLDS_EXPERIENCE, False)
    with (
        nullcontext() if changes.get("seed") is not None else global_random_state_kept(),
        nullcontext()
        if trusted or _has_own_network(data)
        else limits.network_within(file.getinfo("policy.pth").file_size),
    ):
        model = kind(policy=data["policy_class"], env=data.pop("env", None), device=device, _init_setup_model=False)
        vars(model).update(data)
        model._set_up_loaded(changes)
    try:
        models.restore_tensors(model, tensors)
    except RuntimeError as error:
        raise ValueError(
            f"The file's weights do not fit the network that {kind.__name__} builds. If a subclass saved it, load it "
            f"with that class. {error}"
        ) from error
    if holds_experience:
        model._read_experience(file)
    return model
