"""Collects experience for every on-policy algorithm."""

import zipfile
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from sb3_ext.common import archive, settings
from sb3_ext.common.acting import as_array, as_tensors, extract_features, refuse_overrides
from sb3_ext.common.algorithm import Algorithm
from sb3_ext.common.settings import Rule
from sb3_ext.engine import Descent, Step
from sb3_ext.functional import state_dependent_noise
from sb3_ext.policy_gradient.distributions import Gaussian, distribution_of
from sb3_ext.policy_gradient.rollout import Record, Rollout, select

BYPASSED = (
    "forward",
    "evaluate_actions",
    "get_distribution",
    "predict_values",
    "extract_features",
    "_get_action_dist_from_latent",
    "_predict",
    "predict",
)
# Bounds the memory of a pass over a whole rollout.
CHUNK_BYTES = 2**24


class OnPolicy(Algorithm, OnPolicyAlgorithm):
    """A subclass turns ``self.rollout`` into its batch in ``_finish_rollout``, and learns from it in ``_update``."""

    setting_rules: ClassVar[dict[str, Rule]] = Algorithm.setting_rules | {
        "n_steps": settings.Count(),
        "gae_lambda": settings.FRACTION,
        "ent_coef": settings.Scheduled(settings.NON_NEGATIVE),
        "vf_coef": settings.NON_NEGATIVE,
        "normalize_advantage": settings.flag,
        "rollout_buffer_kwargs": settings.mapping,
    }
    policy_aliases = PPO.policy_aliases
    action_spaces = (spaces.Discrete, spaces.Box, spaces.MultiDiscrete, spaces.MultiBinary)
    default_log_interval = 1
    # Where it is not used it is None, so that a callback that edits it fails instead of doing nothing.
    uses_rollout_buffer: ClassVar[bool] = False

    policy: ActorCriticPolicy
    _last_episode_starts: np.ndarray
    normalize_advantage: bool

    @abstractmethod
    def _finish_rollout(self) -> None: ...

    @abstractmethod
    def _update(self, *arguments: Any) -> dict[str, Tensor]: ...

    @property
    def has_stochastic_policy(self) -> bool:
        return True

    def _set_up_sb3(self) -> None:
        super()._set_up_sb3()
        self.rollout, self._rollout_is_used = Rollout(self.n_envs), False
        if not self.uses_rollout_buffer:
            self.rollout_buffer = None  # type: ignore[assignment]

    def _build(self) -> Step:
        refuse_overrides(self.policy, ActorCriticPolicy, BYPASSED)
        self._distribution = distribution_of(self.policy)
        self._descent = Descent("policy's", self.policy)
        return Step(self._update, self.policy, [self._descent])

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "rollout", "_distribution", "_descent", "_batch", "_rollout_is_used"]

    def _actor_latent(self, observations: PyTorchObs) -> Tensor:
        policy = self.policy
        return policy.mlp_extractor.forward_actor(extract_features(policy, observations, policy.pi_features_extractor))

    def _latents(self, observations: PyTorchObs) -> tuple[Tensor, Tensor]:
        """The inputs of the actor's and the critic's last layers."""
        policy = self.policy
        features = extract_features(policy, observations, policy.pi_features_extractor)
        if policy.share_features_extractor:
            return policy.mlp_extractor(features)
        critic_features = extract_features(policy, observations, policy.vf_features_extractor)
        return policy.mlp_extractor.forward_actor(features), policy.mlp_extractor.forward_critic(critic_features)

    def _evaluate(self, observations: PyTorchObs) -> tuple[Tensor, Tensor]:
        """The action distribution's parameters, and V ``[batch]``."""
        actor, critic = self._latents(observations)
        return self._distribution.parameters(actor), self.policy.value_net(critic).flatten()

    def _in_chunks(self, function: Callable[[PyTorchObs], tuple[Tensor, ...]], observations: Any) -> list[Tensor]:
        """``function`` of a whole rollout's observations, without gradients."""
        parts = list(observations.values()) if isinstance(observations, dict) else [observations]
        size = max(CHUNK_BYTES * len(parts[0]) // sum(part.nbytes for part in parts), 1)
        with torch.no_grad():
            chunks = (select(observations, slice(start, start + size)) for start in range(0, len(parts[0]), size))
            results = [function(as_tensors(chunk, self.device)) for chunk in chunks]
        return [torch.cat(column) for column in zip(*results, strict=True)]

    def _act(self, observations: Any, deterministic: bool, rng: np.random.Generator) -> np.ndarray:
        latent = self._actor_latent(as_tensors(observations, self.device))
        return self._distribution.to_env(self._distribution.draw(latent, None if deterministic else rng))

    def _explore(self) -> np.ndarray:
        latent = self._actor_latent(as_tensors(self._last_obs, self.device))
        if not self.use_sde:
            return self._distribution.draw(latent, self._rng)
        assert isinstance(self._distribution, Gaussian)
        std = self.policy.action_dist.get_std(self.policy.log_std)  # type: ignore[attr-defined]
        if self._held_noise is None or self._noise_is_stale(len(self.rollout)):
            self._held_noise = self._normal(self.n_envs, *std.shape)
        noise = state_dependent_noise(latent, std, self._held_noise)
        return self._distribution.squash(as_array(self.policy.action_net(latent) + noise))

    def _rollout_is_complete(self, n_steps: int) -> bool:
        return len(self.rollout) >= n_steps

    def _begin_learning(self, restarts: bool) -> None:
        if not self._resuming:
            self.rollout = Rollout(self.n_envs)
        self._rollout_is_used = False

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        """SB3's loop, with its local names for callbacks, except that values are computed afterwards, in one batch."""
        if rollout_buffer is not self.rollout_buffer:
            raise ValueError("collect_rollouts fills the model's own rollout_buffer, and takes no other.")
        if self._rollout_is_used:
            self._start_rollout()
        self._between_updates(env)
        callback.on_rollout_start()
        while not self._rollout_is_complete(n_rollout_steps):
            self._between_steps()
            n_steps = len(self.rollout)
            with torch.no_grad():
                actions = self._explore()
            clipped_actions = self._distribution.to_env(actions)
            new_obs, rewards, dones, infos = self._checked_env.step(clipped_actions, self.num_timesteps + env.num_envs)
            self.num_timesteps += env.num_envs
            callback.update_locals(locals())
            continue_training = callback.on_step()

            self._update_info_buffer(infos, dones)
            self.rollout.add(Record(self._last_obs, actions, rewards, self._last_episode_starts, dones), infos)
            self._last_obs, self._last_episode_starts = new_obs, dones
            if not continue_training:
                return False
        self._finish_rollout()
        self._rollout_is_used = True
        callback.on_rollout_end()
        return True

    def _start_rollout(self) -> None:
        self.rollout, self._rollout_is_used = Rollout(self.n_envs), False

    def _end_training(self, metrics: list[dict[str, Tensor]]) -> None:
        spread = [{"std": self.policy.log_std.detach().exp().mean()}] if hasattr(self.policy, "log_std") else []
        super()._end_training(metrics + spread)

    def _write_experience(self, file: zipfile.ZipFile) -> None:
        unfinished = Rollout(self.n_envs) if self._rollout_is_used else self.rollout
        archive.write_entries(file, "rollout", unfinished.state())

    def _read_experience(self, file: zipfile.ZipFile) -> None:
        self.rollout.restore(archive.read_entries(file, "rollout"))
        self.rollout.interrupt(self._last_obs)
