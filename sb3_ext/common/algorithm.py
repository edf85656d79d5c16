"""The base of every algorithm: checked settings, its own random state, one way to act and one to update."""

import operator
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.utils import update_learning_rate
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from sb3_ext.common import settings
from sb3_ext.common.acting import depends_on_mode
from sb3_ext.common.checked_env import CheckedEnv, require_finite
from sb3_ext.common.resuming import DEFAULT_CHECKPOINT_INTERVAL, Resuming
from sb3_ext.common.schedules import value_at
from sb3_ext.common.settings import Count, Either, Rule
from sb3_ext.common.spaces import check_spaces
from sb3_ext.common.speed import compiling_pays, thread_count
from sb3_ext.engine import Step, lighten

# How long a GPU may go on skipping non-finite updates before the host looks.
MAX_UNCHECKED_UPDATES = 256


class Algorithm(Resuming):
    """A subclass lists its ``setting_rules``, builds a ``Step`` in ``_build`` and chooses actions in ``_act``."""

    setting_rules: ClassVar[dict[str, Rule]] = {
        "learning_rate": settings.Scheduled(settings.NON_NEGATIVE),
        "gamma": settings.FRACTION,
        "max_grad_norm": settings.Number(0, ends="(]"),
        "seed": Either(settings.nothing, Count(0, 2**32 - 1)),
        "use_sde": settings.flag,
        "sde_sample_freq": Count(-1),
        "_stats_window_size": Count(),
        "policy_kwargs": settings.policy_arguments,
        "compile": Either(settings.AUTO, settings.flag),
        "checkpoint_dir": Either(settings.nothing, settings.path),
        "checkpoint_interval": Count(),
    }
    action_spaces: ClassVar[tuple[type[spaces.Space], ...]]
    # What to suggest for any other action space.
    action_space_hint: ClassVar[str] = ""
    default_log_interval: ClassVar[int]
    # Like ``fixed_settings``, but ``load`` may change them, since it builds a new replay buffer.
    buffer_settings: ClassVar[tuple[str, ...]] = ()

    compile: bool | str
    _step: Step
    _checked_env: CheckedEnv

    def _store(self, parent: type, arguments: dict[str, Any], **fixed: Any) -> None:
        """Run SB3's ``parent`` constructor on the ``arguments`` that it knows, and keep the others as attributes."""
        arguments = {name: value for name, value in arguments.items() if name not in ("self", "__class__")}
        if arguments["checkpoint_interval"] != DEFAULT_CHECKPOINT_INTERVAL and arguments["checkpoint_dir"] is None:
            settings.check("checkpoint_interval", arguments["checkpoint_interval"], Count())
            raise ValueError("checkpoint_interval has no effect without checkpoint_dir.")
        if arguments["env"] is None and arguments["_init_setup_model"]:
            raise ValueError("env must be an environment or its id, not None.")
        if (env := arguments["env"]) is not None:
            arguments["env"] = env = maybe_make_env(env, arguments["verbose"])
            check_spaces(type(self).__name__, env, self.action_spaces, self.action_space_hint)
        inherited = settings.arguments_for(parent, arguments | fixed)
        parent.__init__(self, **inherited)  # type: ignore[misc]
        for name in arguments.keys() - inherited.keys() - {"_init_setup_model"}:
            setattr(self, name, arguments[name])

    def _check_settings(self) -> None:
        for name, rule in self.setting_rules.items():
            if name in vars(self):
                setattr(self, name, settings.check(name.lstrip("_"), getattr(self, name), rule))

    def _setup_model(self) -> None:
        self._check_settings()
        self._rng = np.random.default_rng(np.random.randint(2**32, size=4, dtype=np.uint32))
        # predict has a generator of its own, so that evaluating during training does not change the run.
        self._predict_rng = self._rng.spawn(1)[0]
        self._env_marks: list[Any] | None = None
        self._metrics: list[dict[str, Tensor]] = []
        self._unchecked_updates = 0
        self._held_noise = None
        # SB3's policies write to the dicts that they are given.
        policy_kwargs, self.policy_kwargs = self.policy_kwargs, self._policy_arguments()
        try:
            self._set_up_sb3()
        finally:
            self.policy_kwargs = policy_kwargs
        self._fixed_values = {name: getattr(self, name) for name in self.fixed_settings + self.buffer_settings}
        self._step = self._wire()
        self._step.configure("require" if self.compile is True else "eager")

    def _wire(self) -> Step:
        lighten(self.policy)
        step = self._build()
        self._depends_on_mode = depends_on_mode(self.policy)
        self._networks = operator.attrgetter(*self._get_torch_save_params()[0])
        self._wired_for = self._wiring()
        return step

    def _wiring(self) -> tuple[Any, ...]:
        """What ``_build`` depends on. A script may replace networks and optimisers, or change options, at any time."""
        return self._networks(self)

    def _follow_changes(self) -> None:
        for name, value in self._fixed_values.items():
            if getattr(self, name) != value:
                raise ValueError(f"{name} cannot change once the model is built. It was {value!r}.")
        if self._wiring() != self._wired_for:
            self._check_settings()
            mode, self._step = self._step.mode, self._wire()
            self._step.configure(mode)

    def _policy_arguments(self) -> dict[str, Any]:
        return settings.copy_containers(self.policy_kwargs)

    def _set_up_sb3(self) -> None:
        super()._setup_model()  # type: ignore[safe-super]

    def _set_up_loaded(self, changes: dict[str, Any]) -> None:
        super()._set_up_loaded(changes)
        if self.seed is None:
            self._seed_generators(None)  # load leaves the global state alone, so each load would draw the same seed.

    @abstractmethod
    def _build(self) -> Step:
        """Create what the update needs, without resetting anything that has been learned or loaded."""

    @abstractmethod
    def _act(self, observations: Any, deterministic: bool, rng: np.random.Generator) -> np.ndarray:
        """Actions as the env takes them, for a batch of arrays or tensors. Runs without gradients."""

    @abstractmethod
    def _planned_updates(self, steps: int) -> tuple[float, int]:
        """About how many updates ``steps`` env steps bring, and on how many rows each."""

    @property
    @abstractmethod
    def has_stochastic_policy(self) -> bool:
        """Whether ``predict(deterministic=False)`` samples the learned policy itself, rather than exploring."""

    def _excluded_save_params(self) -> list[str]:
        derived = [
            "lr_schedule",
            "_rng",
            "_predict_rng",
            "_step",
            "_checked_env",
            "_env_marks",
            "_metrics",
            "_unchecked_updates",
        ]
        wiring = ["_depends_on_mode", "_held_noise", "_fixed_values", "_networks", "_wired_for"]
        return [*super()._excluded_save_params(), *derived, *wiring]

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

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | settings.Default | None = settings.PRESET,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train, as in SB3. With ``checkpoint_dir``, carry on from where the same call last got to."""
        if self.env is None:
            raise ValueError("The model has no env to learn from. Pass env to load, or call set_env.")
        steps = settings.check("total_timesteps", total_timesteps, Count(0))
        log_interval = self.default_log_interval if log_interval is settings.PRESET else log_interval
        learn = partial(
            self._learn,
            callback=callback,
            log_interval=settings.check("log_interval", log_interval, Either(settings.nothing, Count())),
            tb_log_name=tb_log_name or type(self).__name__,
            progress_bar=progress_bar,
        )
        self._check_settings()
        self._follow_changes()
        if self.checkpoint_dir is None:
            learn(steps, reset_num_timesteps)
        else:
            self._learn_with_checkpoints(learn, steps, reset_num_timesteps, callback)
        return self

    def _learn(self, steps: int, reset: bool, **options: Any) -> None:
        with self._tuned_for(self._total_timesteps if self._resuming else steps):
            super().learn(steps, reset_num_timesteps=reset, **options)  # type: ignore[safe-super]
        self._env_marks = self._current_env_marks()
        self._record_metrics()

    @contextmanager
    def _tuned_for(self, steps: int) -> Iterator[None]:
        updates, rows = self._planned_updates(steps)
        if self.compile == "auto":
            pays = self.device.type == "cpu" and compiling_pays(self._step, updates)
            self._step.configure("try" if pays or self._step.is_compiled else "eager", owner=self)
        else:
            self._step.configure("require" if self.compile else "eager")
        threads = torch.get_num_threads()
        torch.set_num_threads(thread_count(self.policy, rows, threads))
        try:
            yield
        finally:
            torch.set_num_threads(threads)

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        assert self.env is not None
        if self._env_has_moved_on():
            self._last_obs = None
        self._env_marks = [object()]  # Matches no env, and stays if learn ends in an exception.
        self._begin_learning(restarts=reset_num_timesteps or self._last_obs is None)
        self._depends_on_mode = depends_on_mode(self.policy)
        self._checked_env = CheckedEnv(self.env)
        result = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        require_finite("observation", self._last_obs, self.num_timesteps)
        self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
        return result

    @abstractmethod
    def _begin_learning(self, restarts: bool) -> None:
        """:param restarts: whether the envs are about to be reset, cutting their episodes short"""

    def _env_has_moved_on(self) -> bool:
        marks, current = self._env_marks, self._current_env_marks()
        return marks is not None and (len(marks) != len(current) or any(map(operator.is_not, marks, current)))

    def _current_env_marks(self) -> list[Any]:
        """Objects that a ``VecEnv`` replaces when it resets or steps: they tell if someone else has used it."""
        assert self.env is not None
        innermost = vars(self.env.unwrapped)
        return [*innermost.get("reset_infos", ()), *innermost.get("buf_infos", ())]

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)
        self._env_marks = None

    def _between_updates(self, env: VecEnv) -> None:
        if env is not self._checked_env.env:  # A callback has called set_env.
            self._checked_env = CheckedEnv(env)
            self._begin_learning(restarts=True)
        if self._last_obs is None:
            self._reset_envs()
        self._set_training_mode(False)
        if self._call is not None:
            self._call.write_if_due()

    def _reset_envs(self) -> None:
        self._last_obs = self._checked_env.env.reset()  # type: ignore[assignment]
        self._last_episode_starts = np.ones(self.n_envs, bool)
        if self._vec_normalize_env is not None:
            self._last_original_obs = self._vec_normalize_env.get_original_obs()
        require_finite("observation", self._last_obs, self.num_timesteps)

    def _between_steps(self) -> None:
        # Past the budget, a resumed run would not finish this rollout, so the signal waits for its end.
        if self._call and self._call.signals.pending and self.num_timesteps < self._total_timesteps:
            self._call.obey_signal()

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        self._current_progress_remaining = max(1.0 - num_timesteps / max(total_timesteps, 1), 0.0)

    def _begin_training(self) -> None:
        self._follow_changes()
        self._set_training_mode(True)
        self._update_learning_rate([descent.optimizer for descent in self._step.descents])

    def _update_learning_rate(self, optimizers: list[torch.optim.Optimizer] | torch.optim.Optimizer) -> None:
        rate = value_at("learning_rate", self.lr_schedule, self._current_progress_remaining)
        self.logger.record("train/learning_rate", rate)
        for optimizer in optimizers if isinstance(optimizers, list) else [optimizers]:
            update_learning_rate(optimizer, rate)

    def _end_training(self, metrics: list[dict[str, Tensor]]) -> None:
        """Log the mean of each of the updates' results. On a GPU that would wait for them, so it is put off."""
        self._metrics = metrics
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self._unchecked_updates += len(metrics)
        if self.device.type == "cpu" or self._unchecked_updates >= MAX_UNCHECKED_UPDATES:
            self._record_metrics()

    def _record_metrics(self) -> None:
        if self.device.type != "cpu":
            self._step.check()
        values: dict[str, list[float]] = {}
        for results in self._metrics:
            for name, value in results.items():
                values.setdefault(name, []).append(value.item())
        for name, series in values.items():
            self.logger.record(f"train/{name}", sum(series) / len(series))
        self._metrics, self._unchecked_updates = [], 0

    def dump_logs(self, *args: Any, **kwargs: Any) -> None:
        self._record_metrics()
        super().dump_logs(*args, **kwargs)
