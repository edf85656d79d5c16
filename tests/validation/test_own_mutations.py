"""The step checks notice a wrong update in our own algorithms.

A mutant gets the real function first, then its arguments, so these tests do not depend on how it is written.
"""

import inspect
import sys

import pytest
import torch

from sb3_ext import functional as maths
from sb3_ext.continuous import base
from sb3_ext.dqn import backups, heads
from sb3_ext.engine import TargetNetwork
from sb3_ext.policy_gradient import distributions
from sb3_ext.replay import PrioritizedReplayBuffer
from tests.validation.mutation import is_caught


def unweighted(real, losses, weights):
    return losses.mean()


def swapped(real, first, second):
    return real(second, first)


# Before the colon: the algorithm, and perhaps the topic of the check that must notice.
MUTATIONS = {
    "DoubleDQN: the target picks the action": (
        backups.DoubleBackup.__call__,
        lambda _, *a: backups.Backup.__call__(*a),
    ),
    "DoubleDQN: no terminal mask": (maths.td_target, lambda f, r, gamma, v: f(r, gamma.max().expand_as(gamma), v)),
    "DuelingDQN: mean for max": (maths.dueling_max, lambda _, value, a, *rest: maths.dueling_mean(value, a)),
    "DuelingDQN: not centred": (maths.dueling_mean, lambda _, value, advantages, masks: value + advantages),
    "NoisyDQN: no square root": (maths.factorised_noise, lambda _, normal: normal),
    "PrioritizedDQN: no importance weights": (maths.weighted_mean, unweighted),
    "PrioritizedDQN: priorities never change": (PrioritizedReplayBuffer.update_priorities, lambda *_: None),
    "PrioritizedDQN: the loss as priority": (heads.ScalarHead.priorities, lambda *arguments: arguments[-1]),
    "DistributionalDQN: atoms shifted": (maths.project_onto_support, lambda f, values, *rest: f(values + 0.05, *rest)),
    "DistributionalDQN: τ mirrored": (
        maths.quantile_huber_loss,
        lambda f, q, targets, tau, kappa: f(q, targets, 1 - tau, kappa),
    ),
    "DistributionalDQN: τ off the midpoints": (maths.quantile_midpoints, lambda f, count: f(count) + 0.5 / count),
    "DistributionalDQN, implicit: no π in the cosines": (
        maths.cosine_features,
        lambda f, tau, count: f(tau / torch.pi, count),
    ),
    "ModularDQN: twice the unit of values": (maths.return_moments, lambda f, *steps: (f(*steps)[0], 2 * f(*steps)[1])),
    "Rainbow: cross-entropy as priority": (heads.CategoricalHead.priorities, lambda *arguments: arguments[-1]),
    "SoftDQN: no α in the policy": (maths.boltzmann_log_policy, lambda f, q_values, alpha: f(q_values, 1.0)),
    "SoftDQN: no entropy inside the window": (backups.SoftBackup.bonus_on_the_way, lambda f, *a: 0 * f(*a)),
    "SoftDQN: α moves the wrong way": (maths.temperature_loss, lambda f, *a: -f(*a)),
    "ModularDQN, munchausen: Munchausen unclipped": (maths.munchausen_bonus, lambda f, *a: f(*a[:-1], -1e9)),
    "ModularDQN, mask: illegal actions in the backup": (maths.masked_values, lambda _, q_values, masks: q_values),
    "ModularDQN, mask: illegal actions in the centre": (maths.masked_mean, lambda f, values, masks: f(values, None)),
    "ModularDQN, branching: the sum of the branches": (
        maths.branch_mean,
        lambda f, rows, count: count * f(rows, count),
    ),
    "ModularDQN, cql: no conservative penalty": (maths.conservative_penalty, lambda f, *a: 0 * f(*a)),
    "DistributionalDQN, cvar: the mean for CVaR": (maths.conditional_value_at_risk, lambda f, *a: f(*a[:2], 1.0)),
    "PPOPenalty: illegal actions in the KL": (maths.masked_log_softmax, lambda f, logits, masks: f(logits, None)),
    "REINFORCE: undiscounted returns": (maths.discounted_returns, lambda f, r, gamma: f(r, gamma.ceil())),
    "REINFORCE: returns cross episodes": (maths.discounted_returns, lambda f, r, g: f(r, g.max().expand_as(g))),
    "REINFORCE: entropy sign": (maths.gaussian_entropy, lambda f, log_std: -f(log_std)),
    "QActorCritic: no terminal mask": (maths.td_target, lambda f, r, gamma, v: f(r, gamma.max().expand_as(gamma), v)),
    "QActorCritic: the mean as next action": (distributions.Gaussian.draw, lambda f, *a: f(*a) * 0 + f(*a[:2], None)),
    "PPOPenalty, just: reversed categorical KL": (maths.categorical_kl, swapped),
    "PPOPenalty, Box: reversed Gaussian KL": (maths.gaussian_kl, lambda f, *a: f(*a[2:], *a[:2])),
    "PPOPenalty, Box: KL averaged over dimensions": (maths.gaussian_kl, lambda f, *a: f(*a) / a[0].shape[-1]),
    "PPOPenalty: no penalty": (maths.penalized_surrogate, lambda f, *a: f(*a[:-1], 0.0)),
    "PPOPenalty, halves: β never halves": (maths.adapt_kl_coef, lambda f, beta, *a: max(f(beta, *a), beta)),
    "PPOPenalty, doubles: β never doubles": (maths.adapt_kl_coef, lambda f, beta, *a: min(f(beta, *a), beta)),
    "PPOPenalty, just: thresholds off by 2%": (
        maths.adapt_kl_coef,
        lambda f, beta, kl, delta: f(beta, kl, 1.02 * delta),
    ),
    "PrioritizedTD3: no importance weights": (maths.weighted_mean, unweighted),
    "PrioritizedTD3: the first critic alone": (base.smallest, lambda f, q_values: f(q_values[:1])),
    "PrioritizedTD3: 1 − τ for τ": (TargetNetwork.follow, lambda f, target, tau: f(target, 1 - tau)),
    "PrioritizedSAC: no importance weights": (maths.weighted_mean, unweighted),
    "PrioritizedSAC: no tanh correction": (maths.tanh_log_jacobian, lambda f, *a: 0 * f(*a)),
    "SoftQLearning: no log K": (maths.importance_soft_value, lambda f, q, log_q, a: maths.soft_value(q - a * log_q, a)),
    "SoftQLearning: no proposal density": (maths.importance_soft_value, lambda f, q, log_q, a: f(q, 0 * log_q, a)),
    "SoftQLearning: no repulsion": (maths.stein_direction, lambda f, *a: f(*a) - f(*a[:-1], 0 * a[-1])),
    "SoftQLearning: no Jacobian": (maths.tanh_log_jacobian, lambda f, *a: 0 * f(*a)),
}


def holders(function):
    """A method's class, or every module of ours that imported the function."""
    owner, _, name = function.__qualname__.rpartition(".")
    if owner:
        return [getattr(inspect.getmodule(function), owner)]
    modules = (module for key, module in sys.modules.items() if key.startswith("sb3_ext."))
    return [module for module in modules if vars(module).get(name) is function]


@pytest.mark.parametrize("name", MUTATIONS)
@pytest.mark.slow
def test_mutation_is_caught(name, monkeypatch):
    function, mutant = MUTATIONS[name]
    for holder in holders(function):
        monkeypatch.setattr(holder, function.__name__, lambda *arguments: mutant(function, *arguments))
    assert is_caught(*name.partition(":")[0].split(", "))
