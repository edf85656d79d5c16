"""Off-policy methods for Box actions."""

from sb3_ext.continuous.prioritized_sac import PrioritizedSAC
from sb3_ext.continuous.prioritized_td3 import PrioritizedTD3
from sb3_ext.continuous.soft_q import SoftQLearning

__all__ = ["PrioritizedSAC", "PrioritizedTD3", "SoftQLearning"]
