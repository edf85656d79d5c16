"""Small envs and quick models that the tests share."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv
from torch import nn

import sb3_ext
from sb3_ext.base.spaces import choice_sizes
from sb3_ext.zoo.registry import ALGORITHMS

ALL = [algorithm for algorithm, _ in ALGORITHMS.values()]
DQNS = [algorithm for algorithm in ALL if issubclass(algorithm, sb3_ext.ModularDQN)]
OFF_POLICY = [algorithm for algorithm in ALL if issubclass(algorithm, OffPolicyAlgorithm)]
ON_POLICY = [algorithm for algorithm in ALL if algorithm not in OFF_POLICY]
CONTINUOUS = [algorithm for algorithm in OFF_POLICY if algorithm not in DQNS]
# One of each constructor, with the presets that hold the most state.
DISTINCT = [sb3_ext.Rainbow, sb3_ext.SoftDQN, *CONTINUOUS, *ON_POLICY]
WITH_CHOICES = [*DQNS, *ON_POLICY]
# The contract tests set this to each device in turn.
DEVICE = "cpu"


def each(algorithms):
    return pytest.mark.parametrize("algorithm", algorithms, ids=lambda algorithm: algorithm.__name__)


def box(*shape, bound=1.0):
    return spaces.Box(-bound, bound, shape)


class RandomEnv(gymnasium.Env):
    """Random observations and rewards in any spaces. It insists on legal actions, and keeps them."""

    def __init__(self, observation_space=None, action_space=None, length=7, truncates=False):
        self.observation_space = observation_space if observation_space is not None else box(3)
        self.action_space = action_space if action_space is not None else spaces.Discrete(4)
        self.length, self.truncates, self.actions = length, truncates, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.age = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.actions.append(action)
        self.age += 1
        over = self.age == self.length
        reward = self.np_random.normal() + float(np.sum(action))
        return self.observation_space.sample(), reward, over and not self.truncates, over and self.truncates, {}


class CountingEnv(gymnasium.Env):
    """Observes (episode, step) and pays 1, so that any stored transition can be checked."""

    observation_space = box(2, bound=1e6)

    def __init__(self, action_space=None, length=5, truncates=False, first=0):
        self.action_space = action_space if action_space is not None else spaces.Discrete(2)
        self.length, self.truncates, self.episode = length, truncates, first

    def reset(self, *, seed=None, options=None):
        self.episode, self.age = self.episode + 1, 0
        return np.array([self.episode, 0], np.float32), {}

    def step(self, action):
        self.age += 1
        over = self.age == self.length
        observation = np.array([self.episode, self.age], np.float32)
        return observation, 1.0, over and not self.truncates, over and self.truncates, {}


class WithLives(CountingEnv):
    """Pays 2 a step, and loses a life at steps 1 and 4. It ends with more than it starts with."""

    # At each step; None is left out of the info.
    LIVES = 3, 2, 5, None, 4, None, 6

    def __init__(self, action_space=None, length=6, truncates=False, first=0, starts_silently=False):
        super().__init__(action_space, length, truncates, first)
        self.starts_silently = starts_silently

    def reset(self, **options):
        return super().reset(**options)[0], self._info(None if self.starts_silently else self.LIVES[0])

    def step(self, action):
        observation, _, terminated, truncated, _ = super().step(action)
        return observation, 2.0, terminated, truncated, self._info(self.LIVES[self.age])

    def _info(self, lives):
        mask = np.array([True, (self.age + self.length) % 2 == 0])
        return {"action_mask": mask} | ({} if lives is None else {"lives": lives})


class MaskedEnv(RandomEnv):
    """The signs of the observation say which choices are legal, and it insists on those.

    :param source: where it gives the mask: "method", "observation" or "info"
    """

    def __init__(self, action_space=None, source="method", **options):
        super().__init__(None, action_space, **options)
        self.source, self.sizes = source, choice_sizes(self.action_space)
        self.observation_space = self.plain_space = box(sum(self.sizes))
        if source == "observation":
            self.observation_space = spaces.Dict(x=self.plain_space, action_mask=spaces.MultiBinary(sum(self.sizes)))
        if source == "method":
            self.action_masks = self.legal

    def legal(self):
        return self.legal_at(self.x)

    def legal_at(self, x):
        parts = np.split(np.asarray(x), np.cumsum(self.sizes)[:-1], axis=-1)
        return np.concatenate([(part > 0) | (part == part.max(-1, keepdims=True)) for part in parts], -1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe()

    def step(self, action):
        choices = np.ravel(action - getattr(self.action_space, "start", 0)).astype(int)
        assert self.legal()[choices + np.cumsum([0, *self.sizes[:-1]])].all(), "illegal"
        _, reward, terminated, truncated, _ = super().step(action)
        observation, info = self._observe()
        return observation, reward, terminated, truncated, info

    def _observe(self):
        self.x = self.np_random.uniform(-1, 1, self.plain_space.shape).astype(np.float32)
        mask = {"action_mask": self.legal().astype(np.int8)}
        return {"x": self.x, **mask} if self.source == "observation" else self.x, mask if self.source == "info" else {}


class Corners(gymnasium.Env):
    """Pays for naming the quarter of the image that holds a spot."""

    action_space = spaces.Discrete(4)

    def __init__(self, side=12):
        self.side, self.observation_space = side, spaces.Box(0, 255, (1, side, side), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        row, column = self.np_random.integers(self.side, size=2)
        self.image = np.zeros(self.observation_space.shape, np.uint8)
        self.image[0, row, column] = 255
        self.quarter = 2 * (2 * row // self.side) + 2 * column // self.side
        return self.image, {}

    def step(self, action):
        return self.image, float(action == self.quarter), True, False, {}

    def share_named_by(self, model):
        images, quarters = zip(*[(self.reset()[0], self.quarter) for _ in range(200)], strict=True)
        return np.mean(model.predict(np.array(images), deterministic=True)[0] == quarters)


class NormalizingExtractor(BaseFeaturesExtractor):
    """Behaves differently in train and eval mode."""

    def __init__(self, observation_space, width=5):
        super().__init__(observation_space, width)
        self.layers = nn.Sequential(nn.Linear(observation_space.shape[0], width), nn.BatchNorm1d(width))

    def forward(self, observations):
        return self.layers(observations)


class Calling(BaseCallback):
    """Calls ``function(model)`` at every step; returning False stops training."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def _on_step(self):
        return self.function(self.model) is not False


