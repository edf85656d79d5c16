"""Which policy suits an env's spaces, and which spaces an algorithm would get wrong."""

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env.patch_gym import _convert_space

# NatureCNN's three convolutions leave nothing of a smaller image.
NATURE_CNN_MIN_SIDE = 36


def suits_nature_cnn(shape: tuple[int, ...]) -> bool:
    return sorted(shape)[1] >= NATURE_CNN_MIN_SIDE


def policy_for(env: GymEnv) -> str:
    """What ``policy="auto"`` stands for."""
    observations = _convert_space(env.observation_space)
    if isinstance(observations, spaces.Dict):
        return "MultiInputPolicy"
    return "CnnPolicy" if is_image_space(observations) and suits_nature_cnn(observations.shape or ()) else "MlpPolicy"


def check_spaces(algorithm: str, env: GymEnv, supported: tuple[type[spaces.Space], ...], hint: str) -> None:
    actions, observations = _convert_space(env.action_space), _convert_space(env.observation_space)
    if not isinstance(actions, supported):
        kinds = " or ".join(kind.__name__ for kind in supported)
        raise ValueError(f"{algorithm} needs a {kinds} action space, not {actions}. {hint}".strip())
    if isinstance(actions, spaces.Box) and not (actions.is_bounded() and np.all(actions.low < actions.high)):
        raise ValueError(f"{algorithm} needs an action space with finite bounds and low < high, not {actions}.")
    for part in observations.values() if isinstance(observations, spaces.Dict) else [observations]:
        if np.any(getattr(part, "start", 0)):
            raise ValueError(
                f"The observation space {part} has a start other than 0, which SB3's one-hot encoding ignores. "
                "Shift the observations to start at 0, for example with gymnasium.wrappers.TransformObservation."
            )
