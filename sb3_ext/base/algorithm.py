"""The base of every algorithm. It builds a model's parts, and calls them from ``learn``, ``predict`` and ``save``."""

import operator
import os
import time
import zipfile
from abc import abstractmethod
from collections import deque
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common import utils
from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from torch import Tensor, nn

from sb3_ext.arrays import as_array, as_tensors, batch_size_of
from sb3_ext.base import defaults, masks, settings
from sb3_ext.base.export import BestActions, export_onnx, wrappers_of
from sb3_ext.base.policies import as_batch, policy_arguments
from sb3_ext.base.resuming import learn_with_checkpoints
from sb3_ext.base.scaler import Scaler
from sb3_ext.base.schedules import decay, value_at
from sb3_ext.base.settings import Count, Either, Rule
from sb3_ext.base.spaces import agent_space, as_env_choices, check_spaces, policy_for
from sb3_ext.base.stepper import EnvStepper
from sb3_ext.base.watch import Watch
from sb3_ext.checkpoints.checkpointer import DEFAULT_CHECKPOINT_INTERVAL, Checkpointer
from sb3_ext.checkpoints.identity import History
from sb3_ext.engine import Learner
from sb3_ext.engine.provenance import custom_methods, depends_on_mode
from sb3_ext.engine.torch_private import without_dynamo
from sb3_ext.envs.vector import as_vec_env
from sb3_ext.files import archive, loading, models
from sb3_ext.files.archive import File
from sb3_ext.infos import is_untouched
from sb3_ext.scoped import replaced

_has_episode = operator.methodcaller("get", "episode")


