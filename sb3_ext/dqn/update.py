"""The update of the whole DQN family."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from sb3_ext.base.batches import Batch
from sb3_ext.base.schedules import MAX_TEMPERATURE, MIN_TEMPERATURE
from sb3_ext.dqn.backups import Backup, SoftTerms
from sb3_ext.dqn.networks import ModularQNetwork
from sb3_ext.engine import Descent
from sb3_ext.functional import (
    Scalar,
    boltzmann_log_policy,
    categorical_entropy,
    select_actions,
    temperature_loss,
    weighted_mean,
)


class Draw(NamedTuple):
    """One network's random numbers for one update."""

    noise: Tensor | None = None
    fractions: Tensor | None = None


class TemperatureTuner(NamedTuple):
    log_temperature: Tensor
    descent: Descent


class DQNUpdate:
    def __init__(
        self,
        online: ModularQNetwork,
        target: ModularQNetwork,
        backup: Backup,
        descent: Descent,
        tuner: TemperatureTuner | None,
        prioritized: bool,
        in_unit: Callable[[Tensor], Tensor],
    ) -> None:
        """:param in_unit: divides by the unit of the values"""
        self.in_unit = in_unit
        self.online, self.target, self.head = online, target, online.head
        self.backup, self.descent, self.tuner, self.prioritized = backup, descent, tuner, prioritized

    def __call__(
        self,
        batch: Batch,
        online_draw: Draw,
        target_draw: Draw,
        soft: SoftTerms | None,
        target_entropy: Scalar | None,
        max_grad_norm: Scalar,
    ) -> dict[str, Tensor]:
        batch = batch._replace(actions=batch.actions.flatten().long())
        self.online.set_noise(online_draw.noise)
        self.target.set_noise(target_draw.noise)
        try:
            with torch.no_grad():
                next_outputs = self.target.outputs(batch.next_observations, target_draw.fractions)
                bootstrap = self.backup(batch, self.head.expectation(next_outputs), soft)
                target = self.head.target(next_outputs, bootstrap)
            outputs = self.online.outputs(batch.observations, online_draw.fractions)
        finally:
            self.online.set_noise(None)
            self.target.set_noise(None)
        chosen = select_actions(outputs, batch.actions)
        if self.head.outputs_are_values:
            chosen, target = self.in_unit(chosen), self.in_unit(target)
        losses = self.head.losses(chosen, target, online_draw.fractions)
        if losses.shape != batch.weights.shape:
            raise ValueError(f"{type(self.head).__name__}.losses must give one loss per row, not {list(losses.shape)}.")
        loss = weighted_mean(losses, batch.weights)
        self.descent.minimize(loss, max_grad_norm)

        results = {"loss": loss.detach()}
        if self.prioritized:
            results["priorities"] = self.head.priorities(chosen.detach(), target, losses.detach())
        if soft is not None:
            log_policy = boltzmann_log_policy(self.head.expectation(outputs.detach()), soft.temperature)
            results["entropy"] = torch.dot(categorical_entropy(log_policy), batch.weights) / batch.weights.sum()
        if self.tuner is not None and target_entropy is not None:
            log_temperature, descent = self.tuner
            results["ent_coef"] = log_temperature.detach().exp()
            descent.minimize(temperature_loss(self.in_unit(log_temperature.exp()), results["entropy"], target_entropy))
            log_unit = -self.in_unit(torch.ones_like(log_temperature)).log()
            log_temperature.detach().clamp_(log_unit + math.log(MIN_TEMPERATURE), log_unit + math.log(MAX_TEMPERATURE))
        return results
