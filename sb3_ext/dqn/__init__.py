"""DQN and its extensions, as options of one algorithm."""

from sb3_ext.dqn.algorithm import ModularDQN
from sb3_ext.dqn.policies import CnnPolicy, MlpPolicy, MultiInputPolicy
from sb3_ext.dqn.presets import DistributionalDQN, DoubleDQN, DuelingDQN, NoisyDQN, PrioritizedDQN, Rainbow, SoftDQN
from sb3_ext.networks.noisy import NoisyLinear

__all__ = [
    "CnnPolicy",
    "DistributionalDQN",
    "DoubleDQN",
    "DuelingDQN",
    "MlpPolicy",
    "ModularDQN",
    "MultiInputPolicy",
    "NoisyDQN",
    "NoisyLinear",
    "PrioritizedDQN",
    "Rainbow",
    "SoftDQN",
]
