"""DQN with every extension as an option."""

import math
from typing import Any, ClassVar, Self

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, PyTorchObs, Schedule
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.her import HerReplayBuffer
from torch import Tensor, nn

from sb3_ext.arrays import as_array, as_tensors, batch_size_of
from sb3_ext.base.batches import Batch, BatchSource, CompactSource
from sb3_ext.base.defaults import convolves, sees_screens, update_rhythm
from sb3_ext.base.export import BestActions
from sb3_ext.base.off_policy import OffPolicy
from sb3_ext.base.reviews import Rewards
from sb3_ext.base.settings import PRESET, Default, Rule, refuse_overrides, suggesting_names
from sb3_ext.base.spaces import as_env_choices
from sb3_ext.checkpoints.checkpointer import DEFAULT_CHECKPOINT_INTERVAL
from sb3_ext.dqn import offline, options, returns
from sb3_ext.dqn.backups import Backup, DoubleBackup, MunchausenBackup, SoftBackup, SoftTerms
from sb3_ext.dqn.exploration import Explorer
from sb3_ext.dqn.heads import Head, QuantileHead, ScalarHead
from sb3_ext.dqn.networks import Architecture, ModularQNetwork
from sb3_ext.dqn.policies import CnnPolicy, MlpPolicy, MultiInputPolicy
from sb3_ext.dqn.support import Range, SupportFitter, examine, with_relabelled
from sb3_ext.dqn.update import DQNUpdate, Draw, TemperatureTuner
from sb3_ext.engine import Descent, Learner, TargetNetwork
from sb3_ext.functional import select_actions

SUPPORT_ROWS = 128
# target_entropy="auto", as a share of the uniform policy's entropy.
AUTO_ENTROPY_SHARE = 0.3
# Unless exploration_fraction is given, ε falls over so many env steps.
EXPLORATION_STEPS = 10_000
SCREEN_EXPLORATION_STEPS = 50_000
# After learn_offline, its penalty fades within so many env steps.
CQL_FADE_STEPS = 20_000


