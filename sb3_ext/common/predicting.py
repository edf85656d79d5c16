"""``predict``, and the random generators that a model owns."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sb3_ext.common.constructing import Constructing


class Predicting(Constructing):
    """A subclass chooses actions in ``_act``."""

    _depends_on_mode: bool

    @abstractmethod
    def _act(self, observations: Any, deterministic: bool, rng: np.random.Generator) -> np.ndarray:
        """Actions as the env takes them, for a batch of arrays or tensors. Runs without gradients."""

    @property
    @abstractmethod
    def has_stochastic_policy(self) -> bool:
        """Whether ``predict(deterministic=False)`` samples the learned policy itself, rather than exploring."""

    def _setup_model(self) -> None:
        self._rng = np.random.default_rng(np.random.randint(2**32, size=4, dtype=np.uint32))
        # predict has a generator of its own, so that evaluating during training does not change the run.
        self._predict_rng = self._rng.spawn(1)[0]
        self._held_noise = None
        super()._setup_model()

    def _set_up_loaded(self, changes: dict[str, Any]) -> None:
        super()._set_up_loaded(changes)
        if self.seed is None:
            self._seed_generators(None)  # load leaves the global state alone, so each load would draw the same seed.

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        if seed is not None:
            self._seed_generators(seed)

    def _seed_generators(self, seed: int | None) -> None:
        # In place, since the replay buffer shares the first.
        for generator, stream in ((self._rng, (0, self.num_timesteps)), (self._predict_rng, (1,))):
            generator.bit_generator.state = np.random.PCG64(np.random.SeedSequence(seed, spawn_key=stream)).state

    def _normal(self, *shape: int, rng: np.random.Generator | None = None) -> Tensor:
        """Standard normal noise. It is drawn outside the update, so that eager and compiled runs see the same."""
        noise = torch.from_numpy((rng or self._rng).standard_normal(shape, np.float32))
        return noise if self.device.type == "cpu" else noise.to(self.device, non_blocking=self.device.type == "cuda")

    def _noise_is_stale(self, steps_into_rollout: int) -> bool:
        """Whether gSDE draws new weights now: at the start of a rollout, and every ``sde_sample_freq`` steps."""
        return steps_into_rollout % self.sde_sample_freq == 0 if self.sde_sample_freq > 0 else steps_into_rollout == 0

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """The action for an observation, or for a batch of them, as in SB3."""
        self._set_training_mode(False)
        shape = self.observation_space.shape
        if type(observation) is np.ndarray and shape in (observation.shape, observation.shape[1:]):
            batched = observation.shape != shape
            observations: Any = observation if batched else observation[None]
        elif isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
            raise ValueError("predict got the (observation, info) pair of Gymnasium's reset. Pass the observation.")
        else:
            observations, batched = self.policy.obs_to_tensor(observation)
        with torch.no_grad():
            actions = self._act(observations, deterministic, self._predict_rng)
        return actions if batched else actions[0, ...], state

    def _set_training_mode(self, training: bool) -> None:
        if self._depends_on_mode or self.policy.training:
            self.policy.set_training_mode(training and self._depends_on_mode)

    def _excluded_save_params(self) -> list[str]:
        derived = ["_rng", "_predict_rng", "_held_noise", "_depends_on_mode"]
        return [*super()._excluded_save_params(), *derived]
