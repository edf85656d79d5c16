"""Step checks: the real ``train()`` on a known batch, against the reference's change in each layer."""

from sb3_ext.validation.steps import actor_critic, ddpg, dqn, sac, trpo

CHECKS = (*actor_critic.CHECKS, *trpo.CHECKS, *ddpg.CHECKS, *sac.CHECKS, *dqn.CHECKS)
