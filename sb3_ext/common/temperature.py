"""The temperature α of soft methods: a number, a schedule, or tuned towards a target entropy."""

import math
from typing import Any

from sb3_ext.common import settings
from sb3_ext.common.schedules import value_at

# A schedule may end at zero, where Q / α is undefined.
MIN_TEMPERATURE = 1e-6
MAX_TEMPERATURE = 1e6

GIVEN = settings.Scheduled(settings.POSITIVE)


def tuned(value: Any) -> str:
    """The rule for SB3's ``"auto"``, and ``"auto_0.1"`` for a start other than 1."""
    word, _, start = value.lower().partition("_") if isinstance(value, str) else ("", "", "")
    if word != "auto":
        raise settings.Expected("'auto'")
    try:
        settings.POSITIVE(start or 1)
    except settings.Expected:
        raise settings.Expected("'auto_X' for a positive X") from None
    return value.lower()


def initial_log_temperature(setting: str) -> float:
    return math.log(float(setting.partition("_")[2] or 1))


def temperature_at(setting: Any, progress_remaining: float) -> float:
    return max(value_at("ent_coef", setting, progress_remaining), MIN_TEMPERATURE)
