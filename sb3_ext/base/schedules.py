"""Settings that may follow a schedule."""

import math
from typing import Any

from stable_baselines3.common.type_aliases import Schedule

# A schedule may end at zero, where Q / α is undefined.
MIN_TEMPERATURE = 1e-6
MAX_TEMPERATURE = 1e6


def value_at(name: str, setting: float | Schedule, progress_remaining: float) -> float:
    """The present value of a non-negative setting that may be a schedule."""
    value = float(setting(progress_remaining) if callable(setting) else setting)
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be in [0, inf), not {value} at progress_remaining={progress_remaining:g}.")
    return value


def temperature_at(setting: Any, progress_remaining: float) -> float:
    return max(value_at("ent_coef", setting, progress_remaining), MIN_TEMPERATURE)
