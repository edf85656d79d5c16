import numpy as np
import pytest
import torch
import yaml
from gymnasium import spaces

from sb3_ext import MotionCNN, NoisyDQN, PooledCNN
from sb3_ext.zoo.registry import hyperparams_file
from tests.helpers import RandomEnv, quick


def frames(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def test_motion_cnn_sees_changes_and_not_the_brightness_of_a_row():
    torch.manual_seed(0)
    encoder, stacks = MotionCNN(frames(4, 52, 40)), torch.rand(2, 4, 52, 40)
    features = encoder(stacks)
    assert features.shape == (2, encoder.features_dim) == (2, 128)
    torch.testing.assert_close(encoder(stacks + torch.rand(52, 1)), features, atol=1e-4, rtol=0)
    stacks[:, 0] = stacks[:, 1]
    assert (encoder(stacks) - features).abs().max() > 0.1


def test_motion_cnn_sees_every_pixel_of_the_atari_entrys_frames():
    env = yaml.safe_load(hyperparams_file("atari_cpu").read_text())["atari"]["vector_env"]
    stacks = torch.rand(8, 4, env["img_height"], env["img_width"], requires_grad=True)
    MotionCNN(frames(*stacks.shape[1:]))(stacks).sum().backward()
    assert stacks.grad[:, 0].abs().sum(0).all()


def test_the_smallest_frames_that_motion_cnn_takes():
    assert MotionCNN(frames(1, 14, 14), 5)(torch.rand(3, 1, 14, 14)).shape == (3, 5)


def test_a_dqn_adds_no_hidden_layer_to_motion_cnn_and_makes_its_dense_one_noisy():
    env, kwargs = RandomEnv(observation_space=frames(2, 16, 16)), {"features_extractor_class": MotionCNN}
    network = quick(NoisyDQN, env, "CnnPolicy", policy_kwargs=kwargs).q_net
    assert network.noisy_layers == [network.features_extractor.linear[0], *network.q_net]


@pytest.mark.parametrize("space", [frames(4, 13, 40), frames(40, 40), spaces.Discrete(3)])
def test_motion_cnn_refuses_other_observations(space):
    with pytest.raises(ValueError, match="stack of frames"):
        MotionCNN(space)


def test_pooled_cnn_sees_the_same_thing_anywhere_but_for_its_place():
    torch.manual_seed(0)
    encoder, grids = PooledCNN(spaces.Box(0, 1, (10, 10, 3), bool)), torch.zeros(3, 10, 10, 3)
    grids[0, 3, 3, 0] = grids[1, 5, 6, 0] = grids[2, 3, 3, 1] = 1
    here, there, _ = encoder(grids)
    assert (here - there).abs().max() > 0.01
    encoder.places.zero_()
    here, there, another_thing = encoder(grids)
    torch.testing.assert_close(here, there)
    assert (here - another_thing).abs().max() > 0.01


def test_pooled_cnn_takes_channels_first_or_last():
    first = PooledCNN(spaces.Box(0, 1, (3, 5, 7)), channels_first=True)
    last = PooledCNN(spaces.Box(0, 1, (5, 7, 3)), channels_first=False)
    last.load_state_dict(first.state_dict())
    grids = torch.rand(2, 3, 5, 7)
    torch.testing.assert_close(first(grids), last(grids.permute(0, 2, 3, 1)))


def test_pooled_cnn_refuses_a_vector():
    with pytest.raises(ValueError, match="three dimensions"):
        PooledCNN(spaces.Box(0, 1, (4,)))
