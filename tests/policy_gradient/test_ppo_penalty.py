import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from torch.testing import assert_close

from sb3_ext import PPOPenalty
from sb3_ext.policy_gradient.ppo_penalty import MAX_KL_COEF, MIN_KL_COEF
from tests.helpers import CountingEnv, box, logged, quick, vec_env, weights


def test_the_rollout_buffer_holds_what_sb3s_would():
    def collected(algorithm, **own):
        env = vec_env(PPOPenalty, 2, CountingEnv, length=3, truncates=True)
        model = algorithm(
            "MlpPolicy", env, n_steps=8, batch_size=8, gamma=0.9, gae_lambda=0.7, seed=0, device="cpu", **own
        )
        model.train = lambda: None
        return model.learn(16).rollout_buffer

    ours, stock = collected(PPOPenalty, auto_scale=False), collected(PPO)
    for name in ("observations", "rewards", "episode_starts", "values", "advantages", "returns"):
        np.testing.assert_allclose(getattr(ours, name), getattr(stock, name), atol=1e-5, err_msg=name)


@pytest.mark.parametrize("extra", [{}, {"clip_range_vf": 0.05}, {"ent_coef": 0.1}, {"use_sde": True}], ids=str)
def test_without_a_penalty_the_update_is_unclipped_ppos(extra):
    settings = {
        "n_steps": 16,
        "batch_size": 32,
        "n_epochs": 4,
        "learning_rate": 3e-3,
        "seed": 0,
        "device": "cpu",
    } | extra
    ours = PPOPenalty(
        "MlpPolicy", vec_env(PPOPenalty, 2, action_space=box(2)), initial_kl_coef=0, auto_scale=False, **settings
    )
    stock = PPO("MlpPolicy", vec_env(PPOPenalty, 2, action_space=box(2)), clip_range=1e9, **settings)
    stock.policy.load_state_dict(ours.policy.state_dict())
    stock.set_logger(Logger(None, []))
    stock.rollout_buffer = ours.learn(32).rollout_buffer
    stock.train()
    assert_close(weights(ours), weights(stock), atol=2e-5, rtol=0)


def test_the_penalty_holds_the_policy_back():
    kls = [
        logged(
            quick(PPOPenalty, initial_kl_coef=beta, adaptive_kl=False, n_epochs=30, learning_rate=0.01).learn(8),
            "train/kl",
        )
        for beta in (0, 1, 30)
    ]
    assert kls[0] > 2 * kls[1] > 20 * kls[2] > 0


@pytest.mark.parametrize(("share_of_target", "factor"), [(0.66, 0.5), (0.67, 1), (1.49, 1), (1.51, 2)])
def test_both_thresholds(share_of_target, factor):
    kl = logged(quick(PPOPenalty, learning_rate=0.01).learn(8), "train/kl")
    assert quick(PPOPenalty, learning_rate=0.01, kl_target=kl / share_of_target).learn(8).kl_coef == factor


def test_beta_stays_within_bounds_and_recovers():
    model = quick(PPOPenalty, kl_target=1e3, learning_rate=0.01).learn(8 * 30)
    assert model.kl_coef == MIN_KL_COEF
    model.kl_target = 1e-12
    assert model.learn(8 * 10).kl_coef == 1
    assert model.learn(8 * 20).kl_coef == MAX_KL_COEF


def test_a_fixed_beta_stays():
    assert quick(PPOPenalty, initial_kl_coef=0.3, adaptive_kl=False).learn(40).kl_coef == 0.3


def test_beta_survives_load_with_the_zoos_keywords(tmp_path):
    model = quick(PPOPenalty).learn(24)
    model.save(tmp_path / "model")
    assert PPOPenalty.load(tmp_path / "model", initial_kl_coef=1.0, kl_target=0.01).kl_coef == model.kl_coef == 0.125
    assert logged(model, "train/kl_coef") == 0.25


@pytest.mark.parametrize("target", [0.003, 0.02])
def test_the_kl_settles_near_its_target(target):
    model = quick(
        PPOPenalty,
        make_vec_env("Pendulum-v1", 4, seed=0),
        kl_target=target,
        n_steps=32,
        batch_size=128,
        n_epochs=20,
        learning_rate=0.01,
        vf_coef=0,
    )
    kls, train = [], model.train
    model.train = lambda: (train(), kls.append(logged(model, "train/kl")))
    model.learn(128 * 40, log_interval=None)
    assert target / 1.5 < np.median(kls[10:]) < target * 1.5


def test_target_kl_stops_an_update_early():
    assert quick(PPOPenalty, n_epochs=50, learning_rate=0.05, target_kl=1e-3).learn(8)._n_updates < 3


def test_a_callback_may_change_the_advantages():
    class Silence(BaseCallback):
        def _on_step(self):
            return True

        def _on_rollout_end(self):
            self.model.rollout_buffer.advantages[:] = 0

    model = quick(PPOPenalty, initial_kl_coef=0)
    before = model.policy.action_net.weight.clone()
    assert torch.equal(model.learn(8, Silence()).policy.action_net.weight, before)
