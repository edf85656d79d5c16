"""``learn`` with a checkpoint folder."""

import itertools
import sys
import zipfile
from collections.abc import Callable
from typing import Any

from stable_baselines3.common.logger import configure
from stable_baselines3.common.type_aliases import MaybeCallback

from sb3_ext.common import archive, callback_state
from sb3_ext.common.checkpoints import CheckpointFolder
from sb3_ext.common.plain_data import plain_entries
from sb3_ext.common.run_identity import Description, describe_env, describe_settings, differences
from sb3_ext.common.run_state import RunState
from sb3_ext.common.signals import DeferredSignals
from sb3_ext.engine import NonFiniteError

DEFAULT_CHECKPOINT_INTERVAL = 100_000


class Resuming(RunState):
    checkpoint_dir: str | None
    checkpoint_interval: int
    _call: "CheckpointedCall | None" = None
    _earlier_calls: tuple[Description, ...] = ()
    # Described once, since an env's attributes may change as it runs.
    _env_description: tuple[object, Description] | None = None

    @property
    def _resuming(self) -> bool:
        return self._call is not None and self._call.resumed

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_call", "_earlier_calls", "_env_description"]

    def _learn_with_checkpoints(
        self, learn: Callable[[int, bool], None], steps: int, reset: bool, callback: MaybeCallback
    ) -> None:
        assert self.checkpoint_dir is not None and self.env is not None
        if self._env_description is None or self._env_description[0] is not self.env:
            self._env_description = self.env, describe_env(self.env)
        asked = {"algorithm": type(self), "total_timesteps": steps, "reset_num_timesteps": reset}
        # Later calls start from what the run has learned, which a rerun need not reproduce to the bit.
        asked |= {"starting weights": None if self._earlier_calls else self._origin}
        calls = (*self._earlier_calls, self._env_description[1] | describe_settings(asked | self._split_data()[0]))
        folder, custom_logger = CheckpointFolder(self.checkpoint_dir), self._custom_logger
        with folder.locked():
            self._call = CheckpointedCall(self, folder, calls, callback)
            try:
                self._call.run(learn, steps, reset)
            finally:
                self._call, self._custom_logger = None, custom_logger
        self._earlier_calls = calls


class CheckpointedCall:
    """One call of ``learn``. A checkpoint lists the calls that led to it, so a script that makes several resumes too.

    :param calls: descriptions of the model's calls so far, ending with this one
    """

    def __init__(
        self, model: Resuming, folder: CheckpointFolder, calls: tuple[Description, ...], callback: MaybeCallback
    ) -> None:
        self.model, self.folder, self.calls, self.callback = model, folder, calls, callback
        self.signals = DeferredSignals()
        self.resumed = False
        self._saved_at = model.num_timesteps

    def run(self, learn: Callable[[int, bool], None], steps: int, reset: bool) -> None:
        model = self.model
        finished = self._restore()
        if self.resumed:
            state = "finished" if finished else "resuming"
            print(f"{self.folder.path} holds this run: {state} at step {model.num_timesteps}.", file=sys.stderr)
        if finished:
            learn(0, False)  # Sets up the logger, and starts and ends the callbacks.
            model._last_obs = None
            return
        if self.resumed:
            steps, reset, model._last_obs = model._total_timesteps - model.num_timesteps, False, None
        elif len(self.calls) > 1:
            self.folder.try_writing(self.folder.after_call(len(self.calls) - 2), model._write_state)
        with self.signals.held():
            try:
                learn(steps, reset)
            except BaseException as error:
                # Pre-emption may first show as a dead worker of SubprocVecEnv, so any error is worth a checkpoint.
                started = model.num_timesteps != self._saved_at and hasattr(model, "_logger")
                if started and not (self.signals.delivered or isinstance(error, NonFiniteError | MemoryError)):
                    self.write()
                raise
            self.write(model.num_timesteps >= model._total_timesteps or callback_state.stops_for_good(self.callback))

    def _restore(self) -> bool:
        """Put the model where this call got to, if it has run before. Returns whether it finished."""
        newest = self.folder.newest(lambda file: len(_read_run(file)["calls"]) == len(self.calls))
        if newest is None:
            return False
        with archive.reading(newest, ".zip", "checkpoint") as file:
            run, position = _read_run(file), len(self.calls) - 1
            if position >= len(run["calls"]):
                return False
            self._require_same(run["calls"][position])
            self.resumed, is_latest = True, position == len(run["calls"]) - 1
            if is_latest:
                self.model._read_state(file)
                self.model._read_experience(file)
                callback_state.restore(self.callback, run.get("callbacks", {}))
            else:
                # The script may save or evaluate the model next, and must get the one that it got before.
                with archive.reading(self.folder.after_call(position), ".zip", "checkpoint") as earlier:
                    self.model._read_state(earlier)
        self._reopen_log(run["log"])
        self._saved_at = self.model.num_timesteps
        return run["finished"] or not is_latest

    def _require_same(self, saved: Description) -> None:
        if changed := list(itertools.islice(differences(saved, self.calls[-1]), 5)):
            remedy = "Restore those settings to resume it, or choose another checkpoint_dir."
            if saved["seed"] not in (self.calls[-1]["seed"], "null"):
                remedy = f"To resume it, pass seed={saved['seed']} (--seed {saved['seed']} in RL Zoo). "
                remedy += "Give each seed its own checkpoint_dir."
            raise ValueError(f"checkpoint_dir {self.folder.path} holds another run: {'; '.join(changed)}. {remedy}")

    def _reopen_log(self, log: list[str]) -> None:
        """SB3 would carry on in the newest TensorBoard folder, which may be another seed's."""
        model = self.model
        if not model._custom_logger and model.tensorboard_log is not None and log[0] == str(model.tensorboard_log):
            model.set_logger(configure(log[1], ["stdout", "tensorboard"] if model.verbose else ["tensorboard"]))

    def write_if_due(self) -> None:
        steps, interval = self.model.num_timesteps, self.model.checkpoint_interval
        self._saved_at = min(self._saved_at, steps)
        if steps // interval > self._saved_at // interval:
            self.write()

    def obey_signal(self) -> None:
        self.write()
        self.signals.deliver()

    def write(self, finished: bool = False) -> None:
        model = self.model
        log = [str(model.tensorboard_log), str(model.logger.dir)] if model.tensorboard_log else ["", ""]
        run = {"calls": list(self.calls), "finished": finished, "log": log}
        run |= plain_entries({"callbacks": callback_state.state_of(self.callback)})

        def write_all(file: zipfile.ZipFile) -> None:
            archive.write_entries(file, "run", run)
            model._write_state(file)
            model._write_experience(file)

        self._saved_at = model.num_timesteps
        self.folder.add(model.num_timesteps, write_all)


def _read_run(file: zipfile.ZipFile) -> dict[str, Any]:
    return archive.read_entries(file, "run")