def stop_at(step):
    return Calling(lambda model: model.num_timesteps < step)


def action_space_for(algorithm):
    return box(2) if issubclass(algorithm, tuple(CONTINUOUS)) else spaces.Discrete(4)


def vec_env(algorithm, n_envs=1, kind=RandomEnv, **kwargs):
    return DummyVecEnv([lambda: kind(**{"action_space": action_space_for(algorithm), **kwargs})] * n_envs)


def quick(algorithm, env=None, policy="MlpPolicy", **overrides):
    """A tiny model that starts to learn within a few steps."""
    settings = {"seed": 0, "device": DEVICE, "policy_kwargs": {"net_arch": [8]}}
    if issubclass(algorithm, OffPolicyAlgorithm):
        settings |= {"learning_starts": 8, "batch_size": 6, "buffer_size": 500, "train_freq": 4}
    if issubclass(algorithm, sb3_ext.ModularDQN):
        settings |= {"target_update_interval": 10}
    if issubclass(algorithm, sb3_ext.PPOPenalty):
        settings |= {"n_steps": 8, "batch_size": 4, "n_epochs": 2}
    if issubclass(algorithm, sb3_ext.QActorCritic):
        settings |= {"n_steps": 8}
    if issubclass(algorithm, sb3_ext.REINFORCE):
        settings |= {"n_episodes": 2}
    model = algorithm(policy, vec_env(algorithm) if env is None else env, **settings | overrides)
    model.set_logger(Logger(None, []))
    return model


def weights(model):
    """Without the scales, which move even if nothing is learned."""
    state = model.policy.state_dict()
    return torch.cat([value.flatten().float().cpu() for name, value in state.items() if "_scale." not in name])


def write_log(env, rows, seed=0):
    """Random legal steps, as the arguments of ``add_transitions``."""
    steps, (observation, _) = [], env.reset(seed=seed)
    env.action_space.seed(seed)
    for _ in range(rows):
        masks = [env.legal()] if isinstance(env, MaskedEnv) else []
        action = env.action_space.sample(*(mask.astype(np.int8) for mask in masks))
        following, reward, terminated, truncated, _ = env.step(action)
        steps.append(
            (observation, action, reward, following, terminated, truncated, *masks, *(env.legal() for _ in masks))
        )
        observation = env.reset()[0] if terminated or truncated else following
    names = "obs", "actions", "rewards", "next_obs", "terminated", "truncated", "action_masks", "next_action_masks"
    return dict(zip(names, map(list, zip(*steps, strict=True)), strict=False))


def learns(model, steps=30, **options):
    """Whether training moves the weights and leaves them finite."""
    before = weights(model)
    after = weights(model.learn(steps, **options))
    return bool(after.isfinite().all()) and not torch.equal(after, before)


def logged(model, name):
    assert name in model.logger.name_to_value
    return model.logger.name_to_value[name]


def record_updates(model):
    """A list that fills with the arguments of each update."""
    calls, update = [], model._learner.update

    def recording(*arguments):
        calls.append(arguments)
        return update(*arguments)

    model._learner.update = recording
    return calls


def sample(model, batch_size):
    return model._batch_source().sample(batch_size)


def all_transitions(model):
    buffer = model.replay_buffer
    return buffer.transitions(np.arange(buffer.size() * buffer.n_envs), model._batch_source().normalizer)
