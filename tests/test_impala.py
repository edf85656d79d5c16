import numpy as np
import pytest
import torch
import yaml
from gymnasium import spaces

from sb3_ext import ImpalaCNN, ModularDQN
from sb3_ext.zoo.registry import hyperparams_file
from tests.helpers import Corners, quick


def impala(**options):
    return {"features_extractor_class": ImpalaCNN, "features_extractor_kwargs": options, "net_arch": [64]}


def test_the_size_of_its_features():
    screens = spaces.Box(0, 255, (4, 84, 84), np.uint8)
    assert (ImpalaCNN(screens).features_dim, ImpalaCNN(screens, width=2, pooled=6).features_dim) == (
        32 * 11**2,
        64 * 6**2,
    )


@pytest.mark.parametrize("compile", [False, True])
def test_a_spectrally_normalised_target_network_becomes_the_online_one(compile):
    settings = {"policy_kwargs": impala(spectral_norm=True), "learning_rate": 0.01, "compile": compile}
    model = quick(ModularDQN, Corners(), "CnnPolicy", **settings).learn(20)
    model._target.follow(1.0)
    model.policy.set_training_mode(False)
    images = 255 * torch.rand(3, 1, 12, 12)
    torch.testing.assert_close(model.q_net_target(images), model.q_net(images))


@pytest.mark.slow
def test_the_options_of_beyond_the_rainbow_learn_from_pixels():
    entry = yaml.safe_load(hyperparams_file("beyond_the_rainbow").read_text())["atari"]
    names = (
        "distribution",
        "n_quantiles",
        "loss",
        "munchausen",
        "dueling",
        "noisy",
        "prioritized",
        "n_steps",
        "auto_scale",
    )
    settings = {name: entry[name] for name in names} | {"policy_kwargs": impala(spectral_norm=True), "batch_size": 32}
    env = Corners()
    model = ModularDQN("CnnPolicy", env, learning_starts=200, exploration_initial_eps=1, seed=1, **settings).learn(3000)
    assert env.share_named_by(model) > 0.9
