"""The boundary with the env, without a model."""

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_ext import NonFiniteError
from sb3_ext.base.stepper import EnvStepper
from tests.helpers import CountingEnv, RandomEnv, box

ACTIONS = np.zeros(2, int)


def stepper_that_gets(observations, rewards=(1, 2), dones=(0, 0), space=None):
    env = DummyVecEnv([lambda: RandomEnv(space)] * 2)
    env.step = lambda _: (observations, rewards, dones, [{}, {}])
    return EnvStepper(env)


def test_results_are_owned_typed_and_shaped():
    given = np.ones((2, 1, 3))
    observations, rewards, dones, _ = stepper_that_gets(given, [[1], [2]], np.uint8([0, 255])).step(ACTIONS, 2)
    given[:] = 7
    assert (observations.dtype, rewards.dtype, dones.dtype) == (np.float32, np.float32, bool)
    assert (observations.tolist(), rewards.tolist(), dones.tolist()) == ([[1] * 3] * 2, [1, 2], [False, True])


@pytest.mark.parametrize(
    ("observations", "space", "error", "message"),
    [
        (np.ones((3, 2)), None, ValueError, r"observation at step 8 has the shape \(3, 2\), not \(2, 3\)"),
        ([1, 5], spaces.Discrete(5), ValueError, "holds 5, outside its space"),
        ([1, np.nan], spaces.Discrete(5), NonFiniteError, "env 1 at step 8 contains nan"),
    ],
)
def test_an_observation_that_does_not_fit_its_space_is_named(observations, space, error, message):
    with pytest.raises(error, match=message):
        stepper_that_gets(observations, space=space).step(ACTIONS, 8)


def test_tuples_become_dicts():
    stepper = EnvStepper(DummyVecEnv([lambda: RandomEnv(spaces.Tuple([spaces.Discrete(4), box(3)]), length=1)] * 2))
    stepper.reset(0)
    observations, _, _, infos = stepper.step(ACTIONS, 2)
    assert {key: part.shape for key, part in observations.items()} == {"0": (2,), "1": (2, 3)}
    assert infos[1]["terminal_observation"]["1"].shape == (3,)


@pytest.mark.parametrize("wrap", [lambda env: env, VecNormalize])
def test_replay_gets_raw_values_and_an_episodes_true_last_observation(wrap):
    stepper = EnvStepper(wrap(DummyVecEnv([lambda: CountingEnv(length=1), lambda: CountingEnv(first=10)])))
    stepper.reset(0)
    observations, following, rewards = stepper.for_replay(*stepper.step(ACTIONS, 2))
    assert (observations.tolist(), following.tolist()) == ([[2, 0], [11, 1]], [[1, 1], [11, 1]])
    assert rewards.tolist() == [1, 1]


def test_actions_for_an_integer_box_are_rounded():
    env = RandomEnv(action_space=spaces.Box(0, 3, (3,), np.int64))
    stepper = EnvStepper(DummyVecEnv([lambda: env]))
    stepper.reset(0)
    stepper.step(np.float32([[0.4, 0.6, 9]]), 1)
    assert env.actions[0].tolist() == [0, 1, 3]


def test_it_notices_other_code_using_the_env():
    env = DummyVecEnv([CountingEnv])
    stepper = EnvStepper(env)
    stepper.reset(0)
    stepper.release()
    assert not stepper.take()
    stepper.release()
    env.step(ACTIONS)
    assert stepper.take()
