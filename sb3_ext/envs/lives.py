"""Notices lost lives in the infos of a vector env."""

from typing import Any

import numpy as np


class Lives:
    """The lives left in each game. An info that leaves them out changes nothing."""

    def __init__(self, n_envs: int) -> None:
        self._counts = np.zeros(n_envs, np.int64)
        self._were_given = False

    def start(self, games: np.ndarray, info: dict[str, Any]) -> None:
        """:param games: which have just been reset"""
        self._counts[games] = 0
        self._counts[games] = self._read(info)[games]

    def step(self, info: dict[str, Any]) -> np.ndarray:
        """Which games have fewer than before."""
        before, self._counts = self._counts, self._read(info)
        if not self._were_given:
            raise ValueError("end_at_lost_life needs info['lives'], which this env does not give.")
        return self._counts < before

    def _read(self, info: dict[str, Any]) -> np.ndarray:
        if "lives" not in info:
            return self._counts
        self._were_given = True
        return np.where(info.get("_lives", True), info["lives"], self._counts)
