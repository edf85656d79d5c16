"""Gymnasium's vector envs as SB3's ``VecEnv``."""

import time
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from stable_baselines3.common.monitor import Monitor, ResultsWriter
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecFrameStack
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from sb3_ext.arrays import map_nested
from sb3_ext.envs.lives import Lives
from sb3_ext.infos import LAST_OBSERVATION, TRUNCATED, Infos

# The adapter's options that change what the agent learns from.
ADAPTER_OPTIONS = "clip_rewards", "end_at_lost_life"


class VectorEnvAdapter(VecEnv):
    """Takes each autoreset mode, and records episodes as ``Monitor`` does. Our algorithms apply it themselves.

    An env that resets only with its next step is ``idle`` for that step, which has no reward and ends nothing. Our
    algorithms leave it out. SB3's would learn from it.

    :param monitor_file: where to write the episodes too
    :param clip_rewards: give the agent each reward's sign, and still record the raw return
    :param end_at_lost_life: end the agent's episode whenever ``info["lives"]`` falls; the game goes on, and is
        recorded whole. A step that the env truncates stays a truncation.
    """

    reset_infos: Any

    def __init__(
        self,
        env: VectorEnv,
        monitor_file: str | None = None,
        clip_rewards: bool = False,
        end_at_lost_life: bool = False,
    ) -> None:
        self.env, self.clip_rewards, self.end_at_lost_life = env, clip_rewards, end_at_lost_life
        self.mode = _autoreset_mode(env)
        if getattr(env.unwrapped, "batch_size", env.num_envs) != env.num_envs:
            raise ValueError("The vector env must step all of its envs at once. Leave out its batch_size.")
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)
        self.metadata |= {"render_fps": env.metadata.get("render_fps", 30)}
        self.idle = self.awaits_reset = self._nobody = np.zeros(env.num_envs, bool)
        self._returns, self._lengths = np.zeros(env.num_envs), np.zeros(env.num_envs, np.int64)
        self._lives = Lives(env.num_envs)
        self._started = time.time()
        header: Any = {"t_start": self._started, "env_id": env.spec.id if env.spec else None}
        self._writer = None if monitor_file is None else ResultsWriter(monitor_file, header)

    def reset(self) -> Any:
        seed = self._seeds[0]
        if seed is not None:
            seed %= 2**31 - self.num_envs  # SB3 and RL Zoo draw 32 bits, and ALE takes 31.
        observations, info = self.env.reset(seed=seed, options=self._options[0] or None)
        self._reset_seeds()
        self._reset_options()
        self._returns[:] = self._lengths[:] = 0
        self.idle = self.awaits_reset = self._nobody
        self._note_reset(info)
        if self.end_at_lost_life:
            self._lives.start(~self._nobody, info)
        return map_nested(np.array, observations)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        observations, rewards, terminated, truncated, info = self.env.step(self._actions)
        observations = following = map_nested(np.array, observations)  # An env may reuse its arrays.
        self.idle = self.awaits_reset
        terminated = np.asarray(terminated, bool)
        truncated = np.asarray(truncated, bool) & ~terminated
        ended = terminated | truncated
        self._require_declared_mode(ended, info)
        rewards = np.where(self.idle, 0, rewards)
        episodes = self._record(rewards, ended)
        dones = ended | self._has_lost_a_life(info, ended) if self.end_at_lost_life else ended
        self._note_reset(info)
        if self.mode is AutoresetMode.NEXT_STEP:
            self.awaits_reset = ended
        elif episodes and self.mode is AutoresetMode.SAME_STEP:
            following = _with_final(observations, ended, info["final_obs"])
        if episodes and (self.mode is AutoresetMode.DISABLED or self.awaits_reset.all()):
            observations = self._restart(observations, ended)
        make = partial(_info_of, info, dones, episodes)
        logs_more = "is_success" in info or "is_success" in info.get("final_info", ())
        infos = Infos(make, truncated, following, None if logs_more else list(episodes.values()))
        rewards = np.sign(rewards) if self.clip_rewards else rewards
        return observations, rewards.astype(np.float32), dones, infos

    def _has_lost_a_life(self, info: dict[str, Any], ended: np.ndarray) -> np.ndarray:
        are_new_games = ended if self.mode is AutoresetMode.SAME_STEP else self.idle
        self._lives.start(are_new_games, info)
        return self._lives.step(info)

    def _require_declared_mode(self, ended: np.ndarray, info: Any) -> None:
        if not isinstance(info, dict):
            raise ValueError("A vector env's info must be one dict of arrays. Leave out DictInfoToList.")
        if not np.count_nonzero(ended):
            return
        gives_final, is_same_step = "final_obs" in info, self.mode is AutoresetMode.SAME_STEP
        if gives_final != is_same_step or np.count_nonzero(ended & self.idle):
            raise ValueError(
                f"The vector env does not behave as {self.mode} requires. Set its metadata['autoreset_mode']. In "
                "SAME_STEP mode alone it gives info['final_obs'], and in NEXT_STEP mode it resets with the next step."
            )

    def _restart(self, observations: Any, ended: np.ndarray) -> Any:
        """With a step, if that finds every env idle."""
        if self.mode is AutoresetMode.NEXT_STEP:
            first, *_, info = self.env.step(self._actions)
            self.awaits_reset = self._nobody
        else:
            first, info = self.env.reset(options={"reset_mask": ended.copy()})
        going_on = self.reset_infos  # After a lost life, these start an episode too.
        self.reset_infos = Infos(lambda _, env: _unbatched(info, env) if ended[env] else going_on[env], self._nobody)
        if self.end_at_lost_life:
            self._lives.start(ended, info)
        return map_nested(partial(_where, ended), first, observations)

    def _note_reset(self, info: dict[str, Any]) -> None:
        self.reset_infos = Infos(lambda _, env: _unbatched(info, env), self._nobody)

    def _record(self, rewards: np.ndarray, ended: np.ndarray) -> dict[int, dict[str, float]]:
        self._returns += rewards
        self._lengths += ~self.idle
        (envs,) = ended.nonzero()
        if not len(envs):
            return {}
        seconds = round(time.time() - self._started, 6)
        columns = envs.tolist(), self._returns[envs].round(6).tolist(), self._lengths[envs].tolist()
        episodes = {env: {"r": total, "l": length, "t": seconds} for env, total, length in zip(*columns, strict=True)}
        self._returns[envs] = self._lengths[envs] = 0
        if self._writer is not None:
            self._writer.logger.writerows(episodes.values())
            self._writer.file_handler.flush()
        return episodes

    def close(self) -> None:
        self.env.close()
        if self._writer is not None:
            self._writer.close()

    def get_images(self) -> Any:
        return list(self.env.render() or ())

    def render(self, mode: str | None = None) -> np.ndarray | None:
        """For a person, a vector env draws itself at each step."""
        return None if self.render_mode == "human" else super().render(mode)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        holder = self.env if attr_name == "render_mode" else self.env.unwrapped
        if not isinstance(holder, SyncVectorEnv | AsyncVectorEnv) or attr_name == "render_mode":
            return [getattr(holder, attr_name) for _ in self._get_indices(indices)]
        # Gymnasium's own get_attr calls whatever it finds, and a missing name kills a worker.
        if not self.has_attr(attr_name):
            raise AttributeError(attr_name)
        return self.env_method("get_wrapper_attr", attr_name, indices=indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        if indices is not None:
            raise ValueError("A vector env sets an attribute for all of its envs at once. Leave out indices.")
        inner = self.env.unwrapped
        getattr(inner, "set_attr", partial(setattr, inner))(attr_name, value)

    def has_attr(self, attr_name: str) -> bool:
        inner: Any = self.env.unwrapped
        return all(inner.call("has_wrapper_attr", attr_name)) if hasattr(inner, "call") else hasattr(inner, attr_name)

    def env_method(self, method_name: str, *arguments: Any, indices: VecEnvIndices = None, **keywords: Any) -> Any:
        """It is called on every env. A method of a vectorised env gives a row for each."""
        inner: Any = self.env.unwrapped
        method = partial(inner.call, method_name) if hasattr(inner, "call") else getattr(inner, method_name)
        results = method(*arguments, **keywords)
        return results if indices is None else [results[env] for env in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type[gymnasium.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]


def as_vec_env(env: Any) -> Any:
    """Anything but a Gymnasium vector env is itself."""
    inner, stacks_frames, is_sb3s = env, False, False
    while isinstance(inner, VecEnvWrapper):
        stacks_frames |= isinstance(inner, VecFrameStack)
        is_sb3s = type(inner).__module__.startswith("stable_baselines3.")  # SuperSuit's wrapper adapts it itself.
        inner = inner.venv
    if is_sb3s and isinstance(inner, VectorEnv):
        raise ValueError("SB3's wrappers need sb3_ext.VectorEnvAdapter(env) between them and a Gymnasium vector env.")
    if stacks_frames and isinstance(inner, VectorEnvAdapter) and inner.mode is AutoresetMode.NEXT_STEP:
        raise ValueError("VecFrameStack would stack frames across a reset step. Use a vector env in SAME_STEP mode.")
    return VectorEnvAdapter(env) if isinstance(env, VectorEnv) else env


def _autoreset_mode(env: VectorEnv) -> AutoresetMode:
    # Gymnasium's vector envs may share one metadata dict, which then speaks for the last to be made.
    declared = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
    # Without shared memory, a worker that has been reset on request still resets at its next step.
    resets_on_request = type(env) is SyncVectorEnv or (type(env) is AsyncVectorEnv and env.shared_memory)
    mode = AutoresetMode(declared)
    return AutoresetMode.DISABLED if resets_on_request and mode is AutoresetMode.NEXT_STEP else mode


def _where(rows: np.ndarray, chosen: Any, others: np.ndarray) -> np.ndarray:
    merged = others.copy()
    merged[rows] = np.asarray(chosen)[rows]
    return merged


def _with_final(observations: Any, ended: np.ndarray, final: Any) -> Any:
    """:param final: a batch, or an object for each env"""
    if not (isinstance(final, np.ndarray) and final.dtype == object):
        return map_nested(partial(_where, ended), final, observations)

    def replace(batch: np.ndarray, *rows: Any) -> np.ndarray:
        merged = batch.copy()
        merged[ended] = rows
        return merged

    return map_nested(replace, observations, *final[ended])


def _unbatched(info: dict[str, Any], env: int) -> dict[str, Any]:
    single = {}
    for key, value in info.items():
        is_flags = isinstance(key, str) and key.startswith("_") and key[1:] in info
        if not (is_flags or key in ("final_obs", "final_info")) and (f"_{key}" not in info or info[f"_{key}"][env]):
            single[key] = _unbatched(value, env) if isinstance(value, dict) else value[env] if np.ndim(value) else value
    return single


def _info_of(
    info: dict[str, Any], dones: np.ndarray, episodes: dict[int, Any], infos: Infos, env: int
) -> dict[str, Any]:
    if not dones[env]:
        return _unbatched(info, env) | {TRUNCATED: False}
    last = map_nested(lambda batch: np.array(batch[env]), infos.following)
    ending = {TRUNCATED: bool(infos.truncated[env]), LAST_OBSERVATION: last}
    if env not in episodes:  # It has only lost a life.
        return _unbatched(info, env) | ending
    return _unbatched(info.get("final_info", info), env) | ending | {"episode": episodes[env]}
