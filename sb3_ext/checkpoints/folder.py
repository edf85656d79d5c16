"""A folder of checkpoints: its lock, which file is the newest whole one, and pruning."""

import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from sb3_ext.files import archive

KEPT = 2
NAME = re.compile(r"checkpoint_(\d+)_\d+_steps\.zip")


class CheckpointFolder:
    def __init__(self, path: str) -> None:
        self.path = Path(path).expanduser()
        self._damaged: set[Path] = set()

    @contextmanager
    def locked(self) -> Iterator[None]:
        if self.path.is_file():
            raise ValueError(f"checkpoint_dir must be a folder, but {self.path} is a file.")
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise ValueError(f"checkpoint_dir {self.path} is in use by a run that is still going.") from None
        try:
            for pattern in (".checkpoint_*", ".after_call_*"):
                for leftover in self.path.glob(pattern + archive.PARTIAL_SUFFIX):
                    leftover.unlink()
            yield
        finally:
            lock.release()

    def newest(self, is_needed_whole: Callable[[zipfile.ZipFile], bool]) -> Path | None:
        """:param is_needed_whole: whether to verify every checksum of a checkpoint, which takes a pass over it"""
        for path in reversed(self._existing()):
            try:
                with archive.reading(path, ".zip", "checkpoint") as file:
                    if is_needed_whole(file) and (member := file.testzip()) is not None:
                        raise zipfile.BadZipFile(f"{member} fails its checksum")
                return path
            except archive.DamagedFileError as error:
                self._damaged.add(path)
                warnings.warn(f"{error}. Trying the checkpoint before it.", stacklevel=2)
        if self._damaged:
            raise ValueError(f"No checkpoint in {self.path} is whole. Remove them to start again.")
        return None

    def add(self, steps: int, write: Callable[[zipfile.ZipFile], None]) -> None:
        older = self._existing()
        serial = _serial(older[-1]) + 1 if older else 1
        if self.try_writing(self.path / f"checkpoint_{serial}_{steps}_steps.zip", write):
            whole = [path for path in older if path not in self._damaged]
            for stale in set(older) - set(whole[1 - KEPT :]):
                stale.unlink()

    def after_call(self, position: int) -> Path:
        """Where the model is kept as a call of ``learn`` left it, once the script has gone on to another."""
        return self.path / f"after_call_{position + 1}.zip"

    def try_writing(self, path: Path, write: Callable[[zipfile.ZipFile], None]) -> bool:
        """A checkpoint that cannot be written, as on a full disk, is no reason to lose the run."""
        try:
            with archive.writing(path, ".zip", *archive.FORMAT_VERSIONS) as file:
                write(file)
        except OSError as error:
            warnings.warn(f"Could not write {path}: {error}. Earlier checkpoints are kept.", stacklevel=2)
            return False
        return True

    def _existing(self) -> list[Path]:
        return sorted((path for path in self.path.iterdir() if NAME.fullmatch(path.name)), key=_serial)


def _serial(path: Path) -> int:
    return int(path.name.split("_")[1])
