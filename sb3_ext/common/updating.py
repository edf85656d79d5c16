"""What surrounds an update: building its step, choosing how to run it, learning rates and logs."""

import operator
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import torch
from stable_baselines3.common.utils import update_learning_rate
from torch import Tensor

from sb3_ext.common.acting import depends_on_mode
from sb3_ext.common.predicting import Predicting
from sb3_ext.common.schedules import value_at
from sb3_ext.common.speed import compiling_pays, thread_count
from sb3_ext.engine import Step, lighten

# How long a GPU may go on skipping non-finite updates before the host looks.
MAX_UNCHECKED_UPDATES = 256


class Updating(Predicting):
    """A subclass builds a ``Step`` in ``_build``, and brackets its ``train`` with ``_begin_`` and ``_end_training``."""

    # Like ``fixed_settings``, but ``load`` may change them, since it builds a new replay buffer.
    buffer_settings: ClassVar[tuple[str, ...]] = ()

    compile: bool | str
    _step: Step

    @abstractmethod
    def _build(self) -> Step:
        """Create what the update needs, without resetting anything that has been learned or loaded."""

    @abstractmethod
    def _planned_updates(self, steps: int) -> tuple[float, int]:
        """About how many updates ``steps`` env steps bring, and on how many rows each."""

    def _setup_model(self) -> None:
        super()._setup_model()
        self._metrics: list[dict[str, Tensor]] = []
        self._unchecked_updates = 0
        self._fixed_values = {name: getattr(self, name) for name in self.fixed_settings + self.buffer_settings}
        self._step = self._wire()
        self._step.configure("require" if self.compile is True else "eager")

    def _wire(self) -> Step:
        lighten(self.policy)
        step = self._build()
        self._depends_on_mode = depends_on_mode(self.policy)
        self._networks = operator.attrgetter(*self._get_torch_save_params()[0])
        self._wired_for = self._wiring()
        return step

    def _wiring(self) -> tuple[Any, ...]:
        """What ``_build`` depends on. A script may replace networks and optimisers, or change options, at any time."""
        return self._networks(self)

    def _follow_changes(self) -> None:
        if not self._fixed_values.items() <= vars(self).items():
            name = next(name for name, value in self._fixed_values.items() if getattr(self, name) != value)
            raise ValueError(f"{name} cannot change once the model is built. It was {self._fixed_values[name]!r}.")
        if self._wiring() != self._wired_for:
            self._check_settings()
            mode, self._step = self._step.mode, self._wire()
            self._step.configure(mode)

    @contextmanager
    def _tuned_for(self, steps: int) -> Iterator[None]:
        updates, rows = self._planned_updates(steps)
        if self.compile == "auto":
            pays = self.device.type == "cpu" and compiling_pays(self._step, updates)
            self._step.configure("try" if pays or self._step.is_compiled else "eager", owner=self)
        else:
            self._step.configure("require" if self.compile else "eager")
        threads = torch.get_num_threads()
        torch.set_num_threads(thread_count(self._step, rows, threads))
        try:
            yield
        finally:
            torch.set_num_threads(threads)

    def _begin_training(self) -> None:
        self._follow_changes()
        self._set_training_mode(True)
        self._update_learning_rate([descent.optimizer for descent in self._step.descents])

    def _update_learning_rate(self, optimizers: list[torch.optim.Optimizer] | torch.optim.Optimizer) -> None:
        rate = value_at("learning_rate", self.lr_schedule, self._current_progress_remaining)
        self.logger.record("train/learning_rate", rate)
        for optimizer in optimizers if isinstance(optimizers, list) else [optimizers]:
            update_learning_rate(optimizer, rate)

    def _end_training(self, metrics: list[dict[str, Tensor]]) -> None:
        """Log the mean of each of the updates' results. On a GPU that would wait for them, so it is put off."""
        self._metrics = metrics
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self._unchecked_updates += len(metrics)
        if self.device.type == "cpu" or self._unchecked_updates >= MAX_UNCHECKED_UPDATES:
            self._record_metrics()

    def _record_metrics(self) -> None:
        if self.device.type != "cpu":
            self._step.check()
        values: dict[str, list[float]] = {}
        for results in self._metrics:
            for name, value in results.items():
                values.setdefault(name, []).append(value.item())
        for name, series in values.items():
            self.logger.record(f"train/{name}", sum(series) / len(series))
        self._metrics, self._unchecked_updates = [], 0

    def dump_logs(self, *args: Any, **kwargs: Any) -> None:
        self._record_metrics()
        super().dump_logs(*args, **kwargs)

    def _excluded_save_params(self) -> list[str]:
        derived = ["lr_schedule", "_step", "_metrics", "_unchecked_updates", "_fixed_values", "_networks", "_wired_for"]
        return [*super()._excluded_save_params(), *derived]
