"""Rainbow and its parts, Soft Q-Learning, REINFORCE and PPO-Penalty for Stable-Baselines3."""

from sb3_ext.zoo import register

__all__ = ["register"]
