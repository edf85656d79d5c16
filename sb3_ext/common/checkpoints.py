"""Writes a run's checkpoints, and carries on from the newest whole one."""

import re
import signal
import threading
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from filelock import FileLock, Timeout

from sb3_ext.common import archive
from sb3_ext.common.run_identity import differences

KEPT = 2
NAME = re.compile(r"checkpoint_(\d+)_\d+_steps\.zip")

Call = dict[str, str]


class Resumable(Protocol):
    num_timesteps: int

    def _write_checkpoint(self, file: zipfile.ZipFile) -> None: ...

    def _read_checkpoint(self, file: zipfile.ZipFile) -> None: ...


class Checkpoints:
    """A checkpoint folder, during one call of ``learn``.

    A checkpoint lists the calls of ``learn`` that led to it, so a script that calls it several times resumes too.

    :param calls: descriptions of the model's calls so far, ending with this one
    """

    def __init__(self, model: Resumable, folder: str, interval: int, calls: list[Call]) -> None:
        self.model, self.folder, self.interval, self.calls = model, Path(folder).expanduser(), interval, calls
        self.signal: int | None = None
        self._forced = False
        self._handlers: dict[int, Any] = {}
        self._saved_at = 0

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise ValueError(f"checkpoint_dir {self.folder} is in use by a run that is still going.") from None
        try:
            for leftover in self.folder.glob(f".checkpoint_*{archive.PARTIAL_SUFFIX}"):
                leftover.unlink()
            yield
        finally:
            lock.release()

    def resume(self) -> str:
        """Restore the model if this call has run before.

        :return: "new", "unfinished" or "finished", for this call
        """
        damage = None
        for path in reversed(self._existing()):
            try:
                with archive.reading(path, ".zip", "checkpoint") as file:
                    return self._resume_from(file)
            except archive.DamagedFileError as error:
                damage = error
                warnings.warn(f"{error}. Trying the checkpoint before it.", stacklevel=2)
        if damage:
            raise ValueError(f"No checkpoint in {self.folder} is whole. Remove them to start again.") from damage
        return "new"

    def _resume_from(self, file: zipfile.ZipFile) -> str:
        run = archive.read_entries(file, "run")
        position, saved_calls = len(self.calls) - 1, run["calls"]
        if position >= len(saved_calls):
            return "new"
        self._require_same(saved_calls[position])
        is_latest = position == len(saved_calls) - 1
        if position == 0 or is_latest:
            if (member := file.testzip()) is not None:
                raise zipfile.BadZipFile(f"{member} fails its checksum")
            self.model._read_checkpoint(file)
            self._saved_at = self.model.num_timesteps
        return "unfinished" if is_latest and not run["finished"] else "finished"

    def _require_same(self, saved: Call) -> None:
        if changed := differences(saved, self.calls[-1]):
            remedy = "Restore those settings to resume it, or choose another checkpoint_dir."
            if saved["seed"] not in (self.calls[-1]["seed"], "null"):
                remedy = f"To resume it, pass seed={saved['seed']} (--seed {saved['seed']} in RL Zoo). "
                remedy += "Give each seed its own checkpoint_dir."
            raise ValueError(f"checkpoint_dir {self.folder} holds another run: {'; '.join(changed)}. {remedy}")

    def write_if_due(self) -> None:
        self._saved_at = min(self._saved_at, self.model.num_timesteps)
        if self.model.num_timesteps // self.interval > self._saved_at // self.interval:
            self.write()

    def write(self, finished: bool = False) -> None:
        """A checkpoint that cannot be written, as on a full disk, is no reason to lose the run."""
        older = self._existing()
        serial = _serial(older[-1]) + 1 if older else 1
        path = self.folder / f"checkpoint_{serial}_{self.model.num_timesteps}_steps.zip"
        self._saved_at = self.model.num_timesteps
        try:
            with archive.writing(path, ".zip", *archive.FORMAT_VERSIONS) as file:
                archive.write_entries(file, "run", {"calls": self.calls, "finished": finished})
                self.model._write_checkpoint(file)
        except OSError as error:
            warnings.warn(f"Could not write {path}: {error}. Earlier checkpoints are kept.", stacklevel=2)
            return
        for stale in older[: len(older) + 1 - KEPT]:
            stale.unlink()

    def _existing(self) -> list[Path]:
        return sorted((path for path in self.folder.iterdir() if NAME.fullmatch(path.name)), key=_serial)

    @contextmanager
    def deferring_signals(self) -> Iterator[None]:
        """Hold SIGTERM and Ctrl-C back until a checkpoint is written. A second Ctrl-C is not held."""
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (None, signal.SIG_IGN):
                    self._handlers[number] = signal.signal(number, self._note_signal)
        try:
            yield
        except BaseException as error:
            # Ctrl-C also kills SubprocVecEnv's workers, so the step in progress may fail first.
            if not self._forced and (self.signal is not None or isinstance(error, KeyboardInterrupt)):
                self.write()
            raise
        finally:
            for held, handler in self._handlers.items():
                signal.signal(held, handler)
            if self.signal is not None and not self._forced:
                signal.raise_signal(self.signal)

    def obey_signal(self) -> None:
        """Write a checkpoint, then let the signal do what it would have done."""
        assert self.signal is not None
        self.write()
        number, self.signal, self._forced = self.signal, None, True
        signal.signal(number, self._handlers[number])
        signal.raise_signal(number)
        # The program's own handler has chosen to go on.
        signal.signal(number, self._note_signal)
        self._forced = False

    def _note_signal(self, number: int, frame: object) -> None:
        if number == self.signal == signal.SIGINT:
            self._forced = True
            raise KeyboardInterrupt
        self.signal = number


def _serial(path: Path) -> int:
    return int(path.name.split("_")[1])
