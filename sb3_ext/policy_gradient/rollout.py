"""The steps that one policy has taken since the last update."""

from typing import Any, NamedTuple

import numpy as np


class Record(NamedTuple):
    """One step of every env: each field is ``[n_envs, ...]``, and ``[steps, n_envs, ...]`` once stacked."""

    observations: Any
    actions: np.ndarray
    rewards: np.ndarray
    episode_starts: np.ndarray
    dones: np.ndarray


class Cutoff(NamedTuple):
    """An episode that ended without terminating: at a time limit, or because the run was ``interrupted``."""

    step: int
    env: int
    last_observation: Any
    interrupted: bool


class Rollout:
    def __init__(self, n_envs: int) -> None:
        self.records: list[Record] = []
        self.cutoffs: list[Cutoff] = []
        # Per env: episodes that have run to their end, and the step at which the present one began.
        self.finished = [0] * n_envs
        self.began = [0] * n_envs

    def __len__(self) -> int:
        return len(self.records)

    def add(self, record: Record, infos: list[dict[str, Any]]) -> None:
        for env, done in enumerate(record.dones.tolist()):
            if done:
                self.finished[env] += 1
                self.began[env] = len(self) + 1
                if infos[env].get("TimeLimit.truncated") and "terminal_observation" in infos[env]:
                    self.cutoffs.append(Cutoff(len(self), env, infos[env]["terminal_observation"], False))
        self.records.append(Record(*map(_copied, record)))

    def interrupt(self, next_observations: Any) -> None:
        """End the episodes in progress, since the envs will be reset."""
        for env, began in enumerate(self.began):
            if began < len(self):
                self.records[-1].dones[env], self.began[env] = True, len(self)
                self.cutoffs.append(Cutoff(len(self) - 1, env, select(next_observations, env), True))

    def stacked(self) -> Record:
        return Record(*(stack(column) for column in zip(*self.records, strict=True)))

    def state(self) -> dict[str, Any]:
        columns = list(self.stacked()) if self.records else []
        cutoffs = [list(cutoff) for cutoff in self.cutoffs]
        return {"columns": columns, "cutoffs": cutoffs, "finished": self.finished, "began": self.began}

    def restore(self, state: dict[str, Any]) -> None:
        columns, self.finished, self.began = state["columns"], state["finished"], state["began"]
        steps = range(len(columns[-1]) if columns else 0)
        self.records = [Record(*(select(column, step) for column in columns)) for step in steps]
        self.cutoffs = [Cutoff(*cutoff) for cutoff in state["cutoffs"]]


def stack(values: Any) -> Any:
    """``np.stack`` for arrays and for dicts of them."""
    if isinstance(values[0], dict):
        return {key: stack([value[key] for value in values]) for key in values[0]}
    return np.array(values)


def select(values: Any, index: Any) -> Any:
    """``values[index]`` for arrays, tensors and dicts of them."""
    return {key: part[index] for key, part in values.items()} if isinstance(values, dict) else values[index]


def merge_steps_and_envs(values: Any) -> Any:
    if isinstance(values, dict):
        return {key: merge_steps_and_envs(part) for key, part in values.items()}
    return values.reshape(-1, *values.shape[2:])


def _copied(values: Any) -> Any:
    """A VecEnv may write its next step into the arrays that it returned."""
    return {key: part.copy() for key, part in values.items()} if isinstance(values, dict) else values.copy()
