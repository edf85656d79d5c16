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

# A monitor file starts with a comment and a header.
MONITOR_HEADER_LINES = 2


def copy_logs(env: VecEnv, logger: Logger | None, folder: Path) -> None:
    for _, file in _logger_files(logger):
        _copy(file, folder)
    _copy_monitors(env, 0, folder)
    in_each_env(env, _copy_monitors, folder)


def refill_logs(env: VecEnv, logger: Logger | None, folder: Path) -> None:
    """Only those that hold no rows yet."""
    for output, file in _logger_files(logger):
        if (header := _refill(file, folder, header_lines=0)) and isinstance(output, CSVOutputFormat):
            output.keys = header.strip().split(",")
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
        if header := _refill(file, folder, MONITOR_HEADER_LINES):
            monitor.t_start = json.loads(header[1:])["t_start"]  # Episodes are sorted by the time since then.


def _copy_of(file: IO[str], folder: Path) -> Path:
    return folder / "logs" / f"{digest(os.fsencode(os.path.realpath(file.name)))}.txt"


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


def _refill(file: IO[str], folder: Path, header_lines: int) -> str | None:
    """Returns the copy's first line, if it was used."""
    file.flush()
    copy = _copy_of(file, folder)
    if not copy.exists() or Path(file.name).read_bytes().count(b"\n") > header_lines:
        return None
    lines = copy.read_bytes().decode().splitlines(keepends=True)
    whole = [line for line in lines if line.endswith("\n")]
    if len(whole) <= header_lines:
        return None
    file.seek(0)
    file.truncate()
    file.writelines(whole)
    file.flush()
    return whole[0]
