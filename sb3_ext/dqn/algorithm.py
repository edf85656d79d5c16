"""DQN with every extension as an option."""

import math
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.dqn.policies import DQNPolicy
from torch import Tensor

from sb3_ext.arrays import as_tensors, batch_size_of
from sb3_ext.base.batches import Batch, BatchSource, CompactSource
from sb3_ext.base.off_policy import OffPolicy
from sb3_ext.base.schedules import temperature_at
from sb3_ext.base.settings import PRESET, Default, Rule, refuse_overrides
from sb3_ext.checkpoints.checkpointer import DEFAULT_CHECKPOINT_INTERVAL
from sb3_ext.dqn import options
from sb3_ext.dqn.backups import Backup, DoubleBackup, MunchausenBackup, SoftBackup, SoftTerms
from sb3_ext.dqn.exploration import Explorer
from sb3_ext.dqn.heads import Head
from sb3_ext.dqn.networks import Architecture, ModularQNetwork
from sb3_ext.dqn.policies import CnnPolicy, MlpPolicy, MultiInputPolicy
from sb3_ext.dqn.support import Range, SupportFitter
from sb3_ext.dqn.update import DQNUpdate, Draw, TemperatureTuner
from sb3_ext.engine import Descent, Learner, TargetNetwork

# target_entropy="auto", as a share of the uniform policy's entropy.
AUTO_ENTROPY_SHARE = 0.3
# Fast at first, then slow enough for the small gaps between actions to show through the noise of the updates.
DEFAULT_LEARNING_RATE = LinearSchedule(2e-3, 5e-5, end_fraction=0.9)


