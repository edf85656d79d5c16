import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import sb3_ext  # noqa: F401


def test_it_passes_gymnasiums_checker_and_renders():
    env = gymnasium.make("sb3_ext/MultiGoal-v0", render_mode="rgb_array")
    check_env(env.unwrapped)
    env.reset(seed=0)
    before = env.render()
    env.step(np.ones(2, np.float32))
    assert before.shape == (280, 280, 3) and (env.render() != before).any()


def test_reaching_a_goal_pays_and_terminates():
    env = gymnasium.make("sb3_ext/MultiGoal-v0")
    env.reset(seed=0)
    for _ in range(4):
        assert not env.step(np.float32([0, -0.9]))[2]
    position, reward, terminated, _, info = env.step(np.float32([0, -1]))
    assert terminated and info == {"goal": 3}
    assert reward == pytest.approx(10 - 30 - np.square(position - [0, -5]).sum())
