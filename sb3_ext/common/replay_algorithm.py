"""An off-policy algorithm's replay buffer: choosing it, drawing batches from it, saving it."""

import zipfile
from typing import Any, ClassVar, NamedTuple

import torch
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.vec_env import VecNormalize
from stable_baselines3.her import HerReplayBuffer
from torch import Tensor

from sb3_ext.common import archive, replay_files, settings
from sb3_ext.common.algorithm import Algorithm
from sb3_ext.common.archive import File
from sb3_ext.common.settings import Count, Rule
from sb3_ext.replay import CompactReplayBuffer, PrioritizedReplayBuffer, ReplaySamples
from sb3_ext.replay.priorities import PRIORITY_MODES


class Batch(NamedTuple):
    """Transitions as a loss takes them. ``rewards``, ``discounts`` and ``weights`` are ``[batch]``."""

    observations: PyTorchObs
    actions: Tensor
    rewards: Tensor
    next_observations: PyTorchObs
    discounts: Tensor  # γᵐ for a window of m rewards, or 0 if it ends in a termination.
    weights: Tensor


class RewardNormalizer:
    """Stands in for a ``VecNormalize`` whose raw observations are not the ones that the agent gets."""

    def __init__(self, normalizer: VecNormalize) -> None:
        self.normalize_reward = normalizer.normalize_reward

    def normalize_obs(self, observations: Any) -> Any:
        return observations


