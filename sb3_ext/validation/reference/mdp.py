"""Small tabular MDPs, solved exactly. A policy is a table ``[states, actions]``."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sb3_ext.validation.reference.calculus import Array


@dataclass(frozen=True)
class MDP:
    """:param transitions: ``[states, actions, states]``; the probability that a row lacks is that of termination"""

    transitions: Array
    rewards: Array
    start: Array
    gamma: float

    def backup(self, values: Array) -> Array:
        """r + γ·E[V′]"""
        return self.rewards + self.gamma * self.transitions @ values

    def chain(self, policy: Array) -> Array:
        """P(s′|s) under the policy."""
        return np.einsum("sa,sat->st", policy, self.transitions)

    def values(self, policy: Array, bonus: Array | float = 0.0) -> Array:
        """V^π, with ``bonus`` paid in each state on top of the reward."""
        return np.linalg.solve(self._discounting(policy), np.sum(policy * self.rewards, axis=1) + bonus)

    def q_values(self, policy: Array) -> Array:
        return self.backup(self.values(policy))

    def advantages(self, policy: Array) -> Array:
        return self.q_values(policy) - self.values(policy)[:, None]

    def performance(self, policy: Array) -> float:
        """η, the expected discounted return."""
        return float(self.start @ self.values(policy))

    def visitation(self, policy: Array) -> Array:
        """d^π"""
        return np.linalg.solve(self._discounting(policy).T, self.start)

    def discounted_future(self, policy: Array, occupancy: Array) -> Array:
        """Σₜ γᵗP(s_t = s) by running time forward. It uses no Bellman equation, so it can be a witness for one."""
        chain, total = self.gamma * self.chain(policy), np.zeros_like(occupancy)
        for _ in range(round(np.log(1e-17) / np.log(self.gamma))):
            total, occupancy = total + occupancy, occupancy @ chain
        return total

    def summed_q_values(self, policy: Array, bonus: Array | float = 0.0) -> Array:
        """Q^π by its definition. The first state pays no bonus."""
        payoffs = np.sum(policy * self.rewards, axis=1) + bonus
        return self.rewards + self.discounted_future(policy, self.gamma * self.transitions) @ payoffs

    def summed_values(self, policy: Array) -> Array:
        """V^π by its definition."""
        return self.discounted_future(policy, np.eye(len(self.start))) @ np.sum(policy * self.rewards, axis=1)

    def deterministic_policies(self) -> Iterator[Array]:
        states, actions = self.rewards.shape
        return (np.eye(actions)[list(choices)] for choices in itertools.product(range(actions), repeat=states))

    def _discounting(self, policy: Array) -> Array:
        return np.eye(len(self.start)) - self.gamma * self.chain(policy)


def random_mdp(rng: np.random.Generator, states: int = 4, actions: int = 3, gamma: float = 0.8) -> MDP:
    transitions = rng.dirichlet(np.ones(states), size=(states, actions))
    return MDP(transitions, rng.normal(size=(states, actions)), rng.dirichlet(np.ones(states)), gamma)


def random_policy(rng: np.random.Generator, mdp: MDP) -> Array:
    states, actions = mdp.rewards.shape
    return rng.dirichlet(np.ones(actions), size=states)


def entropy(policy: Array) -> Array:
    return -np.sum(policy * np.log(policy), axis=-1)


def kl(first: Array, second: Array) -> Array:
    return np.sum(first * np.log(first / second), axis=-1)


def total_variation(first: Array, second: Array) -> Array:
    return np.abs(first - second).sum(axis=-1) / 2


def variance(samples: Array, probabilities: Array) -> float:
    """Of a scalar, or summed over the components of a vector."""
    vectors = samples.reshape(len(samples), -1)
    centred = vectors - probabilities @ vectors
    return float(probabilities @ np.sum(centred**2, axis=1))
