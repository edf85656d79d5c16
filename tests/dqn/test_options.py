from contextlib import nullcontext

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.dqn import MlpPolicy

import sb3_ext
from sb3_ext import DoubleDQN, ModularDQN, NoisyDQN, NoisyLinear, PrioritizedReplayBuffer, Rainbow, SoftDQN
from sb3_ext.dqn.options import ALL_OFF
from sb3_ext.networks.encoders import GridCNN
from tests.helpers import DQNS, RandomEnv, box, each, quick, vec_env, weights


@pytest.mark.parametrize(
    ("name", "options"),
    {
        "ModularDQN": {},
        "DoubleDQN": {"double": True},
        "DuelingDQN": {"dueling": "max"},
        "NoisyDQN": {"noisy": True},
        "PrioritizedDQN": {"prioritized": True},
        "DistributionalDQN": {"distribution": "categorical"},
        "Rainbow": {
            "double": True,
            "dueling": "mean",
            "noisy": True,
            "prioritized": True,
            "distribution": "categorical",
            "n_steps": 3,
        },
    }.items(),
)
def test_presets(name, options):
    model = quick(getattr(sb3_ext, name))
    assert {option: getattr(model, option) for option in ALL_OFF} == ALL_OFF | {
        "n_steps": 3 if options else 1
    } | options
    assert (model.exploration_initial_eps == model.exploration_final_eps == 0) == model.noisy


def test_a_preset_gives_way_to_what_is_asked_for():
    assert not quick(Rainbow, munchausen=True).double and not quick(DoubleDQN, ent_coef=0.1).double
    assert quick(Rainbow, dueling=None).dueling is None
    assert quick(Rainbow, noisy=False).exploration_initial_eps == 1
    assert quick(NoisyDQN, exploration_final_eps=0.1).exploration_final_eps == 0.1
    assert quick(ModularDQN, replay_buffer_class=PrioritizedReplayBuffer).prioritized


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"double": True, "ent_coef": 0.1}, "double=True does not combine with ent_coef"),
        ({"double": True, "munchausen": True}, "double=True does not combine with munchausen"),
        ({"munchausen": True, "ent_coef": None}, "munchausen=True needs a temperature"),
        ({"ent_coef": "auto", "target_entropy": 1.39}, "target_entropy must be below"),
        ({"ent_coef": 0}, "ent_coef must be"),
        ({"dueling": "sum"}, "dueling must be 'max' or 'mean'"),
        ({"distribution": "c51"}, "distribution must be"),
        ({"n_atoms": 1}, "n_atoms must be"),
        ({"v_min": 0}, "both v_min and v_max"),
        ({"v_min": 1, "v_max": 1}, "v_min .* must be below v_max"),
        ({"prioritized": True, "replay_buffer_class": ReplayBuffer}, "does not go with prioritized=True"),
        ({"prioritized": False, "replay_buffer_class": PrioritizedReplayBuffer}, "does not go with prioritized=False"),
        ({"n_steps": 3, "replay_buffer_class": ReplayBuffer}, "n_steps=3 would be ignored"),
        ({"n_steps": 3, "ent_coef": 1, "replay_buffer_class": NStepReplayBuffer}, "needs the states inside"),
        ({"replay_buffer_kwargs": {"n_steps": 3}}, "contradicts n_steps"),
        ({"prioritized": True, "replay_buffer_kwargs": {"alpha": 0.1}}, "contradicts priority_alpha"),
        ({"policy": "CnnPolicy"}, "convolutional network needs observations with three dimensions"),
    ],
)
def test_undefined_combinations_are_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        quick(ModularDQN, **options)


def test_soft_dqn_names_its_sibling():
    with pytest.raises(ValueError, match="use SoftQLearning"):
        SoftDQN("MlpPolicy", "Pendulum-v1")


def test_sb3s_policy_class_stands_for_ours():
    assert quick(Rainbow, policy=MlpPolicy).learn(12).q_net.noisy_layers


@each(DQNS)
@pytest.mark.parametrize("buffer", [HerReplayBuffer, DictReplayBuffer])
def test_sb3s_buffers_work_with_prioritized_replay_off(algorithm, buffer, tmp_path):
    with (
        pytest.warns(UserWarning, match="prioritized.* is off")
        if algorithm.preset.get("prioritized")
        else nullcontext()
    ):
        model = quick(algorithm, BitFlippingEnv(4, max_steps=4), "MultiInputPolicy", replay_buffer_class=buffer)
    before = weights(model)
    assert not torch.equal(weights(model.learn(24)), before)
    assert type(model.replay_buffer) is buffer and not model.prioritized
    model.save(tmp_path / "model")
    assert torch.equal(weights(algorithm.load(tmp_path / "model")), weights(model))


