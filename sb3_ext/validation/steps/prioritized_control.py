"""PrioritizedSAC and PrioritizedTD3: SB3's updates, with importance weights on the critics' loss."""

from functools import partial
from typing import Any

from sb3_ext.continuous import PrioritizedSAC, PrioritizedTD3
from sb3_ext.validation import departures
from sb3_ext.validation.checks import StepCheck
from sb3_ext.validation.departures import Departure
from sb3_ext.validation.steps import priorities
from sb3_ext.validation.steps.ddpg import NO_HALF, td3
from sb3_ext.validation.steps.sac import INTERVAL, SAC_DEFAULTS, sac, target_interval

ONE_STEP: dict[str, Any] = priorities.SETTINGS | {"n_steps": 1}


def sac_check(formulas: str, checked: str, *known: Departure, **settings: Any) -> StepCheck:
    experiment = partial(sac, algorithm=PrioritizedSAC, **ONE_STEP | settings)
    return StepCheck("PrioritizedSAC", formulas, checked, experiment, known)


def td3_check(formulas: str, checked: str, **settings: Any) -> StepCheck:
    experiment = partial(td3, algorithm=PrioritizedTD3, **ONE_STEP | settings)
    return StepCheck("PrioritizedTD3", formulas, checked, experiment, NO_HALF)


CHECKS = (
    td3_check("td3.target dqn.per dqn.priority", "first update: only the critics move", number=1),
    td3_check("td3.target ddpg.gradient", "second update: all networks move", number=2),
    td3_check("dqn.nstep dqn.rank", "n_steps=3, rank-based", number=2, n_steps=3, priority_mode="rank"),
    sac_check("sac.q sac.pi dqn.per dqn.priority", "one critic, fixed α"),
    td3_check("td3.target scale.units", "auto_scale=True", number=2, auto_scale=True),
    sac_check("sac.q sac.pi scale.units", "auto_scale=True", auto_scale=True),
    sac_check("sac.q dqn.nstep", "n_steps=3", departures.NO_WINDOW_ENTROPY, n_steps=3),
    sac_check("sac.q sac.pi soft.auto", "default critics and tuned α", *SAC_DEFAULTS, n_critics=2, tuned=True),
    sac_check("sac.pi", "one action saturated", departures.TANH_EPSILON, saturated=True),
    StepCheck("PrioritizedSAC", "sac.q", INTERVAL, partial(target_interval, algorithm=PrioritizedSAC)),
)
