"""The base of every algorithm: ``learn``, and what happens between its steps and its updates."""

import operator
from abc import abstractmethod
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext.common import settings
from sb3_ext.common.acting import depends_on_mode
from sb3_ext.common.checked_env import CheckedEnv, require_finite
from sb3_ext.common.settings import Count, Either
from sb3_ext.common.updating import Updating


class Algorithm(Updating):
    default_log_interval: ClassVar[int]

    _checked_env: CheckedEnv
    _env_marks: list[Any] | None = None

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

    def _excluded_save_params(self) -> list[str]:
        derived = ["_checked_env", "_env_marks"]
        return [*super()._excluded_save_params(), *derived]
