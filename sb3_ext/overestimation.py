"""Logs what a Q-learner predicts beside what its policy then earns."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize, unwrap_vec_normalize

from sb3_ext.arrays import as_array, as_tensors
from sb3_ext.base.spaces import as_env_choices
from sb3_ext.base.stepper import EnvStepper
from sb3_ext.functional import boltzmann_log_policy, munchausen_bonus, select_actions, tanh_log_jacobian
from sb3_ext.infos import LAST_OBSERVATION, TRUNCATED

N_PARTICLES = 256


@dataclass(frozen=True)
class ValueEstimate:
    """Means over every step of the evaluation episodes.

    :param bootstrap_share: how much of ``realised_return`` is itself a prediction, made at a time limit
    """

    timesteps: int
    predicted_q: float
    realised_return: float
    bootstrap_share: float

    @property
    def bias(self) -> float:
        return self.predicted_q - self.realised_return


class Decision(NamedTuple):
    """An action and its Q.

    :param entropy_bonus: −α·log π(a|s) of a soft learner, or its mean, which counts in the Q of earlier steps
    :param reward_bonus: Munchausen's term, which counts in this step's Q too
    """

    action: np.ndarray
    q_value: float
    entropy_bonus: float = 0.0
    reward_bonus: float = 0.0


class OverestimationCallback(BaseCallback):
    """Plays the policy that Q describes, and compares Q(s, a) with the discounted return that follows.

    That policy is the greedy one. For a soft learner it is the stochastic one, and the return includes its entropy.
    Logs ``overestimation/predicted_q``, ``realised_return``, ``bias`` and ``bootstrap_share``, and keeps ``history``.

    :param eval_env: one environment, not the training one. The model's ``VecNormalize`` is applied to it.
    :param eval_freq: evaluate every so many calls; as in SB3's callbacks, a call is one step of all environments
    :param n_eval_episodes: episodes per evaluation
    :param max_episode_steps: a longer episode is cut as by a time limit
    """

    def __init__(
        self, eval_env: GymEnv, eval_freq: int = 10_000, n_eval_episodes: int = 5, max_episode_steps: int = 10_000
    ) -> None:
        super().__init__()
        counts = {"eval_freq": eval_freq, "n_eval_episodes": n_eval_episodes, "max_episode_steps": max_episode_steps}
        for name, count in counts.items():
            if not isinstance(count, int | np.integer) or count < 1:
                raise ValueError(f"{name} must be an integer of at least 1, got {count!r}")
        self.eval_env = _single_raw_env(eval_env)
        self.eval_freq, self.n_eval_episodes, self.max_episode_steps = eval_freq, n_eval_episodes, max_episode_steps
        self.history: list[ValueEstimate] = []

    def _init_callback(self) -> None:
        if not any(hasattr(self.model, network) for network in ("q_net", "quantile_net", "critic")):
            raise TypeError(f"OverestimationCallback needs a Q-learner; {type(self.model).__name__} is not one")
        if _innermost(self.eval_env) is _innermost(self.training_env):
            raise ValueError("eval_env is the training environment; evaluating would cut its episodes")

    def _on_step(self) -> bool:
        if self.n_calls % self.eval_freq == 0:
            estimate = self.evaluate()
            self.history.append(estimate)
            for name in ("predicted_q", "realised_return", "bias", "bootstrap_share"):
                self.logger.record(f"overestimation/{name}", getattr(estimate, name))
            self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
            self.logger.dump(self.num_timesteps)
        return True

    def evaluate(self) -> ValueEstimate:
        self.model.policy.set_training_mode(False)
        gpus = [self.model.device] if self.model.device.type == "cuda" else []
        # A stochastic policy must not use up the training run's random numbers.
        with torch.random.fork_rng(gpus), torch.no_grad():
            steps = [step for _ in range(self.n_eval_episodes) for step in self._play_episode()]
        return ValueEstimate(self.model.num_timesteps, *np.mean(steps, axis=0).tolist())

    def _play_episode(self) -> list[tuple[float, float, float]]:
        """The prediction, the return and the weight of the bootstrap, for each step."""
        model: Any = self.model
        normalizer = model.get_vec_normalize_env()

        def act(observation: Any, masks: np.ndarray | None) -> Decision:
            return _decide(model, normalizer.normalize_obs(observation) if normalizer else observation, masks)

        stepper = EnvStepper(self.eval_env, mask_source=getattr(model, "_mask_source", None))
        observation, played = stepper.reset(0)[0], []
        for step in range(self.max_episode_steps):
            decision = act(observation, stepper.masks)
            observation, rewards, dones, (info,) = stepper.step(decision.action, step + 1)
            played.append((decision, float((normalizer.normalize_reward(rewards) if normalizer else rewards)[0])))
            if dones[0]:
                observation = info[LAST_OBSERVATION]
                break

        # Q looks past a time limit. Without a bootstrap there, an exact Q would seem to overestimate.
        following, share = 0.0, 0.0
        if not dones[0] or info.get(TRUNCATED):
            is_known = stepper.next_masks is not None and stepper.next_masks.any()
            last = act(observation, stepper.next_masks if is_known else None)
            following, share = last.q_value + last.entropy_bonus, 1.0
        steps = []
        for decision, reward in reversed(played):
            realised, share = reward + decision.reward_bonus + model.gamma * following, model.gamma * share
            steps.append((decision.q_value, realised, share))
            following = realised + decision.entropy_bonus
        return steps


def _decide(model: Any, observation: Any, masks: np.ndarray | None) -> Decision:
    inputs, _ = model.policy.obs_to_tensor(observation)
    if hasattr(model, "critic"):
        return _decide_continuous(model, inputs)
    if hasattr(getattr(model, "q_net", None), "choices"):
        return _decide_modular(model, inputs, as_tensors(masks, model.device))
    (q_values,) = model.q_net(inputs) if hasattr(model, "q_net") else model.quantile_net(inputs).mean(dim=1)
    return Decision(as_env_choices(as_array(q_values.argmax()[None]), model.action_space), float(q_values.max()))


def _decide_modular(model: Any, inputs: Any, masks: torch.Tensor | None) -> Decision:
    """With branches, each figure is their mean."""
    q_values = model.q_net.q_values(inputs, masks)
    index, entropy_bonus, shaping = q_values.argmax(1), 0.0, 0.0
    if model.ent_coef is not None:
        alpha = model.temperature
        log_policy = boltzmann_log_policy(q_values, alpha)
        index = torch.multinomial(log_policy.exp(), 1).squeeze(1)
        log_prob = select_actions(log_policy, index)
        entropy_bonus = -alpha * float(log_prob.mean())
        shaping = float(munchausen_bonus(log_prob, alpha, model.munchausen_scale, model.munchausen_floor).mean())
    action = as_env_choices(as_array(model.q_net.choices.actions(index)), model.action_space)
    return Decision(action, float(select_actions(q_values, index).mean()), entropy_bonus, model.munchausen * shaping)


def _decide_continuous(model: Any, inputs: Any) -> Decision:
    if hasattr(model.policy, "sampler"):
        noise = torch.randn(1, N_PARTICLES, model.action_space.low.size, device=model.device)
        (particles,) = model.policy.sampler(inputs, noise)
        action, bonus = particles[:1].tanh(), model.temperature * _squashed_entropy(particles.cpu().double())
    elif hasattr(model.actor, "action_log_prob"):
        action, log_prob = model.actor.action_log_prob(inputs)
        alpha = model.ent_coef_tensor if model.log_ent_coef is None else model.log_ent_coef.exp()
        bonus = -float(alpha * log_prob)
    else:
        action, bonus = model.actor(inputs), 0.0
    critics = model.critic(inputs, action)
    # Twin critics learn from their minimum; TQC's return one tensor of quantiles.
    q_value = critics.mean() if isinstance(critics, torch.Tensor) else min(critics)
    env_action = model.policy.unscale_action(action.cpu().numpy().reshape(1, *model.action_space.shape))
    return Decision(env_action, float(q_value), bonus)


def _squashed_entropy(particles: torch.Tensor) -> float:
    """A sampler has no density, so H(tanh u) comes from nearest-neighbour distances (Kozachenko and Leonenko)."""
    count, dimensions = particles.shape
    nearest = torch.cdist(particles, particles).fill_diagonal_(math.inf).amin(dim=1).clamp(min=1e-12)
    log_unit_ball = dimensions / 2 * math.log(math.pi) - math.lgamma(dimensions / 2 + 1)
    entropy = dimensions * nearest.log().mean() + log_unit_ball + math.log(count - 1) + np.euler_gamma
    return float(entropy + tanh_log_jacobian(particles).mean())


def _single_raw_env(env: Any) -> VecEnv:
    if isinstance(env, str):
        raise TypeError(f"eval_env must be an environment, such as gymnasium.make({env!r})")
    vec_env = env if isinstance(env, VecEnv) else DummyVecEnv([lambda: env])
    vec_env = vec_env.venv if isinstance(vec_env, VecNormalize) else vec_env
    if unwrap_vec_normalize(vec_env) is not None:
        raise ValueError("Pass eval_env without VecNormalize: the model's own statistics are applied to it")
    if vec_env.num_envs != 1:
        raise ValueError(f"eval_env must hold one environment, got {vec_env.num_envs}")
    return vec_env


def _innermost(env: VecEnv) -> object:
    inner = env.unwrapped
    return inner.envs[0].unwrapped if isinstance(inner, DummyVecEnv) else inner
