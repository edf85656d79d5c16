"""One gradient step: backward pass, clipping, a check for non-finite values, and the optimiser."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from sb3_ext.engine import torch_private
from sb3_ext.engine.adam import AdamState, is_plain_adam
from sb3_ext.functional import Scalar


class NonFiniteError(ValueError):
    """A NaN or an infinity reached training. It was neither stored nor applied."""


class Descent:
    """Minimises losses with the optimiser at ``getattr(owner, attribute)``, which the user may replace.

    :param name: what is being trained, for error messages
    """

    def __init__(self, name: str, owner: Any, attribute: str = "optimizer") -> None:
        self.name = name
        self._owner = owner
        self._attribute = attribute
        self.tracing = False
        self._adam: AdamState | None = None
        self._steps = self._clipped_steps = 0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_adam": None}  # Pickling would part its views from what they view.

    @property
    def optimizer(self) -> torch.optim.Optimizer:
        return getattr(self._owner, self._attribute)

    def minimize(self, loss: Tensor, max_grad_norm: Scalar | None = None) -> None:
        """Take one step on ``loss``, unless it or its gradient is not finite."""
        optimizer = self.optimizer
        parameters, gradients = _differentiate(loss, optimizer)
        if not parameters:
            return
        with torch.set_grad_enabled(False):
            if self.tracing:
                self._adam_state(parameters).traced_step(gradients, loss, max_grad_norm)
                return
            norm = _norm(gradients)
            if not math.isfinite(norm + loss.item()):
                raise self._error(f"loss is {loss.item():g} and its gradient's norm is {norm:g}")
            self._steps += 1
            if max_grad_norm is not None and norm + 1e-6 > max_grad_norm:
                self._clipped_steps += 1
                _scale(gradients, float(max_grad_norm) / (norm + 1e-6))
            if is_plain_adam(optimizer):
                self._adam_state(parameters).fused_step(gradients)
            else:
                optimizer.step()

    def take_clip_share(self) -> float | None:
        """How many of the steps since the last call had their gradient clipped; None if there were none."""
        steps, clipped = (0, 0) if self._adam is None else self._adam.take_tally()
        steps += self._steps
        clipped += self._clipped_steps
        self._steps = self._clipped_steps = 0
        return clipped / steps if steps else None

    def _adam_state(self, parameters: list[Tensor]) -> AdamState:
        if self._adam is None or not self._adam.belongs_to(self.optimizer, parameters):
            self._adam = AdamState(self.optimizer, parameters)
        return self._adam

    def trainable(self) -> list[int] | None:
        """Which parameters a compiled step would move; None if the optimiser cannot be compiled."""
        optimizer = self.optimizer
        if not is_plain_adam(optimizer):
            return None
        return [id(parameter) for parameter in optimizer.param_groups[0]["params"] if parameter.requires_grad]

    def traced_state(self) -> list[Tensor]:
        """What a compiled step takes beside the parameters; nothing before the first step."""
        return [] if self._adam is None else self._adam_state(self._adam.parameters).traced_state()

    def take_failure(self) -> NonFiniteError | None:
        """The error, if a compiled step has met a non-finite value since the last call."""
        if self._adam is None or not self._adam.failed.item():
            return None
        self._adam.failed.zero_()
        return self._error("loss or its gradient is not finite")

    def _error(self, finding: str) -> NonFiniteError:
        return NonFiniteError(
            f"The {self.name} {finding}. The step was not applied, so the weights are the last finite ones. "
            f"Likely causes: a learning_rate that is too high (it is {self.optimizer.param_groups[0]['lr']:g}), "
            "very large rewards or observations without auto_scale, or a custom layer that gives NaN."
        )


def _differentiate(loss: Tensor, optimizer: torch.optim.Optimizer) -> tuple[list[Tensor], list[Tensor]]:
    """The optimiser's parameters that ``loss`` depends on, and their gradients."""
    trainable = []
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            parameter.grad = None
            if parameter.requires_grad:
                trainable.append(parameter)
    if not (trainable and loss.requires_grad):
        return [], []
    if torch_private.HAS_SHORTCUTS:  # The checks in Python's backward take a tenth of a small update.
        torch_private.run_backward((loss,), (torch.ones_like(loss),), False, False, tuple(trainable), True, True)
    else:
        loss.backward(inputs=trainable)
    parameters = [parameter for parameter in trainable if parameter.grad is not None]
    return parameters, [parameter.grad for parameter in parameters]


def _norm(gradients: list[Tensor]) -> float:
    norms = torch_private.foreach_norm(gradients) if torch_private.HAS_SHORTCUTS else [g.norm() for g in gradients]
    return math.hypot(*(map(Tensor.item, norms) if norms[0].is_cpu else torch.stack(norms).tolist()))


def _scale(gradients: list[Tensor], factor: float) -> None:
    if torch_private.HAS_SHORTCUTS:
        torch_private.foreach_mul_(gradients, factor)
    else:
        for gradient in gradients:
            gradient.mul_(factor)


@contextmanager
def frozen(parameters: list[Tensor]) -> Iterator[None]:
    """Let gradients pass through a network without computing those of its weights."""
    trainable = [parameter for parameter in parameters if parameter.requires_grad]
    for parameter in trainable:
        parameter.requires_grad = False
    try:
        yield
    finally:
        for parameter in trainable:
            parameter.requires_grad = True
