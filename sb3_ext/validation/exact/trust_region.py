"""The identities and bounds behind TRPO."""

import numpy as np
from numpy.random import Generator

from sb3_ext.validation.exact.gradients import true_gradient
from sb3_ext.validation.exact.registry import FINITE_DIFFERENCES, ExactChecks, violation, worst
from sb3_ext.validation.reference.calculus import Array, derivative, relative_error
from sb3_ext.validation.reference.distributions import softmax
from sb3_ext.validation.reference.mdp import MDP, kl, random_mdp, random_policy, total_variation

CHECKS = ExactChecks()


def surrogate(mdp: MDP, old: Array, new: Array) -> float:
    """L(π̂) = η(π) + Σ d^π Σ π̂A^π"""
    return mdp.performance(old) + mdp.visitation(old) @ np.sum(new * mdp.advantages(old), axis=1)


def lower_bounds(mdp: MDP, old: Array, new: Array) -> tuple[float, float]:
    """L − C·max TV² and L − C·max KL(π‖π̂)"""
    constant = 4 * mdp.gamma * np.abs(mdp.advantages(old)).max() / (1 - mdp.gamma) ** 2
    local = surrogate(mdp, old, new)
    return local - constant * total_variation(old, new).max() ** 2, local - constant * kl(old, new).max()


@CHECKS.add("trpo.visitation", "d^π = ΣγᵗP(s_t = s), with total 1/(1 − γ)")
def visitation(rng: Generator) -> float:
    mdp = random_mdp(rng)
    policy = random_policy(rng, mdp)
    summed = mdp.discounted_future(policy, mdp.start)
    return worst(relative_error(mdp.visitation(policy), summed), relative_error(summed.sum(), 1 / (1 - mdp.gamma)))


@CHECKS.add("trpo.difference", "η(π̂) − η(π) = Σ d^π̂ Σ π̂A^π")
def performance_difference(rng: Generator) -> float:
    mdp = random_mdp(rng)
    old, new = random_policy(rng, mdp), random_policy(rng, mdp)
    gain = mdp.visitation(new) @ np.sum(new * mdp.advantages(old), axis=1)
    return relative_error(gain, mdp.performance(new) - mdp.performance(old))


@CHECKS.add("trpo.surrogate", "at π, L = η and ∇L = ∇η", FINITE_DIFFERENCES)
def surrogate_touches(rng: Generator) -> float:
    mdp = random_mdp(rng)
    logits = rng.normal(size=mdp.rewards.shape)
    old = softmax(logits)
    slopes = derivative(lambda logits: surrogate(mdp, old, softmax(logits)), logits)
    return worst(
        relative_error(surrogate(mdp, old, old), mdp.performance(old)),
        relative_error(slopes, true_gradient(mdp, logits)),
    )


@CHECKS.add("trpo.bound", "η ≥ L − C·max TV² ≥ L − C·max KL, for 60 policies near and far")
def monotonic_improvement_bounds(rng: Generator) -> float:
    mdp = random_mdp(rng)
    old = random_policy(rng, mdp)
    candidates = [old + share * (random_policy(rng, mdp) - old) for share in np.geomspace(1e-3, 1, 60)]
    with_tv, with_kl = np.transpose([lower_bounds(mdp, old, new) for new in candidates])
    return worst(violation([mdp.performance(new) for new in candidates], with_tv), violation(with_tv, with_kl))


@CHECKS.add("trpo.pinsker", "TV² ≤ KL/2, for 1,000 pairs")
def pinsker(rng: Generator) -> float:
    first, second = rng.dirichlet(np.ones(3), size=(2, 1000))
    return violation(kl(first, second) / 2, total_variation(first, second) ** 2)
