"""Vector envs and wrappers, those that bend the conventions included."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import SubprocVecEnv, VecCheckNan, VecEnvWrapper, VecMonitor, VecNormalize
from stable_baselines3.her import HerReplayBuffer

from sb3_ext import ModularDQN, PPOPenalty
from tests.helpers import (
    CONTINUOUS,
    DISTINCT,
    OFF_POLICY,
    ON_POLICY,
    CountingEnv,
    RandomEnv,
    action_space_for,
    box,
    each,
    learns,
    quick,
    vec_env,
    weights,
)


class Bending(VecEnvWrapper):
    """Passes each step's observations, rewards and dones through ``bend``."""

    def __init__(self, env, bend):
        super().__init__(env)
        self.bend = bend

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        *results, infos = self.venv.step_wait()
        return *self.bend(*results), infos


def reusing_arrays():
    kept = []

    def bend(*results):
        kept[:] = kept or results
        for array, result in zip(kept, results, strict=True):
            array[:] = result
        return kept

    return bend


BENDS = {
    "uint8 dones": lambda: lambda observations, rewards, dones: (observations, rewards, dones.astype(np.uint8)),
    "int dones": lambda: lambda observations, rewards, dones: (observations, rewards, dones.astype(int)),
    "rewards in a column": lambda: lambda observations, rewards, dones: (observations, rewards[:, None], dones),
    "lists": lambda: lambda *results: [result.tolist() for result in results],
    "reused arrays": reusing_arrays,
}


@each(DISTINCT)
@pytest.mark.parametrize("bend", BENDS)
def test_the_form_of_an_envs_results_does_not_change_the_run(algorithm, bend):
    bent = quick(algorithm, Bending(vec_env(algorithm, 2), BENDS[bend]())).learn(40)
    assert torch.equal(weights(bent), weights(quick(algorithm, vec_env(algorithm, 2)).learn(40)))


class Sloppy(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation.astype(float), np.array([reward]), int(terminated), int(truncated), info


def test_worker_processes_give_the_same_run_as_one_process():
    for space in (spaces.Discrete(4), action_space_for(CONTINUOUS[0])):
        workers = SubprocVecEnv([lambda space=space: Sloppy(RandomEnv(action_space=space))] * 2, "fork")
        for algorithm in (algorithm for algorithm in DISTINCT if action_space_for(algorithm) == space):
            expected = weights(quick(algorithm, vec_env(algorithm, 2)).learn(40))
            assert torch.equal(weights(quick(algorithm, workers).learn(40)), expected), algorithm
        workers.close()


@each(DISTINCT)
def test_vec_normalize_is_saved_and_loaded_beside_the_model(algorithm, tmp_path):
    env = VecNormalize(VecMonitor(VecCheckNan(vec_env(algorithm, 2, CountingEnv))))
    model = quick(algorithm, env).learn(30)
    model.save(tmp_path / "model")
    env.save(tmp_path / "statistics.pkl")

    again = VecNormalize.load(tmp_path / "statistics.pkl", VecMonitor(vec_env(algorithm, 2, CountingEnv)))
    again.training = again.norm_reward = False
    assert again.obs_rms.count == pytest.approx(model.num_timesteps + 2, abs=0.01)
    assert evaluate_policy(algorithm.load(tmp_path / "model", again), again, 4) == (5, 0)


@each([ModularDQN, *CONTINUOUS])
@pytest.mark.filterwarnings("ignore:The last trajectory")
def test_hindsight_replay_trains_and_reloads(algorithm, tmp_path):
    env = BitFlippingEnv(4, continuous=algorithm in CONTINUOUS, max_steps=4)
    model = quick(algorithm, env, "MultiInputPolicy", replay_buffer_class=HerReplayBuffer, prioritized=False)
    assert learns(model)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    loaded = algorithm.load(tmp_path / "model", env)
    loaded.load_replay_buffer(tmp_path / "buffer")
    assert loaded.replay_buffer.size() == model.replay_buffer.size() and learns(loaded, reset_num_timesteps=False)


@each(OFF_POLICY)
def test_warming_up_draws_from_a_spaces_own_sample(algorithm):
    space = action_space_for(algorithm)
    only = np.full(space.shape, 1, space.dtype)
    space.sample = lambda: only
    env = RandomEnv(action_space=space)
    quick(algorithm, env, learning_starts=20).learn(20)
    assert np.array_equal(env.actions, [only] * 20)


@each([*CONTINUOUS, *ON_POLICY])
def test_integer_box_actions_reach_both_bounds_about_equally(algorithm):
    env = RandomEnv(action_space=spaces.Box(-1, 1, (20,), np.int64))
    quick(algorithm, env).learn(8)
    shares = np.bincount(np.ravel(env.actions) + 1) / np.size(env.actions)
    assert len(shares) == 3 and shares.min() > 0.15


@each(ON_POLICY)
def test_a_table_of_choices_as_the_action(algorithm):
    space = spaces.MultiDiscrete([[2, 3], [4, 2], [2, 5]], start=[[1, 1], [0, -2], [0, 0]])
    model = quick(algorithm, RandomEnv(action_space=space))
    assert learns(model)
    action, _ = model.predict(np.zeros(3, np.float32), deterministic=True)
    assert space.contains(action)
    assert np.array_equal(model.policy.predict(np.zeros(3, np.float32), deterministic=True)[0], action)


@each([ModularDQN, *ON_POLICY])
def test_blackjacks_tuples(algorithm):
    model = quick(algorithm, make_vec_env("Blackjack-v1", 2), "auto")
    assert learns(model) and model.predict((14, 10, 0))[0] in (0, 1)


def test_a_rollout_of_large_one_hot_observations_is_evaluated_a_few_rows_at_a_time():
    model = quick(PPOPenalty, RandomEnv(spaces.Discrete(100_000)), n_steps=128, batch_size=32, n_epochs=1)
    rows = []
    model.policy.features_extractor.register_forward_hook(lambda _, inputs, __: rows.append(len(inputs[0])))
    model.learn(128)
    assert max(rows) < 64


def test_integer_box_actions_survive_sb3s_replay_buffer():
    env = RandomEnv(action_space=spaces.Box(0, 1, (1,), np.int64))
    model = quick(CONTINUOUS[0], env, replay_buffer_class=ReplayBuffer).learn(8)
    assert ((model.replay_buffer.actions[:8, 0] > 0) == env.actions).all() and np.ptp(env.actions) == 1


def test_one_vec_normalize_inside_another_leaves_integer_observations_as_floats():
    inner = VecNormalize(vec_env(PPOPenalty, observation_space=spaces.Box(0, 9, (3,), np.int64)), norm_reward=False)
    assert (quick(PPOPenalty, VecNormalize(inner, norm_obs=False)).learn(8)._last_obs % 1).any()


def test_a_wrapper_that_forgets_the_terminal_observation_matters_only_where_that_is_used():
    class OneKey(Bending):
        def reset(self):
            return self.venv.reset()["a"]

    def one_key():
        env = OneKey(vec_env(PPOPenalty, observation_space=spaces.Dict(a=box(3))), lambda o, *rest: (o["a"], *rest))
        env.observation_space = box(3)
        return env

    assert learns(quick(PPOPenalty, one_key()))
    with pytest.raises(ValueError, match="terminal_observation"):
        quick(ModularDQN, one_key()).learn(30)
