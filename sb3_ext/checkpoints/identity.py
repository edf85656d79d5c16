"""What makes one run the same as another."""

import json
from collections.abc import Iterable
from typing import Any

from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from sb3_ext.checkpoints.descriptions import UNSURE, Description, describe, digest
from sb3_ext.checkpoints.envs import describe_env

# These change where or how fast a run happens, not what it is.
NOT_SETTINGS = {"verbose", "device", "compile", "checkpoint_dir", "checkpoint_interval"}
NOT_SETTINGS |= {"tensorboard_log", "_stats_window_size"}


class DifferentRunError(ValueError):
    """A checkpoint folder holds another experiment."""


class History:
    """Where a model stands in its script's calls of ``learn``."""

    def __init__(self) -> None:
        self.position = 0
        self.first_call: Description | None = None
        # Whether the latest call trained, so that the folder can hold nothing further on.
        self.is_ahead = False
        # Whether the replay buffer comes from another point of the run than the rest of the model.
        self.has_other_experience = False
        self.checkpoint_step = 0
        self._expected = "", 0
        self._origin: str | None = None
        self._env: tuple[VecEnv, Description] | None = None

    def expect(self, weights: Iterable[Tensor], updates: int) -> None:
        """Note weights that follow from the settings, the seed and the calls so far."""
        self._expected = _digest_of(weights), updates
        self._origin = None

    def repeats(self, call: Description) -> None:
        """The next call takes up this one, whatever has happened to the weights since it began."""
        self._origin = call["starting weights"]

    def describe_call(
        self, env: VecEnv, settings: dict[str, Any], weights: Iterable[Tensor], updates: int
    ) -> Description:
        if self._env is None or self._env[0] is not env:  # Only once, since an env's attributes may change as it runs.
            self._env = env, describe_env(env)
        found = _digest_of(weights)
        # What a script trains between two calls cannot be repeated to the bit.
        expected, earlier_updates = self._expected
        is_expected = found == expected or (self.position > 0 and updates != earlier_updates)
        origin = self._origin or json.dumps(None if is_expected else found)
        return self._env[1] | describe_settings(settings) | {"starting weights": origin}


def _digest_of(weights: Iterable[Tensor]) -> str:
    return digest(b"".join(weight.float().numpy(force=True).tobytes() for weight in weights))


def describe_settings(settings: dict[str, Any]) -> Description:
    described = (describe(name, value) for name, value in settings.items() if name not in NOT_SETTINGS)
    return {path: text for description in described for path, text in description.items()}


def differences(saved: Description, current: Description) -> tuple[list[str], list[str]]:
    """Those that make another experiment, and those that may."""
    # A setting that a later release adds is absent from older checkpoints, and differs from nothing.
    known = {path.partition(".")[0] for path in saved} | {"policy_kwargs", "replay_buffer_kwargs"}
    is_version_1 = "default schedules" not in saved  # Which described less of an env.
    sure, unsure = [], []
    for path in saved | current:
        before, now = saved.get(path, "not set"), current.get(path, "not set")
        is_of_env = path.lstrip(UNSURE).startswith(("env", "vec_env"))
        if before == now or (is_version_1 and (is_of_env or path[0] == UNSURE) and "not set" in (before, now)):
            continue
        if path.startswith(UNSURE):
            unsure.append(f"{path[1:]} was {before} and is now {now}")
        elif is_of_env or path.partition(".")[0] in known:
            sure.append(f"{path} was {before} and is now {now}")
    return sure, unsure
