"""SB3's DQN and sb3-contrib's QRDQN."""

import itertools
import math
import warnings
from functools import partial
from typing import Any

from sb3_contrib import QRDQN
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_ext.validation import departures
from sb3_ext.validation.checks import StepCheck, Trial
from sb3_ext.validation.departures import Allowed
from sb3_ext.validation.reference.action_values import huber, midpoints, pick, quantile_loss
from sb3_ext.validation.reference.calculus import Array, Weights, descend, gradient, polyak, shorten
from sb3_ext.validation.reference.networks import mlp
from sb3_ext.validation.steps import task
from sb3_ext.validation.steps.bench import GAMMA, LEARNING_RATE, N_ENVS, Bench, replay_bench

N_QUANTILES = 7


def dqn(seed: int, synced: bool = False, n_steps: int = 1, max_grad_norm: float = math.inf, **settings: Any) -> Trial:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "`n_steps=.*is ignored")  # The report says so.
        bench = replay_bench(DQN, task.discrete(), seed, n_steps=n_steps, max_grad_norm=max_grad_norm, **settings)
    if synced:
        bench.assign(polyak(bench.weights(), "q_net", tau=1))
    update = bench.train_on_replay()

    def reference(allowed: Allowed) -> Weights:
        batch = bench.experience().n_step(update.rows, GAMMA, 1 if departures.IGNORED_N_STEPS in allowed else n_steps)
        next_values = mlp(update.before, "q_net.q_net" if synced else "q_net_target.q_net", batch.next_observations)
        targets = batch.rewards + batch.discounts * next_values.max(axis=1)

        def loss(weights: Weights) -> float:
            errors = targets - pick(mlp(weights, "q_net.q_net", batch.observations), batch.actions)
            return (huber(errors) if departures.HUBER in allowed else errors**2 / 2).mean()

        slopes = gradient(loss, update.before, "q_net.")
        limit = max_grad_norm if departures.GRADIENT_CLIPPING in allowed else math.inf
        return descend(update.before, shorten(slopes, limit), LEARNING_RATE)

    return update.trial(reference)


def qrdqn(seed: int, n_steps: int = 1) -> Trial:
    bench = replay_bench(QRDQN, task.discrete(), seed, n_steps=n_steps, policy_kwargs={"n_quantiles": N_QUANTILES})
    update = bench.train_on_replay()
    batch = bench.experience().n_step(update.rows, GAMMA, n_steps)

    def quantiles(weights: Weights, network: str, observations: Array) -> Array:
        outputs = mlp(weights, f"{network}.quantile_net", observations)
        return outputs.reshape(len(observations), N_QUANTILES, -1).swapaxes(1, 2)

    following = quantiles(update.before, "quantile_net_target", batch.next_observations)
    targets = batch.rewards[:, None] + batch.discounts[:, None] * pick(following, following.mean(axis=2).argmax(axis=1))

    def loss(weights: Weights) -> float:
        predicted = pick(quantiles(weights, "quantile_net", batch.observations), batch.actions)
        return quantile_loss(predicted, midpoints(N_QUANTILES), targets).mean()

    return update.trial(lambda _: descend(update.before, gradient(loss, update.before, "quantile_net."), LEARNING_RATE))


def target_clock(seed: int, algorithm: Any, **settings: Any) -> Trial:
    """Count the target's moves during a real ``learn()``."""
    interval, updates, train_freq = 4, 8, 2
    settings |= {"buffer_size": 200, "learning_starts": 0, "batch_size": 4, "gradient_steps": 1, "tau": 0.5}
    bench = Bench(algorithm, task.discrete(), seed, target_update_interval=interval, train_freq=train_freq, **settings)
    name = next(name for name in bench.parameters if "_target." in name)
    history: list[Array] = []

    def record(*_: Any) -> bool:
        history.append(bench.weights()[name])
        return True

    steps = updates * train_freq * N_ENVS
    bench.model.learn(steps, callback=record)
    record()
    moves = sum((earlier != later).any() for earlier, later in itertools.pairwise(history))
    return Trial(
        {"moves": moves},
        lambda allowed: {"moves": (steps if departures.TARGET_CLOCK in allowed else updates) / interval},
    )


CLOCK = "target moves in 8 updates at target_update_interval=4"

CHECKS = (
    StepCheck("DQN", "dqn.td", "Q̄ = Q, and |δ| < 1 throughout", partial(dqn, synced=True, scale=0.2)),
    StepCheck("DQN", "dqn.target", "terminations and time limits", dqn, (departures.HUBER,)),
    StepCheck("DQN", "dqn.nstep", "n_steps=3", partial(dqn, n_steps=3), (departures.HUBER,)),
    StepCheck(
        "DQN",
        "dqn.nstep",
        "n_steps=3 with a replay_buffer_class; max_grad_norm=0.1",
        partial(dqn, n_steps=3, replay_buffer_class=ReplayBuffer, max_grad_norm=0.1),
        (departures.HUBER, departures.IGNORED_N_STEPS, departures.GRADIENT_CLIPPING),
    ),
    StepCheck("DQN", "dqn.target", CLOCK, partial(target_clock, algorithm=DQN), (departures.TARGET_CLOCK,)),
    StepCheck("QRDQN", "dqn.quantile", "terminations and time limits", qrdqn),
    StepCheck("QRDQN", "dqn.quantile dqn.nstep", "n_steps=3", partial(qrdqn, n_steps=3)),
    StepCheck("QRDQN", "dqn.target", CLOCK, partial(target_clock, algorithm=QRDQN), (departures.TARGET_CLOCK,)),
)