class Algorithm(BaseAlgorithm):
    """A subclass calls ``_store`` from its constructor, makes a ``Learner`` in ``_build``, and acts in ``_act``."""

    setting_rules: ClassVar[dict[str, Rule]] = {
        "learning_rate": settings.Scheduled(settings.NON_NEGATIVE),
        "gamma": settings.FRACTION,
        "max_grad_norm": settings.Number(0, ends="(]"),
        "seed": Either(settings.nothing, Count(0, 2**32 - 1)),
        "use_sde": settings.flag,
        "sde_sample_freq": Count(-1),
        "_stats_window_size": Count(),
        "n_envs": Count(1, 2**20),
        "policy_kwargs": settings.policy_arguments,
        "auto_scale": settings.flag,
        "use_masking": Either(settings.AUTO, settings.flag),
        "compile": Either(settings.AUTO, settings.flag),
        "checkpoint_dir": Either(settings.nothing, settings.path),
        "checkpoint_interval": Count(),
    }
    # Settings that decide what the weights mean, and so can never change.
    fixed_settings: ClassVar[tuple[str, ...]] = ("policy_kwargs", "use_sde", "auto_scale")
    # Settings that only ``load`` may change, since they shape the experience that is stored.
    buffer_settings: ClassVar[tuple[str, ...]] = ("use_masking",)
    # Attributes that ``load`` builds anew, and that files therefore leave out. Each class lists its own.
    rebuilt: ClassVar[tuple[str, ...]] = (
        *("_learner", "_stepper", "_checkpointer", "_history", "_rng", "_predict_rng", "_held_noise"),
        *("lr_schedule", "_depends_on_mode", "_watch", "_wired_for", "_torch_seed", "_scaler", "_diagnostics"),
    )
    action_spaces: ClassVar[tuple[type[spaces.Space], ...]]
    # What to suggest for any other action space.
    action_space_hint: ClassVar[str] = ""
    default_log_interval: ClassVar[int]
    # Methods of the policy that SB3 calls and this algorithm does not, so that a user's own version is refused.
    bypassed: ClassVar[tuple[str, ...]] = ("predict", "obs_to_tensor", "scale_action", "unscale_action", "_predict")
    # Whether it uses an episode's last observation even where nothing is bootstrapped from that.
    reads_terminal_observations: ClassVar[bool] = True

    # The env steps after which the default learning rate has fallen to half.
    rate_halved_at: ClassVar[int]
    # Settings whose defaults depend on the number of envs.
    following_n_envs: ClassVar[tuple[str, ...]] = ()
    # Settings whose defaults change as the model learns.
    moving_defaults: ClassVar[tuple[str, ...]] = ("learning_rate",)

    gamma: float
    auto_scale: bool
    compile: bool | str
    checkpoint_dir: str | None
    checkpoint_interval: int
    _checkpointer: Checkpointer | None = None
    _stepper: Any = None  # An EnvStepper, once the model has learned.
    # Exploration noise that lasts for several steps.
    _held_noise: Tensor | None = None
    _reset_is_due = False
    use_masking: bool | str = False
    # Where the env gives the masks that the model learns with, if it does.
    _mask_source: str | None = None
    # What SB3's wrappers did to the observations that it learned from. Older files do not say.
    _observation_wrappers: tuple[str, ...] | None = None
    # The env steps that the updates of ``learn_offline`` would have taken. Default schedules count them.
    _offline_steps = 0.0

    # What an algorithm supplies.

    @abstractmethod
    def _build(self) -> Learner:
        """Create what the update needs, without resetting anything that has been learned or loaded."""

    @abstractmethod
    def _defaults(self) -> dict[str, Any]:
        """For the settings that are still ``PRESET``, and for the policy's ``net_arch``."""

    @abstractmethod
    def _value_layers(self) -> list[nn.Module]:
        """The networks whose outputs are values, for ``auto_scale``."""

    @abstractmethod
    def _act(self, observations: Any, deterministic: bool, rng: np.random.Generator, masks: Any) -> np.ndarray:
        """Actions as the env takes them, for a batch of arrays or tensors."""

    @abstractmethod
    def _best_actions(self, observations: Any, masks: Tensor | None) -> Tensor:
        """The deterministic policy in torch alone, for ``export``. Actions are flat, and count from zero."""

    def _cautious_policy(self, risk: float) -> BestActions:
        """The same, by the mean of the worst share ``risk`` of the returns."""
        raise ValueError(f"risk needs a return distribution, as Rainbow learns. {type(self).__name__} has none.")

    @abstractmethod
    def _planned_updates(self, steps: float) -> tuple[float, int]:
        """About how many updates ``steps`` env steps bring, and on how many rows each."""

    @abstractmethod
    def _cut_episodes(self) -> None:
        """The envs are about to be reset, so what is stored must not run on into what follows."""

    @abstractmethod
    def _write_experience(self, file: zipfile.ZipFile) -> None:
        """Add the replay buffer, or the unfinished rollout, to a checkpoint."""

    @abstractmethod
    def _read_experience(self, file: zipfile.ZipFile) -> None: ...

    @property
    @abstractmethod
    def has_stochastic_policy(self) -> bool:
        """Whether ``predict(deterministic=False)`` samples the learned policy itself, rather than exploring."""

    def _wiring(self) -> tuple[Any, ...]:
        """What ``_build`` depends on. It is called again when that changes."""
        return operator.attrgetter(*self._get_torch_save_params()[0])(self)

    # Building.

    def _store(self, parent: type, arguments: dict[str, Any], **fixed: Any) -> None:
        """Run SB3's ``parent`` constructor on the ``arguments`` that it knows, and keep the others as attributes."""
        arguments = {name: value for name, value in arguments.items() if name not in ("self", "__class__")}
        if arguments["checkpoint_interval"] != DEFAULT_CHECKPOINT_INTERVAL and arguments["checkpoint_dir"] is None:
            settings.check("checkpoint_interval", arguments["checkpoint_interval"], Count())
            raise ValueError("checkpoint_interval has no effect without checkpoint_dir.")
        if arguments["env"] is not None:
            arguments["env"] = env = as_vec_env(maybe_make_env(arguments["env"], arguments["verbose"]))
            check_spaces(type(self).__name__, env, self.action_spaces, self.action_space_hint)
            if arguments["policy"] == "auto":
                arguments["policy"] = policy_for(env)
        elif arguments["_init_setup_model"]:
            raise ValueError("env must be an environment or its id, not None.")
        arguments["policy_kwargs"] = settings.check("policy_kwargs", arguments["policy_kwargs"], settings.mapping)
        values = arguments | fixed | {"_init_setup_model": False}
        inherited = {name: values[name] for name in settings.argument_names(parent) if name in values}
        parent.__init__(self, **inherited)  # type: ignore[misc]
        for name in arguments.keys() - inherited.keys() - {"_init_setup_model"}:
            setattr(self, name, arguments[name])

    def _check_settings(self) -> None:
        for name, rule in self.setting_rules.items():
            if name in vars(self):
                setattr(self, name, settings.check(name.lstrip("_"), getattr(self, name), rule))

    def _resolve_defaults(self) -> None:
        """Fill in and check the settings, and remember which the caller left open."""
        left_open = [name for name, value in vars(self).items() if value is settings.PRESET]
        chosen = self._defaults() if left_open or "_defaulted" not in vars(self) else {}
        vars(self).update({name: chosen[name] for name in left_open})
        self._check_settings()
        earlier = vars(self).get("_defaulted", {"net_arch": chosen.get("net_arch")})
        self._defaulted: dict[str, Any] = earlier | {name: getattr(self, name) for name in left_open}
        moving = {
            name: chosen[name] for name in self.moving_defaults if name in left_open and isinstance(chosen[name], float)
        }
        self._first_defaults: dict[str, float] = vars(self).get("_first_defaults", {}) | moving

    def _is_default(self, name: str) -> bool:
        """Whether the caller left a setting open, and nothing has changed it since."""
        return name in self._defaulted and self._defaulted[name] == getattr(self, name)

    def _default_now(self, name: str) -> float:
        """One of ``moving_defaults``. The learning rate decays, and the others are in the unit of the values."""
        steps = self.num_timesteps + self._offline_steps
        factor = decay(steps, self.rate_halved_at) if name == "learning_rate" else self._scaler.unit
        return self._first_defaults[name] * factor

    def _show_moving_defaults(self) -> None:
        """A script that reads such a setting, or halves it, must get the value that is in use."""
        for name in filter(self._is_default, self._first_defaults):
            self._defaulted[name] = vars(self)[name] = self._default_now(name)
        self._start_watching()

    def _setup_model(self) -> None:
        self._resolve_defaults()
        if self.use_masking is False:
            self._mask_source = None
        if self.env is not None and not (self.num_timesteps or self._offline_steps):
            self._note_env(self.env)
        self._history = History()
        self._diagnostics: dict[str, float] = {}
        self._rng = np.random.default_rng(np.random.randint(2**32, size=4, dtype=np.uint32))
        # predict has a generator of its own, so that evaluating during training does not change the run.
        self._predict_rng = self._rng.spawn(1)[0]
        with replaced(self, **self._settings_for_sb3()), without_dynamo():
            super()._setup_model()  # type: ignore[safe-super]
        self._wire(self.compile is True)
        self._history.expect(self.policy.parameters(), self._n_updates)

    def _check_policy(self) -> None:
        """Refuse what has been put into the policy itself since its class was checked."""
        policy = self.policy
        if not policy.__dict__.keys().isdisjoint(self.bypassed):
            policy = getattr(policy, "_orig_mod", policy)  # torch.compile's wrapper has a forward of its own.
            settings.refuse_overrides(policy, type(policy), self.bypassed)

    def _settings_for_sb3(self) -> dict[str, Any]:
        """The attributes that SB3's ``_setup_model`` must see otherwise than users do."""
        settings.refuse_overrides(self.policy_class, self.policy_aliases["MlpPolicy"], self.bypassed)
        space = agent_space(self.observation_space)
        net_arch = self._defaulted.get("net_arch")
        policy_kwargs = policy_arguments(self.policy_class, self.policy_aliases, self.policy_kwargs, space, net_arch)
        return {"observation_space": space, "policy_kwargs": policy_kwargs}

    def _setup_lr_schedule(self) -> None:
        given = partial(value_at, "learning_rate", self.learning_rate)
        self.lr_schedule = self._default_learning_rate if self._is_default("learning_rate") else given

    def _has_usual_schedule(self) -> bool:
        """False once a script has put a function of its own into ``lr_schedule``."""
        return self.lr_schedule == self._default_learning_rate or getattr(self.lr_schedule, "func", None) is value_at

    def _default_learning_rate(self, progress_remaining: float) -> float:
        return self._default_now("learning_rate")

    def _wire(self, compile: bool | str) -> None:
        self._scaler = Scaler(self.policy, self._value_layers() if self.auto_scale else [], self.auto_scale)
        with without_dynamo():
            self._learner = self._build()
        self._scaler.note_initial_weights()
        self._learner.choose_mode(compile, updates=np.inf, custom_code=self._custom_update())
        self._depends_on_mode = depends_on_mode(self.policy)
        self._wired_for = self._wiring()
        self._start_watching()

    def _start_watching(self) -> None:
        self._watch = Watch(self, [*self.setting_rules.keys() & vars(self).keys(), *self._get_torch_save_params()[0]])

    def _custom_update(self) -> str | None:
        """A subclass's own version of a method that SB3 lacks, which may be part of the update."""
        ours = next(kind for kind in type(self).__mro__ if issubclass(kind, Algorithm) and not custom_methods(kind))
        sb3s = ours.__mro__[ours.__mro__.index(Algorithm) + 1]
        names = (name for name in custom_methods(type(self)) if hasattr(ours, name) and not hasattr(sb3s, name))
        return next((f"{type(self).__name__}.{name}" for name in names), None)

    def _follow_changes(self) -> None:
        """A script or a callback may change settings, networks and optimisers at any time."""
        if not self._watch.changes(self):
            return
        self._check_settings()
        changes = self._watch.changes(self)
        for name in changes.keys() & {*self.fixed_settings, *self.buffer_settings}:
            raise ValueError(f"{name} cannot change once the model is built. It was {changes[name]!r}.")
        self._apply_changes(set(changes))
        self._start_watching()
        if self._wiring() != self._wired_for:
            self._wire(self._learner.compiles and self.compile)

    def _apply_changes(self, changed: set[str]) -> None:
        if "learning_rate" in changed:
            self._setup_lr_schedule()

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        self._torch_seed = torch.initial_seed()
        if seed is not None:
            self._seed_generators(seed)

    def _seed_generators(self, seed: int) -> None:
        # In place, since the replay buffer shares the first.
        for generator, stream in ((self._rng, (0, self.num_timesteps)), (self._predict_rng, (1,))):
            generator.bit_generator.state = np.random.PCG64(np.random.SeedSequence(seed, spawn_key=stream)).state

    # Learning.

    def learn(
        self,
        total_timesteps: float,
        callback: MaybeCallback = None,
        log_interval: int | settings.Default | None = settings.PRESET,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train, as in SB3. With ``checkpoint_dir``, carry on from where the same call last got to."""
        if self.env is None:
            raise ValueError("The model has no env to learn from. Pass env to load, or call set_env.")
        steps = settings.check("total_timesteps", total_timesteps, Either(Count(0), settings.endless))
        log_interval = self.default_log_interval if log_interval is settings.PRESET else log_interval
        learn = partial(
            self._learn,
            callback=callback,
            log_interval=settings.check("log_interval", log_interval, Either(settings.nothing, Count())),
            tb_log_name=tb_log_name or type(self).__name__,
            progress_bar=progress_bar,
        )
        self._follow_changes()
        self._follow_env()
        if self.checkpoint_dir is None:
            self._history.is_passing_through = False
            learn(steps, reset_num_timesteps)
        else:
            learn_with_checkpoints(self, learn, steps, reset_num_timesteps, callback)
        return self

    def _learn(self, steps: Any, reset: bool, **options: Any) -> None:
        self._follow_changes()
        self._check_policy()
        updates, rows = self._planned_updates(self._total_timesteps if self._resuming else steps)
        self._learner.choose_mode(self.compile, updates, self._custom_update())
        self._depends_on_mode = depends_on_mode(self.policy)
        self._reset_is_due |= self._stepper.take() or reset or self._resuming
        with self._learner.threads_for(rows):
            super().learn(steps, reset_num_timesteps=reset, **options)  # type: ignore[safe-super]
        self._stepper.release()

    @property
    def _resuming(self) -> bool:
        return self._checkpointer is not None and self._checkpointer.resumed

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        """SB3's, except that the envs are reset through the stepper."""
        self.start_time = time.time_ns()
        if reset_num_timesteps or self.ep_info_buffer is None or self.ep_success_buffer is None:
            self.ep_info_buffer = deque(maxlen=self._stats_window_size)
            self.ep_success_buffer = deque(maxlen=self._stats_window_size)
        if reset_num_timesteps:
            self.num_timesteps = self._episode_num = 0
        self._num_timesteps_at_start = self.num_timesteps
        self._total_timesteps = self.num_timesteps + total_timesteps
        self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
        self._reset_is_due |= reset_num_timesteps
        self._follow_env()
        if total_timesteps or not self._resuming:  # A finished run's statistics stay as they were.
            self._reset_if_due()
        if not self._custom_logger:
            self._logger = utils.configure_logger(self.verbose, self.tensorboard_log, tb_log_name, reset_num_timesteps)
        return self._total_timesteps, self._init_callback(callback, progress_bar)

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        return BaseAlgorithm._wrap_env(as_vec_env(env), verbose, monitor_wrapper)

    def _update_info_buffer(self, infos: Any, dones: np.ndarray | None = None) -> None:
        if is_untouched(infos) and infos.episodes is not None:
            self.ep_info_buffer.extend(infos.episodes)  # type: ignore[union-attr]
        elif dones is None or np.count_nonzero(dones) or any(map(_has_episode, infos)):
            super()._update_info_buffer(infos, dones)

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        """As in SB3. From a callback, it takes effect at the next step."""
        super().set_env(env, force_reset=False)
        self._reset_is_due |= force_reset

    def _follow_env(self) -> None:
        if self._stepper is None or self._stepper.env is not self.env or self._stepper.mask_source != self._mask_source:
            assert self.env is not None
            self._note_env(self.env)
            self._stepper = EnvStepper(self.env, self.reads_terminal_observations, self._mask_source)
            self._reset_is_due |= self._mask_source is not None

    def _note_env(self, env: VecEnv) -> None:
        """Keep what acting will need to know once the env is gone."""
        source = masks.find_source(env, self.use_masking)
        if source is None and self._mask_source is not None:
            raise ValueError(
                "This model learned with action masks, but the env gives none. Give it an action_masks() method. "
                "Pass use_masking=True if they are in its info, or use_masking=False to do without."
            )
        self._learn_with_masks_from(source)
        self._observation_wrappers = wrappers_of(env)

    def _learn_with_masks_from(self, source: str | None) -> None:
        self._mask_source = source

    def _reset_if_due(self) -> None:
        if self._reset_is_due or self._last_obs is None:
            self._cut_episodes()
            self._last_obs, self._last_original_obs = self._stepper.reset(self.num_timesteps)
            self._last_episode_starts = np.ones(self.n_envs, bool)
            self._reset_is_due = False

    def _begin_rollout(self, env: GymEnv) -> None:
        if env is not self.env:
            raise ValueError("collect_rollouts steps the model's own env. To use another, call set_env.")
        self._follow_changes()
        self._set_training_mode(False)
        if self._checkpointer is not None:
            self._checkpointer.write_if_due(self.checkpoint_interval)

    def _begin_step(self) -> None:
        if self._checkpointer is not None:
            self._checkpointer.obey_signal()
        if self._reset_is_due or self._last_obs is None or self._stepper.env is not self.env:
            self._follow_env()
            self._reset_if_due()

    def _begin_training(self) -> None:
        self._set_training_mode(True)
        self._update_learning_rate(self._learner.optimizers)

    def _report(self, figures: dict[str, float]) -> None:
        if (clipped := self._learner.descents[0].take_clip_share()) is not None:
            figures["gradient_clip_share"] = clipped
        if self.auto_scale:
            figures["value_unit"] = self._scaler.unit
        self._diagnostics |= figures
        self._show_moving_defaults()
        self._record_diagnostics()

    def _record_diagnostics(self) -> None:
        for name, value in self._diagnostics.items():
            self.logger.record(f"diagnostics/{name}", value)

    def dump_logs(self, *arguments: Any, **options: Any) -> None:
        self._record_diagnostics()
        super().dump_logs(*arguments, **options)

    def _end_training(self) -> None:
        record = self.logger.record
        record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, value in self._learner.take_metrics().items():
            record(f"train/{name}", value)

    def _update_learning_rate(self, optimizers: list[torch.optim.Optimizer] | torch.optim.Optimizer) -> None:
        rate = self.lr_schedule(self._current_progress_remaining)
        self.logger.record("train/learning_rate", rate)
        for optimizer in optimizers if isinstance(optimizers, list) else [optimizers]:
            for group in optimizer.param_groups:
                group["lr"] = rate

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        self._current_progress_remaining = max(1.0 - num_timesteps / max(total_timesteps, 1), 0.0)

    def _set_training_mode(self, training: bool) -> None:
        if self._depends_on_mode or self.policy.training:
            self.policy.set_training_mode(training and self._depends_on_mode)

    # Acting.

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: Any = None,
        *,
        risk: float | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """The action for an observation, or for a batch of them, as in SB3.

        :param action_masks: true for each legal action, as in sb3-contrib's ``MaskablePPO``
        :param risk: take the action with the best mean over this worst share of its returns (CVaR), and do not explore
        """
        observations, legal, batched = self._inputs(observation, action_masks)
        if not deterministic and self._torch_seed != torch.initial_seed():  # In SB3, that would decide what follows.
            self._torch_seed = torch.initial_seed()
            self._predict_rng = np.random.default_rng(self._torch_seed)
        if risk is None:
            actions = self._act(observations, deterministic, self._predict_rng, legal)
        else:
            inputs = as_tensors(observations, self.device), as_tensors(legal, self.device)
            chosen = self._learner.layers.infer(self._cautious_policy(risk), *inputs)
            actions = as_env_choices(as_array(chosen), self.action_space)
        return actions if batched else actions[0, ...], state

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        risk: float | None = None,
        vec_normalize: VecNormalize | str | os.PathLike[str] | None = None,
    ) -> Path:
        """Write the deterministic policy as an ONNX file, which takes raw observations and gives the env's actions.

        :param risk: as in ``predict``
        :param vec_normalize: the statistics that the model learned with, or their file, if it has no env
        :return: the file's path
        """
        self._set_training_mode(False)
        self._check_policy()
        policy = self._best_actions if risk is None else self._cautious_policy(risk)
        return export_onnx(self, policy, path, vec_normalize)

    def _inputs(self, observation: Any, action_masks: Any) -> tuple[Any, np.ndarray | None, bool]:
        """What a user passes as a batch with its masks, and whether it was a batch already."""
        self._set_training_mode(False)
        self._check_policy()
        observations, batched = as_batch(observation, self.observation_space, self.policy)
        if action_masks is None and (self._mask_source is None or self.use_masking is False):
            return observations, None, batched
        rows = batch_size_of(observations)
        legal = masks.masks_to_act_on(observation, action_masks, rows, self._mask_source, self.action_space)
        return observations, legal, batched

    def _normal(self, *shape: int, rng: np.random.Generator | None = None) -> Tensor:
        """Standard normal noise. It is drawn outside the update, so that eager and compiled runs see the same."""
        noise = torch.from_numpy((rng or self._rng).standard_normal(shape, np.float32))
        return noise if self.device.type == "cpu" else noise.to(self.device)

    def _hold_sde_noise(self, steps_into_rollout: int, shape: Iterable[int]) -> Tensor:
        """gSDE draws new weights at the start of a rollout, and every ``sde_sample_freq`` steps."""
        age = steps_into_rollout % self.sde_sample_freq if self.sde_sample_freq > 0 else steps_into_rollout
        if self._held_noise is None or age == 0:
            self._held_noise = self._normal(self.n_envs, *shape)
        return self._held_noise

    # Files.

    def _excluded_save_params(self) -> list[str]:
        rebuilt = [name for kind in type(self).__mro__ for name in vars(kind).get("rebuilt", ())]
        return super()._excluded_save_params() + rebuilt

    def save(self, path: File, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Save the model. If that fails or is interrupted, a file already at ``path`` stays as it was.

        :param exclude: attributes to leave out
        :param include: attributes to save that are left out by default, such as ``"replay_buffer"``
        """
        include = list(include or ())
        if self._history.may_write(archive.destination(path, ".zip"), "replay_buffer" in include):
            with archive.writing(path, ".zip", "model") as file, without_dynamo():
                models.save_model(file, self, exclude or (), include)
                self._history.stamp(file)

    @classmethod
    def load(
        cls,
        path: File,
        env: GymEnv | None = None,
        device: torch.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        *,
        trusted: bool | None = None,
        **kwargs: Any,
    ) -> Self:
        """Load a model. The arguments are SB3's, and:

        :param trusted: allow the file to run code, which only entries with no form as plain data need. By default,
            whether the environment variable ``SB3_EXT_TRUSTED`` is 1.
        :param kwargs: settings to change. ``checkpoint_dir`` is not read from the file, so pass it here to use one.
        """
        trusted = archive.is_trusted(trusted)
        with archive.reading(path, ".zip", "model") as file, without_dynamo():
            if print_system_info:
                models.print_systems(file)
            data = models.read_data(file, cls, trusted, custom_objects) | {"checkpoint_dir": None}
            settings.refuse_unknown(cls, kwargs, [*settings.argument_names(cls), *data])
            defaults.forget(data, {*kwargs, *(custom_objects or ())})
            if env is not None:
                saved_n_envs = data["n_envs"]
                loading.attach_env(cls, data, env, force_reset)
                if data["n_envs"] != saved_n_envs:
                    defaults.reopen(data, cls.following_n_envs)
            model = loading.build_model(file, cls, data, kwargs, device, trusted)
        model._torch_seed = torch.initial_seed()
        if model.seed is None:
            model._seed_generators(int(torch.randint(2**62, ())))
        return model

    def _set_up_loaded(self, changes: dict[str, Any]) -> None:
        saved = {name: getattr(self, name) for name in self.fixed_settings}
        if "stats_window_size" in changes:
            self._stats_window_size = changes.pop("stats_window_size")
        vars(self).update(changes)
        self._setup_model()
        for name, value in saved.items():
            if name in changes and getattr(self, name) != value:
                raise ValueError(f"{name} shapes the saved network, so it must stay {value!r}, not {changes[name]!r}.")

    def set_parameters(
        self, load_path_or_dict: File | dict[str, Any], exact_match: bool = True, device: torch.device | str = "auto"
    ) -> None:
        """Load weights and optimiser state from ``get_parameters()`` or from a file, SB3's own included."""
        tensors = load_path_or_dict
        if not isinstance(tensors, dict):
            with archive.reading(tensors, ".zip", None) as file:
                tensors = models.read_tensors(file)
        state_dicts = {name: state for name, state in tensors.items() if name != models.VARIABLES}
        if "policy" in state_dicts:
            state_dicts["policy"] = self._scaler.completed(state_dicts["policy"])
        super().set_parameters(state_dicts, exact_match)
        models.restore_variables(self, tensors)
