"""Runs ``rl_zoo3 train``, and reads what it leaves."""

import os
import shlex
import shutil
import signal
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import pandas
from stable_baselines3.common.monitor import load_results

ROOT = Path(__file__).parents[2]
LOGS = ROOT / "logs" / "entries"


class Run(NamedTuple):
    """:param folder: the one with the model"""

    folder: Path
    seconds: float
    cpu_seconds: float

    def episodes(self) -> pandas.DataFrame:
        """Those of training, in order: ``r`` is the raw return, ``l`` the length and ``t`` the time at the end."""
        return load_results(str(self.folder))


def train(name: str, options: str, limit: float | None = None) -> Run:
    """:param limit: the seconds after which it gets Ctrl+C, on which the Zoo saves the model"""
    folder = LOGS / name.replace(" ", "_")
    shutil.rmtree(folder, ignore_errors=True)
    command = ["rl_zoo3", "train", *shlex.split(options), "--device", "cpu", "--log-folder", str(folder)]
    seconds, cpu_seconds = _timed(command, limit)
    return Run(next(folder.glob("*/*_1")), seconds, cpu_seconds)


def _timed(command: list[str], limit: float | None) -> tuple[float, float]:
    started, cpu_before = time.perf_counter(), _cpu_seconds()
    process = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL, preexec_fn=_heed_ctrl_c)
    try:
        process.wait(limit)
    except subprocess.TimeoutExpired:
        process.send_signal(signal.SIGINT)
    if process.wait():
        raise subprocess.CalledProcessError(process.returncode, command)
    return round(time.perf_counter() - started, 1), round(_cpu_seconds() - cpu_before, 1)


def _heed_ctrl_c() -> None:
    """A job that is started in the background ignores it, and so would its children."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def _cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system
