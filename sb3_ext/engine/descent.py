"""One gradient step: backward pass, clipping, a check for non-finite values, and the optimiser."""

import functools
import math
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from sb3_ext.engine.adam import AdamState, is_plain_adam
from sb3_ext.engine.torch_private import backward, foreach_mul_, foreach_norm
from sb3_ext.functional import Scalar


class NonFiniteError(ValueError):
    """A NaN or an infinity reached training. It was neither stored nor applied."""


class Descent:
    """Minimises losses with the optimiser at ``getattr(owner, attribute)``, which the user may replace.

    :param name: what is being trained, for error messages
    """

    def __init__(self, name: str, owner: Any, attribute: str = "optimizer") -> None:
        self.name, self._owner, self._attribute = name, owner, attribute
        self.tracing = False
        self._adam: AdamState | None = None
        device = self.optimizer.param_groups[0]["params"][0].device
        # Where the host cannot look at a loss without waiting, the step sets this flag and stops moving weights.
        self._failed = torch.zeros((), device=device)
        self._rate = torch.zeros((), device=device)
        self._rate_value = 0.0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_adam": None}  # Pickling would part its views from what they view.

    @property
    def optimizer(self) -> torch.optim.Optimizer:
        return getattr(self._owner, self._attribute)

    def minimize(self, loss: Tensor, max_grad_norm: Scalar | None = None) -> None:
        """Take one step on ``loss``, unless it or its gradient is not finite."""
        optimizer = self.optimizer
        parameters, gradients = self._differentiate(loss, optimizer)
        if not parameters:
            return
        adam = self._adam_state(parameters) if is_plain_adam(optimizer) else None
        if adam is not None and (self.tracing or loss.is_cuda):
            with torch.no_grad():
                self._step_on_device(adam, gradients, loss, self._norm(gradients), max_grad_norm)
            return
        norm = math.hypot(*map(Tensor.item, foreach_norm(gradients))) if loss.is_cpu else self._norm(gradients).item()
        if not math.isfinite(norm + loss.item()):
            raise self._error(f"loss is {loss.item():g} and its gradient's norm is {norm:g}")
        if max_grad_norm is not None and norm + 1e-6 > max_grad_norm:
            foreach_mul_(gradients, float(max_grad_norm) / (norm + 1e-6))
        if adam is None:
            optimizer.step()
        else:
            with torch.no_grad():
                adam.fused_step(gradients)

    def _differentiate(self, loss: Tensor, optimizer: torch.optim.Optimizer) -> tuple[list[Tensor], list[Tensor]]:
        trainable = []
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                parameter.grad = None
                if parameter.requires_grad:
                    trainable.append(parameter)
        if trainable and loss.requires_grad:
            backward(loss, trainable)
        parameters = [parameter for parameter in trainable if parameter.grad is not None]
        return parameters, [parameter.grad for parameter in parameters]

    def _norm(self, gradients: list[Tensor]) -> Tensor:
        if self.tracing:  # The compiler fuses this form, and would only call out for the other.
            return functools.reduce(torch.add, (gradient.square().sum() for gradient in gradients)).sqrt()
        return torch.linalg.vector_norm(torch.stack(foreach_norm(gradients)))

    def _step_on_device(
        self, adam: AdamState, gradients: list[Tensor], loss: Tensor, norm: Tensor, max_grad_norm: Scalar | None
    ) -> None:
        self._failed.masked_fill_(~(norm + loss).isfinite(), 1.0)
        divisor = None if max_grad_norm is None else ((norm + 1e-6) / max_grad_norm).clamp(min=1.0)
        if self.tracing:
            adam.traced_step(gradients, divisor, self._failed, self._rate)
        else:
            adam.fused_step(gradients, divisor, self._failed)

    def _adam_state(self, parameters: list[Tensor]) -> AdamState:
        adam = self._adam
        # Freezing a layer changes the parameters.
        if (
            adam is None
            or not adam.belongs_to(self.optimizer)
            or len(parameters) != len(adam.parameters)
            or not all(map(operator.is_, parameters, adam.parameters))
        ):
            adam = self._adam = AdamState(self.optimizer, parameters)
        return adam

    def constants(self) -> object:
        """What a compiled step bakes in; None if the optimiser cannot be compiled."""
        optimizer = self.optimizer
        if not is_plain_adam(optimizer):
            return None
        group = optimizer.param_groups[0]
        trainable = [id(parameter) for parameter in group["params"] if parameter.requires_grad]
        return group["betas"], group["eps"], group["weight_decay"], group.get("decoupled_weight_decay"), trainable

    def state(self) -> list[Tensor]:
        """The tensors, other than parameters, that a compiled step reads and writes, brought up to date."""
        if self._adam is None:
            return []
        adam = self._adam_state(self._adam.parameters)
        if (rate := float(adam.group["lr"])) != self._rate_value:
            self._rate_value = rate
            self._rate.fill_(rate)
        return [self._failed, self._rate, adam.counts, *adam.means, *adam.squares]

    def take_failure(self) -> NonFiniteError | None:
        """The error, if a step on the device has met a non-finite value since the last call. A GPU is waited for."""
        if not self._failed.item():
            return None
        self._failed.zero_()
        return self._error("loss or its gradient is not finite")

    def _error(self, finding: str) -> NonFiniteError:
        return NonFiniteError(
            f"The {self.name} {finding}. The step was not applied, so the weights are the last finite ones. "
            f"Likely causes: a learning_rate that is too high (it is {self.optimizer.param_groups[0]['lr']:g}), "
            "very large rewards or observations (try VecNormalize), or a custom layer that gives NaN."
        )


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
