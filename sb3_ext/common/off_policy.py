"""Collects experience for every off-policy algorithm."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.noise import ActionNoise, VectorizedActionNoise
from stable_baselines3.common.type_aliases import RolloutReturn, TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.her import HerReplayBuffer

from sb3_ext.common import settings
from sb3_ext.common.checked_env import seen_terminal_observations, with_terminal_observations
from sb3_ext.common.memory import available_memory
from sb3_ext.common.replay_algorithm import ReplayAlgorithm
from sb3_ext.common.settings import Count, Rule
from sb3_ext.replay import CompactReplayBuffer


class OffPolicy(ReplayAlgorithm):
    """A subclass explores in ``_explore`` and takes one gradient step in ``_train_step``."""

    setting_rules: ClassVar[dict[str, Rule]] = ReplayAlgorithm.setting_rules | {
        "learning_starts": Count(0),
        "tau": settings.Number(0, 1, "(]"),
        "train_freq": settings.train_frequency,
        "gradient_steps": Count(-1),
        "target_update_interval": Count(),
        "use_sde_at_warmup": settings.flag,
    }
    default_log_interval = 4

    train_freq: Any  # A TrainFreq, once checked.
    # Steps and episodes since the last update, kept here so that a checkpoint can fall between them.
    _collected = (0, 0)
    _memory_checked = False

    @abstractmethod
    def _explore(self, warming_up: bool, action_noise: ActionNoise | None) -> tuple[np.ndarray, np.ndarray]:
        """Actions for ``_last_obs``: as the env takes them, and as the buffer stores them."""

    @abstractmethod
    def _train_step(self, batch_size: int) -> dict[str, torch.Tensor]:
        """Sample a batch and learn from it. Returns what to log."""

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_memory_checked", "batch_norm_stats", "batch_norm_stats_target"]

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.train_freq.unit is TrainFrequencyUnit.EPISODE and self.n_envs > 1:
            raise ValueError(f"train_freq can count episodes only with one env, not with {self.n_envs}.")

    def _planned_updates(self, steps: int) -> tuple[float, int]:
        if self.gradient_steps < 0:
            return steps - self.learning_starts, self.batch_size
        per_unit = self.n_envs if self.train_freq.unit is TrainFrequencyUnit.STEP else 1000
        rounds = (steps - self.learning_starts) / (self.train_freq.frequency * per_unit)
        return rounds * self.gradient_steps, self.batch_size

    def _begin_learning(self, restarts: bool) -> None:
        buffer = self.replay_buffer
        self._memory_checked = False
        if not self._resuming:
            self._collected = (0, 0)
        if isinstance(self.action_noise, VectorizedActionNoise) and self.action_noise.n_envs != self.n_envs:
            self.action_noise = VectorizedActionNoise(self.action_noise.base_noise, self.n_envs)
        if isinstance(buffer, CompactReplayBuffer) and restarts:
            buffer.cut()
        elif isinstance(buffer, HerReplayBuffer):
            buffer.env = self.env

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        # With optimize_memory_usage, SB3 ends the stored episode in a false termination, which our buffer never needs.
        requested = self.optimize_memory_usage
        self.optimize_memory_usage = requested and not isinstance(self.replay_buffer, CompactReplayBuffer)
        try:
            return super()._setup_learn(*args, **kwargs)
        finally:
            self.optimize_memory_usage = requested

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        train_freq: TrainFreq,
        replay_buffer: ReplayBuffer,
        action_noise: ActionNoise | None = None,
        learning_starts: int = 0,
        log_interval: int | None = None,
    ) -> RolloutReturn:
        """SB3's loop, with its local names for callbacks. A step that a callback stops at is still stored."""
        self._between_updates(env)
        num_collected_steps, num_collected_episodes = self._collected
        counted = 0 if train_freq.unit is TrainFrequencyUnit.STEP else 1
        continue_training = True
        is_watched = type(callback) is not ConvertCallback or callback.callback is not None
        callback.on_rollout_start()
        while self._collected[counted] < train_freq.frequency:
            if self._call is not None:
                self._between_steps()
            actions, buffer_actions = self._sample_action(learning_starts, action_noise, env.num_envs)
            new_obs, rewards, dones, infos = self._checked_env.step(actions, self.num_timesteps + env.num_envs)
            self.num_timesteps += env.num_envs
            num_collected_steps += 1
            if is_watched:
                callback.update_locals(locals())
                continue_training = bool(callback.on_step())

            self._update_info_buffer(infos, dones)
            self._store_transition(replay_buffer, buffer_actions, new_obs, rewards, dones, infos)
            self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
            self._on_step()
            for index, done in enumerate(dones.tolist()):
                if done:
                    num_collected_episodes += 1
                    self._end_episode(index, action_noise, log_interval)
            self._collected = num_collected_steps, num_collected_episodes
            if not continue_training:
                break
        else:
            callback.on_rollout_end()
            self._collected = (0, 0)
        return RolloutReturn(num_collected_steps * env.num_envs, num_collected_episodes, continue_training)

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        if type(self).predict is not OffPolicy.predict:  # As in SB3, a subclass's predict also decides in training.
            actions, stored = super()._sample_action(learning_starts, action_noise, n_envs)
            return actions, stored - getattr(self.action_space, "start", 0)
        return self._explore(self.num_timesteps < learning_starts, action_noise)

    def _end_episode(self, index: int, action_noise: ActionNoise | None, log_interval: int | None) -> None:
        self._episode_num += 1
        if isinstance(action_noise, VectorizedActionNoise):
            action_noise.reset([index])
        elif action_noise is not None:
            action_noise.reset()
        if log_interval is not None and self._episode_num % log_interval == 0:
            self.dump_logs()

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: Any,
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        normalizer, seen = self._vec_normalize_env, new_obs
        observations: Any = self._last_obs
        if normalizer is not None:
            reward = normalizer.get_original_reward()
        if normalizer is not None and self._stores_raw_observations():
            observations, new_obs = self._last_original_obs, normalizer.get_original_obs()
            terminals = self._checked_env.raw_terminal_observations
        else:
            terminals = seen_terminal_observations(self._checked_env, infos)
        next_observations = with_terminal_observations(new_obs, terminals)
        if not self._memory_checked:
            self._require_memory(observations, next_observations)
        if not isinstance(replay_buffer, CompactReplayBuffer):
            # SB3's Dict buffers reshape the entries of the dicts that they are given.
            observations, next_observations = map(settings.copy_containers, (observations, next_observations))
        replay_buffer.add(observations, next_observations, buffer_action, reward, dones, infos)
        self._last_obs, self._last_original_obs = seen, new_obs

    def _require_memory(self, observations: Any, next_observations: Any) -> None:
        """Refuse a run whose replay cannot fit. The first transition shows how much of it is shared."""
        buffer = self.replay_buffer
        if isinstance(buffer, CompactReplayBuffer):
            size = buffer.bytes_per_transition(observations, next_observations)
        else:
            parts = observations.values() if isinstance(observations, dict) else [observations]
            size = sum(part[0].nbytes for part in parts) * (1 if buffer.optimize_memory_usage else 2)
        room = (buffer.buffer_size - buffer.size()) * self.n_envs
        count = min(room, self._total_timesteps - self.num_timesteps + self.n_envs)
        # Asking the system costs more than a short call of learn does.
        if count * size > 2**24 and count * size > (available := available_memory()):
            raise MemoryError(
                f"The replay buffer needs {count * size / 1e9:,.2f} GB for {count:,} transitions, but only "
                f"{available / 1e9:,.2f} GB of memory is available. Lower buffer_size to {available // size:,} or less."
            )
        self._memory_checked = True

    def train(self, gradient_steps: int, batch_size: int | None = None) -> None:
        """Take ``gradient_steps`` updates on batches from the replay buffer."""
        self._begin_training()
        metrics = []
        for _ in range(gradient_steps):
            metrics.append(self._train_step(batch_size or self.batch_size))
            self._n_updates += 1
        self._end_training(metrics)
