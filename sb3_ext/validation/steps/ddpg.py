"""SB3's DDPG and TD3."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from stable_baselines3 import DDPG, TD3

from sb3_ext.validation import departures
from sb3_ext.validation.checks import StepCheck, Trial
from sb3_ext.validation.departures import Allowed
from sb3_ext.validation.reference import continuous
from sb3_ext.validation.reference.calculus import Array, Weights, descend, polyak
from sb3_ext.validation.reference.experience import Batch
from sb3_ext.validation.steps import priorities, task
from sb3_ext.validation.steps.bench import GAMMA, LEARNING_RATE, TAU, Bench, Update, replay_bench, unit_actions

# Large enough that the noise is often clipped, and the noisy action too.
SMOOTHING = {"target_policy_noise": 0.6, "target_noise_clip": 0.5}


def continuous_batch(bench: Bench, rows: Array, n_steps: int) -> Batch:
    batch = bench.experience().n_step(rows, GAMMA, n_steps)
    return replace(batch, actions=unit_actions(batch.actions, bench.space))


def td3_next_values(update: Update, batch: Batch) -> Array:
    limit = SMOOTHING["target_noise_clip"]
    noise = np.clip(SMOOTHING["target_policy_noise"] * update.noise.normal[0], -limit, limit)
    return continuous.smoothed_values(update.before, batch.next_observations, noise)


def deterministic_update(
    weights: Weights, batch: Batch, next_values: Array, importance: Array | float, moves_actor: bool, allowed: Allowed
) -> Weights:
    """The critics' step; then, unless delayed, the actor's step on the new critic, and the targets'."""
    rate = 2 * LEARNING_RATE if departures.NO_HALF in allowed else LEARNING_RATE
    weights = descend(weights, continuous.critic_gradient(weights, batch, next_values, importance), rate)
    if not moves_actor:
        return weights
    weights = descend(weights, continuous.deterministic_policy_gradient(weights, batch.observations), -LEARNING_RATE)
    return polyak(polyak(weights, "critic", TAU), "actor", TAU)


def ddpg(seed: int) -> Trial:
    bench = replay_bench(DDPG, task.uneven_box(), seed)
    update = bench.train_on_replay()
    batch = continuous_batch(bench, update.rows, n_steps=1)
    next_values = continuous.smoothed_values(update.before, batch.next_observations, noise=0.0)
    return update.trial(partial(deterministic_update, update.before, batch, next_values, 1.0, True))


def td3(seed: int, number: int, n_steps: int = 1, algorithm: Callable[..., Any] = TD3, **settings: Any) -> Trial:
    """:param number: which update to check, from 1"""
    bench = replay_bench(algorithm, task.uneven_box(), seed, policy_delay=2, n_steps=n_steps, **SMOOTHING, **settings)
    for _ in range(number - 1):
        bench.train_on_replay()
    replay, update = priorities.prioritize(bench), bench.train_on_replay()
    batch = continuous_batch(bench, update.rows, n_steps)
    next_values, importance = td3_next_values(update, batch), replay.importance(update.rows)
    trial = update.trial(partial(deterministic_update, update.before, batch, next_values, importance, number % 2 == 0))
    return replay.also_check(trial, update.rows, continuous.priorities(update.before, batch, next_values))


NO_HALF = (departures.NO_HALF,)

CHECKS = (
    StepCheck("DDPG", "ddpg.target ddpg.gradient", "critic, actor and targets", ddpg, NO_HALF),
    StepCheck("TD3", "td3.target", "first update: only the critics move", partial(td3, number=1), NO_HALF),
    StepCheck("TD3", "td3.target ddpg.gradient", "second update: all networks move", partial(td3, number=2), NO_HALF),
    StepCheck("TD3", "td3.target dqn.nstep", "n_steps=3", partial(td3, number=2, n_steps=3), NO_HALF),
)
