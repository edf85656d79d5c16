"""Gymnasium's vector envs, in each autoreset mode."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecMonitor, VecNormalize

from sb3_ext import REINFORCE, DoubleDQN, PPOPenalty, QActorCritic, Rainbow
from sb3_ext.envs.vector import ADAPTER_OPTIONS, VectorEnvAdapter
from tests.helpers import (
    ALL,
    CountingEnv,
    MaskedEnv,
    RandomEnv,
    WithLives,
    action_space_for,
    all_transitions,
    box,
    each,
    learns,
    quick,
    stop_at,
    weights,
)

# A wrapper cannot be asked to reset only some envs, so there the reset steps remain.
MODES = {
    "next step": (AutoresetMode.NEXT_STEP, False),
    "next step, wrapped": (AutoresetMode.NEXT_STEP, True),
    "same step": (AutoresetMode.SAME_STEP, False),
    "disabled": (AutoresetMode.DISABLED, False),
}
each_mode = pytest.mark.parametrize("mode", MODES)
# Lengths, and whether the end is a time limit. An env's episodes are numbered from a thousand times its length.
ENDINGS = {3: False, 4: True, 6: False}
COUNTERS = [partial(CountingEnv, None, length, cut, 1000 * length) for length, cut in ENDINGS.items()]


def vector(makers, mode, kind=SyncVectorEnv):
    autoreset_mode, is_wrapped = MODES[mode]
    env = kind(makers, autoreset_mode=autoreset_mode)
    return VectorWrapper(env) if is_wrapped else env


@each(ALL)
@each_mode
def test_every_algorithm_learns(algorithm, mode):
    makers = [partial(RandomEnv, None, action_space_for(algorithm), length, cut) for length, cut in ENDINGS.items()]
    assert learns(quick(algorithm, vector(makers, mode)), 60)


@each_mode
@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize("is_watched", [False, True])
def test_the_replay_holds_only_real_transitions(mode, n_envs, is_watched):
    model = quick(Rainbow, vector(COUNTERS[:n_envs], mode), gamma=1.0)
    model.learn(120, (lambda scope, _: len(scope["infos"][0]) > 0) if is_watched else None)
    batch = all_transitions(model)
    (episode, age), (next_episode, next_age) = batch.observations.T, batch.next_observations.T
    length = episode // 1000
    assert torch.equal(episode, next_episode) and torch.equal(next_age - age, batch.rewards[:, 0])
    assert torch.equal(batch.dones[:, 0] == 1, (next_age == length) & (length != 4))
    assert batch.rewards.min() == 1 and batch.rewards.max() == 3
    assert {(info["r"], info["l"]) for info in model.ep_info_buffer} == {(n, n) for n in list(ENDINGS)[:n_envs]}
    assert model._episode_num == len(model.ep_info_buffer)


@each([Rainbow, PPOPenalty, QActorCritic, REINFORCE])
@pytest.mark.parametrize("mode", ["next step", "same step", "disabled"])
def test_it_learns_exactly_as_from_a_dummy_vec_env(algorithm, mode):
    first, second = (quick(algorithm, env).learn(90) for env in (vector(COUNTERS, mode), DummyVecEnv(COUNTERS)))
    assert torch.equal(weights(first), weights(second))


def test_a_reset_step_is_in_no_advantage():
    model = quick(PPOPenalty, vector(COUNTERS, "next step, wrapped"), n_steps=24, gae_lambda=0.0, auto_scale=False)
    model.train = lambda: None
    buffer = model.learn(1).rollout_buffer
    observations = torch.from_numpy(buffer.observations).flatten(0, 1)
    length, next_age = observations[:, 0] // 1000, observations[:, 1] + 1
    assert (next_age <= length).all()
    following = model.policy.predict_values(observations.to(model.device) + torch.tensor([0, 1])).detach().flatten()
    expected = 1 + model.gamma * following * ((next_age < length) | (length == 4))
    np.testing.assert_allclose(buffer.returns.ravel(), expected, atol=1e-5)


def test_reinforce_counts_only_whole_episodes():
    model = quick(REINFORCE, vector(COUNTERS, "next step, wrapped"), n_episodes=9, gamma=1.0)
    seen = []
    model.train = lambda: seen.append(model.rollout_buffer.returns[model._episodes[:2]].tolist())
    model.learn(200)
    assert seen[0] == [3, 2, 1] * 3 + [4, 3, 2, 1] * 3 + [6, 5, 4, 3, 2, 1] * 3


@each([Rainbow, PPOPenalty])
@each_mode
@pytest.mark.parametrize("source", ["method", "observation", "info"])
def test_masks(algorithm, mode, source):
    makers = [partial(MaskedEnv, None, source, length=length, truncates=cut) for length, cut in ENDINGS.items()]
    assert learns(quick(algorithm, vector(makers, mode), "auto", use_masking=True), 90)


@each_mode
@pytest.mark.parametrize(
    "space",
    [spaces.Tuple([box(2), spaces.Discrete(3)]), spaces.Box(0, 255, (8, 9, 3), np.uint8)],
    ids=["Tuple", "image"],
)
def test_other_observations(mode, space):
    makers = [partial(RandomEnv, space, None, length, cut) for length, cut in ENDINGS.items()]
    assert learns(quick(DoubleDQN, vector(makers, mode), "auto"), 60)


def test_wrappers_of_sb3_see_episodes_begin_where_they_do():
    env = VecFrameStack(VectorEnvAdapter(vector(COUNTERS, "same step")), 2)
    stacks = quick(DoubleDQN, VecNormalize(env)).learn(90).replay_buffer.observations.reshape(-1, 4)
    starts = stacks[:, 3] == 0
    assert not stacks[starts, :2].any() and np.array_equal(stacks[~starts, :2], stacks[~starts, 2:] - [0, 1])
    with pytest.warns(UserWarning, match="already wrapped"):
        env = VecMonitor(VectorEnvAdapter(vector(COUNTERS, "next step, wrapped")))
    assert {info["r"] for info in quick(DoubleDQN, env).learn(90).ep_info_buffer} == set(ENDINGS)


def test_what_would_store_wrong_transitions_is_refused():
    with pytest.raises(ValueError, match="VectorEnvAdapter"):
        quick(DoubleDQN, VecNormalize(gymnasium.make_vec("CartPole-v1", 2)))
    with pytest.raises(ValueError, match="across a reset step"):
        quick(DoubleDQN, VecFrameStack(VectorEnvAdapter(gymnasium.make_vec("CartPole-v1", 2)), 2))
    mislabelled = VectorEnvAdapter(vector(COUNTERS, "same step"))
    mislabelled.mode = AutoresetMode.NEXT_STEP
    with pytest.raises(ValueError, match="autoreset_mode"):
        quick(DoubleDQN, mislabelled).learn(30)


@pytest.mark.parametrize("shared_memory", [True, False])
def test_workers_in_other_processes(shared_memory):
    env = vector(COUNTERS, "next step", partial(AsyncVectorEnv, context="fork", shared_memory=shared_memory))
    batch = all_transitions(quick(DoubleDQN, env, n_steps=1).learn(60))
    assert (batch.next_observations - batch.observations).unique(dim=0).tolist() == [[0, 1]]
    env.close()


@each([Rainbow, PPOPenalty])
def test_the_vectorised_cartpole_seeds_resumes_and_evaluates(algorithm, tmp_path):
    def model(**settings):
        return quick(algorithm, gymnasium.make_vec("CartPole-v1", 4), **settings)

    assert torch.equal(weights(model().learn(200)), weights(model().learn(200)))
    model(checkpoint_dir=tmp_path).learn(400, stop_at(230))
    resumed = model(checkpoint_dir=tmp_path).learn(400)
    resumed.save(tmp_path / "model")
    loaded = algorithm.load(tmp_path / "model", gymnasium.make_vec("CartPole-v1", 2)).learn(20)
    returns, lengths = evaluate_policy(loaded, loaded.get_env(), 6, return_episode_rewards=True)
    assert returns == lengths and min(lengths) > 5


def test_callbacks_count_no_reset_step_as_an_episode():
    model = quick(DoubleDQN, vector(COUNTERS, "next step, wrapped")).learn(999, StopTrainingOnMaxEpisodes(5))
    assert len(model.ep_info_buffer) in (15, 16, 17)


@pytest.mark.parametrize("autoreset_mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_atari(autoreset_mode):
    ale_py = pytest.importorskip("ale_py")
    options = {"img_height": 36, "img_width": 36, "max_num_frames_per_episode": 150, "autoreset_mode": autoreset_mode}
    model = quick(DoubleDQN, ale_py.AtariVectorEnv("pong", 3, **options), "CnnPolicy", n_steps=1)
    assert learns(model, 300) and len(model.ep_info_buffer) > 3
    batch = all_transitions(model)
    assert torch.equal(batch.observations[:, 1:], batch.next_observations[:, :-1]) and not batch.dones.any()


def games(mode, **options):
    return VectorEnvAdapter(vector([partial(WithLives, None, 6, True)], mode), **options)


@each_mode
@pytest.mark.parametrize("is_watched", [False, True])
def test_a_lost_life_ends_the_agents_episode_and_the_game_is_recorded_whole(mode, is_watched):
    env = games(mode, clip_rewards=True, end_at_lost_life=True)
    model = quick(DoubleDQN, env, n_steps=1)
    model.learn(24, (lambda scope, _: len(scope["infos"][0]) > 0) if is_watched else None)
    batch = all_transitions(model)
    assert batch.next_observations[:, 1].tolist() == [1, 2, 3, 4, 5, 6] * 4
    assert batch.dones[:, 0].tolist() == [1, 0, 0, 1, 0, 0] * 4
    assert batch.rewards.unique().tolist() == [1]
    assert [(info["r"], info["l"]) for info in model.ep_info_buffer] == [(12, 6)] * 4
    assert evaluate_policy(model, env, 2) == (12, 0)


@each_mode
@pytest.mark.parametrize("starts_silently", [False, True])
def test_each_game_has_lives_and_masks_of_its_own(mode, starts_silently):
    makers = [partial(WithLives, None, length, cut, 1000 * length, starts_silently) for length, cut in ENDINGS.items()]
    env = VectorEnvAdapter(vector(makers, mode), end_at_lost_life=True)
    model = quick(DoubleDQN, env, n_steps=1, use_masking=True).learn(150)
    batch = all_transitions(model)
    episodes, ages = batch.next_observations.T.int().tolist()
    lengths = [episode // 1000 for episode in episodes]
    lost = [] if starts_silently else [1]
    terminal_ages = {3: [*lost, 3], 4: lost, 6: [*lost, 4, 6]}
    expected = [age in terminal_ages[length] for length, age in zip(lengths, ages, strict=True)]
    assert batch.dones[:, 0].tolist() == expected
    masks, *_ = model.replay_buffer.masks_of(np.arange(len(ages)))
    assert masks[:, 1].tolist() == [(age + length) % 2 == 1 for length, age in zip(lengths, ages, strict=True)]


def test_an_env_without_lives_cannot_end_at_them():
    with pytest.raises(ValueError, match="needs info"):
        quick(DoubleDQN, VectorEnvAdapter(vector(COUNTERS, "same step"), end_at_lost_life=True)).learn(9)


@pytest.mark.parametrize("option", ADAPTER_OPTIONS)
def test_a_run_does_not_resume_under_another_option_of_the_adapter(option, tmp_path):
    quick(DoubleDQN, games("same step"), checkpoint_dir=tmp_path).learn(24, stop_at(12))
    with pytest.raises(ValueError, match=option):
        quick(DoubleDQN, games("same step", **{option: True}), checkpoint_dir=tmp_path).learn(24)
