"""What a checkpoint holds. It is a model file with more in it, so ``load`` opens one too."""

import zipfile
from typing import Any

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from torch import Tensor

from sb3_ext.common import archive
from sb3_ext.common.plain_data import plain_entries
from sb3_ext.common.random_state import global_random_state, set_global_random_state
from sb3_ext.common.run_identity import NOT_SETTINGS
from sb3_ext.common.saving import Saving, read_tensors
from sb3_ext.common.settings import argument_names


class RunState(Saving):
    _rng: np.random.Generator
    # Exploration noise that lasts for several steps.
    _held_noise: Tensor | None

    def _split_data(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The saved attributes in two parts: the settings, which the script supplies, and the rest."""
        names = {*argument_names(type(self)), *self.setting_rules, "policy_class", "observation_space", "action_space"}
        data = self._saved_data()
        settings = {name: data.pop(name) for name in sorted(names & data.keys())}
        return settings, data

    def _write_state(self, file: zipfile.ZipFile) -> None:
        settings, rest = self._split_data()
        rest = plain_entries(rest)  # The script will attach its own objects again.
        self._write_model(file, settings | rest)
        # A callback may have changed these since they were compared with the script's.
        numbers = {
            name: value
            for name, value in settings.items()
            if isinstance(value, int | float) and name not in NOT_SETTINGS
        }
        archive.write_entries(file, "state", {"attributes": rest | numbers, **self._run_state()})

    def _read_state(self, file: zipfile.ZipFile) -> None:
        state = archive.read_entries(file, "state")
        vars(self).update(state["attributes"])
        self._restore_tensors(read_tensors(file))
        self._set_run_state(state)

    def _write_experience(self, file: zipfile.ZipFile) -> None:
        """The replay buffer, or the unfinished rollout."""

    def _read_experience(self, file: zipfile.ZipFile) -> None: ...

    def _run_state(self) -> dict[str, Any]:
        statistics = {name: vars(running) for name, running in self._running_statistics().items()}
        return {
            "rng": self._rng.bit_generator.state,
            "global_rng": global_random_state(),
            "statistics": statistics,
            "held_noise": self._held_noise,
        }

    def _set_run_state(self, state: dict[str, Any]) -> None:
        assert self.env is not None
        self._rng.bit_generator.state = state["rng"]
        set_global_random_state(state["global_rng"])
        self._held_noise = None if state["held_noise"] is None else state["held_noise"].to(self.device)
        for name, running in self._running_statistics().items():
            vars(running).update(state["statistics"][name])
        # The episodes in progress start again, and not as a replay of the run's first ones.
        self.env.seed(int(self._rng.integers(2**31)))

    def _running_statistics(self) -> dict[str, RunningMeanStd]:
        if (normalizer := self._vec_normalize_env) is None:
            return {}
        observations = vars(normalizer).get("obs_rms", {})
        by_key = observations if isinstance(observations, dict) else {"": observations}
        return {"returns": normalizer.ret_rms} | {f"observations {key}": running for key, running in by_key.items()}
