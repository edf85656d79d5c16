import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_ext import ModularDQN, NonFiniteError, PPOPenalty, PrioritizedTD3
from tests.helpers import ALL, DISTINCT, Calling, RandomEnv, action_space_for, box, each, quick, weights


class Faulty(gymnasium.Wrapper):
    def __init__(self, env, field, value, step):
        super().__init__(env)
        self.field, self.value, self.left = field, value, step

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        self.left -= 1
        if self.left == 0 and self.field == "reward":
            reward = self.value
        elif self.left == 0:
            (observation["b"] if isinstance(observation, dict) else observation)[1] = self.value
        return observation, reward, *rest


def second_env_fails(algorithm, field, value, step, observation_space=None):
    def make():
        return RandomEnv(observation_space, action_space_for(algorithm))

    return DummyVecEnv([make, lambda: Faulty(make(), field, value, step)])


@each(ALL)
@pytest.mark.parametrize(
    ("field", "value", "step"), [("reward", np.nan, 17), ("observation", np.inf, 17), ("last observation", np.nan, 21)]
)
def test_a_bad_value_from_the_env_is_named_and_never_stored(algorithm, field, value, step):
    model = quick(algorithm, second_env_fails(algorithm, field, value, step))
    with pytest.raises(NonFiniteError, match=f"The {field} of env 1 at step {2 * step} contains {value}"):
        model.learn(100)
    assert weights(model).isfinite().all()
    if hasattr(model, "replay_buffer"):
        assert model.replay_buffer.size() == step - 1
    assert weights(model.learn(40, reset_num_timesteps=False)).isfinite().all()


@each(DISTINCT)
@pytest.mark.parametrize("field", ["reward", "observation"])
def test_a_bad_value_never_reaches_the_running_statistics(algorithm, field):
    env = VecNormalize(second_env_fails(algorithm, field, np.inf, 5))
    inner = env.venv
    with pytest.raises(NonFiniteError):
        quick(algorithm, env).learn(100)
    assert np.isfinite(env.obs_rms.var).all() and np.isfinite(env.ret_rms.var) and env.venv is inner


def test_the_key_of_a_dict_observation_is_named():
    env = second_env_fails(ModularDQN, "observation", np.nan, 3, spaces.Dict({"a": box(2), "b": box(2)}))
    with pytest.raises(NonFiniteError, match=r"observation\['b'\] of env 1"):
        quick(ModularDQN, env, "MultiInputPolicy").learn(20)


def test_a_huge_finite_observation_is_not_mistaken_for_infinity():
    model = quick(ModularDQN, second_env_fails(ModularDQN, "observation", 1e30, 3), learning_starts=100)
    assert model.learn(16).num_timesteps == 16


class BreakableExtractor(FlattenExtractor):
    broken = False

    def forward(self, observations):
        return observations * (np.nan if self.broken and self.training else 1.0)


@each(DISTINCT)
@pytest.mark.parametrize("optimizer", [torch.optim.Adam, torch.optim.RMSprop])
def test_a_non_finite_loss_stops_with_the_last_finite_weights(algorithm, optimizer):
    policy_kwargs = {"net_arch": [8], "features_extractor_class": BreakableExtractor, "optimizer_class": optimizer}
    model, latest = quick(algorithm, policy_kwargs=policy_kwargs).learn(20), []
    for module in model.policy.modules():
        module.broken = True
    with pytest.raises(NonFiniteError, match=r"loss is nan.*Likely causes: a learning_rate"):
        model.learn(40, Calling(lambda _: latest.append(weights(model))))
    assert latest[-1].isfinite().all()
    trained = [
        parameter for descent in model._learner.descents for parameter in descent.optimizer.param_groups[0]["params"]
    ]
    assert all(parameter.isfinite().all() for parameter in trained) and weights(model).isfinite().all()


@each([PrioritizedTD3, PPOPenalty])
def test_a_diverged_policy_sends_no_nan_to_the_env(algorithm):
    env = RandomEnv(action_space=box(2))
    model = quick(algorithm, env, **{"learning_starts": 0} if algorithm is PrioritizedTD3 else {})
    with torch.no_grad():
        for parameter in model.policy.parameters():
            parameter.fill_(np.nan)
    with pytest.raises(NonFiniteError, match="action .from a diverged policy"):
        model.learn(10)
    assert not env.actions
