"""What a model puts into a checkpoint, and ``learn`` with a checkpoint folder."""

import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd

from sb3_ext.common import archive, run_identity
from sb3_ext.common.checkpoints import Call, Checkpoints
from sb3_ext.common.plain_data import Encoder, NotPlain
from sb3_ext.common.random_state import global_random_state, set_global_random_state
from sb3_ext.common.saving import Saving, read_tensors
from sb3_ext.common.settings import argument_names


class Resuming(Saving):
    """A checkpoint is a model file with more in it, so ``load`` opens one too."""

    checkpoint_dir: str | None
    checkpoint_interval: int
    _rng: np.random.Generator
    _checkpoints: Checkpoints | None = None
    _earlier_calls: tuple[Call, ...] = ()
    _resuming = False

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_checkpoints", "_earlier_calls", "_resuming"]

    def _learn_with_checkpoints(self, learn: Callable[[int, bool], None], steps: int, reset: bool) -> None:
        assert self.checkpoint_dir is not None and self.env is not None
        call = {"algorithm": type(self).__name__, "total_timesteps": steps, "reset_num_timesteps": reset}
        calls = [*self._earlier_calls, run_identity.describe(call | self._split_data()[0], self.env)]
        checkpoints = Checkpoints(self, self.checkpoint_dir, self.checkpoint_interval, calls)
        with checkpoints.locked():
            status = checkpoints.resume()
            if status != "new" and self.verbose:
                print(f"{self.checkpoint_dir} holds this run, {status} at step {self.num_timesteps}.")
            if status == "unfinished":
                steps, reset = self._total_timesteps - self.num_timesteps, False
            if status != "finished":
                self._checkpoints, self._resuming = checkpoints, status == "unfinished"
                try:
                    with checkpoints.deferring_signals():
                        learn(steps, reset)
                        checkpoints.write(finished=self.num_timesteps >= self._total_timesteps)
                finally:
                    self._checkpoints, self._resuming = None, False
        self._earlier_calls = tuple(calls)

    def _split_data(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The saved attributes in two parts: the settings, which the script supplies, and the state of the run."""
        names = {*argument_names(type(self)), *self.setting_rules, "policy_class", "observation_space", "action_space"}
        data = self._saved_data()
        settings = {name: data.pop(name) for name in sorted(names & data.keys())}
        return settings, data

    def _run_state(self) -> dict[str, Any]:
        """What a checkpoint holds beyond a model file."""
        state = {"attributes": _plain_entries(self._split_data()[1]), "rng": self._rng.bit_generator.state}
        statistics = {name: vars(running) for name, running in self._running_statistics().items()}
        return state | {"global_rng": global_random_state(), "statistics": statistics}

    def _set_run_state(self, state: dict[str, Any]) -> None:
        assert self.env is not None
        vars(self).update(state["attributes"])
        self._rng.bit_generator.state = state["rng"]
        set_global_random_state(state["global_rng"])
        for name, running in self._running_statistics().items():
            vars(running).update(state["statistics"][name])
        # The episodes in progress start again, and not as a replay of the run's first ones.
        self._last_obs = None
        self.env.seed(int(self._rng.integers(2**31)))

    def _running_statistics(self) -> dict[str, RunningMeanStd]:
        if (normalizer := self._vec_normalize_env) is None:
            return {}
        observations = vars(normalizer).get("obs_rms", {})
        by_key = observations if isinstance(observations, dict) else {"": observations}
        return {"returns": normalizer.ret_rms} | {f"observations {key}": running for key, running in by_key.items()}

    def _write_checkpoint(self, file: zipfile.ZipFile) -> None:
        self._write_model(file, self._saved_data())
        archive.write_entries(file, "state", self._run_state())

    def _read_checkpoint(self, file: zipfile.ZipFile) -> None:
        self._restore_tensors(read_tensors(file))
        self._set_run_state(archive.read_entries(file, "state"))


def _plain_entries(entries: dict[str, Any]) -> dict[str, Any]:
    """Without objects that the script itself attached to the model, and will attach again."""
    plain = {}
    for name, value in entries.items():
        try:
            Encoder().encode(name, value)
        except NotPlain:
            continue
        plain[name] = value
    return plain
