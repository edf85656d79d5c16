"""Step checks: the real ``train()`` on a known batch, against the reference's change in each layer."""

from sb3_ext.validation.steps import (
    actor_critic,
    ddpg,
    dqn,
    modular_dqn,
    policy_gradient,
    prioritized_control,
    sac,
    soft_q,
    trpo,
)

CHECKS = (
    *actor_critic.CHECKS,
    *trpo.CHECKS,
    *ddpg.CHECKS,
    *sac.CHECKS,
    *dqn.CHECKS,
    *modular_dqn.CHECKS,
    *policy_gradient.CHECKS,
    *prioritized_control.CHECKS,
    *soft_q.CHECKS,
)
