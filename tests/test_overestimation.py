import gymnasium
import numpy as np
import pandas
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import QRDQN, TQC
from stable_baselines3 import DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import DummyVecEnv, VecCheckNan, VecNormalize

from sb3_ext import OverestimationCallback
from sb3_ext.continuous import PrioritizedSAC, PrioritizedTD3, SoftQLearning
from sb3_ext.dqn import DoubleDQN, SoftDQN

BOX = spaces.Box(2, 4, (1,))
TWO = spaces.Discrete(2)


class Corridor(gymnasium.Env):
    """Pays 1 per step for three steps, and then ends as told."""

    observation_space = spaces.Box(0, np.inf, (1,))

    def __init__(self, action_space=TWO, ending="terminated"):
        self.action_space, self.ending = action_space, ending

    def reset(self, *, seed=None, options=None):
        self.position = 0
        return np.zeros(1, dtype=np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.position += 1
        ending = self.ending if self.position == 3 else None
        return np.full(1, self.position, dtype=np.float32), 1.0, ending == "terminated", ending == "truncated", {}


def constant_learner(algorithm, env, q_value, **settings):
    """Predicts ``q_value`` everywhere, and is never trained."""
    model = algorithm("MlpPolicy", env, gamma=0.5, buffer_size=100, seed=0, policy_kwargs={"net_arch": []}, **settings)
    for name, parameter in model.policy.named_parameters():
        parameter.data.fill_(q_value if name.endswith("bias") and not name.startswith("actor") else 0)
    return model


def estimate(model, env, **settings):
    callback = OverestimationCallback(env, eval_freq=4, **settings)
    model.learn(4, callback=callback)
    (result,) = callback.history
    return result


@pytest.mark.parametrize(
    "algorithm, space",
    [
        (DQN, TWO),
        (QRDQN, TWO),
        (DoubleDQN, spaces.Discrete(2, start=7)),
        (DDPG, BOX),
        (TD3, BOX),
        (PrioritizedTD3, BOX),
    ],
)
def test_compares_q_with_the_discounted_return(algorithm, space):
    result = estimate(constant_learner(algorithm, Corridor(space), 5.0), Corridor(space))
    assert (result.timesteps, result.predicted_q, result.bootstrap_share) == (4, 5, 0)
    assert result.realised_return == pytest.approx(np.mean([1.75, 1.5, 1]))
    assert result.bias == pytest.approx(5 - result.realised_return)


@pytest.mark.parametrize("ending", ["truncated", "never"])
def test_an_exact_q_shows_no_bias_at_a_time_limit(ending):
    result = estimate(constant_learner(DQN, Corridor(), 2.0), Corridor(ending=ending), max_episode_steps=3)
    assert result.bias == pytest.approx(0)
    assert result.bootstrap_share == pytest.approx(np.mean([1 / 8, 1 / 4, 1 / 2]))


def test_the_bootstrap_uses_the_last_observation_and_not_the_reset():
    model = constant_learner(DQN, Corridor(), 0.0)
    model.q_net.q_net[0].weight.data.fill_(1)  # Q is the position.
    result = estimate(model, Corridor(ending="truncated"))
    assert result.realised_return == pytest.approx(np.mean([1.75 + 3 / 8, 1.5 + 3 / 4, 1 + 3 / 2]))


@pytest.mark.parametrize("algorithm", [SAC, TQC, PrioritizedSAC])
@pytest.mark.parametrize("ent_coef", [0.4, "auto_0.4"])
def test_a_soft_return_includes_the_entropy_of_later_steps(algorithm, ent_coef, monkeypatch):
    model = constant_learner(algorithm, Corridor(BOX), 5.0, ent_coef=ent_coef)
    monkeypatch.setattr(model.actor, "action_log_prob", lambda _: (torch.zeros(1, 1), torch.tensor([-2.5])))
    result = estimate(model, Corridor(BOX))
    assert result.predicted_q == 5
    assert result.realised_return == pytest.approx(np.mean([1 + 2 / 2 + 2 / 4, 1 + 2 / 2, 1]))


@pytest.mark.parametrize("munchausen", [False, True])
def test_the_fixed_point_of_a_soft_dqn_shows_no_bias(munchausen):
    entropy = 0.4 * np.log(2)
    fixed_point = (1 - 0.9 * entropy * munchausen + 0.5 * entropy) / (1 - 0.5)
    model = constant_learner(SoftDQN, Corridor(), fixed_point, ent_coef=0.4, munchausen=munchausen)
    assert estimate(model, Corridor(ending="truncated")).bias == pytest.approx(0, abs=1e-6)


def test_a_sampler_without_a_density_has_its_entropy_estimated(monkeypatch):
    cube = spaces.Box(2, 4, (2,))
    model = constant_learner(SoftQLearning, Corridor(cube), 5.0, ent_coef=0.4)
    monkeypatch.setattr(model.policy.sampler, "forward", lambda _, noise: torch.erf(noise / 2**0.5).atanh())
    bonus = 0.4 * 2 * np.log(2)  # The actions are uniform.
    expected = np.mean([1.75 + 0.75 * bonus, 1.5 + 0.5 * bonus, 1])
    assert estimate(model, Corridor(cube), n_eval_episodes=20).realised_return == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: VecNormalize(DummyVecEnv([lambda: env]))])
