"""How far a folder's run has got, and whether a call of ``learn`` belongs to it."""

import warnings
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from sb3_ext.checkpoints.descriptions import Description
from sb3_ext.checkpoints.folder import CheckpointFolder
from sb3_ext.checkpoints.identity import DifferentRunError, differences
from sb3_ext.files import archive


class Stop(NamedTuple):
    """A point in a call of ``learn`` at which a file was written."""

    path: Path
    position: int
    first_call: Description
    call: Description
    finished: bool
    callbacks: dict[str, Any]
    log: list[str]


class Progress:
    """Reads a folder once. It holds until this model trains."""

    def __init__(self, folder: CheckpointFolder) -> None:
        self._folder = folder
        newest = folder.newest()
        self.checkpoint = None if newest is None else self._read(newest)
        self.journal = self._read(folder.journal) if folder.is_whole(folder.journal) else None
        if self.checkpoint is None and folder.after_call(0).exists():
            raise ValueError(f"{folder.path} holds a run, but none of its checkpoints. Remove it to start again.")
        self.furthest = max((stop.position for stop in (self.checkpoint, self.journal) if stop), default=0)
        last = self.stop_of(self.furthest)
        self.has_finished = bool(last and last.finished)

    def stop_of(self, position: int) -> Stop | None:
        """Where to restore a call from, if anywhere, with ``finished`` set if nothing is left of it."""
        checkpoint, path = self.checkpoint, self._folder.after_call(position)
        own = checkpoint if checkpoint and checkpoint.position == position else None
        if own and own.finished:
            return own
        ending = self._read(path, position) if self._folder.is_whole(path) else None
        if position < self.furthest and (ending or own):
            return (ending or own)._replace(finished=True)  # type: ignore[union-attr]
        if checkpoint and position < checkpoint.position:
            raise ValueError(f"{path} is missing or damaged, so this call of learn cannot be restored.")
        return ending if ending and ending.finished else own

    def require_same(self, saved: Description, call: Description, ignored: Collection[str] = ()) -> None:
        place = f"checkpoint_dir {self._folder.path}"
        is_claimed = saved["seed"] == "null" and call["seed"] == str(self._claiming_seed)
        sure, unsure = differences(saved, call, {*ignored, "seed"} if is_claimed else ignored)
        remedy = "Restore those settings to resume it, or choose another checkpoint_dir."
        if saved["seed"] not in (call["seed"], "null"):
            remedy = f"To resume it, pass seed={saved['seed']} (--seed {saved['seed']} in RL Zoo). "
            remedy += "Give each seed its own checkpoint_dir."
        if sure or (unsure and self.has_finished):
            raise DifferentRunError(f"{place} holds another run: {'; '.join((sure or unsure)[:5])}. {remedy}")
        if self.has_finished and call["seed"] == "null":
            raise DifferentRunError(
                f"{place} holds a finished run without a seed, which a repeat would not equal. Choose another "
                f"checkpoint_dir. If the script has more calls of learn to make, pass seed={self._claiming_seed}."
            )
        if unsure:
            warnings.warn(f"{place} may hold another run: {'; '.join(unsure[:5])}. Resuming it.", stacklevel=2)

    @property
    def _claiming_seed(self) -> int:
        """By passing it, a user says that a start continues the folder's unseeded run."""
        return zlib.crc32(self._folder.path.name.encode())

    def _read(self, path: Path, position: int = 0) -> Stop:
        with archive.reading(path, ".zip", "checkpoint") as file:
            run = archive.read_entries(file, "run") if "run" in file.namelist() else None
        # Version 1 lists all calls in each checkpoint, and none in their endings. So the list is kept apart.
        listing = self._folder.path / "calls_of_version_1.zip"
        if run is None:
            with archive.reading(listing, ".zip", "checkpoint") as file:
                run = {"calls": archive.read_entries(file, "run")["calls"][: position + 1], "finished": True}
        elif "position" not in run and len(run["calls"]) > 1:
            self._folder.try_writing(listing, lambda file: archive.write_entries(file, "run", run))
        calls = run["calls"]
        rest = run["finished"], run.get("callbacks", {}), run.get("log", ["", ""])
        return Stop(path, run.get("position", len(calls) - 1), calls[0], calls[-1], *rest)
