"""Every trajectory of an episodic MDP, so that expectations over episodes are exact sums."""

import itertools
from dataclasses import dataclass

import numpy as np

from sb3_ext.validation.reference.calculus import Array
from sb3_ext.validation.reference.mdp import MDP


@dataclass(frozen=True)
class Trajectories:
    """``states`` and ``actions`` are ``[trajectories, steps]``."""

    mdp: MDP
    states: Array
    actions: Array

    @property
    def discounts(self) -> Array:
        return self.mdp.gamma ** np.arange(self.states.shape[1])

    def along(self, table: Array) -> Array:
        return table[self.states, self.actions]

    def moves(self) -> Array:
        """P(s′|s, a) of each step but the last."""
        return self.mdp.transitions[self.states[:, :-1], self.actions[:, :-1], self.states[:, 1:]]

    def probabilities(self, policy: Array) -> Array:
        return self.mdp.start[self.states[:, 0]] * self.moves().prod(axis=1) * self.along(policy).prod(axis=1)

    def scores(self, policy: Array) -> Array:
        """∇log π(a_t|s_t) with respect to a table of logits, ``[trajectories, steps, states, actions]``."""
        n_states, n_actions = policy.shape
        slopes = np.eye(n_actions)[self.actions] - policy[self.states]
        return np.eye(n_states)[self.states][..., None] * slopes[..., None, :]

    def rewards_to_go(self) -> Array:
        discounted = self.along(self.mdp.rewards) * self.discounts
        return discounted[:, ::-1].cumsum(axis=1)[:, ::-1] / self.discounts

    def td_errors(self, values: Array) -> Array:
        next_values = np.pad(values[self.states[:, 1:]], ((0, 0), (0, 1)))
        return self.along(self.mdp.rewards) + self.mdp.gamma * next_values - values[self.states]

    def gradient_estimates(self, policy: Array, weights: Array) -> Array:
        """Σₜ ∇log π·weightₜ for each trajectory."""
        return np.einsum("nt,ntsa->nsa", weights, self.scores(policy))

    def expected_gradient(self, policy: Array, weights: Array) -> Array:
        return np.tensordot(self.probabilities(policy), self.gradient_estimates(policy, weights), axes=1)

    def step_weights(self, policy: Array, baseline: Array) -> dict[str, Array]:
        """What multiplies ∇log π at each step, for each choice of Φ."""
        returns = self.rewards_to_go()
        phis = {
            "G_t": returns,
            "G_t − b(s)": returns - baseline[self.states],
            "Q": self.along(self.mdp.q_values(policy)),
            "δ": self.td_errors(self.mdp.values(policy)),
            "A": self.along(self.mdp.advantages(policy)),
        }
        whole_return = np.broadcast_to(returns[:, :1], returns.shape)
        return {"R(τ)": whole_return} | {name: self.discounts * phi for name, phi in phis.items()}


def random_episodes(
    rng: np.random.Generator, steps: int = 3, width: int = 2, actions: int = 3, gamma: float = 0.8
) -> Trajectories:
    """An MDP in layers of ``width`` states, one layer per step; the last layer terminates."""
    layers = np.arange(steps * width).reshape(steps, width)
    transitions = np.zeros((layers.size, actions, layers.size))
    for layer, following in itertools.pairwise(layers):
        transitions[np.ix_(layer, np.arange(actions), following)] = rng.dirichlet(np.ones(width), (width, actions))
    start = np.pad(rng.dirichlet(np.ones(width)), (0, layers.size - width))
    mdp = MDP(transitions, rng.normal(size=(layers.size, actions)), start, gamma)
    paths = np.array(list(itertools.product(*layers, *[range(actions)] * steps)))
    return Trajectories(mdp, paths[:, :steps], paths[:, steps:])
