"""Envs from other packages, set up as their users set them up."""

import gymnasium
import highway_env
import minigrid.wrappers
import numpy as np
import pytest
import supersuit
from pettingzoo.butterfly import cooperative_pong_v6
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from sb3_ext import REINFORCE, PrioritizedSAC, Rainbow
from tests.helpers import ON_POLICY, each, learns, quick

pytestmark = pytest.mark.filterwarnings("ignore")
gymnasium.register_envs(highway_env)


def assert_plays(model, env):
    assert learns(model, 24)
    assert np.isfinite(evaluate_policy(model, Monitor(env), 1)[0])


@each([Rainbow, *ON_POLICY])
def test_two_pettingzoo_agents_share_a_policy_through_supersuit(algorithm):
    game = cooperative_pong_v6.parallel_env(max_cycles=6)
    game = supersuit.frame_stack_v1(supersuit.resize_v1(supersuit.color_reduction_v0(game, "B"), 40, 40), 3)
    env = supersuit.concat_vec_envs_v1(supersuit.pettingzoo_env_to_vec_env_v1(game), 1, base_class="stable_baselines3")
    model = quick(algorithm, env, "CnnPolicy", seed=None)  # SuperSuit's envs cannot be seeded through SB3.
    assert learns(model, 24)
    if algorithm is REINFORCE:
        # SuperSuit's flags are uint8, whose negation would give a discount of 255.
        assert np.abs(model.rollout_buffer.returns).max() <= np.abs(model.rollout_buffer.rewards).sum()


@each([Rainbow, *ON_POLICY])
@pytest.mark.parametrize("view", ["image", "image and direction"])
def test_minigrid(algorithm, view):
    def make():
        env = gymnasium.make("MiniGrid-Empty-5x5-v0", max_steps=10)
        if view == "image":
            return minigrid.wrappers.ImgObsWrapper(env)
        return gymnasium.wrappers.FilterObservation(env, ["image", "direction"])

    assert_plays(quick(algorithm, make(), "CnnPolicy" if view == "image" else "MultiInputPolicy"), make())


def test_minigrids_mission_text_is_refused_with_a_way_out():
    with pytest.raises(ValueError, match="MissionSpace.*FilterObservation"):
        quick(Rainbow, gymnasium.make("MiniGrid-Empty-5x5-v0"), "MultiInputPolicy")


@each([Rainbow, PrioritizedSAC, *ON_POLICY])
def test_highway(algorithm):
    action = {"type": "ContinuousAction" if algorithm is PrioritizedSAC else "DiscreteMetaAction"}
    config = {"duration": 5, "vehicles_count": 3, "action": action}
    env = gymnasium.make("highway-fast-v0", config=config)
    assert_plays(quick(algorithm, env), env)
