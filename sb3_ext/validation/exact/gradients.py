"""Policy gradients, against finite differences of the exact return."""

from functools import partial

import numpy as np
from numpy.random import Generator

from sb3_ext.validation.exact.registry import FINITE_DIFFERENCES, ExactChecks, worst
from sb3_ext.validation.reference.calculus import Array, derivative, relative_error
from sb3_ext.validation.reference.distributions import softmax
from sb3_ext.validation.reference.mdp import MDP
from sb3_ext.validation.reference.trajectories import random_episodes

CHECKS = ExactChecks()


def true_gradient(mdp: MDP, logits: Array) -> Array:
    return derivative(lambda logits: mdp.performance(softmax(logits)), logits)


@CHECKS.add("pg.logp", "log P(τ) is a sum, and only the policy's terms have a gradient", FINITE_DIFFERENCES)
def trajectory_log_probability(rng: Generator) -> float:
    paths = random_episodes(rng)
    logits = rng.normal(size=paths.mdp.rewards.shape)
    policy = softmax(logits)
    steps = np.log(paths.moves()).sum(axis=1) + np.log(paths.along(policy)).sum(axis=1)
    slopes = derivative(lambda logits: np.log(paths.probabilities(softmax(logits))), logits)
    return worst(
        relative_error(np.exp(np.log(paths.mdp.start[paths.states[:, 0]]) + steps).sum(), 1),
        relative_error(paths.scores(policy).sum(axis=1), np.moveaxis(slopes, -1, 0)),
    )


def policy_gradient(phi: str, rng: Generator) -> float:
    paths = random_episodes(rng)
    logits, baseline = rng.normal(size=paths.mdp.rewards.shape), rng.normal(size=len(paths.mdp.start))
    policy = softmax(logits)
    expected = paths.expected_gradient(policy, paths.step_weights(policy, baseline)[phi])
    return relative_error(expected, true_gradient(paths.mdp, logits))


CHECKS.add("pg.theorem", "∇J = E[Σ∇log π·R(τ)]", FINITE_DIFFERENCES)(partial(policy_gradient, "R(τ)"))
for _phi in ("G_t", "G_t − b(s)", "Q", "A", "δ"):
    CHECKS.add("pg.phi", f"∇J = E[Σγᵗ∇log π·Φ] for Φ = {_phi}", FINITE_DIFFERENCES)(partial(policy_gradient, _phi))


@CHECKS.add("pg.baseline", "E[∇log π·b(s)] = 0")
def baseline_is_unbiased(rng: Generator) -> float:
    paths = random_episodes(rng)
    policy, baseline = softmax(rng.normal(size=paths.mdp.rewards.shape)), rng.normal(size=len(paths.mdp.start))
    return np.abs(paths.expected_gradient(policy, baseline[paths.states])).max()


@CHECKS.add("pg.is", "at a fixed state, E_old[∇ρ·A] = E_π[∇log π·A]", FINITE_DIFFERENCES)
def importance_sampling(rng: Generator) -> float:
    logits, old, advantages = rng.normal(size=5), rng.dirichlet(np.ones(5)), rng.normal(size=5)
    ratio_slopes = derivative(lambda logits: softmax(logits) / old, logits)
    scores = derivative(lambda logits: np.log(softmax(logits)), logits)
    return relative_error(ratio_slopes @ (old * advantages), scores @ (softmax(logits) * advantages))


@CHECKS.add("ddpg.gradient", "∇J = Σ d^μ·∇μ·∇ₐQ, with continuous actions", FINITE_DIFFERENCES)
def deterministic_policy_gradient(rng: Generator) -> float:
    features, theta, start = rng.normal(size=(4, 3)), rng.normal(size=3), rng.dirichlet(np.ones(4))
    drift, steering, best_actions = rng.normal(size=(4, 4)), rng.normal(size=(4, 4)), rng.normal(size=4)
    follow = np.ones((4, 1))

    def mu(theta: Array) -> Array:
        return np.tanh(features @ theta)

    def under(actions: Array) -> MDP:
        """The MDP whose only action in each state is the given one."""
        transitions = softmax(drift + actions[:, None] * steering)
        return MDP(transitions[:, None], -((actions - best_actions)[:, None] ** 2), start, gamma=0.8)

    mdp = under(mu(theta))
    q_slopes = derivative(lambda actions: under(actions).backup(mdp.values(follow))[:, 0], mu(theta)).diagonal()
    chained = derivative(mu, theta) @ (mdp.visitation(follow) * q_slopes)
    return relative_error(chained, derivative(lambda theta: under(mu(theta)).performance(follow), theta))
