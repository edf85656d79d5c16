"""Maximum-entropy values and policies."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from sb3_ext.validation.exact.registry import FINITE_DIFFERENCES, ExactChecks, violation, worst
from sb3_ext.validation.reference.action_values import soft_value
from sb3_ext.validation.reference.calculus import Array, derivative, relative_error
from sb3_ext.validation.reference.distributions import softmax
from sb3_ext.validation.reference.mdp import MDP, entropy, kl, random_mdp, random_policy
from sb3_ext.validation.reference.stein import stein_direction
from sb3_ext.validation.reference.trajectories import random_episodes

CHECKS = ExactChecks()
ALPHA = 0.4  # Not 1, where a missing or squared α would not show.


def settle(particles: Array, score: Callable[[Array], Array], rate: float) -> Array:
    """Stein variational gradient descent on free particles."""
    for _ in range(400):
        particles = particles + rate * stein_direction(particles, particles, score(particles))
    return particles


def soft_q_values(mdp: MDP, policy: Array) -> Array:
    return mdp.summed_q_values(policy, bonus=ALPHA * entropy(policy))


def policy_value(q_values: Array, policy: Array) -> Array:
    """E_π[Q − α·log π]"""
    return np.sum(policy * (q_values - ALPHA * np.log(policy)), axis=-1)


@CHECKS.add("soft.objective", "E Σγᵗ(r + αH) = E[Q + αH]: Q omits the first step's entropy")
def objective(rng: Generator) -> float:
    paths = random_episodes(rng)
    mdp, policy = paths.mdp, random_policy(rng, paths.mdp)
    payoffs = paths.along(mdp.rewards) + ALPHA * entropy(policy)[paths.states]
    from_q = mdp.start @ (np.sum(policy * soft_q_values(mdp, policy), axis=1) + ALPHA * entropy(policy))
    return relative_error(from_q, paths.probabilities(policy) @ payoffs @ paths.discounts)


@CHECKS.add("soft.reward", "the soft Q is the ordinary Q of r + γα·E[H′]")
def soft_reward(rng: Generator) -> float:
    mdp = random_mdp(rng)
    policy = random_policy(rng, mdp)
    shaped = replace(mdp, rewards=mdp.rewards + mdp.gamma * ALPHA * mdp.transitions @ entropy(policy))
    return relative_error(shaped.q_values(policy), soft_q_values(mdp, policy))


@CHECKS.add("soft.bellman", "Q = r + γ·E[V′], with V = E_π[Q − α·log π]")
def soft_bellman(rng: Generator) -> float:
    mdp = random_mdp(rng)
    policy = random_policy(rng, mdp)
    q_values = soft_q_values(mdp, policy)
    return relative_error(mdp.backup(policy_value(q_values, policy)), q_values)


@CHECKS.add("soft.policy", "exp((Q − V*)/α) sums to 1, earns V*, and beats 200 other policies")
def boltzmann_policy(rng: Generator) -> float:
    q_values = rng.normal(size=5)
    best_value = soft_value(q_values, ALPHA)
    policy = np.exp((q_values - best_value) / ALPHA)
    return worst(
        relative_error(policy.sum(), 1),
        relative_error(policy_value(q_values, policy), best_value),
        violation(best_value, policy_value(q_values, rng.dirichlet(np.ones(5), size=200))),
    )


@CHECKS.add("soft.gap", "V* − E_π[Q − α·log π] = α·KL(π‖π*)")
def gap(rng: Generator) -> float:
    q_values, policy = rng.normal(size=(4, 5)), rng.dirichlet(np.ones(5), size=4)
    shortfall = soft_value(q_values, ALPHA) - policy_value(q_values, policy)
    return relative_error(shortfall, ALPHA * kl(policy, softmax(q_values / ALPHA)))


@CHECKS.add("soft.improve", "eight rounds of soft policy improvement never lower any Q")
def improvement(rng: Generator) -> float:
    mdp = random_mdp(rng)
    history = [soft_q_values(mdp, random_policy(rng, mdp))]
    for _ in range(8):
        history.append(soft_q_values(mdp, softmax(history[-1] / ALPHA)))
    return violation(history[1:], history[:-1])


@CHECKS.add("soft.iteration", "soft Q-iteration ends at the Q of a policy that no change improves", FINITE_DIFFERENCES)
def iteration(rng: Generator) -> float:
    mdp = random_mdp(rng)
    q_values = rng.normal(size=mdp.rewards.shape)
    for _ in range(200):
        q_values = mdp.backup(soft_value(q_values, ALPHA))

    def soft_return(logits: Array) -> Array:
        return mdp.start @ mdp.values(softmax(logits), bonus=ALPHA * entropy(softmax(logits)))

    slopes = derivative(soft_return, q_values / ALPHA)
    return worst(relative_error(q_values, soft_q_values(mdp, softmax(q_values / ALPHA))), np.abs(slopes).max())


@CHECKS.add("soft.auto", "descending α·sg(H − H̄) brings the entropy to H̄")
def tuned_temperature(rng: Generator) -> float:
    q_values, target, alpha = rng.normal(size=(6, 4)), 0.6 * np.log(4), 1.0
    for _ in range(400):
        mean_entropy = entropy(softmax(q_values / alpha)).mean()
        alpha -= 0.2 * (mean_entropy - target)
    return relative_error(mean_entropy, target)


@CHECKS.add("sac.v", "its loss is least at the mean of SB3's one-sample target", FINITE_DIFFERENCES)
def value_network(rng: Generator) -> float:
    mdp = random_mdp(rng)
    policy, q_values = random_policy(rng, mdp), rng.normal(size=mdp.rewards.shape)
    samples = q_values - ALPHA * np.log(policy)
    # A unit step of gradient descent solves a quadratic of unit curvature.
    fitted = -derivative(lambda v: np.sum((v - policy_value(q_values, policy)) ** 2) / 2, np.zeros(len(policy)))
    targets = mdp.rewards[..., None, None] + mdp.gamma * samples
    return relative_error(np.einsum("sat,tb,satb->sa", mdp.transitions, policy, targets), mdp.backup(fitted))


@CHECKS.add("sql.value", "α·log E_q[exp(Q/α)/q] is V* of a quadratic Q, for two proposals q", FINITE_DIFFERENCES)
def importance_sampled_value(rng: Generator) -> float:
    peak, curvature = rng.uniform(-0.2, 0.2), rng.uniform(15, 25)

    def estimate(actions: Array, masses: Array, density: Array | float) -> float:
        q_values = -curvature * (actions - peak) ** 2
        return ALPHA * np.log(np.average(np.exp(q_values / ALPHA) / density, weights=masses))

    nodes, masses = np.polynomial.hermite_e.hermegauss(80)
    gaussian = estimate(0.15 * nodes, masses, np.exp(-(nodes**2) / 2) / (0.15 * np.sqrt(2 * np.pi)))
    uniform = estimate(*np.polynomial.legendre.leggauss(80), density=0.5)
    return relative_error([gaussian, uniform], 2 * [ALPHA * np.log(np.pi * ALPHA / curvature) / 2])


# Sixty particles only approximate a density, which the tolerance covers.
@CHECKS.add("sql.svgd", "under a flat Q, SVGD on u = atanh a spreads actions with variance 1/3", tolerance=0.04)
def flat_q_is_uniform(rng: Generator) -> float:
    particles = settle(0.3 * rng.normal(size=(60, 1)), score=lambda u: -2 * np.tanh(u), rate=0.3)
    return relative_error(np.tanh(particles).var(), 1 / 3)
