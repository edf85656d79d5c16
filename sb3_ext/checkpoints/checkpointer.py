"""One call of ``learn`` with a checkpoint folder. docs/saving.md states the rules."""

import sys
import warnings
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from stable_baselines3.common.type_aliases import MaybeCallback

from sb3_ext.checkpoints.callback_state import Callbacks
from sb3_ext.checkpoints.descriptions import Description
from sb3_ext.checkpoints.folder import CheckpointFolder
from sb3_ext.checkpoints.identity import DifferentRunError, History, differences
from sb3_ext.checkpoints.run_state import RunState
from sb3_ext.checkpoints.signals import DeferredSignals
from sb3_ext.engine import NonFiniteError
from sb3_ext.files import archive
from sb3_ext.files.plain_data import plain_entries

DEFAULT_CHECKPOINT_INTERVAL = 100_000
Run = dict[str, Any]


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
            may_have_run_before = not history.is_ahead
            history.is_ahead = False
            history.first_call = history.first_call or self.call
            if may_have_run_before and self._restore():
                learn(0, False)  # Sets up the logger, and starts and ends the callbacks.
            else:
                self._train(
                    partial(learn, self.state.steps_left, False) if self.resumed else partial(learn, steps, reset)
                )
                history.is_ahead = True
        history.position += 1

    def write_if_due(self, interval: int) -> None:
        steps = self.state.steps
        self._saved_at = min(self._saved_at, steps)
        if steps // interval > self._saved_at // interval:
            self._write_checkpoint()

    def obey_signal(self) -> None:
        # Past the budget, a resumed run would not finish this rollout, so the signal waits for its end.
        if self.signals.pending and self.state.steps_left > 0:
            self._write_checkpoint()
            self.signals.deliver()

    # Writing.

    def _train(self, learn: Callable[[], None]) -> None:
        self.history.has_other_experience = False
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
            if not finished or self.state.is_worth_writing_whole(self.history.checkpoint_step):
                self._write_checkpoint(finished)
            self.state.copy_logs(self.folder.path)
            self.folder.try_writing(
                self.folder.after_call(self.history.position), partial(self._write, finished, False)
            )

    def _write_checkpoint(self, finished: bool = False) -> None:
        self._saved_at = self.history.checkpoint_step = self.state.steps
        self.folder.add(self.state.steps, partial(self._write, finished, True))
        self.state.copy_logs(self.folder.path)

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
        position, folder = self.history.position, self.folder
        ending = folder.after_call(position)
        journal, ended = self._read_run(folder.journal), self._read_run(ending)
        if ended and journal and journal["position"] > position and self.history.has_other_experience:
            newest, latest = None, None  # An earlier call has read it, and a later one will again.
        else:
            newest = folder.newest()
            latest = self._read_run(newest)
        furthest = max((run["position"] for run in (journal, latest) if run), default=0)
        if not (latest or ended):
            self._resume_evaluations(journal)
            return False
        self.state.refill_logs(folder.path)
        if position == 0:
            self._require_same(((latest or ended or {})["calls"])[0], self._has_finished(furthest, latest))

        is_in_newest = latest is not None and latest["position"] == position
        is_over = furthest > position or bool(ended and ended["finished"])
        if ended and is_over and not (is_in_newest and latest and latest["finished"]):
            # The script may save or evaluate the model next, and must get the one that it got before.
            source, run = ending, ended
            self._require_same(run["calls"][-1] if run["calls"] else self.call)
            if newest and not self.history.has_other_experience:
                self.state.read_experience(newest)
            self.state.read(ending, whole=False)
            self.history.has_other_experience = True
        elif is_in_newest and newest and latest:
            source, run = newest, latest
            self._require_same(run["calls"][-1])
            self.state.read(newest, whole=True)
            self.history.has_other_experience = False
            self.history.checkpoint_step = self.state.steps
            is_over = is_over or run["finished"]
        elif latest and latest["position"] > position:
            raise ValueError(f"{ending} is missing or damaged, so this call of learn cannot be restored.")
        else:
            self._resume_evaluations(journal)
            return False

        self.resumed = True
        self.callbacks.restore(run.get("callbacks", {}))
        self._resume_evaluations(journal)
        self.state.reopen_log(run.get("log", ["", ""]))
        self._saved_at = steps = self.state.steps
        left = f"resuming at step {steps}, with {max(self.state.steps_left, 0):.0f} left to train"
        print(
            f"Restored {source}: {f'finished at step {steps}, with nothing left to train' if is_over else left}.",
            file=sys.stderr,
        )
        return is_over

    def _read_run(self, path: Path | None) -> Run | None:
        if path is None or not self.folder.is_whole(path, verified=not path.name.startswith("checkpoint_")):
            return None
        with archive.reading(path, ".zip", "checkpoint") as file:
            if "run" not in file.namelist():  # Version 1 wrote a call's ending only once the next had begun.
                return {"position": 0, "calls": [], "finished": True}
            run = archive.read_entries(file, "run")
        return {"position": len(run["calls"]) - 1} | run

    def _has_finished(self, furthest: int, latest: Run | None) -> bool:
        """Whether the last call that the folder knows of ran to its end."""
        last = latest if latest and latest["position"] == furthest else None
        return any(run and run["finished"] for run in (last, self._read_run(self.folder.after_call(furthest))))

    def _resume_evaluations(self, journal: Run | None) -> None:
        if journal is None or journal["position"] != self.history.position:
            return
        # Without a seed or a checkpoint, this start has nothing in common with the last.
        continues = self.resumed or self.history.position or self.call["seed"] != "null"
        if continues and not differences(journal["calls"][-1], self.call)[0]:
            self.callbacks.keep_later_evaluations(journal.get("callbacks", {}))

    def _require_same(self, saved: Description, has_finished: bool | None = None) -> None:
        """:param has_finished: whether the whole run has. Given once, for the first call."""
        sure, unsure = differences(saved, self.call)
        place, remedy = (
            f"checkpoint_dir {self.folder.path}",
            "Restore those settings to resume it, or choose another checkpoint_dir.",
        )
        if saved["seed"] not in (self.call["seed"], "null"):
            remedy = f"To resume it, pass seed={saved['seed']} (--seed {saved['seed']} in RL Zoo). "
            remedy += "Give each seed its own checkpoint_dir."
        if sure or (unsure and has_finished):
            raise DifferentRunError(f"{place} holds another run: {'; '.join((sure or unsure)[:5])}. {remedy}")
        if has_finished and saved["seed"] == "null":
            raise DifferentRunError(
                f"{place} holds a finished run without a seed, which a repeat would not equal. Choose another "
                "checkpoint_dir, or open its newest checkpoint with load."
            )
        if unsure and has_finished is not None:
            warnings.warn(f"{place} may hold another run: {'; '.join(unsure[:5])}. Resuming it.", stacklevel=2)
