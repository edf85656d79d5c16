"""SB3's SAC."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from stable_baselines3 import SAC

from sb3_ext.validation import departures
from sb3_ext.validation.checks import StepCheck, Trial
from sb3_ext.validation.departures import Allowed
from sb3_ext.validation.reference import continuous
from sb3_ext.validation.reference.calculus import Array, Weights, changes, descend, flatten, gradient, polyak
from sb3_ext.validation.reference.experience import Batch
from sb3_ext.validation.reference.networks import critics
from sb3_ext.validation.steps import task
from sb3_ext.validation.steps.bench import LEARNING_RATE, N_STEPS, TAU, Bench, Update, replay_bench
from sb3_ext.validation.steps.ddpg import continuous_batch

ALPHA = 0.4  # Not 1, where a missing or squared α would not show.
TARGET_ENTROPY = -1.5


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

    def next_values(self, update: Update, batch: Batch) -> Array:
        return self.soft_values(update.before, "critic_target", batch.next_observations, update.noise.normal[1])

    def step(self, update: Update, batch: Batch, importance: Any = 1.0) -> Weights:
        """The temperature's step, the critics', the actor's on the new critics, and the targets'."""
        weights, noise = update.before, update.noise.normal[0]
        entropy = -self.sample(weights, batch.observations, noise)[1].mean()

        def temperature_loss(weights: Weights) -> float:
            log_alpha = weights["log_ent_coef"][0]
            factor = log_alpha if departures.LOG_TEMPERATURE_LOSS in self.allowed else np.exp(log_alpha)
            return factor * (entropy - TARGET_ENTROPY)

        def actor_loss(weights: Weights) -> float:
            return -self.soft_values(weights, "critic", batch.observations, noise).mean()

        slopes = continuous.critic_gradient(weights, batch, self.next_values(update, batch), importance)
        weights = descend(weights, slopes | gradient(temperature_loss, weights, "log_ent_coef"), LEARNING_RATE)
        weights = descend(weights, gradient(actor_loss, weights, "actor."), LEARNING_RATE)
        return polyak(weights, "critic", TAU)


def sac_bench(seed: int, algorithm: Any = SAC, n_critics: int = 1, tuned: bool = False, **settings: Any) -> Bench:
    ent_coef = f"auto_{ALPHA}" if tuned else ALPHA
    settings |= {"ent_coef": ent_coef, "target_entropy": TARGET_ENTROPY, "policy_kwargs": {"n_critics": n_critics}}
    bench = replay_bench(algorithm, task.uneven_box(), seed, **settings)
    # Keeps tanh away from saturation, which has its own check.
    heads = ("actor.mu", "actor.log_std")
    bench.assign({name: 0.3 * value for name, value in bench.weights().items() if name.startswith(heads)})
    bench.assign({"actor.log_std.bias": np.array([-1.0, -0.7])})
    if tuned:
        bench.parameters["log_ent_coef"] = bench.model.log_ent_coef
    return bench


def sac(seed: int, n_steps: int = 1, saturated: bool = False, **settings: Any) -> Trial:
    bench = sac_bench(seed, n_steps=n_steps, **settings)
    if "log_ent_coef" in bench.parameters:  # Its Adam has no setting, and would show only the gradient's sign.
        bench.model.ent_coef_optimizer = torch.optim.SGD([bench.model.log_ent_coef])
    if saturated:
        bench.assign({"actor.mu.bias": np.array([15.0, 0.0])})
    update = bench.train_on_replay()
    batch = continuous_batch(bench, update.rows, n_steps)
    return update.trial(lambda allowed: SoftActorCritic(allowed).step(update, batch))


def sampled_value(seed: int) -> Trial:
    """On a huge batch, SB3's one-sample targets move the critic as the V that ``sac.v`` fits would."""
    bench = sac_bench(seed)
    update = bench.train_on_replay(batch_size=2**16)
    batch = continuous_batch(bench, np.arange(N_STEPS), n_steps=1)
    frequencies = np.bincount(update.rows, minlength=N_STEPS) * N_STEPS / len(update.rows)

    nodes, masses = np.polynomial.hermite_e.hermegauss(16)
    noise = np.stack(np.meshgrid(nodes, nodes), axis=-1).reshape(-1, 1, 2)
    samples = SoftActorCritic(frozenset()).soft_values(update.before, "critic_target", batch.next_observations, noise)
    next_values = np.average(samples, axis=0, weights=np.outer(masses, masses).ravel())

    slopes = continuous.critic_gradient(update.before, batch, next_values, frequencies)
    observed = flatten({name: update.after[name] - update.before[name] for name in slopes})
    return Trial({"critic": observed}, lambda _: {"critic": -LEARNING_RATE * flatten(slopes)})


def target_interval(seed: int, algorithm: Any = SAC) -> Trial:
    bench = sac_bench(seed, algorithm, target_update_interval=4)
    updates = [bench.train_on_replay() for _ in range(4)]
    moves = sum(changes(update.before, update.after)["critic_target.qf0.0"].any() for update in updates)
    return Trial({"moves": moves}, lambda allowed: {"moves": 4 if departures.IGNORED_TARGET_INTERVAL in allowed else 1})


CHECKS = (
    StepCheck("SAC", "sac.q sac.pi", "one critic, fixed α", sac),
    StepCheck("SAC", "sac.q dqn.nstep", "n_steps=3", partial(sac, n_steps=3)),
    # The tolerance covers the sampling error of 65,536 targets.
    StepCheck("SAC", "sac.v", "no V network: its targets average to E_π[Q̄ − α·log π]", sampled_value, tolerance=0.02),
    StepCheck(
        "SAC",
        "sac.q sac.pi soft.auto",
        "default critics and tuned α",
        partial(sac, n_critics=2, tuned=True),
        (departures.TWIN_MINIMUM, departures.LOG_TEMPERATURE_LOSS),
    ),
    StepCheck("SAC", "sac.pi", "one action saturated", partial(sac, saturated=True), (departures.TANH_EPSILON,)),
    StepCheck(
        "SAC",
        "sac.q",
        "target moves in 4 updates at target_update_interval=4",
        target_interval,
        (departures.IGNORED_TARGET_INTERVAL,),
    ),
)
