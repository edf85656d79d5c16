"""sb3-contrib's TRPO: a dense Fisher matrix and a replayed line search."""

from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from sb3_contrib import TRPO

from sb3_ext.validation import departures
from sb3_ext.validation.checks import StepCheck, Trial
from sb3_ext.validation.departures import Allowed
from sb3_ext.validation.reference.calculus import Array, Weights, derivative, descend, flatten, gradient, unflatten
from sb3_ext.validation.reference.surrogates import backtrack, natural_step, truncated_solve
from sb3_ext.validation.steps import task
from sb3_ext.validation.steps.actor_critic import GAE
from sb3_ext.validation.steps.bench import LEARNING_RATE, N_STEPS, STEPS_PER_ENV, Bench
from sb3_ext.validation.steps.rollout import ACTOR, CRITIC, Rollout, SpaceFactory, stored_advantages

PLAIN = {
    "n_steps": STEPS_PER_ENV,
    "batch_size": N_STEPS,
    "gae_lambda": 0.8,
    "normalize_advantage": False,
    "target_kl": 0.01,
    "cg_damping": 0.1,
    "cg_max_steps": 100,
    "line_search_shrinking_factor": 0.8,
    "line_search_max_iter": 10,
    "n_critic_updates": 1,
}


class TrustRegion:
    """The actor's problem at the collecting weights, as a function of one flat step."""

    def __init__(self, rollout: Rollout) -> None:
        self._rollout = rollout
        self._actor = {name: value for name, value in rollout.old_weights.items() if name.startswith(ACTOR)}
        origin = 0 * flatten(self._actor)
        jacobian = derivative(lambda step: rollout.old_policy.fisher_coordinates(self._policy(step)).ravel(), origin)
        self._fisher = jacobian @ jacobian.T / len(rollout.experience)
        self._ratio_slopes = derivative(lambda step: rollout.ratios(self.moved(step)), origin)

    def moved(self, step: Array) -> Weights:
        return descend(self._rollout.old_weights, unflatten(step, self._actor), -1)

    def solve(self, advantages: Array, settings: dict[str, Any], start: Array, allowed: Allowed) -> Array:
        """Maximise E[ρA] subject to mean KL(old‖new) ≤ δ."""
        rollout, radius = self._rollout, settings["target_kl"]
        factorised = isinstance(rollout.space, spaces.Box | spaces.MultiBinary)
        divisor = rollout.experience.actions[0].size if factorised and departures.AVERAGED_KL in allowed else 1
        damping = settings["cg_damping"] if departures.DAMPING in allowed else 0
        fisher = self._fisher / divisor + damping * np.eye(len(self._fisher))
        slope = self._ratio_slopes @ advantages / len(advantages)
        if departures.TRUNCATED_SOLVE in allowed:
            direction = truncated_solve(fisher, slope, start, settings["cg_max_steps"])
        else:
            direction = np.linalg.lstsq(fisher, slope, rcond=1e-9)[0]

        def is_acceptable(step: Array) -> bool:
            old, new = rollout.old_policy, self._policy(step)
            kl = new.kl(old) if departures.REVERSED_KL in allowed else old.kl(new)
            return kl.mean() / divisor < radius and (rollout.ratios(self.moved(step)) - 1) @ advantages > 0

        factor, attempts = settings["line_search_shrinking_factor"], settings["line_search_max_iter"]
        return backtrack(natural_step(fisher, direction, radius), is_acceptable, factor, attempts)

    def _policy(self, step: Array) -> Any:
        return self._rollout.policy(self.moved(step))


def actor(seed: int, space: SpaceFactory = task.discrete, discounted: bool = False, **settings: Any) -> Trial:
    settings = PLAIN | settings
    bench = Bench(TRPO, space(), seed, **settings | {"learning_rate": 0.0})  # Holds the critic still.
    rollout, update = Rollout(bench), bench.train()
    region = TrustRegion(rollout)
    start = 1e-4 * update.noise.normal[0] if update.noise.normal else np.zeros(1)

    def reference(allowed: Allowed) -> Weights:
        advantages = rollout.advantages(settings["gae_lambda"], allowed, discounted)
        return region.moved(region.solve(advantages, settings, start, allowed))

    reached = rollout.old_policy.kl(rollout.policy(update.after)).mean()
    return update.trial(reference, **{"KL(old‖new) / target_kl": reached / settings["target_kl"]})


def critic(seed: int) -> Trial:
    bench = Bench(TRPO, task.discrete(), seed, **PLAIN | {"line_search_max_iter": 0})  # Holds the actor still.
    rollout, update = Rollout(bench), bench.train()

    def reference(allowed: Allowed) -> Weights:
        targets = rollout.critic_targets(PLAIN["gae_lambda"], allowed)
        factor = 1 if departures.NO_HALF in allowed else 0.5
        slopes = gradient(lambda w: factor * np.mean((targets - rollout.values(w)) ** 2), update.before, *CRITIC)
        return descend(update.before, slopes, LEARNING_RATE)

    return update.trial(reference)


ALWAYS = (departures.DAMPING, departures.REVERSED_KL)
FACTORISED = (*ALWAYS, departures.AVERAGED_KL)

CHECKS = (
    StepCheck("TRPO", "gae.sum", GAE, stored_advantages(TRPO, batch_size=N_STEPS)),
    StepCheck("TRPO", "critic.loss", "the critic's step", critic, (departures.LAMBDA_RETURN, departures.NO_HALF)),
    StepCheck("TRPO", "trpo.step", "Discrete; no normalisation, full solve", actor, ALWAYS),
    StepCheck("TRPO", "trpo.step", "Box, d=6", partial(actor, space=partial(task.wide_box, 6)), FACTORISED),
    StepCheck("TRPO", "trpo.step", "MultiBinary, d=2", partial(actor, space=task.multi_binary), FACTORISED),
    StepCheck(
        "TRPO",
        "trpo.step",
        "line search against the KL limit: target_kl=0.5",
        partial(actor, space=task.wide_box, target_kl=0.5, cg_damping=0.01),
        FACTORISED,
    ),
    StepCheck(
        "TRPO",
        "trpo.step",
        "line search for an improvement: target_kl=50",
        partial(actor, space=task.wide_box, target_kl=50.0, cg_damping=0.01),
        FACTORISED,
    ),
    StepCheck(
        "TRPO",
        "trpo.step pg.phi",
        "default normalize_advantage; cg_max_steps=3",
        partial(actor, discounted=True, normalize_advantage=True, cg_max_steps=3),
        (*ALWAYS, departures.NORMALISED_ADVANTAGE, departures.UNDISCOUNTED_STATES, departures.TRUNCATED_SOLVE),
    ),
)
