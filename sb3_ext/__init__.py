"""Rainbow and its parts, Soft Q-Learning, REINFORCE and PPO-Penalty for Stable-Baselines3."""

from sb3_ext import envs, functional
from sb3_ext.continuous import PrioritizedSAC, PrioritizedTD3, SoftQLearning
from sb3_ext.dqn import (
    DistributionalDQN,
    DoubleDQN,
    DuelingDQN,
    ModularDQN,
    NoisyDQN,
    NoisyLinear,
    PrioritizedDQN,
    Rainbow,
    SoftDQN,
)
from sb3_ext.engine import CompileError, NonFiniteError
from sb3_ext.envs.vector import VectorEnvAdapter
from sb3_ext.networks.encoders import PooledCNN
from sb3_ext.networks.impala import ImpalaCNN
from sb3_ext.networks.motion import MotionCNN
from sb3_ext.overestimation import OverestimationCallback
from sb3_ext.policy_gradient import REINFORCE, PPOPenalty, QActorCritic
from sb3_ext.replay import CompactReplayBuffer, PrioritizedReplayBuffer
from sb3_ext.zoo import register

__all__ = [
    "REINFORCE",
    "CompactReplayBuffer",
    "CompileError",
    "DistributionalDQN",
    "DoubleDQN",
    "DuelingDQN",
    "ImpalaCNN",
    "ModularDQN",
    "MotionCNN",
    "NoisyDQN",
    "NoisyLinear",
    "NonFiniteError",
    "OverestimationCallback",
    "PPOPenalty",
    "PooledCNN",
    "PrioritizedDQN",
    "PrioritizedReplayBuffer",
    "PrioritizedSAC",
    "PrioritizedTD3",
    "QActorCritic",
    "Rainbow",
    "SoftDQN",
    "SoftQLearning",
    "VectorEnvAdapter",
    "envs",
    "functional",
    "register",
]
