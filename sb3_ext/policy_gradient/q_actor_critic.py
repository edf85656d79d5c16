"""The policy gradient weighted by a learned action value."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from gymnasium import spaces
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, PyTorchObs, Schedule
from stable_baselines3.common.utils import LinearSchedule
from torch import Tensor

from sb3_ext.arrays import as_tensors, map_arrays, with_rows
from sb3_ext.base.rollout import merge_steps_and_envs
from sb3_ext.base.schedules import value_at
from sb3_ext.checkpoints.checkpointer import DEFAULT_CHECKPOINT_INTERVAL
from sb3_ext.functional import Scalar, dueling_expected, select_actions, standardize, td_target
from sb3_ext.policy_gradient.base import PolicyGradient
from sb3_ext.policy_gradient.distributions import Categoricals
from sb3_ext.policy_gradient.q_policies import QCnnPolicy, QMlpPolicy, QMultiInputPolicy

# Q with no baseline is a noisy weight. The defaults answer with a falling rate, a short horizon and much entropy.
DEFAULT_LEARNING_RATE = LinearSchedule(1e-3, 3e-5, end_fraction=0.9)


class Transitions(NamedTuple):
    observations: PyTorchObs
    actions: Tensor
    rewards: Tensor
    discounts: Tensor  # γ, or 0 at a termination.
    next_observations: PyTorchObs
    next_actions: Tensor | None  # Drawn from π. None for Discrete actions, whose expectation is exact.


class QActorCritic(PolicyGradient):
    """∇J = E[∇log π(a|s) · Q(s, a)], with Q fitted on the same rollout to r + γ E_π[Q′].

    Arguments not listed here are those of SB3's ``A2C``.

    :param normalize_advantage: standardise Q over the batch before it weighs the gradient
    :param ent_coef: a number or a schedule
    :param vf_coef: the weight of the critic's mean squared TD error
    :param compile: compile the update: True, False, or "auto" when the run is long enough to repay it
    :param checkpoint_dir: where to keep checkpoints, and to resume from
    :param checkpoint_interval: env steps between checkpoints
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": QMlpPolicy,
        "CnnPolicy": QCnnPolicy,
        "MultiInputPolicy": QMultiInputPolicy,
    }
    rebuilt: ClassVar[tuple[str, ...]] = ("_estimates",)

    policy: QMlpPolicy

    def __init__(
        self,
        policy: str | type[QMlpPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = DEFAULT_LEARNING_RATE,
        n_steps: int = 8,
        gamma: float = 0.95,
        *,
        normalize_advantage: bool = True,
        ent_coef: float | Schedule = 0.2,
        vf_coef: float = 0.5,
        max_grad_norm: float = 0.5,
        use_sde: bool = False,
        sde_sample_freq: int = -1,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: torch.device | str = "auto",
        compile: bool | str = "auto",
        checkpoint_dir: str | None = None,
        checkpoint_interval: int = DEFAULT_CHECKPOINT_INTERVAL,
        _init_setup_model: bool = True,
    ) -> None:
        self._store(OnPolicyAlgorithm, locals(), gae_lambda=0.0)
        if _init_setup_model:
            self._setup_model()

    def _planned_updates(self, steps: float) -> tuple[float, int]:
        return steps / (self.n_steps * self.n_envs), self.n_steps * self.n_envs

    def _update(
        self, batch: Transitions, ent_coef: Scalar, vf_coef: Scalar, normalize_advantage: bool, max_grad_norm: Scalar
    ) -> dict[str, Tensor]:
        with torch.no_grad():
            _, next_values = self._policy_and_q(batch.next_observations, batch.next_actions)
            targets = td_target(batch.rewards, batch.discounts, next_values)
        parameters, q_values = self._policy_and_q(batch.observations, batch.actions)
        value_loss = F.mse_loss(q_values, targets)

        log_prob = self._distribution.log_prob(parameters, batch.actions)
        phi = q_values.detach()
        policy_loss = -(log_prob * (standardize(phi) if normalize_advantage else phi)).mean()
        entropy_loss = -self._distribution.entropy(parameters, log_prob).mean()
        self._descent.minimize(policy_loss + ent_coef * entropy_loss + vf_coef * value_loss, max_grad_norm)
        losses = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy_loss": entropy_loss}
        return {name: loss.detach() for name, loss in losses.items()} | {"phi_variance": phi.var(correction=0)}

    def _policy_and_q(self, observations: PyTorchObs, actions: Tensor | None) -> tuple[Tensor, Tensor]:
        """The action distribution's parameters and Q(s, a). Discrete actions may be None, for E_π[Q]."""
        actor, critic = self._latents(observations)
        parameters = self._distribution.parameters(actor)
        if actions is not None and not isinstance(self.action_space, spaces.Discrete):
            return parameters, self._q_of(critic, actions)
        outputs = self.policy.q_net(critic)
        if actions is None:
            return parameters, outputs[:, 0]
        q_values = dueling_expected(outputs[:, :1], outputs[:, 1:], parameters.detach().exp())
        return parameters, select_actions(q_values, actions.flatten())

    def _q_of(self, critic: Tensor, actions: Tensor) -> Tensor:
        encoded = self._distribution.one_hot(actions) if isinstance(self._distribution, Categoricals) else actions
        return self.policy.q_net(torch.cat([critic, encoded], 1)).flatten()

    def _state_values(self, actor: Tensor, critic: Tensor) -> Tensor:
        """Only for callbacks. Where E_π[Q] has no closed form, the Q of the likeliest action stands in."""
        if isinstance(self.action_space, spaces.Discrete):
            return super()._state_values(actor, critic)
        return self._q_of(critic, as_tensors(self._distribution.draw(actor, None), self.device))

    def train(self) -> None:
        """Take one step on the rollout just collected."""
        self.rollout.unflatten()
        buffer = self.rollout_buffer
        if not np.array_equal([buffer.returns, buffer.advantages], self._estimates, equal_nan=True):
            raise ValueError("QActorCritic learns from rewards alone, so edit those instead of returns or advantages.")
        ent_coef = value_at("ent_coef", self.ent_coef, self._current_progress_remaining)
        batch = self._transitions()
        self._begin_training()
        self._learner(batch, ent_coef, float(self.vf_coef), self.normalize_advantage, float(self.max_grad_norm))
        self._n_updates += 1
        self._end_training()

    def _finish_rollout(self, is_watched: bool) -> Tensor | None:
        buffer, last_values = self.rollout_buffer, None
        if is_watched:
            last_values = self._estimate_rollout()
            buffer.compute_returns_and_advantage(last_values, self.rollout.dones[-1])
        self._estimates = np.array([buffer.returns, buffer.advantages])
        return last_values

    def _transitions(self) -> Transitions:
        buffer = self.rollout_buffer
        observations, actions, rewards = map(
            merge_steps_and_envs, (buffer.observations, buffer.actions, buffer.rewards)
        )
        following = map_arrays(_shifted, observations, self._last_obs)
        cutoffs = {cutoff.step * self.n_envs + cutoff.env: cutoff.last_observation for cutoff in self.rollout.cutoffs}
        next_observations = as_tensors(with_rows(following, cutoffs), self.device)
        discounts = np.where(np.ravel(self.rollout.dones), np.float32(0), np.float32(self.gamma))
        discounts[list(cutoffs)] = self.gamma
        next_actions = None
        if not isinstance(self.action_space, spaces.Discrete):
            next_actions = as_tensors(self._draw(next_observations, self._rng), self.device)
        columns = [as_tensors(column, self.device) for column in (observations, actions, rewards, discounts)]
        return Transitions._make([*columns, next_observations, next_actions])


def _shifted(rows: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Each row's successor in its env, where ``last`` follows the final step."""
    return np.concatenate([rows[len(last) :], last.reshape(-1, *rows.shape[1:])])
