"""The tuned temperature of soft methods."""

import numpy as np
import torch

from sb3_ext.validation import departures
from sb3_ext.validation.departures import Allowed
from sb3_ext.validation.reference.calculus import Weights, gradient
from sb3_ext.validation.steps.bench import Bench

ALPHA = 0.4  # Not 1, where a missing or squared α would not show.
TUNED = f"auto_{ALPHA}"


def watch_temperature(bench: Bench) -> None:
    """Its Adam has no setting, and a first step of Adam shows only the gradient's sign."""
    bench.parameters["log_ent_coef"] = bench.model.log_ent_coef
    bench.model.ent_coef_optimizer = torch.optim.SGD([bench.model.log_ent_coef])


def temperature_gradient(weights: Weights, excess_entropy: float, allowed: Allowed) -> Weights:
    """∇ α·(H − H̄); empty if α is fixed."""

    def loss(weights: Weights) -> float:
        log_alpha = weights["log_ent_coef"].item()
        return (log_alpha if departures.LOG_TEMPERATURE_LOSS in allowed else np.exp(log_alpha)) * excess_entropy

    return gradient(loss, weights, "log_ent_coef")
