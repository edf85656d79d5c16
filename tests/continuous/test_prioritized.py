import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DDPG, SAC, TD3
from stable_baselines3.common.logger import Logger
from torch.testing import assert_close

from sb3_ext import PrioritizedSAC, PrioritizedTD3
from tests.helpers import (
    CONTINUOUS,
    NormalizingExtractor,
    all_transitions,
    each,
    quick,
    record_updates,
    vec_env,
    weights,
)

SHARED = {"features_extractor_class": NormalizingExtractor, "share_features_extractor": True}
AS_DDPG = {"policy_delay": 1, "target_noise_clip": 0}


@pytest.mark.parametrize(
    ("algorithm", "stock_class", "settings", "policy_kwargs"),
    [
        (PrioritizedSAC, SAC, {}, {}),
        (PrioritizedSAC, SAC, {"ent_coef": 0.3, "n_steps": 3}, {"n_critics": 3}),
        (PrioritizedSAC, SAC, {"use_sde": True}, {}),
        (PrioritizedSAC, SAC, {}, SHARED),
        (PrioritizedTD3, TD3, {}, {}),
        (PrioritizedTD3, TD3, {"n_steps": 3, "target_policy_noise": 1.0}, SHARED),
        (PrioritizedTD3, DDPG, {}, {"n_critics": 1}),
    ],
)
def test_with_exponent_zero_the_update_is_sb3s(algorithm, stock_class, settings, policy_kwargs, monkeypatch):
    # SGD, since Adam would blow rounding errors up to full steps where a gradient is zero.
    settings = settings | {
        "learning_rate": 0.03,
        "tau": 0.3,
        "n_steps": settings.get("n_steps", 1),
        "policy_kwargs": {"net_arch": [8], "optimizer_class": torch.optim.SGD} | policy_kwargs,
    }
    ours = quick(
        algorithm,
        auto_scale=False,
        priority_alpha=0,
        learning_starts=99,
        **settings,
        **AS_DDPG if stock_class is DDPG else {},
    ).learn(30)
    stock = stock_class("MlpPolicy", vec_env(algorithm), device="cpu", **settings)
    stock.set_logger(Logger(None, []))
    stock.policy.load_state_dict(ours.policy.state_dict())
    ours.train(0)  # The diagnostics draw noise of their own.
    before, samples, noises = weights(ours), [], []
    sample, normal = ours.replay_buffer.sample, ours._normal
    ours.replay_buffer.sample = lambda *args, **kwargs: samples.append(sample(*args, **kwargs)) or samples[-1]
    ours._normal = lambda *shape: noises.append(normal(*shape)) or noises[-1]
    ours.train(4)

    # SB3 gets the same batches and the same noise.
    stock.replay_buffer.sample = lambda *_, **__: samples.pop(0)
    if settings.get("use_sde"):
        noises = [draw for noise in noises for draw in (noise, noise[None])]
    elif algorithm is PrioritizedSAC:
        noises = [draw for pair in noises for draw in pair]
    monkeypatch.setattr("torch.distributions.normal._standard_normal", lambda *_, **__: noises.pop(0))
    monkeypatch.setattr("torch.Tensor.normal_", lambda _, mean, std: mean + std * noises.pop(0))
    stock.train(4, ours.batch_size)
    assert not noises and (weights(ours) - before).abs().max() > 0.02
    assert_close(weights(ours), weights(stock), atol=1e-5, rtol=1e-5)
    assert_close(getattr(ours, "log_ent_coef", None), getattr(stock, "log_ent_coef", None))


@each(CONTINUOUS)
def test_priorities_follow_the_errors_and_weights_reach_the_update(algorithm):
    model = quick(
        algorithm, prioritized=True, auto_scale=False, gamma=0, learning_rate=0, learning_starts=99, priority_epsilon=0
    ).learn(20)
    updates = record_updates(model)
    model.train(2, batch_size=200)
    data = all_transitions(model)
    errors = (torch.cat(model.critic(data.observations, data.actions), 1) - data.rewards).detach()
    np.testing.assert_allclose(model.replay_buffer.priorities.values[:20], errors.abs().mean(1), rtol=1e-4)

    batch = updates[1][0]
    squared = (torch.cat(model.critic(batch.observations, batch.actions), 1) - batch.rewards[:, None]).square().sum(1)
    assert batch.weights.min() < 0.9
    assert_close(model._fit_critics(batch, batch.rewards, 1)["critic_loss"], (batch.weights * squared).mean().detach())


@each([algorithm for algorithm in CONTINUOUS if algorithm is not PrioritizedTD3])
def test_the_target_interval_holds_across_calls_of_train(algorithm):
    model, moved = quick(algorithm, target_update_interval=4, learning_starts=99).learn(20), []
    for _ in range(9):
        before = model.critic_target.qf0[0].weight.clone()
        model.train(1)
        moved.append(not torch.equal(model.critic_target.qf0[0].weight, before))
    assert np.flatnonzero(moved).tolist() == [0, 4, 8]


def test_sac_explores_with_gsde():
    env = vec_env(PrioritizedSAC, 2, observation_space=spaces.Discrete(1))
    quick(PrioritizedSAC, env, use_sde=True, use_sde_at_warmup=True, sde_sample_freq=2).learn(8)
    first, second = (np.array(single.actions)[:, 0] for single in env.envs)
    assert first[0] == first[1] != first[2] == first[3] and first[0] != second[0]
