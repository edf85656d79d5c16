"""What a checkpoint holds. It is a model file with more in it, so ``load`` opens one too."""

import zipfile
from collections.abc import Collection
from typing import Any

from stable_baselines3.common.logger import configure
from stable_baselines3.common.running_mean_std import RunningMeanStd

from sb3_ext.arrays import as_tensors
from sb3_ext.checkpoints.identity import NOT_SETTINGS
from sb3_ext.files import archive, models
from sb3_ext.files.plain_data import plain_entries
from sb3_ext.scoped import global_random_state, set_global_random_state


class RunState:
    """A model, as a ``Checkpointer`` sees it.

    :param setting_names: the attributes that the script supplies
    """

    def __init__(self, model: Any, setting_names: Collection[str]) -> None:
        self._model = model
        self._setting_names = setting_names

    @property
    def steps(self) -> int:
        return self._model.num_timesteps

    @property
    def steps_left(self) -> float:
        return self._model._total_timesteps - self._model.num_timesteps

    def settings(self) -> dict[str, Any]:
        return self._split_data()[0]

    def write(self, file: zipfile.ZipFile, with_experience: bool) -> None:
        model = self._model
        settings, rest = self._split_data()
        rest = plain_entries(rest)  # The script will attach its own objects again.
        models.write_model(file, model, settings | rest)
        # A callback may have changed these since they were compared with the script's.
        numbers = {name: value for name, value in settings.items() if isinstance(value, int | float)}
        state = {
            "attributes": {name: value for name, value in (rest | numbers).items() if name not in NOT_SETTINGS},
            "rng": model._rng.bit_generator.state,
            "global_rng": global_random_state(),
            "statistics": {name: vars(running) for name, running in self._running_statistics().items()},
            "held_noise": model._held_noise,
        }
        archive.write_entries(file, "state", state)
        if with_experience:
            model._write_experience(file)

    def read(self, file: zipfile.ZipFile, with_experience: bool) -> None:
        model, state = self._model, archive.read_entries(file, "state")
        vars(model).update(state["attributes"])
        models.restore_tensors(model, models.read_tensors(file))
        model._rng.bit_generator.state = state["rng"]
        set_global_random_state(state["global_rng"])
        model._held_noise = None if state["held_noise"] is None else as_tensors(state["held_noise"], model.device)
        for name, running in self._running_statistics().items():
            vars(running).update(state["statistics"][name])
        # The episodes in progress start again, and not as a replay of the run's first ones.
        model._stepper.seed(int(model._rng.integers(2**31)))
        if with_experience:
            model._read_experience(file)

    def log_folders(self) -> list[str]:
        """TensorBoard's folder, and this run's within it."""
        model = self._model
        has_log = model.tensorboard_log and hasattr(model, "_logger")
        return [str(model.tensorboard_log), str(model.logger.dir)] if has_log else ["", ""]

    def reopen_log(self, folders: list[str]) -> None:
        """SB3 would carry on in the newest TensorBoard folder, which may be another seed's."""
        model = self._model
        if not model._custom_logger and model.tensorboard_log is not None and folders[0] == str(model.tensorboard_log):
            model.set_logger(configure(folders[1], ["stdout", "tensorboard"] if model.verbose else ["tensorboard"]))

    def _split_data(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The saved attributes in two parts: the settings, and the rest."""
        rest = models.saved_data(self._model)
        settings = {name: rest.pop(name) for name in sorted(rest.keys() & self._setting_names)}
        return settings, rest

    def _running_statistics(self) -> dict[str, RunningMeanStd]:
        if (normalizer := self._model.get_vec_normalize_env()) is None:
            return {}
        observations = vars(normalizer).get("obs_rms", {})
        by_key = observations if isinstance(observations, dict) else {"": observations}
        return {"returns": normalizer.ret_rms} | {f"observations {key}": running for key, running in by_key.items()}
