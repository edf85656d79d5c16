"""Each figure has the right value where that is known."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from sb3_ext import DistributionalDQN, ModularDQN
from sb3_ext.base.diagnostics import action_spread, watching_units
from tests.helpers import CountingEnv, box, logged, quick


def figure(name, env=None, algorithm=ModularDQN, **settings):
    return logged(quick(algorithm, env, **settings).learn(200, log_interval=None), f"diagnostics/{name}")


def test_the_realised_return_is_what_the_episodes_paid():
    assert figure("realised_return", CountingEnv(length=2), gamma=0.5) == pytest.approx(1.25, abs=0.02)


def test_predicted_q_is_in_the_envs_units():
    assert figure("predicted_q", CountingEnv(length=1), learning_rate=0.02) == pytest.approx(1, abs=0.1)


def test_the_share_of_clipped_gradients():
    assert [figure("gradient_clip_share", max_grad_norm=limit) for limit in (1e-9, 1e9)] == [1, 0]


@pytest.mark.filterwarnings("ignore:Returns from")
def test_the_share_of_the_target_that_the_support_clips():
    ranges = ({"v_min": 0, "v_max": high} for high in (0.5, 2))
    assert [
        figure("support_clip_share", CountingEnv(length=1), DistributionalDQN, **r) for r in ranges
    ] == pytest.approx([1, 0])


def test_dead_and_saturated_units_are_dormant():
    network, figures = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 6), nn.Tanh()), {}
    network[0].bias.data = torch.tensor([-99.0, 1, 1, 1])
    network[2].bias.data = torch.tensor([99.0, -99, 0, 0, 0, 0])
    with watching_units(network, figures):
        network(torch.randn(50, 3))
    assert figures == {"dormant_share": 0.3}


def test_the_spread_of_actions_runs_from_one_action_to_uniform_ones():
    choices = np.array([[0, 0, 0], [0, 1, 1], [0, 0, 2], [0, 1, 3]])
    assert [action_spread(column[:, None], spaces.Discrete(4)) for column in choices.T] == pytest.approx([0, 0.5, 1])
    assert action_spread(np.linspace(-1, 1, 999)[:, None], box(1)) == pytest.approx(1, abs=0.01)
