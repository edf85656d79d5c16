"""On-policy methods, all of the form ∇J = E[Σ ∇log π · Φ]."""

from sb3_ext.policy_gradient.ppo_penalty import PPOPenalty
from sb3_ext.policy_gradient.q_actor_critic import QActorCritic
from sb3_ext.policy_gradient.reinforce import REINFORCE

__all__ = ["REINFORCE", "PPOPenalty", "QActorCritic"]
