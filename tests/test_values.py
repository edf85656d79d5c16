"""At the default settings, Q settles at the mean return, in any unit."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from sb3_ext import DistributionalDQN, DuelingDQN, ModularDQN, PrioritizedDQN, PrioritizedSAC, PrioritizedTD3, Rainbow
from tests.helpers import all_transitions, box, each

pytestmark = pytest.mark.slow
STATE = np.float32([[0]])


class Gamble(gymnasium.Env):
    """Pay 100, or lose 3,000 every tenth time."""

    observation_space, action_space = box(1), spaces.Discrete(2)

    def __init__(self, unit=1.0):
        self.unit, self.gambles = unit, 0

    def reset(self, *, seed=None, options=None):
        return STATE[0], {}

    def step(self, action):
        self.gambles += action
        return STATE[0], self.unit * (-3000 * (self.gambles % 10 == 0) if action else -100), True, False, {}


def late_mean(model, read, steps=12_000):
    """Of what ``read`` gives over the run's last third, since each single value carries the updates' noise."""
    model.learn(2 * steps // 3, log_interval=None)
    pieces = []
    for _ in range(20):
        model.learn(steps // 60, reset_num_timesteps=False, log_interval=None)
        pieces.append(read(model).detach())
    return torch.stack(pieces).mean(0)


def q_values(model, state=STATE):
    return model.q_net(torch.from_numpy(state))[0]


@pytest.mark.parametrize(
    ("algorithm", "unit"), [(DuelingDQN, 1), (ModularDQN, 1e-7), (PrioritizedDQN, 1e4), (Rainbow, 1e-4)]
)
def test_a_skewed_gamble_is_valued_at_its_mean(algorithm, unit):
    model = algorithm("MlpPolicy", Gamble(unit), seed=0, exploration_final_eps=0.5)
    assert (late_mean(model, q_values) / unit).tolist() == pytest.approx([-100, -300], rel=0.05)
    assert model.predict(STATE[0], deterministic=True)[0] == 0


@pytest.mark.parametrize("unit", [1, 1 / 3000])
def test_quantiles_are_those_of_the_gamble(unit):
    model = ModularDQN("MlpPolicy", Gamble(unit), seed=0, distribution="quantile", exploration_final_eps=0.5)
    sure, gamble = late_mean(model, lambda model: model.q_net.outputs(torch.from_numpy(STATE))[0]) / unit
    assert sure.mean().item() == pytest.approx(-100, rel=0.05)
    assert gamble.median().item() == pytest.approx(0, abs=30)
    assert gamble.mean().item() == pytest.approx(-3000 * 3 / 32, rel=0.05)


@each([PrioritizedSAC, PrioritizedTD3])
def test_a_critic_values_a_skewed_gamble_at_its_mean(algorithm):
    class Forced(Gamble):
        action_space = box(1)

        def step(self, action):
            return super().step(1)

    model = algorithm("MlpPolicy", Forced(1e3), seed=0, policy_kwargs={"net_arch": [16]})

    def q_of_stored_actions(model):
        batch = all_transitions(model)
        return model.critic(batch.observations, batch.actions)[0].mean()

    values = late_mean(model, q_of_stored_actions, steps=6000)
    assert values.item() == pytest.approx(-3e5, rel=0.05)


class Cycle(gymnasium.Env):
    """Three states in turn, of which the first pays 18. A time limit cuts it every four steps."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.age = self.np_random.integers(3), 0
        return self.state, {}

    def step(self, action):
        reward = 18.0 * (self.state == 0)
        self.state, self.age = (self.state + 1) % 3, self.age + 1
        return self.state, reward, False, self.age == 4, {}


@each([DistributionalDQN, Rainbow, DuelingDQN])
def test_values_beyond_any_stored_return_are_reached(algorithm):
    model = algorithm("MlpPolicy", Cycle(), seed=0, gamma=0.8).learn(8000)
    assert q_values(model, np.array([0])).tolist() == pytest.approx([18 / (1 - 0.8**3)] * 2, rel=0.05)


class Glitching(gymnasium.Env):
    """Pays 1 for naming the sign of the observation, and -1e6 at some early steps."""

    observation_space, action_space = box(1), spaces.Discrete(2)

    def __init__(self, glitches):
        self.glitches, self.steps = glitches, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.state, {}

    def step(self, action):
        self.steps += 1
        reward = -1e6 if self.steps in self.glitches else float(action == (self.state[0] > 0))
        return self.state, reward, True, False, {}


@each([DuelingDQN, PrioritizedDQN, Rainbow])
@pytest.mark.parametrize("glitches", [[1500], [1500, 1600, 1700]], ids=["one", "three"])
def test_learning_recovers_once_outliers_have_left_the_replay(algorithm, glitches):
    model = algorithm("MlpPolicy", Glitching(glitches), seed=0, buffer_size=2000, policy_kwargs={"net_arch": [32]})
    model.learn(12_000)
    for state, best in ((-0.7, 0), (0.7, 1)):
        values = q_values(model, np.float32([[state]]))
        assert values.argmax() == best and values[best].item() == pytest.approx(1, abs=0.1)
