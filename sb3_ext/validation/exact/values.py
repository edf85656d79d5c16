"""Values, TD errors and advantage estimates."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from sb3_ext.validation.exact.registry import ExactChecks, worst
from sb3_ext.validation.reference.calculus import Array, relative_error
from sb3_ext.validation.reference.mdp import MDP, random_mdp, random_policy, variance

CHECKS = ExactChecks()


def td_errors(mdp: MDP, values: Array) -> Array:
    """δ for each (s, a, s′)."""
    return mdp.rewards[..., None] + mdp.gamma * values - values[:, None, None]


def n_step_advantages(rewards: Array, values: Array, gamma: float) -> Array:
    """A⁽¹⁾ … A⁽ᴺ⁾ of a trajectory's first step."""
    discounts = gamma ** np.arange(len(values))
    return np.cumsum(discounts[:-1] * rewards) + discounts[1:] * values[1:] - values[0]


@CHECKS.add("bellman.v", "V = E_π[Q] = E[r + γV′], and A averages to 0")
def state_bellman(rng: Generator) -> float:
    mdp = random_mdp(rng)
    policy = random_policy(rng, mdp)
    values = mdp.summed_values(policy)
    return worst(
        relative_error(np.sum(policy * mdp.summed_q_values(policy), axis=1), values),
        relative_error(np.sum(policy * mdp.backup(values), axis=1), values),
        np.abs(np.sum(policy * mdp.advantages(policy), axis=1)).max(),
    )


@CHECKS.add("bellman.q", "Q = r + γ·E[V′]")
def action_bellman(rng: Generator) -> float:
    mdp = random_mdp(rng)
    policy = random_policy(rng, mdp)
    return relative_error(mdp.backup(mdp.summed_values(policy)), mdp.summed_q_values(policy))


@CHECKS.add("td.bias", "E[δ] − A = γ·E[e′] − e, for a critic with error e")
def td_bias(rng: Generator) -> float:
    mdp = random_mdp(rng)
    policy, error = random_policy(rng, mdp), rng.normal(size=len(mdp.start))
    mean_td_error = np.sum(mdp.transitions * td_errors(mdp, mdp.values(policy) + error), axis=2)
    return relative_error(mean_td_error - mdp.advantages(policy), mdp.gamma * mdp.transitions @ error - error[:, None])


@CHECKS.add("td.oracle", "r + γV(s′) = Q under deterministic dynamics")
def td_oracle(rng: Generator) -> float:
    mdp = random_mdp(rng)
    successors = mdp.transitions.argmax(axis=2)
    mdp, policy = replace(mdp, transitions=np.eye(len(mdp.start))[successors]), random_policy(rng, mdp)
    return relative_error(mdp.rewards + mdp.gamma * mdp.values(policy)[successors], mdp.summed_q_values(policy))


@CHECKS.add("var.total", "Var δ = E Var(δ|s,a) + Var E(δ|s,a)")
def total_variance(rng: Generator) -> float:
    mdp = random_mdp(rng)
    pairs = (mdp.start[:, None] * random_policy(rng, mdp)).ravel()
    errors = td_errors(mdp, rng.normal(size=len(mdp.start))).reshape(len(pairs), -1)
    successors = mdp.transitions.reshape(len(pairs), -1)
    within = pairs @ np.array(list(map(variance, errors, successors)))
    between = variance(np.sum(successors * errors, axis=1), pairs)
    return relative_error(within + between, variance(errors.ravel(), (pairs[:, None] * successors).ravel()))


@CHECKS.add("nstep.adv", "k rewards and a bootstrap = the sum of k discounted TD errors")
def n_step_forms(rng: Generator) -> float:
    rewards, values, gamma = rng.normal(size=7), rng.normal(size=8), 0.9
    errors = rewards + gamma * values[1:] - values[:-1]
    return relative_error(np.cumsum(gamma ** np.arange(7) * errors), n_step_advantages(rewards, values, gamma))


@CHECKS.add("gae.sum", "the λ-mixture of n-step advantages = Σ(γλ)ⁱδ")
def gae_forms(rng: Generator) -> float:
    rewards, values, gamma, lam = rng.normal(size=7), rng.normal(size=8), 0.9, rng.uniform(0.3, 0.9)
    mixture = np.append((1 - lam) * lam ** np.arange(6), lam**6)
    errors = rewards + gamma * values[1:] - values[:-1]
    return relative_error(mixture @ n_step_advantages(rewards, values, gamma), (gamma * lam) ** np.arange(7) @ errors)
