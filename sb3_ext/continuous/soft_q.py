"""Soft Q-Learning for continuous actions."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, PyTorchObs, Schedule
from torch import Tensor

from sb3_ext.arrays import as_tensors, batch_size_of
from sb3_ext.base import settings
from sb3_ext.base.batches import Batch, BatchSource
from sb3_ext.base.policies import as_batch
from sb3_ext.base.settings import PRESET, Default, Rule, suggesting_names
from sb3_ext.checkpoints.checkpointer import DEFAULT_CHECKPOINT_INTERVAL
from sb3_ext.continuous.base import ContinuousControl
from sb3_ext.continuous.soft_q_policies import ParticleCritic, SoftQCnnPolicy, SoftQMultiInputPolicy, SoftQPolicy
from sb3_ext.engine import Descent, Learner, frozen
from sb3_ext.functional import (
    Scalar,
    effective_sample_size,
    importance_soft_value,
    mixture_proposal,
    stein_direction,
    tanh_log_jacobian,
)


class ValueNoise(NamedTuple):
    """Each is ``[batch, count, dimensions]``."""

    particles: Tensor  # ξ of the particles that the proposal is fitted to.
    uniform: Tensor
    normal: Tensor


class SoftQLearning(ContinuousControl):
    """Learns Q towards r + γ α log ∫ exp(Q′ / α), and a sampler for the policy ∝ exp(Q / α) by amortised SVGD.

    Arguments not listed here are those of SB3's ``SAC``, or mean what they do in ``ModularDQN``.

    :param ent_coef: the temperature α in reward units, a number or a schedule
    :param n_particles: particles per state; half of them move, and the other half give the direction
    :param n_value_samples: actions per state in the estimate of the soft value
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": SoftQPolicy,
        "CnnPolicy": SoftQCnnPolicy,
        "MultiInputPolicy": SoftQMultiInputPolicy,
    }
    setting_rules: ClassVar[dict[str, Rule]] = ContinuousControl.setting_rules | {
        "ent_coef": settings.Scheduled(settings.POSITIVE),
        "n_particles": settings.Count(4),
        "n_value_samples": settings.Count(2),
    }
    bypassed = (*ContinuousControl.bypassed, "forward")
    action_space_hint = "For Discrete actions, use SoftDQN."

    policy: SoftQPolicy
    critic: ParticleCritic
    critic_target: ParticleCritic
    ent_coef: float | Schedule
    n_particles: int
    n_value_samples: int
    target_update_interval: int

    @suggesting_names
    def __init__(
        self,
        policy: str | type[SoftQPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule | Default = PRESET,
        buffer_size: int = 1_000_000,
        learning_starts: int | Default = PRESET,
        batch_size: int | Default = PRESET,
        tau: float | Default = PRESET,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] | Default = PRESET,
        gradient_steps: int | Default = PRESET,
        *,
        ent_coef: float | Schedule | Default = PRESET,
        n_particles: int | Default = PRESET,
        n_value_samples: int | Default = PRESET,
        target_update_interval: int = 1,
        action_noise: ActionNoise | None = None,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        prioritized: bool = False,
        priority_mode: str = "proportional",
        priority_alpha: float = 0.6,
        priority_beta: float | Default = PRESET,
        priority_final_beta: float = 1.0,
        priority_epsilon: float | Default = PRESET,
        auto_scale: bool = True,
        compile: bool | str = "auto",
        checkpoint_dir: str | None = None,
        checkpoint_interval: int = DEFAULT_CHECKPOINT_INTERVAL,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: torch.device | str = "auto",
        _init_setup_model: bool = True,
    ) -> None:
        self._store(OffPolicyAlgorithm, locals(), support_multi_env=True, sde_support=False)
        if _init_setup_model:
            self._setup_model()

    @property
    def has_stochastic_policy(self) -> bool:
        return True

    @property
    def temperature(self) -> float:
        """The present α."""
        return self._temperature()

    def _defaults(self) -> dict[str, Any]:
        count = 8 if self._action_size <= 2 else 16
        own = {"ent_coef": 0.003 if self.auto_scale else 0.1, "n_particles": count, "n_value_samples": count}
        return super()._defaults() | own | {"batch_size": 64, "tau": 0.05}

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.n_steps > 1:
            raise ValueError("n_steps must be 1: the sampler has no density, so the entropy in between is unknown.")

    def _build(self) -> Learner:
        self.critic, self.critic_target = self.policy.critic, self.policy.critic_target
        self._build_critics()
        self._actor_descent = Descent("sampler's", self.policy.sampler)
        return Learner(self._update, self.policy, [self._critic_descent, self._actor_descent])

    def _update(
        self, batch: Batch, value_noise: ValueNoise, noise: Tensor, alpha: Scalar, tau: Scalar | None
    ) -> dict[str, Tensor]:
        with torch.no_grad():
            next_values, sample_size = self._soft_values(batch.next_observations, value_noise, alpha)
        results = self._fit_critics(batch, next_values, scale=0.5)
        self._fit_sampler(batch.observations, noise, alpha)
        if tau is not None:
            self._critic_target.follow(tau)
        return results | {"effective_sample_size": sample_size.mean()}

    def _soft_values(self, observations: PyTorchObs, noise: ValueNoise, alpha: Scalar) -> tuple[Tensor, Tensor]:
        """V̄ by importance sampling, and the effective sample size behind each estimate."""
        # With ξ standardised over the particles, their mean and spread carry much less sampling error.
        centred = noise.particles - noise.particles.mean(1, keepdim=True)
        particles = self.policy.sampler(observations, centred / centred.std(1, keepdim=True))
        actions, log_proposal = mixture_proposal(particles, noise.uniform, noise.normal)
        q_values = self.critic_target.of_particles(observations, actions)
        sample_size = effective_sample_size(q_values / alpha - log_proposal)
        return importance_soft_value(q_values, log_proposal, alpha), sample_size

    def _fit_sampler(self, observations: PyTorchObs, noise: Tensor, alpha: Scalar) -> None:
        """One SVGD step on u = atanh a, where the target density is exp(Q(tanh u) / α) · |da/du|."""
        fixed_noise, moving_noise = noise.chunk(2, 1)
        with torch.no_grad():
            fixed = self.policy.sampler(observations, fixed_noise)
        fixed.requires_grad = True
        with frozen(self._critic_weights):
            log_density = self.critic.of_particles(observations, fixed.tanh()) / alpha + tanh_log_jacobian(fixed)
        (scores,) = torch.autograd.grad(log_density.sum(), fixed)
        moving = self.policy.sampler(observations, moving_noise)
        direction = stein_direction(moving.detach(), fixed.detach(), scores)
        self._actor_descent.minimize(-(moving * direction).sum(2).mean())

    def _value_noise(self, batch_size: int, rng: np.random.Generator) -> ValueNoise:
        size, n_uniform = self._action_size, self.n_value_samples // 2
        uniform: Any = as_tensors(2 * rng.random((batch_size, n_uniform, size), np.float32) - 1, self.device)
        particles, normal = (
            self._normal(batch_size, count, size, rng=rng)
            for count in (self.n_particles, self.n_value_samples - n_uniform)
        )
        return ValueNoise(particles, uniform, normal)

    def soft_value(self, observation: np.ndarray | dict[str, np.ndarray]) -> np.ndarray:
        """An estimate of V̄(s) = α log ∫ exp(Q̄(s, a) / α) da over [-1, 1]ᵈ for each observation, as the update makes."""
        self._set_training_mode(False)
        batch, _ = as_batch(observation, self.observation_space, self.policy)
        observations = as_tensors(batch, self.device)
        with torch.no_grad():
            noise = self._value_noise(batch_size_of(observations), self._predict_rng)
            return self._soft_values(observations, noise, self.temperature)[0].numpy(force=True)

    def _learn_from(self, batch: Batch, source: BatchSource) -> dict[str, Tensor]:
        batch_size, alpha = len(batch.rewards), self.temperature
        noises = self._value_noise(batch_size, self._rng), self._normal(batch_size, self.n_particles, self._action_size)
        tau = float(self.tau) if self._n_updates % self.target_update_interval == 0 else None
        self.logger.record("train/ent_coef", alpha)
        return self._learner(batch, *noises, alpha, tau)

    def _scaled_actions(self, observations: PyTorchObs, rng: np.random.Generator | None) -> Tensor:
        if rng is None:
            return self.policy.mode(observations)
        return self._exploring_actions(
            observations, self._normal(batch_size_of(observations), 1, self._action_size, rng=rng)
        )

    def _exploration_noise(self) -> Tensor:
        return self._normal(self.n_envs, 1, self._action_size)

    def _exploring_actions(self, observations: PyTorchObs, noise: Any) -> Tensor:
        return self.policy.sampler(observations, noise).squeeze(1).tanh()

    def _planned_updates(self, steps: float) -> tuple[float, int]:
        updates, rows = super()._planned_updates(steps)
        return updates, rows * self.n_particles

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.sampler.optimizer", "policy.critic.optimizer"], []
