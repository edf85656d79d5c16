import numpy as np
import pytest
import torch
from gymnasium import spaces

from sb3_ext import MotionCNN


def frames(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def test_it_sees_changes_and_not_brightness():
    torch.manual_seed(0)
    encoder, stacks = MotionCNN(frames(4, 52, 40)), torch.rand(2, 4, 52, 40)
    features = encoder(stacks)
    assert features.shape == (2, encoder.features_dim) == (2, 9 * 6 * 32)
    torch.testing.assert_close(encoder(stacks + 0.25), features, atol=1e-4, rtol=0)
    stacks[:, 0] = stacks[:, 1]
    assert (encoder(stacks) - features).abs().max() > 0.1


def test_the_smallest_frames_that_it_takes():
    assert MotionCNN(frames(1, 18, 18)).features_dim == 32


@pytest.mark.parametrize("space", [frames(4, 17, 40), frames(40, 40), spaces.Discrete(3)])
def test_other_observations_are_refused(space):
    with pytest.raises(ValueError, match="stack of frames"):
        MotionCNN(space)