class ReplayAlgorithm(Algorithm, OffPolicyAlgorithm):
    setting_rules: ClassVar[dict[str, Rule]] = Algorithm.setting_rules | {
        "buffer_size": Count(),
        "batch_size": Count(),
        "n_steps": Count(),
        "optimize_memory_usage": settings.flag,
        "replay_buffer_kwargs": settings.mapping,
        "prioritized": settings.flag,
        "priority_mode": settings.Choice(tuple(PRIORITY_MODES)),
        "priority_alpha": settings.Number(0, 2, "[]"),
        "priority_beta": settings.FRACTION,
        "priority_final_beta": settings.FRACTION,
        "priority_epsilon": settings.NON_NEGATIVE,
    }

    buffer_settings = ("prioritized", "priority_mode", "priority_alpha", "priority_epsilon")

    replay_buffer: ReplayBuffer
    prioritized: bool
    priority_mode: str
    priority_alpha: float
    priority_beta: float
    priority_final_beta: float
    priority_epsilon: float

    def _set_up_sb3(self) -> None:
        self.replay_buffer = self._make_buffer()
        # SB3 would otherwise record a class of its own choosing, or warn that n_steps is ignored.
        chosen = self.replay_buffer_class, self.n_steps
        self.replay_buffer_class, self.n_steps = type(self.replay_buffer), 1
        try:
            super()._set_up_sb3()
        finally:
            self.replay_buffer_class, self.n_steps = chosen

    def _make_buffer(self) -> ReplayBuffer:
        kind = self.replay_buffer_class or (PrioritizedReplayBuffer if self.prioritized else CompactReplayBuffer)
        if not (isinstance(kind, type) and issubclass(kind, ReplayBuffer)):
            raise ValueError(f"replay_buffer_class must be a subclass of ReplayBuffer, not {kind!r}.")
        if issubclass(kind, PrioritizedReplayBuffer) != self.prioritized:
            raise ValueError(f"replay_buffer_class={kind.__name__} does not go with prioritized={self.prioritized}.")
        derived: dict[str, Any] = {}
        if issubclass(kind, CompactReplayBuffer | NStepReplayBuffer):
            derived = {"n_steps": self.n_steps, "gamma": self.gamma}
        elif self.n_steps > 1:
            raise ValueError(f"n_steps={self.n_steps} would be ignored by replay_buffer_class={kind.__name__}.")
        if self.prioritized:
            derived |= {name: getattr(self, f"priority_{name}") for name in ("mode", "alpha", "beta", "epsilon")}
        for name in derived.keys() & self.replay_buffer_kwargs.keys():
            if self.replay_buffer_kwargs[name] != derived[name]:
                setting = name if hasattr(self, name) else f"priority_{name}"
                raise ValueError(f"replay_buffer_kwargs[{name!r}] contradicts {setting}. Pass only {setting}.")
        if issubclass(kind, HerReplayBuffer):
            derived["env"] = self.env
        derived |= {"device": self.device, "n_envs": self.n_envs, "optimize_memory_usage": self.optimize_memory_usage}
        buffer = kind(
            self.buffer_size, self.observation_space, self.action_space, **self.replay_buffer_kwargs | derived
        )
        if isinstance(buffer, CompactReplayBuffer):
            buffer.rng = self._rng
        return buffer

    def _begin_training(self) -> None:
        super()._begin_training()
        buffer = self.replay_buffer
        if isinstance(buffer, CompactReplayBuffer | NStepReplayBuffer):
            buffer.n_steps, buffer.gamma = self.n_steps, self.gamma
        elif self.n_steps > 1:
            raise ValueError(f"n_steps={self.n_steps} would be ignored by the model's {type(buffer).__name__}.")
        if self.prioritized != isinstance(buffer, PrioritizedReplayBuffer):
            raise ValueError(f"The model's {type(buffer).__name__} does not go with prioritized={self.prioritized}.")

    def _stores_raw_observations(self) -> bool:
        """Raw observations are normalised anew at each draw, unless a later wrapper stacks or reshapes them."""
        normalizer = self._vec_normalize_env
        if normalizer is None or not normalizer.norm_obs:
            return False
        return normalizer is self.env or normalizer.observation_space == self.observation_space

    def _normalizer(self) -> Any:
        """What turns stored values into those that the agent sees."""
        normalizer = self._vec_normalize_env
        return normalizer if normalizer is None or self._stores_raw_observations() else RewardNormalizer(normalizer)

    def _sample(self, batch_size: int) -> tuple[Batch, Any]:
        """A batch, and the indices of its transitions if the buffer tells them."""
        buffer = self.replay_buffer
        if isinstance(buffer, PrioritizedReplayBuffer):
            annealed = (self.priority_beta - self.priority_final_beta) * self._current_progress_remaining
            buffer.beta = self.priority_final_beta + annealed
        samples: Any = buffer.sample(batch_size, env=self._normalizer())
        if isinstance(samples, ReplaySamples):
            rewards, dones = samples.rewards.ravel(), samples.dones.ravel()
            discounts, weights = samples.discounts.ravel(), samples.weights.ravel()
        else:
            rewards, dones = samples.rewards.flatten().float(), samples.dones.flatten().float()
            given = getattr(samples, "discounts", None)
            discounts = torch.full_like(dones, self.gamma) if given is None else given.flatten().float()
            weights = torch.ones_like(dones)
        discounts = discounts.addcmul(discounts, dones, value=-1)
        batch = Batch(samples.observations, samples.actions, rewards, samples.next_observations, discounts, weights)
        return batch, getattr(samples, "indices", None)

    def _feed_back(self, indices: Any, results: dict[str, Tensor]) -> dict[str, Tensor]:
        """Hand an update's ``"priorities"`` to the buffer, and return its other results."""
        if self.prioritized:
            assert isinstance(self.replay_buffer, PrioritizedReplayBuffer)
            priorities = results.pop("priorities")
            if not priorities.is_cpu:
                self._step.check()
            self.replay_buffer.update_priorities(indices, priorities)
            self.logger.record("train/priority_beta", self.replay_buffer.beta)
        return results

    def save_replay_buffer(self, path: File) -> None:
        """Save the filled rows. If that fails or is interrupted, a file already at ``path`` stays as it was."""
        with archive.writing(path, ".pkl", "replay buffer") as file:
            replay_files.write_buffer(file, self.replay_buffer)

    def load_replay_buffer(self, path: File, truncate_last_traj: bool = True, *, trusted: bool = False) -> None:
        """Replace the buffer's contents. Returns are formed with this model's ``gamma`` and ``n_steps``.

        :param truncate_last_traj: with HER, end the episode that was in progress
        :param trusted: allow the file to run code, as a buffer saved by SB3 itself needs
        """
        if not replay_files.is_pickle(path):
            with archive.reading(path, ".pkl", "replay buffer") as file:
                replay_files.read_buffer(file, self.replay_buffer, trusted)
        elif trusted:
            replay_files.import_pickled_buffer(path, self.replay_buffer)
        else:
            raise ValueError(
                f"{path} is a pickle, and loading it runs code. Pass trusted=True if you trust its source."
            )
        self._on_buffer_replaced(truncate_last_traj)

    def _on_buffer_replaced(self, truncate_last_traj: bool) -> None:
        if truncate_last_traj and isinstance(self.replay_buffer, HerReplayBuffer):
            self.replay_buffer.truncate_last_trajectory()

    def _write_experience(self, file: zipfile.ZipFile) -> None:
        replay_files.write_buffer(file, self.replay_buffer, only_plain=True)

    def _read_experience(self, file: zipfile.ZipFile) -> None:
        replay_files.read_buffer(file, self.replay_buffer, trusted=False)
        self._on_buffer_replaced(truncate_last_traj=True)
