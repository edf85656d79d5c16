"""One run of one contender on one task."""

import time
from typing import Any

import stable_baselines3
from gymnasium import spaces
from gymnasium.wrappers import FlattenObservation
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

import sb3_ext
from benchmarks.suite.scoring import TASKS, score

NORMALIZED = " + VecNormalize"


def algorithm_of(contender: str) -> Any:
    name = contender.removesuffix(NORMALIZED)
    return getattr(sb3_ext, name, None) or getattr(stable_baselines3, name)


def has_box_actions(task: str) -> bool:
    return isinstance(TASKS[task]().action_space, spaces.Box)


def budget(contender: str, task: str) -> int:
    """Env steps. Each kind of learner gets about what its users would give a small task."""
    if issubclass(algorithm_of(contender), OnPolicyAlgorithm):
        return 100_000
    return 15_000 if has_box_actions(task) else 50_000


def _normalized(env: VecEnv, space: spaces.Space) -> VecNormalize:
    """As far as the space allows."""
    if isinstance(space, spaces.Dict):
        return VecNormalize(env, norm_obs_keys=[key for key, part in space.items() if isinstance(part, spaces.Box)])
    return VecNormalize(env, norm_obs=isinstance(space, spaces.Box))


def run(contender: str, task: str, seed: int, points: int, share: float = 1, **settings: Any) -> dict[str, Any]:
    """The greedy policy's score at evenly spaced steps, and the CPU seconds of training up to each.

    :param share: of the contender's budget to train for
    """
    # SB3's off-policy algorithms cannot take Discrete observations through VecNormalize, so they get them one-hot.
    space = TASKS[task]().observation_space
    is_one_hot = contender == "DQN" + NORMALIZED and isinstance(space, spaces.Discrete)
    env = make_vec_env(TASKS[task], seed=seed, wrapper_class=FlattenObservation if is_one_hot else None)
    normalizer = _normalized(env, space) if contender.endswith(NORMALIZED) else None
    policy = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"
    started = time.process_time()
    model = algorithm_of(contender)(policy, normalizer or env, seed=seed, device="cpu", **settings)
    steps, scores, seconds = int(share * budget(contender, task)), [], []

    def act(observation: Any) -> Any:
        observation = spaces.flatten(space, observation) if is_one_hot else observation
        return model.predict(normalizer.normalize_obs(observation) if normalizer else observation, deterministic=True)[
            0
        ]

    # Between rollouts, where it sees each update whole and costs the steps nothing.
    def train_and_evaluate(*arguments: Any, train: Any = model.train, **options: Any) -> None:
        nonlocal started
        train(*arguments, **options)
        while len(scores) < points and model.num_timesteps >= (len(scores) + 1) * steps // points:
            seconds.append(time.process_time() - started)
            scores.append(score(task, act))
            started = time.process_time() - seconds[-1]

    model.train = train_and_evaluate
    model.learn(steps, log_interval=None)
    rounded = {"scores": [round(value, 3) for value in scores], "seconds": [round(value, 2) for value in seconds]}
    return {"contender": contender, "task": task, "seed": seed, **rounded}
