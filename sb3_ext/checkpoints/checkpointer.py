"""One call of ``learn`` with a checkpoint folder. docs/saving.md states the rules."""

import math
import sys
import zipfile
from collections.abc import Callable
from functools import partial
from typing import Any

from stable_baselines3.common.type_aliases import MaybeCallback

from sb3_ext.checkpoints.callback_state import Callbacks
from sb3_ext.checkpoints.descriptions import Description
from sb3_ext.checkpoints.folder import CheckpointFolder
from sb3_ext.checkpoints.identity import History, differences
from sb3_ext.checkpoints.progress import Progress, Stop
from sb3_ext.checkpoints.run_state import RunState
from sb3_ext.checkpoints.signals import DeferredSignals
from sb3_ext.engine import NonFiniteError
from sb3_ext.files import archive
from sb3_ext.files.plain_data import plain_entries

DEFAULT_CHECKPOINT_INTERVAL = 100_000


class Checkpointer:
    """:param call: a description of this call, which stands at ``history.position`` in its script"""

    def __init__(
        self, folder: str, state: RunState, history: History, call: Description, callback: MaybeCallback
    ) -> None:
        self.folder = CheckpointFolder(folder)
        self.state, self.history, self.call = state, history, call
        self.callbacks = Callbacks(callback)
        self.signals = DeferredSignals()
        self.resumed = False
        self._saved_at = state.steps

    def run(self, learn: Callable[[float, bool], None], steps: float, reset: bool) -> None:
        """Call ``learn(steps, reset)``, or what is left of it."""
        history = self.history
        with self.folder.locked():
            history.first_call = history.first_call or self.call
            if not history.is_ahead and self._restore():
                learn(0, False)  # Sets up the logger, and starts and ends the callbacks.
            elif self.resumed:
                self._train(partial(learn, self.state.steps_left, False))
            else:
                self._saved_at = 0 if reset else self.state.steps
                self._train(partial(learn, steps, reset))
        history.position += 1

    def write_if_due(self, interval: int) -> None:
        steps = self.state.steps
        if steps // interval > self._saved_at // interval:
            self._write_checkpoint()

    def obey_signal(self) -> None:
        # Past the budget, a resumed run would not finish this rollout, so the signal waits for its end.
        if self.signals.pending and self.state.steps_left > 0:
            self._write_checkpoint()
            self.signals.deliver()

    # Writing.

    def _train(self, learn: Callable[[], None]) -> None:
        history = self.history
        history.is_ahead = history.is_passing_through = False
        history.progress = None
        self._write_journal()
        with self.signals.held(), self.callbacks.watched(self._write_journal):
            try:
                learn()
            except BaseException as error:
                # Pre-emption may first show as a dead worker of SubprocVecEnv, so any error is worth a checkpoint.
                has_news = self.state.steps != self._saved_at and not self.signals.delivered
                if has_news and not isinstance(error, NonFiniteError | MemoryError):
                    self._write_checkpoint()
                raise
            finished = self.state.steps_left <= 0 or self.callbacks.met_their_goal
            history.unsaved_steps += self.state.steps - self._saved_at
            if not finished or self.state.is_worth_writing_whole(history.unsaved_steps):
                self._write_checkpoint(finished)
            self._write_ending(finished)
        history.is_ahead = True

    def _write_checkpoint(self, finished: bool = False) -> None:
        self._saved_at = self.state.steps
        self.history.unsaved_steps = 0
        self.folder.add(self.state.steps, partial(self._write, finished, True))
        self.state.copy_logs(self.folder.path, self.callbacks.envs)

    def _write_ending(self, finished: bool) -> None:
        self.state.copy_logs(self.folder.path, self.callbacks.envs)
        self.folder.try_writing(self.folder.after_call(self.history.position), partial(self._write, finished, False))

    def _write(self, finished: bool, whole: bool, file: zipfile.ZipFile) -> None:
        self._write_run(file, finished=finished, log=self.state.log_folders())
        self.state.write(file, whole)

    def _write_journal(self) -> None:
        self.folder.try_writing(self.folder.journal, partial(self._write_run, finished=False))

    def _write_run(self, file: zipfile.ZipFile, **entries: Any) -> None:
        run = {"position": self.history.position, "calls": [self.history.first_call, self.call], **entries}
        archive.write_entries(file, "run", run | plain_entries({"callbacks": self.callbacks.state()}), compressed=True)

    # Restoring.

    def _restore(self) -> bool:
        """Put the run where this call got to, if it has been made before. Returns whether nothing is left of it."""
        history = self.history
        progress = history.progress = history.progress or Progress(self.folder)
        stop = progress.stop_of(history.position)
        if stop is not None:
            # First, since the script has emptied them even if this start is refused.
            self.state.refill_logs(self.folder.path, self.callbacks.envs)
            progress.require_same(stop.call, self.call, history.untouched)
            self._read(stop, progress)
        self._keep_later_evaluations(progress.journal)
        return stop is not None and stop.finished

    def _read(self, stop: Stop, progress: Progress) -> None:
        history, checkpoint = self.history, progress.checkpoint
        assert checkpoint is not None
        is_whole = stop.path == checkpoint.path
        if not (is_whole or history.is_passing_through):
            self.state.read_experience(checkpoint.path)
        self.state.read(stop.path, is_whole)
        history.is_passing_through = not is_whole
        history.unsaved_steps = 0 if is_whole else math.inf
        self.callbacks.restore(stop.callbacks)
        self.state.synchronize(self.callbacks.envs)
        self.state.reopen_log(stop.log)
        self.resumed = True
        self._saved_at = steps = self.state.steps
        if is_whole and stop.finished:  # A kill may have come between the two files.
            self._write_ending(finished=True)
        status = f"finished at step {steps}, with nothing"
        if not stop.finished:
            status = f"resuming at step {steps}, with {max(self.state.steps_left, 0):.0f}"
        print(f"Restored {stop.path}: {status} left to train.", file=sys.stderr)

    def _keep_later_evaluations(self, journal: Stop | None) -> None:
        if journal is None or journal.position != self.history.position:
            return
        # Without a seed or a checkpoint, this start has nothing in common with the last.
        is_same_from_scratch = self.call["seed"] != "null" and not differences(journal.call, self.call)[0]
        if self.resumed or self.history.position or is_same_from_scratch:
            self.callbacks.keep_later_evaluations(journal.callbacks)
