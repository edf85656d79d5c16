"""SoftQLearning."""

from functools import partial
from typing import Any

import numpy as np

from sb3_ext.continuous import SoftQLearning
from sb3_ext.validation.checks import StepCheck, Trial
from sb3_ext.validation.reference import continuous, stein
from sb3_ext.validation.reference.calculus import Array, Weights, derivative, descend, gradient, polyak, square_grid
from sb3_ext.validation.reference.distributions import Gaussian
from sb3_ext.validation.reference.networks import critics, mlp
from sb3_ext.validation.steps import priorities, task
from sb3_ext.validation.steps.bench import LEARNING_RATE, TAU, Bench, replay_bench
from sb3_ext.validation.steps.ddpg import continuous_batch
from sb3_ext.validation.steps.temperature import ALPHA

# Five fixed and five moving particles give an odd number of distances, whose median is unambiguous.
N_PARTICLES = 10
# Free choices of the implementation, which the formulas leave open.
NOISE_SKIP, PROPOSAL_WIDENING, PROPOSAL_FLOOR = 0.8, 1.1, 1e-4


def particles(weights: Weights, observations: Array, noise: Array) -> Array:
    """u = f(s, ξ), ``[particles, batch, dimensions]``."""
    inputs = np.concatenate([np.broadcast_to(observations, (len(noise), *observations.shape)), noise], axis=-1)
    return mlp(weights, "sampler.net", inputs) + NOISE_SKIP * noise


def soft_values(weights: Weights, observations: Array, fit_noise: Array, normal: Array, uniform: Array) -> Array:
    fitted = particles(weights, observations, (fit_noise - fit_noise.mean(axis=0)) / fit_noise.std(axis=0, ddof=1))
    gaussian = Gaussian(fitted.mean(axis=0), np.log(PROPOSAL_WIDENING * fitted.std(axis=0, ddof=1) + PROPOSAL_FLOOR))
    samples = np.concatenate([np.arctanh(2 * uniform - 1), gaussian.sample(normal)])
    q_values = critics(weights, "critic_target", observations, np.tanh(samples)).min(axis=0)
    return stein.sampled_soft_value(q_values, stein.mixture_log_density(samples, gaussian), ALPHA)


def sampler_gradient(weights: Weights, observations: Array, noise: Array) -> Weights:
    """∇ mean uᵢ·sg(Δᵢ), for the density ℓ = Q(tanh u)/α + Σ log(1 − tanh²u)."""

    def log_density(unsquashed: Array) -> Array:
        q_values = critics(weights, "critic", observations, np.tanh(unsquashed)).min(axis=0)
        return q_values / ALPHA + stein.log_jacobian(unsquashed)

    fixed_noise, moving_noise = np.split(noise, 2)
    fixed = particles(weights, observations, fixed_noise)
    scores = np.moveaxis(derivative(lambda shift: log_density(fixed + shift), np.zeros(fixed.shape[-1])), 0, -1)
    direction = stein.stein_direction(particles(weights, observations, moving_noise), fixed, scores)

    def objective(weights: Weights) -> float:
        return (particles(weights, observations, moving_noise) * direction).sum(axis=-1).mean()

    return gradient(objective, weights, "sampler.")


def soft_q_bench(seed: int, n_critics: int = 1, **settings: Any) -> Bench:
    settings |= {"ent_coef": ALPHA, "n_particles": N_PARTICLES, "policy_kwargs": {"n_critics": n_critics}}
    return replay_bench(SoftQLearning, task.uneven_box(), seed, **settings)


def soft_q(seed: int, **settings: Any) -> Trial:
    bench = soft_q_bench(seed, **settings)
    replay = priorities.prioritize(bench)
    update = bench.train_on_replay()
    batch = continuous_batch(bench, update.rows, n_steps=1)
    fit_noise, normal, noise, uniform = (draw.swapaxes(0, 1) for draw in update.noise.normal + update.noise.uniform)
    next_values = soft_values(update.before, batch.next_observations, fit_noise, normal, uniform)

    slopes = continuous.critic_gradient(update.before, batch, next_values, replay.importance(update.rows))
    weights = descend(update.before, slopes, LEARNING_RATE)
    weights = descend(weights, sampler_gradient(weights, batch.observations, noise), -LEARNING_RATE)
    trial = update.trial(lambda _: polyak(weights, "critic", TAU))
    return replay.also_check(trial, update.rows, continuous.priorities(update.before, batch, next_values))


def integrated_value(seed: int) -> Trial:
    """With many samples, the estimate reaches the integral, whatever the proposal."""
    bench = soft_q_bench(seed, n_value_samples=2**15)
    observations = bench.experience().observations[:5]
    actions, masses = square_grid(*np.polynomial.legendre.leggauss(24))
    (q_values,) = critics(bench.weights(), "critic_target", observations, actions.repeat(len(observations), axis=1))
    expected = ALPHA * np.log(2**2 * masses @ np.exp(q_values / ALPHA))
    return Trial({"V": bench.model.soft_value(observations.astype(np.float32))}, lambda _: {"V": expected})


CHECKS = (
    StepCheck("SoftQLearning", "sql.value sql.loss sql.svgd", "critic, sampler and target", soft_q),
    StepCheck(
        "SoftQLearning",
        "sql.loss dqn.per dqn.priority",
        "twin critics, prioritized",
        partial(soft_q, n_critics=2, prioritized=True, **priorities.SETTINGS),
    ),
    # The tolerance covers the sampling error.
    StepCheck("SoftQLearning", "sql.value", "32,768 samples against quadrature", integrated_value, tolerance=0.01),
)