def test_uses_the_units_of_the_training_normalisation(wrap):
    env = VecNormalize(DummyVecEnv([Corridor]), training=False)
    env.ret_rms.var, env.obs_rms.mean[:] = 4.0, -3
    model = constant_learner(DQN, env, 0.0)
    model.q_net.q_net[0].weight.data.fill_(1)
    result = estimate(model, wrap(Corridor()))
    assert result.predicted_q == pytest.approx(np.mean([3, 4, 5]))
    assert result.realised_return == pytest.approx(np.mean([1.75, 1.5, 1]) / 2)


def test_logs_at_the_step_of_each_evaluation(tmp_path):
    model = constant_learner(DQN, Corridor(), 5.0)
    model.set_logger(configure(str(tmp_path), ["csv"]))
    callback = OverestimationCallback(Corridor(), eval_freq=4)
    model.learn(8, callback=callback, log_interval=None)
    log = pandas.read_csv(tmp_path / "progress.csv")
    assert log["time/total_timesteps"].tolist() == [4, 8]
    assert log["overestimation/bias"].tolist() == pytest.approx([result.bias for result in callback.history])


def test_evaluating_does_not_change_a_seeded_run():
    def trained(callback):
        model = SAC("MlpPolicy", Corridor(BOX), learning_starts=4, seed=0, policy_kwargs={"net_arch": [4]})
        return model.learn(12, callback=callback).policy.parameters_to_vector()

    assert np.array_equal(trained(None), trained(OverestimationCallback(Corridor(BOX), eval_freq=2)))


@pytest.mark.parametrize(
    "env, settings, message",
    [
        (Corridor(), {"eval_freq": 0}, "eval_freq"),
        (Corridor(), {"n_eval_episodes": 2.5}, "n_eval_episodes"),
        ("CartPole-v1", {}, "gymnasium.make"),
        (make_vec_env(Corridor, 2), {}, "one environment"),
        (VecCheckNan(VecNormalize(make_vec_env(Corridor))), {}, "without VecNormalize"),
    ],
)
def test_bad_settings_are_named(env, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        OverestimationCallback(env, **settings)


def test_refuses_a_model_without_q():
    with pytest.raises(TypeError, match="PPO"):
        PPO("MlpPolicy", Corridor()).learn(1, callback=OverestimationCallback(Corridor()))


def test_refuses_the_training_environment():
    env = Corridor()
    with pytest.raises(ValueError, match="training environment"):
        estimate(constant_learner(DQN, env, 0.0), env)
