"""SB3's A2C and PPO: one gradient step on policy loss + vf_coef·value loss − ent_coef·entropy."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from stable_baselines3 import A2C, PPO

from sb3_ext.validation import departures
from sb3_ext.validation.checks import StepCheck, Trial
from sb3_ext.validation.departures import Allowed
from sb3_ext.validation.reference.calculus import Array, Weights, descend, gradient, shorten
from sb3_ext.validation.reference.surrogates import clipped_surrogate
from sb3_ext.validation.steps import task
from sb3_ext.validation.steps.bench import LEARNING_RATE, N_STEPS, STEPS_PER_ENV, Bench
from sb3_ext.validation.steps.rollout import ACTOR, CRITIC, Rollout, SpaceFactory, stored_advantages

PLAIN = {"n_steps": STEPS_PER_ENV, "gae_lambda": 0.0, "vf_coef": 0.5, "ent_coef": 0.0, "max_grad_norm": math.inf}
ONE_PLAIN_EPOCH = PLAIN | {"n_epochs": 1, "batch_size": N_STEPS, "normalize_advantage": False}
EPSILON = 0.2


def joint_gradient(
    rollout: Rollout,
    weights: Weights,
    objective: Callable[[Weights], Array],
    settings: dict[str, Any],
    allowed: Allowed,
) -> Weights:
    """:param objective: what the actor maximises, per step"""
    targets = rollout.critic_targets(settings["gae_lambda"], allowed)
    old_values = rollout.values(rollout.old_weights)
    reach = settings["clip_range_vf"] if departures.VALUE_CLIPPING in allowed else math.inf

    def actor_loss(weights: Weights) -> float:
        return -np.mean(objective(weights) + settings["ent_coef"] * rollout.policy(weights).entropy())

    def critic_loss(weights: Weights) -> float:
        values = np.clip(rollout.values(weights), old_values - reach, old_values + reach)
        return settings["vf_coef"] * np.mean((targets - values) ** 2)

    slopes = gradient(actor_loss, weights, *ACTOR) | gradient(critic_loss, weights, *CRITIC)
    return shorten(slopes, settings["max_grad_norm"]) if departures.GRADIENT_CLIPPING in allowed else slopes


def a2c(seed: int, space: SpaceFactory = task.discrete, discounted: bool = False, **settings: Any) -> Trial:
    settings = PLAIN | settings
    bench = Bench(A2C, space(), seed, **settings)
    rollout, update = Rollout(bench), bench.train()

    def reference(allowed: Allowed) -> Weights:
        advantages = rollout.advantages(settings["gae_lambda"], allowed, discounted)
        slopes = joint_gradient(rollout, update.before, lambda w: advantages * rollout.log_probs(w), settings, allowed)
        if departures.RMSPROP in allowed:  # Its first step, with SB3's decay and ε.
            slopes = {name: slope / (np.sqrt((1 - 0.99) * slope**2) + 1e-5) for name, slope in slopes.items()}
        return descend(update.before, slopes, LEARNING_RATE)

    return update.trial(reference)


def ppo(seed: int, space: SpaceFactory = task.discrete, discounted: bool = False, **settings: Any) -> Trial:
    settings = ONE_PLAIN_EPOCH | settings
    bench = Bench(PPO, space(), seed, clip_range=EPSILON, **settings)
    rollout = Rollout(bench)
    bench.drift(0.2)
    update = bench.train()

    def reference(allowed: Allowed) -> Weights:
        if departures.EARLY_STOP in allowed:
            return update.before
        advantages = rollout.advantages(settings["gae_lambda"], allowed, discounted)

        def objective(weights: Weights) -> Array:
            return clipped_surrogate(rollout.ratios(weights), advantages, EPSILON)

        slopes = joint_gradient(rollout, update.before, objective, settings, allowed)
        return descend(update.before, slopes, LEARNING_RATE)

    return update.trial(reference)


GAE = "advantages across terminations and time limits"
CUSTOMARY = (departures.LAMBDA_RETURN, departures.UNDISCOUNTED_STATES, departures.GRADIENT_CLIPPING)

CHECKS = (
    StepCheck("A2C", "gae.sum", GAE, stored_advantages(A2C)),
    StepCheck("A2C", "td.error critic.loss", "Discrete; gae_lambda=0, no gradient clipping", a2c),
    StepCheck("A2C", "td.error critic.loss", "Box; entropy bonus", partial(a2c, space=task.wide_box, ent_coef=0.1)),
    StepCheck(
        "A2C",
        "pg.phi critic.loss",
        "default gae_lambda and max_grad_norm",
        partial(a2c, discounted=True, gae_lambda=1.0, max_grad_norm=0.5),
        CUSTOMARY,
    ),
    StepCheck(
        "A2C",
        "critic.loss",
        "default optimiser",
        partial(a2c, policy_kwargs={"optimizer_class": None}),
        (departures.RMSPROP,),
    ),
    StepCheck("PPO", "gae.sum", GAE, stored_advantages(PPO, batch_size=N_STEPS)),
    StepCheck("PPO", "ppo.clip critic.loss", "Discrete; gae_lambda=0, no normalisation, no gradient clipping", ppo),
    StepCheck("PPO", "ppo.clip", "Box; entropy bonus", partial(ppo, space=task.wide_box, ent_coef=0.1)),
    StepCheck("PPO", "ppo.clip", "MultiDiscrete; entropy bonus", partial(ppo, space=task.multi_discrete, ent_coef=0.1)),
    StepCheck("PPO", "ppo.clip", "MultiBinary; entropy bonus", partial(ppo, space=task.multi_binary, ent_coef=0.1)),
    StepCheck(
        "PPO",
        "ppo.clip pg.phi",
        "default gae_lambda, normalize_advantage and max_grad_norm",
        partial(ppo, discounted=True, gae_lambda=0.95, normalize_advantage=True, max_grad_norm=0.5),
        (*CUSTOMARY, departures.NORMALISED_ADVANTAGE),
    ),
    StepCheck("PPO", "critic.loss", "clip_range_vf=0.2", partial(ppo, clip_range_vf=0.2), (departures.VALUE_CLIPPING,)),
    StepCheck("PPO", "ppo.clip", "target_kl=0.001, exceeded", partial(ppo, target_kl=1e-3), (departures.EARLY_STOP,)),
)
