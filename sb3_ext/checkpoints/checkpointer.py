"""One call of ``learn`` with a checkpoint folder."""

import itertools
import sys
import zipfile
from collections.abc import Callable
from functools import partial
from typing import Any

from stable_baselines3.common.type_aliases import MaybeCallback

from sb3_ext.checkpoints import callback_state
from sb3_ext.checkpoints.folder import CheckpointFolder
from sb3_ext.checkpoints.identity import Description, differences
from sb3_ext.checkpoints.run_state import RunState
from sb3_ext.checkpoints.signals import DeferredSignals
from sb3_ext.engine import NonFiniteError
from sb3_ext.files import archive
from sb3_ext.files.plain_data import plain_entries

DEFAULT_CHECKPOINT_INTERVAL = 100_000


class Checkpointer:
    """A checkpoint lists the calls of ``learn`` that led to it, so a script that makes several resumes too.

    :param calls: descriptions of the calls so far, ending with this one
    """

    def __init__(self, folder: str, state: RunState, calls: tuple[Description, ...], callback: MaybeCallback) -> None:
        self.folder = CheckpointFolder(folder)
        self.state, self.calls, self.callback = state, calls, callback
        self.signals = DeferredSignals()
        self.resumed = False
        self._saved_at = state.steps

    def run(self, learn: Callable[[float, bool], None], steps: float, reset: bool) -> None:
        """Call ``learn(steps, reset)``, or what is left of it."""
        with self.folder.locked():
            finished = self._restore()
            if self.resumed:
                status = "finished" if finished else "resuming"
                print(f"{self.folder.path} holds this run: {status} at step {self.state.steps}.", file=sys.stderr)
            if finished:
                learn(0, False)  # Sets up the logger, and starts and ends the callbacks.
            elif self.resumed:
                self._guard(partial(learn, self.state.steps_left, False))
            else:
                self._keep_previous_call()
                self._guard(partial(learn, steps, reset))

    def write_if_due(self, interval: int) -> None:
        steps = self.state.steps
        self._saved_at = min(self._saved_at, steps)
        if steps // interval > self._saved_at // interval:
            self._write()

    def obey_signal(self) -> None:
        # Past the budget, a resumed run would not finish this rollout, so the signal waits for its end.
        if self.signals.pending and self.state.steps_left > 0:
            self._write()
            self.signals.deliver()

    def _guard(self, learn: Callable[[], None]) -> None:
        with self.signals.held():
            try:
                learn()
            except BaseException as error:
                # Pre-emption may first show as a dead worker of SubprocVecEnv, so any error is worth a checkpoint.
                has_news = self.state.steps != self._saved_at and not self.signals.delivered
                if has_news and not isinstance(error, NonFiniteError | MemoryError):
                    self._write()
                raise
            self._write(finished=self.state.steps_left <= 0 or callback_state.stops_for_good(self.callback))

    def _keep_previous_call(self) -> None:
        if len(self.calls) > 1:
            path = self.folder.after_call(len(self.calls) - 2)
            self.folder.try_writing(path, partial(self.state.write, with_experience=False))

    def _restore(self) -> bool:
        """Put the run where this call got to, if it has been made before. Returns whether it finished."""
        newest = self.folder.newest(lambda file: len(_read_run(file)["calls"]) == len(self.calls))
        if newest is None:
            return False
        with archive.reading(newest, ".zip", "checkpoint") as file:
            run, position = _read_run(file), len(self.calls) - 1
            if position >= len(run["calls"]):
                return False
            self._require_same(run["calls"][position])
            is_latest = position == len(run["calls"]) - 1
            if is_latest:
                self.state.read(file, with_experience=True)
                callback_state.restore(self.callback, run.get("callbacks", {}))
            else:
                # The script may save or evaluate the model next, and must get the one that it got before.
                with archive.reading(self.folder.after_call(position), ".zip", "checkpoint") as earlier:
                    self.state.read(earlier, with_experience=False)
        self.state.reopen_log(run["log"])
        self.resumed = True
        self._saved_at = self.state.steps
        return run["finished"] or not is_latest

    def _require_same(self, saved: Description) -> None:
        if changed := list(itertools.islice(differences(saved, self.calls[-1]), 5)):
            remedy = "Restore those settings to resume it, or choose another checkpoint_dir."
            if saved["seed"] not in (self.calls[-1]["seed"], "null"):
                remedy = f"To resume it, pass seed={saved['seed']} (--seed {saved['seed']} in RL Zoo). "
                remedy += "Give each seed its own checkpoint_dir."
            raise ValueError(f"checkpoint_dir {self.folder.path} holds another run: {'; '.join(changed)}. {remedy}")

    def _write(self, finished: bool = False) -> None:
        run = {"calls": list(self.calls), "finished": finished, "log": self.state.log_folders()}
        run |= plain_entries({"callbacks": callback_state.state_of(self.callback)})

        def write_all(file: zipfile.ZipFile) -> None:
            archive.write_entries(file, "run", run)
            self.state.write(file, with_experience=True)

        self._saved_at = self.state.steps
        self.folder.add(self.state.steps, write_all)


def _read_run(file: zipfile.ZipFile) -> dict[str, Any]:
    return archive.read_entries(file, "run")
