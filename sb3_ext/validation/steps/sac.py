"""SB3's SAC."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from stable_baselines3 import SAC

from sb3_ext.validation import departures
from sb3_ext.validation.checks import StepCheck, Trial
from sb3_ext.validation.departures import Allowed
from sb3_ext.validation.reference import continuous
from sb3_ext.validation.reference.calculus import (
    Array,
    Weights,
    changes,
    descend,
    flatten,
    gradient,
    polyak,
    square_grid,
)
from sb3_ext.validation.reference.experience import Batch
from sb3_ext.validation.reference.networks import critics
from sb3_ext.validation.steps import priorities, task
from sb3_ext.validation.steps.bench import GAMMA, LEARNING_RATE, N_STEPS, TAU, Bench, replay_bench
from sb3_ext.validation.steps.ddpg import continuous_batch
from sb3_ext.validation.steps.temperature import ALPHA, TUNED, temperature_gradient, watch_temperature

TARGET_ENTROPY = -1.5
# Gauss-Hermite quadrature of the actor's two-dimensional noise.
QUADRATURE_NOISE, QUADRATURE_MASSES = square_grid(*np.polynomial.hermite_e.hermegauss(16))


@dataclass(frozen=True)
class SoftActorCritic:
    """The reference, under one set of allowed departures."""

    allowed: Allowed

    def sample(self, weights: Weights, observations: Array, noise: Array) -> tuple[Array, Array]:
        epsilon = 1e-6 if departures.TANH_EPSILON in self.allowed else 0
        return continuous.squashed_sample(weights, observations, noise, epsilon)

    def soft_values(self, weights: Weights, critic: str, observations: Array, noise: Array) -> Array:
        """Q(s, a) − α·log π(a|s), at the action that the noise selects."""
        actions, log_probs = self.sample(weights, observations, noise)
        q_values = critics(weights, critic, observations, actions)
        return (q_values.min(axis=0) if departures.TWIN_MINIMUM in self.allowed else q_values[0]) - ALPHA * log_probs

    def step(self, weights: Weights, batch: Batch, noise: Array, next_values: Array, importance: Array) -> Weights:
        """The temperature's step, the critics', the actor's on the new critics, and the targets'."""
        entropy = -self.sample(weights, batch.observations, noise)[1].mean()

        def actor_loss(weights: Weights) -> float:
            return -self.soft_values(weights, "critic", batch.observations, noise).mean()

        slopes = continuous.critic_gradient(weights, batch, next_values, importance)
        slopes |= temperature_gradient(weights, entropy - TARGET_ENTROPY, self.allowed)
        weights = descend(weights, slopes, LEARNING_RATE)
        weights = descend(weights, gradient(actor_loss, weights, "actor."), LEARNING_RATE)
        return polyak(weights, "critic", TAU)


def sac_bench(seed: int, algorithm: Any = SAC, n_critics: int = 1, tuned: bool = False, **settings: Any) -> Bench:
    ent_coef = TUNED if tuned else ALPHA
    settings |= {"ent_coef": ent_coef, "target_entropy": TARGET_ENTROPY, "policy_kwargs": {"n_critics": n_critics}}
    bench = replay_bench(algorithm, task.uneven_box(), seed, **settings)
    # Keeps tanh away from saturation, which has its own check.
    heads = ("actor.mu", "actor.log_std")
    bench.assign({name: 0.3 * value for name, value in bench.weights().items() if name.startswith(heads)})
    bench.assign({"actor.log_std.bias": np.array([-1.0, -0.7])})
    if tuned:
        watch_temperature(bench)
    return bench


def sac(seed: int, n_steps: int = 1, saturated: bool = False, **settings: Any) -> Trial:
    bench = sac_bench(seed, n_steps=n_steps, **settings)
    if saturated:
        bench.assign({"actor.mu.bias": np.array([15.0, 0.0])})
    replay, update = priorities.prioritize(bench), bench.train_on_replay()
    before, batch = update.before, continuous_batch(bench, update.rows, n_steps)
    noise, next_noise = np.reshape(update.noise.normal, (2, *batch.actions.shape))

    def targets(allowed: Allowed) -> tuple[Batch, Array]:
        algorithm = SoftActorCritic(allowed)
        next_values = algorithm.soft_values(before, "critic_target", batch.next_observations, next_noise)
        if departures.NO_WINDOW_ENTROPY in allowed:
            return batch, next_values
        experience = bench.experience()
        entropies = -QUADRATURE_MASSES @ algorithm.sample(before, experience.observations, QUADRATURE_NOISE)[1]
        earned = experience.inside_windows(ALPHA * entropies, update.rows, GAMMA, n_steps)
        return replace(batch, rewards=batch.rewards + earned), next_values

    def expected(allowed: Allowed) -> Mapping[str, ArrayLike]:
        paid, next_values = targets(allowed)
        after = SoftActorCritic(allowed).step(before, paid, noise, next_values, replay.importance(update.rows))
        return changes(before, after) | replay.expected(update.rows, continuous.priorities(before, paid, next_values))

    return Trial(changes(before, update.after) | replay.observed(), expected)


def sampled_value(seed: int) -> Trial:
    """On a huge batch, SB3's one-sample targets move the critic as the V that ``sac.v`` fits would."""
    bench = sac_bench(seed)
    update = bench.train_on_replay(batch_size=2**16)
    batch = continuous_batch(bench, np.arange(N_STEPS), n_steps=1)
    frequencies = np.bincount(update.rows, minlength=N_STEPS) * N_STEPS / len(update.rows)

    algorithm = SoftActorCritic(frozenset())
    at_nodes = algorithm.soft_values(update.before, "critic_target", batch.next_observations, QUADRATURE_NOISE)
    slopes = continuous.critic_gradient(update.before, batch, QUADRATURE_MASSES @ at_nodes, frequencies)
    observed = flatten({name: update.after[name] - update.before[name] for name in slopes})
    return Trial({"critic": observed}, lambda _: {"critic": -LEARNING_RATE * flatten(slopes)})


def target_interval(seed: int, algorithm: Any = SAC) -> Trial:
    bench = sac_bench(seed, algorithm, target_update_interval=4)
    updates = [bench.train_on_replay() for _ in range(4)]
    moves = sum(changes(update.before, update.after)["critic_target.qf0.0"].any() for update in updates)
    return Trial({"moves": moves}, lambda allowed: {"moves": 4 if departures.IGNORED_TARGET_INTERVAL in allowed else 1})


SAC_DEFAULTS = (departures.TWIN_MINIMUM, departures.LOG_TEMPERATURE_LOSS)
INTERVAL = "target moves in 4 updates at target_update_interval=4"

CHECKS = (
    StepCheck("SAC", "sac.q sac.pi", "one critic, fixed α", sac),
    StepCheck("SAC", "sac.q dqn.nstep", "n_steps=3", partial(sac, n_steps=3), (departures.NO_WINDOW_ENTROPY,)),
    # The tolerance covers the sampling error of 65,536 targets.
    StepCheck("SAC", "sac.v", "no V network: its targets average to E_π[Q̄ − α·log π]", sampled_value, tolerance=0.02),
    StepCheck(
        "SAC",
        "sac.q sac.pi soft.auto",
        "default critics and tuned α",
        partial(sac, n_critics=2, tuned=True),
        SAC_DEFAULTS,
    ),
    StepCheck("SAC", "sac.pi", "one action saturated", partial(sac, saturated=True), (departures.TANH_EPSILON,)),
    StepCheck("SAC", "sac.q", INTERVAL, target_interval, (departures.IGNORED_TARGET_INTERVAL,)),
)