@pytest.mark.parametrize(
    ("space", "depth"),
    [
        (spaces.Box(0, 1, (10, 10, 4), bool), 4),
        (spaces.Box(0, 1, (10, 10, 10), bool), 10),
        (spaces.Box(0, 1, (10, 10, 24), bool), 24),
        (spaces.Box(0, 1, (6, 10, 10), np.float32), 6),
        (spaces.Box(0, 255, (7, 9, 3), np.uint8), 3),
        (spaces.Box(0, 1, (2, 2, 5), np.uint8), 5),
    ],
)
def test_cnn_policy_takes_small_grids(space, depth):
    model = quick(Rainbow, vec_env(Rainbow, observation_space=space), "CnnPolicy").learn(16)
    extractor = model.q_net.features_extractor
    assert isinstance(extractor, GridCNN) and extractor.convolution.in_channels == depth
    assert model.action_space.contains(model.predict(space.sample())[0])


def test_noise_explores_while_training_and_not_when_deterministic():
    env = RandomEnv(spaces.Discrete(1))
    model = quick(NoisyDQN, env, learning_starts=0, learning_rate=0, noisy_sample_freq=10)
    with torch.no_grad():
        model.q_net.q_net[-1].weight.zero_(), model.q_net.q_net[-1].bias.zero_()
    model.learn(200)
    assert model.exploration_rate == 0 and set(map(int, env.actions)) == {0, 1, 2, 3}
    assert all(len(set(held)) == 1 for held in np.reshape(env.actions, (20, 10)))
    assert len(set(model.predict(np.zeros(50, int))[0])) == 4
    assert len({int(model.predict(0, deterministic=True)[0]) for _ in range(20)}) == 1


def test_each_env_draws_its_own_epsilon():
    model, observations = quick(ModularDQN), np.zeros((4000, 3), np.float32)
    model.exploration_rate = 0.4
    shares = np.sort(np.bincount(model.predict(observations)[0])) / 4000
    np.testing.assert_allclose(shares, [0.1, 0.1, 0.1, 0.7], atol=0.025)


def test_soft_dqn_acts_by_the_boltzmann_policy():
    model = quick(SoftDQN, RandomEnv(box(1)), ent_coef=0.2)
    expected = (model.q_net(torch.zeros(1, 1))[0] / 0.2).softmax(0).detach()
    observations = np.zeros((20_000, 1), np.float32)
    np.testing.assert_allclose(np.bincount(model.predict(observations)[0]) / 20_000, expected, atol=0.012)
    assert set(model.predict(observations, deterministic=True)[0]) == {expected.argmax().item()}


@pytest.mark.parametrize("head", [None, "categorical", "quantile", "implicit"])
@pytest.mark.parametrize("temperature", [1e-4, 1e3])
def test_extreme_temperatures_stay_finite(head, temperature):
    model = quick(SoftDQN, ent_coef=temperature, distribution=head, n_steps=3, prioritized=True, dueling="mean")
    assert weights(model.learn(60)).isfinite().all() and model._n_updates > 10


def test_noisy_linear_has_the_right_moments():
    layer, inputs = NoisyLinear(3, 2, sigma=0.8), torch.tensor([[1.0, -2.0, 0.5]])
    with torch.no_grad():
        mean = layer(inputs)
        draws = torch.cat([layer.reset_noise() or layer(inputs) for _ in range(6000)])
        layer.remove_noise()
        assert torch.equal(layer(inputs), mean)
    # E f(ε)² = E|ε| = √(2/π).
    unit = (2 / np.pi) ** 0.5
    torch.testing.assert_close(draws.mean(0), mean[0], atol=0.04, rtol=0)
    np.testing.assert_allclose(draws.var(0), 0.8**2 / 3 * unit * (unit * 5.25 + 1), rtol=0.08)


@pytest.mark.parametrize("dueling", [None, "max", "mean"])
@pytest.mark.parametrize("activation", [torch.nn.ReLU, torch.nn.Tanh, torch.nn.ELU])
def test_predict_follows_q_net_through_updates_edits_and_hooks(dueling, activation):
    model = quick(ModularDQN, dueling=dueling, policy_kwargs={"activation_fn": activation}, learning_rate=0.1)
    observations = 5 * torch.randn(20, 3, dtype=torch.float64)
    last = model.q_net.q_net[-1]
    changes = [
        lambda: model.learn(20),
        lambda: model.q_net.load_from_vector(torch.randn(len(model.q_net.parameters_to_vector())).numpy()),
        lambda: last.register_forward_hook(lambda _, __, output: -output),
    ]
    for change in [lambda: None, *changes]:
        change()
        assert (
            model.predict(observations.numpy(), deterministic=True)[0].tolist()
            == model.q_net(observations).argmax(1).tolist()
        )
