import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from stable_baselines3 import DQN, SAC

from sb3_ext import PrioritizedReplayBuffer
from sb3_ext.replay.sum_tree import SumTree
from tests.helpers import box


def add_rows(buffer, rows):
    for _ in range(rows):
        start = buffer.pos * buffer.n_envs + np.arange(buffer.n_envs)[:, None]
        zeros = np.zeros(buffer.n_envs)
        buffer.add(start, start + buffer.n_envs, zeros, zeros, zeros, [{}] * buffer.n_envs)
    return buffer


def filled(priorities, size=None, n_envs=1, **kwargs):
    settings = {"alpha": 0.5, "beta": 1, "epsilon": 0} | kwargs
    buffer = PrioritizedReplayBuffer(
        size or len(priorities), box(1, bound=1e6), spaces.Discrete(2), "cpu", n_envs, **settings
    )
    buffer.rng = np.random.default_rng(0)
    add_rows(buffer, len(priorities) // n_envs).update_priorities(
        np.arange(len(priorities)), np.array(priorities, float)
    )
    return buffer


def frequencies(buffer, batch_size=7):
    indices = np.concatenate([buffer.sample(batch_size).indices for _ in range(14_000 // batch_size)])
    return np.bincount(indices, minlength=buffer.size()) / len(indices)


@given(st.data(), st.integers(1, 700))
def test_the_tree_matches_a_cumulative_sum(data, capacity):
    tree, masses = SumTree(capacity), np.zeros(capacity)
    writes = st.lists(st.tuples(st.integers(0, capacity - 1), st.integers(0, 64)), min_size=1, max_size=20)
    for batch in data.draw(st.lists(writes, min_size=1, max_size=4)):
        indices, values = np.array(batch).T
        tree.set(np.ascontiguousarray(indices), values.astype(float))
        for index, value in batch:
            masses[index] = value
    assert tree.total == masses.sum() and np.array_equal(tree.leaves, masses)
    if tree.total:
        expected = np.searchsorted(masses.cumsum(), np.arange(64) / 64 * tree.total, "right")
        assert np.array_equal(tree.draw(np.zeros(64), beta=1.0)[0], expected)
        assert tree.draw(np.ones(1), beta=1.0)[0] == np.flatnonzero(masses)[-1]


def test_a_new_row_gets_the_largest_raw_priority():
    buffer = add_rows(filled([16, 1], size=5), 1)
    assert_allclose(buffer.probabilities(), np.array([4, 1, 4]) / 9)


@pytest.mark.parametrize("scale", [1, 1e-6])
def test_probabilities_and_weights(scale):
    buffer = filled([scale, 4 * scale, 9 * scale])
    assert_allclose(buffer.probabilities(), [1 / 6, 1 / 3, 1 / 2])
    assert_allclose(frequencies(buffer), [1 / 6, 1 / 3, 1 / 2], atol=0.01)
    samples = buffer.sample(12)
    assert_allclose(samples.weights.flatten(), np.array([1, 1 / 2, 1 / 3])[samples.indices], rtol=1e-6)
    buffer.beta = 0.5
    assert buffer.sample(12).weights.min().item() == pytest.approx(3**-0.5)


def test_extreme_and_repeated_priorities_leave_the_tree_exact():
    buffer = filled([1e12, 1e12, 1e12], size=5, alpha=1)
    buffer.update_priorities([0, 1, 2, 2], [1e-6, 1e-6, 7.0, 1e-6])
    tree = buffer.priorities.tree
    assert tree.total == tree.leaves.sum() == pytest.approx(3e-6)
    assert tree.draw(np.array([0.0, 1.0]), beta=1.0)[0].tolist() == [0, 2]
    assert buffer.sample(64).indices.max() == 2 and buffer.sample(64).weights.isfinite().all()


@pytest.mark.parametrize("mode", ["proportional", "rank"])
@pytest.mark.parametrize("priority", [0, 3])
def test_equal_priorities_are_drawn_equally(mode, priority):
    assert_allclose(frequencies(filled([priority] * 2, mode=mode), batch_size=1), [0.5, 0.5], atol=0.015)


def test_priorities_belong_to_one_env_of_a_row():
    samples = filled([0, 0, 1, 0, 0, 0, 0, 0], n_envs=4).sample(100)
    assert set(samples.indices) == {2} and (samples.observations == 2).all()


def test_the_newest_row_can_be_drawn_with_n_steps():
    samples = filled([1e-9] * 7 + [1e9], n_steps=3, gamma=0.5).sample(32)
    assert set(samples.indices) == {7} and (samples.discounts == 0.5).all()


def test_rank_ignores_the_size_of_an_outlier():
    buffer = filled([2, 1e9, 1, 3], mode="rank", alpha=1)
    expected = np.array([1 / 3, 1, 1 / 4, 1 / 2]) * 12 / 25
    assert_allclose(buffer.probabilities(), expected)
    assert_allclose(frequencies(buffer), expected, atol=0.01)


def test_between_refreshes_a_priority_takes_its_rank_at_once():
    buffer = filled(np.arange(1, 101), mode="rank", alpha=1)
    buffer.sample(1)
    buffer.update_priorities([0], [90.5])
    assert buffer.probabilities()[0] == buffer.probabilities()[89]


def test_an_overwritten_row_loses_its_old_priority():
    assert_allclose(add_rows(filled([1, 4, 16]), 1).probabilities(), [0.4, 0.2, 0.4])


@pytest.mark.parametrize(
    ("indices", "errors"), [([0], [np.nan]), ([0], [np.inf]), ([3], [1.0]), ([-1], [1.0]), ([0, 1], [1.0])]
)
def test_bad_priorities_change_nothing(indices, errors):
    buffer = filled([1, 4, 9], size=5)
    with pytest.raises((ValueError, IndexError)):
        buffer.update_priorities(indices, errors)
    assert_allclose(buffer.probabilities(), [1 / 6, 1 / 3, 1 / 2])


@pytest.mark.parametrize(
    ("stock", "env", "ours"), [(DQN, "CartPole-v1", "PrioritizedDQN"), (SAC, "Pendulum-v1", "PrioritizedSAC")]
)
def test_sb3s_algorithms_are_told_which_class_to_use(stock, env, ours):
    with pytest.raises(TypeError, match=ours):
        stock("MlpPolicy", env, replay_buffer_class=PrioritizedReplayBuffer, learning_starts=0).learn(8)
