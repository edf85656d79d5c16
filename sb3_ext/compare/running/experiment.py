"""RL Zoo's ``ExperimentManager``, driven by a study instead of a command line."""

import argparse
import copy
import io
import tempfile
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import gymnasium as gym
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext.compare.record import Entry, Protocol
from sb3_ext.compare.running.randomness import seeded_aside
from sb3_ext.compare.values import Settings


class Experiment(ExperimentManager):
    """Takes its hyperparameters from the study, so that a worker's own files have no say."""

    def __init__(self, entry: Entry, folder: Path, seed: int, timesteps: int, device: str) -> None:
        # `rl_zoo3 enjoy` reads env_kwargs back from these.
        arguments = argparse.Namespace(algo=entry.algo, env=entry.env, seed=seed, env_kwargs=None)
        super().__init__(
            arguments,
            entry.algo,
            entry.env,
            str(folder),
            n_timesteps=timesteps,
            eval_freq=0,
            seed=seed,
            log_interval=-1,
            verbose=0,
            device=device,
        )
        self.save_path = str(folder)
        self.params_path = str(folder / self.env_name)
        self._settings = entry.hyperparams | {"n_timesteps": timesteps}

    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return copy.deepcopy(self._settings), copy.deepcopy(self._settings)

    def build_model(self) -> BaseAlgorithm:
        built = self.setup_experiment()
        assert built is not None, "only a hyperparameter search builds no model"
        # It would hold the command line of a worker process.
        Path(self.params_path, "command.txt").unlink(missing_ok=True)
        return built[0]

    def build_eval_env(self, protocol: Protocol) -> VecEnv:
        """One env for each episode, so that every episode has a seed of its own."""
        # Left alone, the Zoo would evaluate without the env_kwargs of the hyperparameters.
        self.eval_env_kwargs = dict(self.env_kwargs)
        if gym.spec(self.env_name.gym_id).max_episode_steps is None and not self._is_atari:
            # A greedy policy can walk in a circle for ever.
            self.eval_env_kwargs.setdefault("max_episode_steps", protocol.max_steps)
        with seeded_aside(protocol.seed):
            return self.create_envs(protocol.episodes, eval_env=True)


def read_zoo_settings(algo: str, env: str, conf: str | None) -> tuple[Settings, bool]:
    """The hyperparameters that ``rl_zoo3 train`` would use, and whether they are only its ``default`` ones."""
    with redirect_stdout(io.StringIO()) as printed:
        manager = ExperimentManager(argparse.Namespace(), algo, env, log_folder="", config=conf and str(conf))
        settings, _ = manager.read_hyperparameters()
    return settings, "Using 'default' hyperparameters" in printed.getvalue()


def build_once(entry: Entry) -> None:
    """Build the env and the model and throw them away: whatever they refuse, they refuse now."""
    with (
        tempfile.TemporaryDirectory() as folder,
        redirect_stdout(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
        seeded_aside(0),
    ):
        env = Experiment(entry, Path(folder), seed=0, timesteps=1, device="cpu").build_model().get_env()
        if env is not None:
            env.close()
