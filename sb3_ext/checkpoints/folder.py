"""A folder of checkpoints: its lock, which file is the newest whole one, and pruning."""

import errno
import os
import re
import sys
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sb3_ext.files import archive

KEPT = 2
NAME = re.compile(r"checkpoint_(\d+)_\d+_steps\.zip")
# Written last, since a damaged zip directory can end early without an error.
LAST_MEMBER = "_end"
# The system's lock does not keep out its own process.
_IN_USE: set[Path] = set()


class CheckpointFolder:
    def __init__(self, path: str) -> None:
        self.path = Path(path).expanduser()
        # The latest call that has begun, and its evaluations so far.
        self.journal = self.path / "journal.zip"
        self._damaged: set[Path] = set()

    @contextmanager
    def locked(self) -> Iterator[None]:
        if self.path.is_file():
            raise ValueError(f"checkpoint_dir must be a folder, but {self.path} is a file.")
        self.path.mkdir(parents=True, exist_ok=True)
        in_use = ValueError(f"checkpoint_dir {self.path} is in use by a run that is still going.")
        if (resolved := self.path.resolve()) in _IN_USE:
            raise in_use
        with (self.path / ".lock").open("a") as file:
            if _is_locked_by_another(file.fileno()):
                raise in_use
            _IN_USE.add(resolved)
            try:
                self._remove_partial_files()
                yield
            finally:
                _IN_USE.remove(resolved)

    def newest(self) -> Path | None:
        for path in reversed(self._existing()):
            if self.is_whole(path):
                return path
        if self._existing():
            raise ValueError(f"No checkpoint in {self.path} is whole. Remove the folder to start again.")
        return None

    def is_whole(self, path: Path) -> bool:
        if path in self._damaged or not path.exists():
            return False
        try:
            with archive.reading(path, ".zip", "checkpoint") as file:
                if archive.version_of(file, "checkpoint") > 1:
                    file.getinfo(LAST_MEMBER)
                if (member := file.testzip()) is not None:
                    raise zipfile.BadZipFile(f"{member} fails its checksum")
        except (archive.NewerFormatError, PermissionError):
            raise
        except Exception as error:  # A damaged zip file fails in many ways.
            self._damaged.add(path)
            warnings.warn(f"{path} is damaged, and is passed over: {error}", stacklevel=2)
            return False
        return True

    def add(self, steps: int, write: Callable[[zipfile.ZipFile], None]) -> None:
        older = self._existing()
        serial = _serial(older[-1]) + 1 if older else 1
        if self.try_writing(self.path / f"checkpoint_{serial}_{steps}_steps.zip", write):
            whole = [path for path in older if path not in self._damaged]
            for stale in set(older) - set(whole[1 - KEPT :]):
                with suppress(OSError):  # Another program may hold it open. The next checkpoint tries again.
                    stale.unlink()

    def after_call(self, position: int) -> Path:
        """Where the model is kept as a call of ``learn`` left it."""
        return self.path / f"after_call_{position + 1}.zip"

    def try_writing(self, path: Path, write: Callable[[zipfile.ZipFile], None]) -> bool:
        """A checkpoint that cannot be written, as on a full disk, is no reason to lose the run."""
        try:
            with archive.writing(path, ".zip", *archive.FORMAT_VERSIONS) as file:
                write(file)
                file.writestr(LAST_MEMBER, "")
        except OSError as error:
            warnings.warn(f"Could not write {path}: {error}. Earlier checkpoints are kept.", stacklevel=2)
            return False
        return True

    def _existing(self) -> list[Path]:
        return sorted((self.path / name for name in os.listdir(self.path) if NAME.fullmatch(name)), key=_serial)

    def _remove_partial_files(self) -> None:
        for name in os.listdir(self.path):
            if name.startswith((".checkpoint_", ".after_call_", ".journal")) and name.endswith(archive.PARTIAL_SUFFIX):
                with suppress(OSError):
                    (self.path / name).unlink()


def _is_locked_by_another(descriptor: int) -> bool:
    """Takes a lock that ends with the process, and that children do not inherit. Some file systems have none."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno in (errno.EACCES, errno.EAGAIN)
    return False


def _serial(path: Path) -> int:
    return int(path.name.split("_")[1])
