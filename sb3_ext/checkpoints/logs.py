"""A script empties ``monitor.csv`` and ``progress.csv`` as it starts. Copies in the checkpoint folder refill them."""

import json
import os
import shutil
from pathlib import Path
from typing import IO, Any

from stable_baselines3.common.logger import CSVOutputFormat, Logger
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext.checkpoints.descriptions import digest
from sb3_ext.checkpoints.envs import in_each_env, layers_of


def copy_logs(envs: list[VecEnv], logger: Logger | None, folder: Path) -> None:
    for _, file in _logger_files(logger):
        _copy(file, folder)
    for env in envs:
        _copy_monitors(env, 0, folder)
        in_each_env(env, _copy_monitors, folder)


def refill_logs(envs: list[VecEnv], logger: Logger | None, folder: Path) -> None:
    for output, file in _logger_files(logger):
        if (header := _refill(file, folder)) and isinstance(output, CSVOutputFormat):
            output.keys = header.strip().split(",")
    for env in envs:
        _refill_monitors(env, 0, folder)
        in_each_env(env, _refill_monitors, folder)


def _logger_files(logger: Logger | None) -> list[tuple[Any, IO[str]]]:
    files = [(output, getattr(output, "file", None)) for output in (logger.output_formats if logger else ())]
    return [(output, file) for output, file in files if file and _is_on_disk(file)]


def _monitors(env: Any) -> list[tuple[Any, IO[str]]]:
    writers = [(layer, vars(layer).get("results_writer")) for layer in layers_of(env)]
    return [(layer, writer.file_handler) for layer, writer in writers if writer and _is_on_disk(writer.file_handler)]


def _is_on_disk(file: Any) -> bool:
    return isinstance(getattr(file, "name", None), str) and os.path.isfile(file.name) and not file.closed


def _copy_monitors(env: Any, index: int, folder: Path) -> None:
    for _, file in _monitors(env):
        _copy(file, folder)


def _refill_monitors(env: Any, index: int, folder: Path) -> None:
    for monitor, file in _monitors(env):
        if header := _refill(file, folder):
            monitor.t_start = json.loads(header[1:])["t_start"]  # Episodes are sorted by the time since then.


def _copy_of(file: IO[str], folder: Path) -> Path:
    """Named by a relative path, so that a project can be moved."""
    name = os.path.relpath(os.path.realpath(file.name), folder.resolve())
    return folder / "logs" / f"{digest(os.fsencode(name))}.txt"


def _copy(file: IO[str], folder: Path) -> None:
    """Appends only what is new, unless the file has been rewritten."""
    file.flush()
    copy = _copy_of(file, folder)
    copy.parent.mkdir(exist_ok=True)
    with open(file.name, "rb") as source, copy.open("a+b") as destination:
        size = destination.tell()
        destination.seek(0)
        if size > os.path.getsize(file.name) or source.readline() != destination.readline():
            size = destination.truncate(0)
        source.seek(size)
        shutil.copyfileobj(source, destination)


def _refill(file: IO[str], folder: Path) -> str | None:
    """Returns the copy's first line, if it was used. A file that is appended to has lost nothing."""
    copy = _copy_of(file, folder)
    if not copy.exists() or "w" not in file.mode:
        return None
    lines = copy.read_bytes().decode().splitlines(keepends=True)
    whole = [line for line in lines if line.endswith("\n")]
    if not whole:
        return None
    file.seek(0)
    file.truncate()
    file.writelines(whole)
    file.flush()
    return whole[0]
