"""Chooses actions for all envs at once: greedily, under parameter noise or by a Boltzmann policy, and ε at random."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from sb3_ext.arrays import as_array, as_tensors, batch_size_of
from sb3_ext.base.spaces import has_own_sampling
from sb3_ext.dqn.networks import ModularQNetwork
from sb3_ext.engine.layers import FastLayers


class Explorer:
    """Actions count from zero, wherever the space starts."""

    def __init__(self, network: ModularQNetwork, space: spaces.Discrete, device: torch.device) -> None:
        self.network, self.space, self.device = network, space, device
        self._layers = FastLayers(network)

    def greedy(self, observations: Any) -> np.ndarray:
        return self._preferences(observations).argmax(1)

    def explore(
        self,
        observations: Any,
        rng: np.random.Generator,
        epsilon: float,
        noise: Tensor | None,
        temperature: float | None,
    ) -> np.ndarray:
        """:param epsilon: each env's chance to act at random
        :param noise: for the network's noisy layers, a row per env
        :param temperature: of the Boltzmann policy; None takes the best action
        """
        if not epsilon:
            return self._follow_policy(observations, rng, noise, temperature)
        draws = rng.random(batch_size_of(observations))
        listed = draws.tolist()  # Quicker to search than a short array.
        if max(listed) < epsilon:
            return self._random(draws / epsilon)  # Below ε, a draw is again uniform.
        actions = self._follow_policy(observations, rng, noise, temperature)
        if min(listed) < epsilon:
            at_random = draws < epsilon
            actions[at_random] = self._random(draws[at_random] / epsilon)
        return actions

    def _random(self, uniform: np.ndarray) -> np.ndarray:
        if has_own_sampling(self.space):
            return np.array([self.space.sample() for _ in uniform]) - self.space.start
        return (uniform * self.space.n).astype(np.int64)

    def _follow_policy(
        self, observations: Any, rng: np.random.Generator, noise: Tensor | None, temperature: float | None
    ) -> np.ndarray:
        preferences = self._preferences(observations) if noise is None else self._under_noise(observations, noise)
        if temperature is None:
            return preferences.argmax(1)
        logits = preferences.astype(np.float64) / temperature
        return (logits + rng.gumbel(size=logits.shape)).argmax(1)  # The Gumbel-max trick.

    def _under_noise(self, observations: Any, noise: Tensor) -> np.ndarray:
        self.network.set_noise(noise)
        try:
            return self._preferences(observations)
        finally:
            self.network.set_noise(None)

    def _preferences(self, observations: Any) -> np.ndarray:
        quick = self.network.quick_preferences(observations)
        if quick is not None:
            return quick
        return as_array(self._layers.infer(self.network, as_tensors(observations, self.device)))