class ModularDQN(OffPolicy, DQN):
    """SB3's DQN with options that combine. All are off here; each preset turns some on.

    The positional arguments are those of SB3's ``DQN``. An argument left at ``PRESET`` takes a value that suits the
    class and the env; docs/defaults.md lists them.

    :param n_steps: how many rewards a return sums before it bootstraps
    :param exploration_fraction: the share of ``learn`` over which ε falls; by default it takes 10,000 steps
    :param exploration_final_eps: 0.05, or 0 where noise or a Boltzmann policy explores
    :param loss: "mse" learns the mean return, and with quantiles the exact ones. "huber" is the loss of SB3's DQN.
    :param double: the online network picks the next action and the target network values it
    :param dueling: split Q into V and advantages, centred by their "max" or their "mean"
    :param noisy: explore with learned noise in the last layer, and in every dense layer after convolutions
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
    :param branching: for MultiDiscrete and MultiBinary actions, learn a Q for each dimension, and not for each joint
        action; "auto" does beyond 128 joint actions
    :param cql_weight: how strongly ``learn_offline`` holds down the Q of actions that the log lacks; 0 does not
    :param use_masking: "auto" takes action masks from the env's ``action_masks()`` or from an "action_mask" key of the
        observation. True also takes ``info["action_mask"]`` and insists on a mask. False ignores them.
    :param auto_scale: learn the scales of observations and values, so that their units do not matter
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
    fixed_settings = (
        *OffPolicy.fixed_settings,
        "dueling",
        "noisy",
        "distribution",
        "n_atoms",
        "n_quantiles",
        "branching",
    )
    rate_halved_at = 10_000
    rebuilt: ClassVar[tuple[str, ...]] = (
        "exploration_schedule",
        "_default_exploration",
        "_exploration_steps",
        "_explorer",
        "_predictor",
        "_support_fitter",
        "_target",
        "log_ent_coef",
        "_is_offline",
    )
    bypassed = (*OffPolicy.bypassed, "forward")
    action_spaces = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
    action_space_hint = "For Box actions, use SoftQLearning, PrioritizedSAC or PrioritizedTD3."

    policy: MlpPolicy
    q_net: ModularQNetwork
    q_net_target: ModularQNetwork
    loss: str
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
    cql_weight: float
    log_ent_coef: Tensor | None = None
    # Counts of ``learn_offline``'s updates: so far, and at the start and the end of its latest call.
    _offline_updates = _offline_start = _offline_end = 0
    _steps_since_offline = 0
    _is_offline = False

    @suggesting_names
    def __init__(
        self,
        policy: str | type[DQNPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule | Default = PRESET,
        buffer_size: int = 1_000_000,
        learning_starts: int = 1000,
        batch_size: int | Default = PRESET,
        tau: float = 1.0,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] | Default = PRESET,
        gradient_steps: int | Default = PRESET,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int | Default = PRESET,
        target_update_interval: int | Default = PRESET,
        exploration_fraction: float | Default = PRESET,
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
        loss: str = "mse",
        double: bool | Default = PRESET,
        dueling: str | bool | Default | None = PRESET,
        noisy: bool | Default = PRESET,
        noisy_sigma: float = 0.5,
        noisy_sample_freq: int = 50,
        prioritized: bool | Default = PRESET,
        priority_mode: str = "proportional",
        priority_alpha: float = 0.6,
        priority_beta: float | Default = PRESET,
        priority_final_beta: float = 1.0,
        priority_epsilon: float | Default = PRESET,
        distribution: str | bool | Default | None = PRESET,
        n_atoms: int = 51,
        v_min: float | None = None,
        v_max: float | None = None,
        n_quantiles: int = 32,
        ent_coef: float | str | Schedule | Default | None = PRESET,
        target_entropy: float | str = "auto",
        munchausen: bool | Default = PRESET,
        munchausen_scale: float = 0.9,
        munchausen_clip: float | Default = PRESET,
        branching: bool | str = "auto",
        cql_weight: float = 0.1,
        use_masking: bool | str = "auto",
        auto_scale: bool = True,
        compile: bool | str = "auto",
        checkpoint_dir: str | None = None,
        checkpoint_interval: int = DEFAULT_CHECKPOINT_INTERVAL,
    ) -> None:
        arguments = locals() | options.named_kinds(locals(), self.preset)
        # DQN's own constructor takes only Discrete actions.
        self._store(OffPolicyAlgorithm, arguments, support_multi_env=True, sde_support=False)
        self._n_calls = 0
        self.exploration_rate = 0.0
        self._has_noisy_encoder = True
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
        return self._temperature()

    @property
    def munchausen_floor(self) -> float:
        """The present l₀, in the env's reward units."""
        return self._default_now("munchausen_clip") if self._is_default("munchausen_clip") else self.munchausen_clip

    def q_values(self, observation: Any, action_masks: Any = None) -> np.ndarray:
        """Each action's expected return in the env's reward units, ``[actions]`` or ``[batch, actions]``.

        It takes what ``predict`` takes. An illegal action reads −inf.
        """
        (q_values,) = self._read(returns.q_values, observation, action_masks)
        return q_values

    def return_distribution(self, observation: Any, action_masks: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Each action's returns in ascending order, and their probabilities: ``[actions, atoms]``, or a batch."""
        values, probabilities = self._read(returns.distribution, observation, action_masks)
        return values, probabilities

    def plot_returns(self, observation: Any, action_masks: Any = None, *, names: Any = None, ax: Any = None) -> Any:
        """Draw each legal action's return distribution at one observation.

        :param names: of the actions, in the order of ``q_values``
        :param ax: the Matplotlib axes to draw on, which are returned; by default new ones
        """
        values, probabilities = self.return_distribution(observation, action_masks)
        labels = self.q_net.choices.labels(self.action_space) if names is None else list(names)
        return returns.plot(values, probabilities, labels, ax)

    def _read(self, function: Any, observation: Any, action_masks: Any) -> list[np.ndarray]:
        observations, masks, batched = self._inputs(observation, action_masks)
        inputs = as_tensors(observations, self.device), as_tensors(masks, self.device)
        results = self._learner.layers.infer(function, self.q_net, *inputs)
        return [np.array(as_array(result if batched else result[0])) for result in results]

    def learn_offline(
        self,
        updates: float,
        callback: MaybeCallback = None,
        log_interval: int | None = 1000,
        tb_log_name: str | None = None,
        progress_bar: bool = False,
    ) -> Self:
        """Learn from the replay buffer alone, by conservative Q-learning. The env is not stepped.

        :param callback: its steps are updates
        :param log_interval: updates between logs
        """
        offline.learn_offline(self, updates, callback, log_interval, tb_log_name or type(self).__name__, progress_bar)
        return self

    @property
    def _n_steps_in_use(self) -> int:
        # The later rewards of a window are those of the policy that wrote the log.
        return 1 if self._is_offline and self._is_default("n_steps") else self.n_steps

    def _defaults(self) -> dict[str, Any]:
        shared = options.resolve(vars(self), self.preset) | update_rhythm(self, 4)
        shared |= super()._defaults() | {"exploration_fraction": 0.1, "munchausen_clip": -1.0}
        if sees_screens(self):
            return shared | {"learning_rate": 5e-4, "batch_size": 32, "target_update_interval": 1000}
        if convolves(self):
            return shared | {"learning_rate": 1e-3, "batch_size": 64, "target_update_interval": 500}
        return shared | {
            "learning_rate": 2e-3,
            "batch_size": 128,
            "target_update_interval": 400,
            "net_arch": [128, 128],
        }

    def _value_layers(self) -> list[nn.Module]:
        networks = self.policy.q_net, self.policy.q_net_target
        return [network.q_net for network in networks if network.head.outputs_are_values]

    def _set_up_loaded(self, changes: dict[str, Any]) -> None:
        super()._set_up_loaded(options.named_kinds(changes, vars(self)))

    def _check_settings(self) -> None:
        super()._check_settings()
        options.check_combination(self)

    def _keep_epsilon_from_rising(self) -> None:
        """A default at one end gives way to what the caller has set at the other."""
        if self.exploration_initial_eps < self.exploration_final_eps:
            if self._is_default("exploration_initial_eps"):
                self.exploration_initial_eps = self._defaulted["exploration_initial_eps"] = self.exploration_final_eps
            elif self._is_default("exploration_final_eps"):
                self.exploration_final_eps = self._defaulted["exploration_final_eps"] = self.exploration_initial_eps

    def _settings_for_sb3(self) -> dict[str, Any]:
        if not issubclass(self.policy_class, MlpPolicy):
            raise ValueError(f"policy must be a subclass of sb3_ext.dqn.MlpPolicy, not {self.policy_class.__name__}.")
        if (head := self._head()) is not None and self.distribution is not None:
            raise ValueError(f"{type(head).__name__} takes the place of distribution={self.distribution!r}. Pass None.")
        shape = {name: getattr(self, name) for name in options.ARCHITECTURE}
        self._keep_epsilon_from_rising()
        for_sb3 = super()._settings_for_sb3()
        for_sb3["policy_kwargs"]["architecture"] = Architecture(
            **shape, custom_head=head, noisy_encoder=self._has_noisy_encoder
        )
        return for_sb3

    def _build(self) -> Learner:
        refuse_overrides(self.policy.q_net, ModularQNetwork, ("_predict", "forward", "extract_features"))
        self._create_aliases()
        self._learn_with_masks_from(self._mask_source)
        for head in (self.q_net.head, self.q_net_target.head):
            if isinstance(head, ScalarHead | QuantileHead) and self._head() is None:
                head.huber = self.loss == "huber"
        self._target = TargetNetwork(self.q_net, self.q_net_target)
        self._support_fitter = SupportFitter(self.q_net, self.q_net_target, self.v_min, self.v_max)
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
        update = DQNUpdate(
            self.q_net, self.q_net_target, self._backup(), descents[0], tuner, self.prioritized, self._scaler.in_unit
        )
        learner = Learner(update, self.policy, descents, [tuner.log_temperature] if tuner else [])
        self._explorer = Explorer(self.q_net, self.action_space, self.device, learner.collecting)
        self._predictor = Explorer(self.q_net, self.action_space, self.device, learner.predicting)
        return learner

    def _learn_with_masks_from(self, source: str | None) -> None:
        super()._learn_with_masks_from(source)
        if hasattr(self, "q_net"):
            self.q_net.learns_with_masks = self.q_net_target.learns_with_masks = source is not None

    def _wiring(self) -> tuple[Any, ...]:
        temperature_kind = self.ent_coef is None, isinstance(self.ent_coef, str)
        backup = self.double, self.munchausen, self.munchausen_scale, self.loss, temperature_kind
        return (*super()._wiring(), backup, self.v_min, self.v_max)

    def _head(self) -> Head | None:
        """A subclass's own head, in place of the one that ``distribution`` names."""
        return None

    def _backup(self) -> Backup:
        if self.munchausen:
            return MunchausenBackup(self.q_net, self.q_net_target, self.munchausen_scale)
        kind = SoftBackup if self.ent_coef is not None else DoubleBackup if self.double else Backup
        return kind(self.q_net, self.q_net_target)

    def _act(self, observations: Any, deterministic: bool, rng: np.random.Generator, masks: Any) -> np.ndarray:
        if deterministic:
            return as_env_choices(self._predictor.greedy(observations, masks), self.action_space)
        noise = self._draw_noise(batch_size_of(observations), rng=rng)
        return as_env_choices(self._choose(self._predictor, observations, masks, rng, noise), self.action_space)

    def _best_actions(self, observations: Any, masks: Tensor | None) -> Tensor:
        return self.q_net.choices.actions(self.q_net.q_values(observations, masks).argmax(1))

    def _cautious_policy(self, risk: float) -> BestActions:
        return returns.cautious_policy(self.q_net, risk)

    def _explore(self, warming_up: bool, action_noise: object) -> tuple[np.ndarray, np.ndarray]:
        masks = self._stepper.masks
        if warming_up:
            actions = self._explorer.at_random(self.n_envs, self._rng, masks)
        else:
            if self.q_net.noise_sizes and (self._held_noise is None or self._n_calls % self.noisy_sample_freq == 0):
                self._held_noise = self._draw_noise(self.n_envs)
            actions = self._choose(self._explorer, self._last_obs, masks, self._rng, self._held_noise)
        return as_env_choices(actions, self.action_space), actions

    def _choose(
        self, explorer: Explorer, observations: Any, masks: Any, rng: np.random.Generator, noise: Tensor | None
    ) -> np.ndarray:
        temperature = self.temperature if self.has_stochastic_policy else None
        return explorer.explore(observations, rng, self.exploration_rate, noise, temperature, masks)

    def _apply_changes(self, changed: set[str]) -> None:
        super()._apply_changes(changed)
        if any(name.startswith("exploration_") for name in changed):
            self._keep_epsilon_from_rising()
            rates = self.exploration_initial_eps, self.exploration_final_eps
            self.exploration_schedule = LinearSchedule(*rates, self.exploration_fraction)
            self._note_default_exploration()

    def _setup_model(self) -> None:
        super()._setup_model()
        self._exploration_steps = SCREEN_EXPLORATION_STEPS if sees_screens(self) else EXPLORATION_STEPS
        self._note_default_exploration()

    def _note_default_exploration(self) -> None:
        """It follows the absolute step, unless a script puts a schedule of its own in its place."""
        self._default_exploration = self.exploration_schedule if self._is_default("exploration_fraction") else None

    def _setup_learn(self, *args: Any, **kwargs: Any) -> Any:
        result = super()._setup_learn(*args, **kwargs)
        self._update_exploration_rate()
        return result

    def _update_exploration_rate(self) -> None:
        if self.exploration_schedule is self._default_exploration:
            done = (self.num_timesteps + self._offline_steps) / self._exploration_steps
            self.exploration_rate = self.exploration_schedule(1 - done * self.exploration_fraction)
        elif self.exploration_fraction > 0:
            self.exploration_rate = self.exploration_schedule(self._current_progress_remaining)
        else:
            self.exploration_rate = self.exploration_final_eps

    def _on_step(self) -> None:
        self._n_calls += 1
        self._steps_since_offline += self.n_envs
        if self._n_calls % max(self.target_update_interval // self.n_envs, 1) == 0:
            self._target.follow(self.tau)
        self._update_exploration_rate()
        self.logger.record("rollout/exploration_rate", self.exploration_rate)

    def _q_values(self, observations: PyTorchObs, actions: Tensor | None, masks: Tensor | None) -> Tensor:
        q_values, choices = self.q_net.q_values(observations, masks), self.q_net.choices
        return choices.mean(q_values.amax(1) if actions is None else select_actions(q_values, choices.index(actions)))

    @property
    def _fits_to_replay(self) -> bool:
        return self.auto_scale or self.distribution == "categorical"

    @torch.no_grad()
    def _refit_head(self, source: BatchSource, rewards: Rewards) -> dict[str, float]:
        if self.distribution != "categorical":
            return {}
        fitter, batch = self._support_fitter, source.survey(SUPPORT_ROWS)
        evidence = examine(rewards, self.gamma, self._step_bonus())
        if isinstance(source.buffer, HerReplayBuffer):
            evidence = with_relabelled(evidence, batch.rewards, self.gamma)
        clip_share = fitter.review(evidence, batch, self.policy.optimizer, may_shrink=rewards.has_forgotten)
        self.logger.record("train/v_min", fitter.support.low)
        self.logger.record("train/v_max", fitter.support.high)
        return {"support_clip_share": clip_share}

    def _step_bonus(self) -> Range:
        if self.ent_coef is None:
            return Range(0, 0)
        most = self.temperature * self.q_net.choices.max_entropy
        if not self.munchausen:
            return Range(0, most)
        return Range(self.munchausen_scale * self.munchausen_floor, (1 - self.munchausen_scale) * most)

    def _learn_from(self, batch: Batch, source: BatchSource) -> dict[str, Tensor]:
        soft = None if self.ent_coef is None else self._soft_terms(source)
        target_entropy = None if self.log_ent_coef is None else self._target_entropy()
        batch_size = batch.rewards.shape[0]
        draws = self._draw(batch_size), self._draw(batch_size)
        cql_weight = self._present_cql_weight() or None
        return self._learner(batch, *draws, soft, target_entropy, float(self.max_grad_norm), cql_weight)

    def _present_cql_weight(self) -> float:
        """Online it fades, since Q would otherwise first have to unlearn all that the penalty had held down."""
        if self._is_offline or not self._offline_steps:
            return float(self.cql_weight * self._is_offline)
        return self.cql_weight * max(1 - self._steps_since_offline / min(self._offline_steps, CQL_FADE_STEPS), 0.0)

    def _soft_terms(self, source: BatchSource) -> SoftTerms:
        alpha = self.temperature if self.log_ent_coef is None else self.log_ent_coef.detach().exp()
        if self.log_ent_coef is None:
            self.logger.record("train/ent_coef", alpha)
        floor = self.munchausen_floor if self.munchausen else None
        if source.n_steps == 1:
            return SoftTerms(alpha, None, floor)
        assert isinstance(source, CompactSource)
        return SoftTerms(alpha, source.passed_through(), floor)

    def _target_entropy(self) -> float:
        auto = AUTO_ENTROPY_SHARE * self.q_net.choices.max_entropy
        return auto if isinstance(self.target_entropy, str) else float(self.target_entropy)

    def _draw_noise(self, *rows: int, rng: np.random.Generator | None = None) -> Tensor | None:
        sizes = self.q_net.noise_sizes
        return self._normal(*rows, sum(sizes), rng=rng) if sizes else None

    def _draw(self, batch_size: int) -> Draw:
        noise = self._draw_noise()
        if self.distribution != "implicit":
            return Draw(noise)
        return Draw(noise, as_tensors(self._rng.random((batch_size, self.n_quantiles), np.float32), self.device))

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        if self.log_ent_coef is None:
            return ["policy", "policy.optimizer"], []
        return ["policy", "policy.optimizer", "ent_coef_optimizer"], ["log_ent_coef"]
