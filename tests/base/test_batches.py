"""Batch sources, without a model."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer

from sb3_ext import CompactReplayBuffer, PrioritizedReplayBuffer
from sb3_ext.base.batches import source_for
from tests.helpers import box


def one_episode(kind):
    """Three steps from states 0, 1 and 2 that pay 1 each, and then terminate."""
    buffer = kind(10, box(1, bound=9), spaces.Discrete(2), "cpu")
    for step in range(3):
        buffer.add(np.float32([[step]]), np.float32([[step + 1]]), np.zeros(1), np.ones(1), np.array([step == 2]), [{}])
    return buffer


@pytest.mark.parametrize(
    ("kind", "n_steps", "expected"),
    [
        (ReplayBuffer, 1, {(0, 1, 0.5), (1, 1, 0.5), (2, 1, 0)}),
        (CompactReplayBuffer, 1, {(0, 1, 0.5), (1, 1, 0.5), (2, 1, 0)}),
        (NStepReplayBuffer, 2, {(0, 1.5, 0.25), (1, 1.5, 0), (2, 1, 0)}),
        (CompactReplayBuffer, 2, {(0, 1.5, 0.25), (1, 1.5, 0), (2, 1, 0)}),
    ],
)
def test_every_buffer_gives_the_same_returns_and_discounts(kind, n_steps, expected):
    batch = source_for(one_episode(kind), 0.5, n_steps, None, None).sample(200)
    rows = torch.stack([batch.observations[:, 0], batch.rewards, batch.discounts], 1)
    assert set(map(tuple, rows.tolist())) == expected and batch.weights.tolist() == [1] * 200


def test_priorities_go_back_to_the_rows_that_were_drawn():
    source = source_for(one_episode(PrioritizedReplayBuffer), 0.5, 1, 1.0, None)
    source.feed_back({"priorities": 1 + source.sample(30).observations[:, 0]})
    assert source.buffer.priorities.values[:3] == pytest.approx([1, 2, 3], abs=1e-5)


def test_a_buffer_that_would_ignore_a_setting_is_refused():
    with pytest.raises(ValueError, match="n_steps=2 would be ignored"):
        source_for(one_episode(ReplayBuffer), 0.5, 2, None, None)
    with pytest.raises(ValueError, match="does not go with prioritized=True"):
        source_for(one_episode(CompactReplayBuffer), 0.5, 1, 0.4, None)


def test_two_buffers_draw_independently():
    first, second = (one_episode(CompactReplayBuffer) for _ in range(2))
    assert first.sample(50).indices.tolist() != second.sample(50).indices.tolist()
