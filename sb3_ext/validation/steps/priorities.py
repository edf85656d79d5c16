"""Prioritized replay: known priorities go in; importance weights and new priorities are checked."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_ext.validation.checks import Trial
from sb3_ext.validation.reference import action_values
from sb3_ext.validation.reference.calculus import Array
from sb3_ext.validation.steps.bench import N_STEPS, STEP_MAJOR, Bench
from sb3_ext.validation.steps.noise import as_array

ALPHA, EPSILON, FIRST_BETA, FINAL_BETA = 0.7, 0.05, 0.4, 0.8
PROGRESS = 0.25
SETTINGS: dict[str, Any] = {
    "priority_alpha": ALPHA,
    "priority_epsilon": EPSILON,
    "priority_beta": FIRST_BETA,
    "priority_final_beta": FINAL_BETA,
}


class UniformReplay:
    def importance(self, rows: Array) -> Array:
        return np.ones(len(rows))

    def observed(self) -> dict[str, Array]:
        """The sampling probabilities that the update left behind."""
        return {}

    def expected(self, rows: Array, new_errors: Array) -> dict[str, Array]:
        return {}

    def also_check(self, trial: Trial, rows: Array, new_errors: Array) -> Trial:
        return trial.including(self.observed(), self.expected(rows, new_errors))


@dataclass(frozen=True)
class PrioritizedReplay(UniformReplay):
    """:param errors: what the buffer was given, for each row of the experience"""

    buffer: Any
    mode: str
    errors: Array

    def probabilities(self, errors: Array) -> Array:
        if self.mode == "rank":
            return action_values.rank_probabilities(errors, ALPHA)
        return action_values.proportional_probabilities(errors, ALPHA, EPSILON)

    def importance(self, rows: Array) -> Array:
        beta = FIRST_BETA + PROGRESS * (FINAL_BETA - FIRST_BETA)
        weights = action_values.importance_weights(self.probabilities(self.errors), beta)[rows]
        return weights / weights.max()

    def observed(self) -> dict[str, Array]:
        return {"priorities": self.buffer.probabilities()[STEP_MAJOR]}

    def expected(self, rows: Array, new_errors: Array) -> dict[str, Array]:
        errors = self.errors.copy()
        errors[rows] = new_errors
        return {"priorities": self.probabilities(errors)}


def prioritize(bench: Bench) -> Any:
    """Give the buffer known priorities, if the check passed ``SETTINGS``: the model's own word is not taken for it."""
    if "priority_alpha" not in bench.settings:
        return UniformReplay()
    errors = bench.rng.exponential(size=N_STEPS)
    bench.model.replay_buffer.update_priorities(STEP_MAJOR, errors)
    bench.model._current_progress_remaining = 1 - PROGRESS
    return PrioritizedReplay(bench.model.replay_buffer, bench.settings.get("priority_mode", "proportional"), errors)


def frequencies(seed: int, make_bench: Callable[..., Bench], mode: str) -> Trial:
    """How often each transition is really drawn."""
    bench = make_bench(seed, priority_mode=mode, **SETTINGS)
    priorities = prioritize(bench)
    rows = bench.experience().find(as_array(priorities.buffer.sample(2**15).observations))
    expected = priorities.probabilities(priorities.errors)
    return Trial({"frequencies": np.bincount(rows, minlength=N_STEPS) / len(rows)}, lambda _: {"frequencies": expected})
