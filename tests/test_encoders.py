import statistics

import numpy as np
import pytest
import torch
from gymnasium import spaces

from sb3_ext import DuelingDQN, ImpalaCNN, MotionCNN, NoisyDQN, PooledCNN
from sb3_ext.networks.encoders import GridCNN
from tests.helpers import Corners, RandomEnv, quick

each_encoder = pytest.mark.parametrize("encoder", [GridCNN, PooledCNN, MotionCNN, ImpalaCNN])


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


@pytest.mark.parametrize("sides", [(52, 40), (15, 22), (16, 21), (17, 19)], ids=str)
def test_motion_cnn_sees_every_pixel(sides):
    stacks = torch.rand(8, 4, *sides, requires_grad=True)
    MotionCNN(frames(*stacks.shape[1:]))(stacks).sum().backward()
    assert stacks.grad[:, 0].abs().sum(0).all()


def test_the_smallest_frames_that_motion_cnn_takes():
    assert MotionCNN(frames(1, 14, 14), 5)(torch.rand(3, 1, 14, 14)).shape == (3, 5)


def test_a_dqn_adds_no_hidden_layer_to_motion_cnn_and_makes_its_dense_one_noisy():
    env, kwargs = RandomEnv(observation_space=frames(2, 16, 16)), {"features_extractor_class": MotionCNN}
    network = quick(NoisyDQN, env, "CnnPolicy", policy_kwargs=kwargs).q_net
    assert network.noisy_layers == [network.features_extractor.linear[0], *network.q_net]


def test_motion_cnn_refuses_smaller_frames():
    with pytest.raises(ValueError, match="at least 14×14 pixels, not 13×40"):
        MotionCNN(frames(4, 13, 40))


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


@each_encoder
@pytest.mark.parametrize(("sides", "is_given"), [((16, 16), False), ((15, 18), True)])
def test_channels_may_come_first_or_last(encoder, sides, is_given):
    first = encoder(spaces.Box(0, 1, (3, *sides)), channels_first=True if is_given else None)
    last = encoder(spaces.Box(0, 1, (*sides, 3)), channels_first=False if is_given else None)
    last.load_state_dict(first.state_dict())
    grids = torch.rand(2, 3, *sides)
    torch.testing.assert_close(first(grids), last(grids.permute(0, 2, 3, 1)))


@each_encoder
def test_a_layout_that_sb3_has_already_changed_brings_a_warning(encoder):
    with pytest.warns(UserWarning, match="already moved the channels"):
        encoder(frames(14, 20, 20), channels_first=False)


def test_a_uint8_grid_with_more_channels_than_rows_brings_a_warning():
    with pytest.warns(UserWarning, match="Taking the first axis"):
        GridCNN(frames(10, 10, 16))


@each_encoder
@pytest.mark.parametrize("space", [frames(40, 40), spaces.Discrete(3), spaces.Dict(view=frames(3, 20, 20))], ids=str)
def test_other_observations_are_refused(encoder, space):
    with pytest.raises(ValueError, match="three dimensions"):
        encoder(space)


@pytest.mark.slow
@pytest.mark.parametrize("encoder", [PooledCNN, MotionCNN])
def test_it_learns_where_a_spot_is(encoder):
    env, network = Corners(14), {"features_extractor_class": encoder, "net_arch": [32]}
    models = [DuelingDQN("CnnPolicy", env, policy_kwargs=network, seed=seed).learn(3000) for seed in (21, 22, 23)]
    assert statistics.median(map(env.share_named_by, models)) > 0.9