class ModularDQN(OffPolicy, DQN):
    """SB3's DQN with options that combine. All are off here; each preset turns some on.

    The positional arguments are those of SB3's ``DQN``. An argument left at ``PRESET`` takes the class's own value.

    :param n_steps: how many rewards a return sums before it bootstraps
    :param exploration_initial_eps: 1, or 0 where noise or a Boltzmann policy explores
    :param exploration_final_eps: 0.05, or 0 likewise
    :param double: the online network picks the next action and the target network values it
    :param dueling: split Q into V and advantages, centred by their "max" or their "mean"
    :param noisy: explore with learned noise in the last layer, and in every layer after a learned extractor
    :param noisy_sigma: the initial scale σ₀ of that noise
    :param noisy_sample_freq: for how many steps each env keeps its noise while collecting
    :param prioritized: replay transitions with large errors more often
    :param priority_mode: "proportional" to the error, or by its "rank"
    :param priority_alpha: the priority exponent; 0 is uniform
    :param priority_beta: the importance-weight exponent at the start
    :param priority_final_beta: and at the end of ``learn``
    :param priority_epsilon: added to every error
    :param distribution: learn the return's distribution: "categorical" (C51), "quantile" (QR-DQN) or "implicit" (IQN)
    :param n_atoms: the size of the categorical support
    :param v_min: its lowest atom; by default the support is fitted to the task
    :param v_max: its highest atom
    :param n_quantiles: fixed quantiles, or for "implicit" the fractions drawn per sample
    :param ent_coef: the temperature α of a soft backup: a number, a schedule, "auto" or "auto_0.1"
    :param target_entropy: what "auto" tunes α towards, in nats; by default 0.3 log(actions)
    :param munchausen: add the scaled log-policy to the reward; ``ent_coef`` then defaults to 0.03
    :param munchausen_scale: m
    :param munchausen_clip: l₀
    :param compile: compile the update: True, False, or "auto" when the run is long enough to repay it
    :param checkpoint_dir: where to keep checkpoints, and to resume from
    :param checkpoint_interval: env steps between checkpoints
    """

    preset: ClassVar[dict[str, Any]] = {}
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    setting_rules: ClassVar[dict[str, Rule]] = options.RULES
    fixed_settings = ("policy_kwargs", "dueling", "noisy", "distribution", "n_atoms", "n_quantiles")
    rebuilt: ClassVar[tuple[str, ...]] = (
        "exploration_schedule",
        "_explorer",
        "_support_fitter",
        "_target",
        "log_ent_coef",
    )
    bypassed = (*OffPolicy.bypassed, "forward")
    action_spaces = (spaces.Discrete,)
    action_space_hint = "For Box actions, use SoftQLearning, PrioritizedSAC or PrioritizedTD3."

    action_space: spaces.Discrete
    policy: MlpPolicy
    q_net: ModularQNetwork
    q_net_target: ModularQNetwork
    double: bool
    noisy_sample_freq: int
    distribution: str | None
    v_min: float | None
    v_max: float | None
    n_quantiles: int
    ent_coef: float | str | Schedule | None
    target_entropy: float | str
    munchausen: bool
    munchausen_scale: float
    munchausen_clip: float
    log_ent_coef: Tensor | None = None

    def __init__(
        self,
        policy: str | type[DQNPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = DEFAULT_LEARNING_RATE,
        buffer_size: int = 1_000_000,
        learning_starts: int = 1000,
        batch_size: int = 64,
        tau: float = 1.0,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] = 2,
        gradient_steps: int = 1,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int | Default = PRESET,
        target_update_interval: int = 200,
        exploration_fraction: float = 0.1,
        exploration_initial_eps: float | Default = PRESET,
        exploration_final_eps: float | Default = PRESET,
        max_grad_norm: float = 10,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: torch.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        double: bool | Default = PRESET,
        dueling: str | Default | None = PRESET,
        noisy: bool | Default = PRESET,
        noisy_sigma: float = 0.5,
        noisy_sample_freq: int = 50,
        prioritized: bool | Default = PRESET,
        priority_mode: str = "proportional",
        priority_alpha: float = 0.6,
        priority_beta: float = 0.4,
        priority_final_beta: float = 1.0,
        priority_epsilon: float = 1e-6,
        distribution: str | Default | None = PRESET,
        n_atoms: int = 51,
        v_min: float | None = None,
        v_max: float | None = None,
        n_quantiles: int = 32,
        ent_coef: float | str | Schedule | Default | None = PRESET,
        target_entropy: float | str = "auto",
        munchausen: bool | Default = PRESET,
        munchausen_scale: float = 0.9,
        munchausen_clip: float = -1.0,
        compile: bool | str = "auto",
        checkpoint_dir: str | None = None,
        checkpoint_interval: int = DEFAULT_CHECKPOINT_INTERVAL,
    ) -> None:
        self._store(DQN, locals() | options.resolve(locals(), self.preset))
        for name, stock in DQN.policy_aliases.items():
            if self.policy_class is stock:
                self.policy_class = self.policy_aliases[name]
        if _init_setup_model:
            self._setup_model()

    @property
    def has_stochastic_policy(self) -> bool:
        return self.ent_coef is not None and not self.munchausen

    @property
    def temperature(self) -> float:
        """The present α of a soft backup."""
        if self.log_ent_coef is not None:
            return math.exp(self.log_ent_coef.item())
        return temperature_at(self.ent_coef, self._current_progress_remaining)

    def _check_settings(self) -> None:
        super()._check_settings()
        options.check_combination(self)

    def _settings_for_sb3(self) -> dict[str, Any]:
        if not issubclass(self.policy_class, MlpPolicy):
            raise ValueError(f"policy must be a subclass of sb3_ext.dqn.MlpPolicy, not {self.policy_class.__name__}.")
        if (head := self._head()) is not None and self.distribution is not None:
            raise ValueError(f"{type(head).__name__} takes the place of distribution={self.distribution!r}. Pass None.")
        shape = {name: getattr(self, name) for name in options.ARCHITECTURE}
        for_sb3 = super()._settings_for_sb3()
        for_sb3["policy_kwargs"]["architecture"] = Architecture(**shape, custom_head=head)
        return for_sb3

    def _build(self) -> Learner:
        refuse_overrides(self.policy.q_net, ModularQNetwork, ("_predict", "forward", "extract_features"))
        self._create_aliases()
        self._explorer = Explorer(self.q_net, self.action_space, self.device)
        self._target = TargetNetwork(self.q_net, self.q_net_target)
        self._support_fitter = SupportFitter(self.q_net.head, self.q_net_target.head, self.v_min, self.v_max)
        descents, tuner = [Descent("Q-network's", self.policy)], None
        if not isinstance(self.ent_coef, str):
            self.log_ent_coef = None
        elif self.log_ent_coef is None:
            start = math.log(float(self.ent_coef.partition("_")[2] or 1))
            self.log_ent_coef = torch.tensor(start, device=self.device, requires_grad=True)
            self.ent_coef_optimizer = torch.optim.Adam([self.log_ent_coef])
        if self.log_ent_coef is not None:
            tuner = TemperatureTuner(self.log_ent_coef, Descent("temperature's", self, "ent_coef_optimizer"))
            descents.append(tuner.descent)
        update = DQNUpdate(self.q_net, self.q_net_target, self._backup(), descents[0], tuner, self.prioritized)
        return Learner(update, self.policy, descents, [tuner.log_temperature] if tuner else [])

    def _wiring(self) -> tuple[Any, ...]:
        temperature_kind = self.ent_coef is None, isinstance(self.ent_coef, str)
        backup = self.double, self.munchausen, self.munchausen_scale, self.munchausen_clip, temperature_kind
        return (*super()._wiring(), backup, self.v_min, self.v_max)

    def _head(self) -> Head | None:
        """A subclass's own head, in place of the one that ``distribution`` names."""
        return None

    def _backup(self) -> Backup:
        if self.munchausen:
            return MunchausenBackup(self.q_net, self.q_net_target, self.munchausen_scale, self.munchausen_clip)
        kind = SoftBackup if self.ent_coef is not None else DoubleBackup if self.double else Backup
        return kind(self.q_net, self.q_net_target)

    def _act(self, observations: Any, deterministic: bool, rng: np.random.Generator) -> np.ndarray:
        if deterministic:
            return self._from_start(self._explorer.greedy(observations))
        return self._from_start(self._choose(observations, rng, self._draw_noise(batch_size_of(observations), rng=rng)))

    def _explore(self, warming_up: bool, action_noise: object) -> tuple[np.ndarray, np.ndarray]:
        if warming_up:
            indices = self._rng.integers(self.action_space.n, size=self.n_envs)
        else:
            if self.q_net.noise_sizes and (self._held_noise is None or self._n_calls % self.noisy_sample_freq == 0):
                self._held_noise = self._draw_noise(self.n_envs)
            indices = self._choose(self._last_obs, self._rng, self._held_noise)
        return self._from_start(indices), indices

    def _choose(self, observations: Any, rng: np.random.Generator, noise: Tensor | None) -> np.ndarray:
        temperature = self.temperature if self.has_stochastic_policy else None
        return self._explorer.explore(observations, rng, self.exploration_rate, noise, temperature)

    def _from_start(self, indices: np.ndarray) -> np.ndarray:
        return indices + self.action_space.start if self.action_space.start else indices

    def _apply_changes(self, changed: set[str]) -> None:
        super()._apply_changes(changed)
        if any(name.startswith("exploration_") for name in changed):
            rates = self.exploration_initial_eps, self.exploration_final_eps
            self.exploration_schedule = LinearSchedule(*rates, self.exploration_fraction)

    def _setup_learn(self, *args: Any, **kwargs: Any) -> Any:
        result = super()._setup_learn(*args, **kwargs)
        self._update_exploration_rate()
        return result

    def _update_exploration_rate(self) -> None:
        scheduled = self.exploration_fraction > 0
        progress = self._current_progress_remaining
        self.exploration_rate = self.exploration_schedule(progress) if scheduled else self.exploration_final_eps

    def _on_step(self) -> None:
        self._n_calls += 1
        if self._n_calls % max(self.target_update_interval // self.n_envs, 1) == 0:
            self._target.follow(self.tau)
        self._update_exploration_rate()
        self.logger.record("rollout/exploration_rate", self.exploration_rate)

    def _begin_training(self) -> None:
        super()._begin_training()
        if self.distribution == "categorical":
            self._review_support()

    def _review_support(self) -> None:
        if rows := self._support_fitter.rows_to_review(self.replay_buffer, self.num_timesteps):
            source = self._batch_source()
            support = self._support_fitter.review(
                source.buffer, rows, self.gamma, source.normalizer, self._step_bonus()
            )
            self.logger.record("train/v_min", support.low)
            self.logger.record("train/v_max", support.high)

    def _step_bonus(self) -> Range:
        if self.ent_coef is None:
            return Range(0, 0)
        most = self.temperature * math.log(self.action_space.n)
        if not self.munchausen:
            return Range(0, most)
        return Range(self.munchausen_scale * self.munchausen_clip, (1 - self.munchausen_scale) * most)

    def _learn_from(self, batch: Batch, source: BatchSource) -> dict[str, Tensor]:
        soft = None if self.ent_coef is None else self._soft_terms(source)
        target_entropy = None if self.log_ent_coef is None else self._target_entropy()
        batch_size = batch.rewards.shape[0]
        draws = self._draw(batch_size), self._draw(batch_size)
        return self._learner(batch, *draws, soft, target_entropy, float(self.max_grad_norm))

    def _soft_terms(self, source: BatchSource) -> SoftTerms:
        alpha = self.temperature if self.log_ent_coef is None else self.log_ent_coef.detach().exp()
        if self.log_ent_coef is None:
            self.logger.record("train/ent_coef", alpha)
        if self.n_steps == 1:
            return SoftTerms(alpha)
        assert isinstance(source, CompactSource)
        return SoftTerms(alpha, source.passed_through())

    def _target_entropy(self) -> float:
        auto = AUTO_ENTROPY_SHARE * math.log(self.action_space.n)
        return auto if isinstance(self.target_entropy, str) else float(self.target_entropy)

    def _draw_noise(self, *rows: int, rng: np.random.Generator | None = None) -> Tensor | None:
        sizes = self.q_net.noise_sizes
        return self._normal(*rows, sum(sizes), rng=rng) if sizes else None

    def _draw(self, batch_size: int) -> Draw:
        noise = self._draw_noise()
        if self.distribution != "implicit":
            return Draw(noise)
        return Draw(noise, as_tensors(self._rng.random((batch_size, self.n_quantiles), np.float32), self.device))

    def _on_buffer_replaced(self, truncate_last_traj: bool) -> None:
        super()._on_buffer_replaced(truncate_last_traj)
        self._support_fitter.start_over()

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        if self.log_ent_coef is None:
            return ["policy", "policy.optimizer"], []
        return ["policy", "policy.optimizer", "ent_coef_optimizer"], ["log_ent_coef"]
