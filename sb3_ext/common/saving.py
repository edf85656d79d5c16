"""Model files: SB3's zip layout, with plain data in place of pickles."""

import difflib
import io
import pickle
import zipfile
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any, ClassVar, Self

import stable_baselines3
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import recursive_getattr
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import (
    ConstantSchedule,
    LinearSchedule,
    check_for_correct_spaces,
    get_system_info,
)

from sb3_ext.common import archive
from sb3_ext.common.archive import File
from sb3_ext.common.random_state import global_random_state_kept
from sb3_ext.common.run_identity import digest
from sb3_ext.common.schedules import TableSchedule
from sb3_ext.common.settings import Rule, argument_names

VARIABLES = "pytorch_variables"


class Saving(BaseAlgorithm):
    """``save``, ``load`` and ``set_parameters`` for every algorithm."""

    setting_rules: ClassVar[dict[str, Rule]] = {}
    # Settings that decide what the weights mean, so that ``load`` may not change them.
    fixed_settings: ClassVar[tuple[str, ...]] = ("policy_kwargs", "use_sde")
    # Tells apart weights that were loaded, which the settings and the seed do not determine.
    _origin: str | None = None

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_origin"]

    @classmethod
    def _lineage(cls) -> list[str]:
        """This package's classes among ``cls`` and its ancestors, nearest first."""
        return [kind.__name__ for kind in cls.__mro__ if kind.__module__.startswith("sb3_ext.")]

    def _saved_data(self, exclude: Iterable[str] = (), include: Iterable[str] = ()) -> dict[str, Any]:
        state_dicts, variables = self._get_torch_save_params()
        excluded = {*exclude, *self._excluded_save_params()}.difference(include)
        excluded.update(name.partition(".")[0] for name in state_dicts + variables)
        data = {name: value for name, value in vars(self).items() if name not in excluded}
        for name in self.setting_rules.keys() & data.keys():
            if callable(data[name]) and type(data[name]) not in (ConstantSchedule, LinearSchedule):
                data[name] = TableSchedule.sampled_from(data[name])
        return data

    def save(self, path: File, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Save the model. If that fails or is interrupted, a file already at ``path`` stays as it was.

        :param exclude: attributes to leave out
        :param include: attributes to save that are left out by default
        """
        with archive.writing(path, ".zip", "model") as file:
            self._write_model(file, self._saved_data(exclude or (), include or ()))

    def _write_model(self, file: zipfile.ZipFile, data: dict[str, Any]) -> None:
        archive.write_entries(file, "data", {"_algorithm": self._lineage(), **data})
        variables = {name: recursive_getattr(self, name) for name in self._get_torch_save_params()[1]}
        for name, tensors in (self.get_parameters() | {VARIABLES: variables}).items():
            stream = io.BytesIO()  # torch.save would turn a full disk's OSError into an obscure RuntimeError.
            torch.save(tensors, stream)
            file.writestr(f"{name}.pth", stream.getbuffer())
        file.writestr("_stable_baselines3_version", stable_baselines3.__version__)
        file.writestr("system_info.txt", get_system_info(print_info=False)[1])

    @classmethod
    def load(
        cls,
        path: File,
        env: GymEnv | None = None,
        device: torch.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        *,
        trusted: bool = False,
        **kwargs: Any,
    ) -> Self:
        """Load a model. The arguments are SB3's, and:

        :param trusted: allow the file to run code. Only entries with no form as plain data need it.
        :param kwargs: settings to change. ``checkpoint_dir`` is not read from the file, so pass it here to use one.
        """
        try:
            with archive.reading(path, ".zip", "model") as file:
                if print_system_info:
                    print("== CURRENT SYSTEM INFO ==", get_system_info(print_info=False)[1], sep="\n")
                    print("== SAVED MODEL SYSTEM INFO ==", file.read("system_info.txt").decode(), sep="\n")
                data = archive.read_entries(file, "data", trusted, custom_objects)
                tensors = read_tensors(file)
        except archive.ForeignFileError as error:
            hint = f"To start from the weights of an SB3 model, build a {cls.__name__} and call set_parameters(path)."
            raise ValueError(f"{error} {hint}") from None
        cls._check_loadable(data, kwargs)
        data["checkpoint_dir"] = None
        if env is not None:
            env = cls._wrap_env(env, data["verbose"])
            check_for_correct_spaces(env, data["observation_space"], data["action_space"])
            if force_reset or env.num_envs != data["n_envs"]:
                data["_last_obs"] = None
            data["n_envs"] = env.num_envs

        with nullcontext() if kwargs.get("seed") is not None else global_random_state_kept():
            model = cls(policy=data["policy_class"], env=env, device=device, _init_setup_model=False)  # type: ignore[call-arg]
            vars(model).update(data)
            model._set_up_loaded(kwargs)
        model._restore_tensors(tensors)
        model._note_origin()
        return model

    @classmethod
    def _check_loadable(cls, data: dict[str, Any], changes: dict[str, Any]) -> None:
        lineage = data.pop("_algorithm")
        if cls._lineage()[0] not in lineage:
            raise ValueError(f"This file holds a {lineage[0]}, not a {cls.__name__}. Use {lineage[0]}.load.")
        if methods := [name for name in data if callable(getattr(cls, name, None))]:
            raise ValueError(f"The file would replace the method {methods[0]!r} of {cls.__name__}.")
        known = sorted({*argument_names(cls), *data} - {"policy", "_init_setup_model"})
        for name in changes.keys() - known:
            hint = "".join(f" Did you mean {match!r}?" for match in difflib.get_close_matches(name, known, n=1))
            raise ValueError(f"{cls.__name__} has no setting {name!r}.{hint}")

    def _set_up_loaded(self, changes: dict[str, Any]) -> None:
        saved = {name: getattr(self, name) for name in self.fixed_settings}
        if "stats_window_size" in changes:
            self._stats_window_size = changes.pop("stats_window_size")
        vars(self).update(changes)
        self._setup_model()
        for name, value in saved.items():
            if name in changes and getattr(self, name) != value:
                raise ValueError(f"{name} shapes the saved network, so it must stay {value!r}, not {changes[name]!r}.")

    def _restore_tensors(self, tensors: dict[str, Any]) -> None:
        if "policy" not in tensors:
            raise archive.DamagedFileError("The file is damaged: it holds no weights.")
        # An optimiser or variable of the temperature exists only while that is tuned, which load may change.
        for name in tensors.keys() & self._get_torch_save_params()[0]:
            recursive_getattr(self, name).load_state_dict(tensors[name])
        self._restore_variables(tensors)

    def _restore_variables(self, tensors: dict[str, Any]) -> None:
        for name in tensors.get(VARIABLES, {}).keys() & self._get_torch_save_params()[1]:
            recursive_getattr(self, name).detach().copy_(tensors[VARIABLES][name])

    def set_parameters(
        self, load_path_or_dict: File | dict[str, Any], exact_match: bool = True, device: torch.device | str = "auto"
    ) -> None:
        """Load weights and optimiser state from ``get_parameters()`` or from a file, SB3's own included."""
        tensors = load_path_or_dict
        if not isinstance(tensors, dict):
            with archive.reading(tensors, ".zip", None) as file:
                tensors = read_tensors(file)
        super().set_parameters({name: state for name, state in tensors.items() if name != VARIABLES}, exact_match)
        self._restore_variables(tensors)
        self._note_origin()

    def _note_origin(self) -> None:
        weights = (weight.float().numpy(force=True).tobytes() for weight in self.policy.parameters())
        self._origin = digest(b"".join(weights))


def read_tensors(file: zipfile.ZipFile) -> dict[str, Any]:
    tensors = {}
    for member in file.namelist():
        if member.endswith(".pth"):
            try:
                tensors[member[:-4]] = torch.load(io.BytesIO(file.read(member)), "cpu", weights_only=True)
            except pickle.UnpicklingError as error:
                raise ValueError(f"The entry {member!r} holds more than tensors, so it is not loaded.") from error
    return tensors
