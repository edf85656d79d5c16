"""Finds a range for C51's atoms from the rewards in the replay buffer."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from stable_baselines3.her import HerReplayBuffer

from sb3_ext.dqn.heads import PLACEHOLDER_SUPPORT, CategoricalHead
from sb3_ext.functional import discounted_returns

# The support is reviewed after this many env steps, on those steps and on as many rows before them.
REVIEW_INTERVAL = 500
# Room beyond the returns seen, as a share of their range.
MARGIN = 0.25
# A range that no return can leave is taken whole if it is at most this many times the range seen.
WORTH_THE_RESOLUTION = 4


class Range(NamedTuple):
    low: float
    high: float

    def joined(self, other: "Range") -> "Range":
        return Range(min(self.low, other.low), max(self.high, other.high))

    def covers(self, other: "Range") -> bool:
        slack = 1e-3 * (self.high - self.low)
        return self.low - slack <= other.low and other.high <= self.high + slack


class Evidence(NamedTuple):
    """Both ranges include zero."""

    seen: Range  # Of the discounted returns in the data.
    possible: Range  # Of any return that these rewards could add up to.


def examine(buffer: Any, rows: int, gamma: float, normalizer: Any, step_bonus: Range) -> Evidence:
    """What the newest ``rows`` of a replay buffer say about the returns.

    :param step_bonus: a backup's penalty for one bad action (``low``), and the most that it adds to each reward
    """
    order = np.arange(buffer.pos - min(rows, buffer.size()), buffer.pos) % buffer.buffer_size
    rewards = buffer.rewards[order] if normalizer is None else normalizer.normalize_reward(buffer.rewards[order])
    rewards = rewards.astype(np.float64)
    ended = buffer.dones[order] > 0
    terminated = ended & (buffer.timeouts[order] == 0)
    ended[-1] = True
    horizon = 1 / (1 - gamma) if gamma < 1 else math.inf

    # Where an episode was cut off, it is taken to go on at the typical reward.
    passing, final = rewards[~terminated], rewards[terminated]
    cut_off = (ended & ~terminated) * (gamma * horizon if gamma < 1 else 0.0)
    typical = np.median(passing) if passing.size else 0.0
    seen, possible = [], []
    for extreme, each_step, once in ((np.min, 0.0, step_bonus.low), (np.max, step_bonus.high, 0.0)):
        padded = rewards + each_step + cut_off * (typical + each_step)
        returns = discounted_returns(torch.from_numpy(padded), torch.from_numpy(gamma * ~ended))
        seen.append(once + float(extreme(returns.numpy(), initial=0)))
        rate = extreme(passing + each_step, initial=0)
        possible.append(once + float(extreme(final + each_step, initial=rate * horizon if rate else 0)))
    return Evidence(Range(*seen), Range(*possible))


def choose_support(evidence: Evidence, current: Range | None) -> Range:
    """A support that covers the evidence. It never shrinks, and grows in strides, since each move must be relearned."""
    seen, possible = evidence
    if current is not None and current.covers(seen):
        return current
    known = seen if current is None else seen.joined(current)
    seen_width = known.high - known.low
    low, high = (
        limit if abs(limit) <= WORTH_THE_RESOLUTION * seen_width else edge + sign * MARGIN * seen_width
        for limit, edge, sign in zip(possible, seen, (-1, 1), strict=True)
    )
    return Range(low, high) if current is None else Range(low, high).joined(current)


class SupportFitter:
    """Keeps the atoms of the online and the target head on the returns, or warns when a given range misses them."""

    def __init__(self, online: Any, target: Any, v_min: float | None, v_max: float | None) -> None:
        self.heads = [head for head in (online, target) if isinstance(head, CategoricalHead)]
        self.given = None if v_min is None or v_max is None else Range(v_min, v_max)
        self._warned = False
        self.start_over()
        if self.given is not None:
            self._move_to(self.given)

    def start_over(self) -> None:
        """Have the next review read the whole buffer."""
        self._last_seen: tuple[int, int] | None = None
        self._new_rows = 0

    def rows_to_review(self, buffer: Any, timestep: int) -> int:
        """Take note of what has been added, and return how many of the newest rows to review now, if any."""
        last_seen, self._last_seen = self._last_seen, (buffer.pos, timestep)
        if last_seen is None:
            return buffer.size()
        # The position misses a whole lap of the buffer, and the step count misses what a script adds itself.
        self._new_rows += max(
            (buffer.pos - last_seen[0]) % buffer.buffer_size, (timestep - last_seen[1]) // buffer.n_envs
        )
        if self._new_rows * buffer.n_envs < REVIEW_INTERVAL:
            return 0
        rows, self._new_rows = self._new_rows + REVIEW_INTERVAL, 0
        return rows

    def review(self, buffer: Any, rows: int, gamma: float, normalizer: Any, step_bonus: Range) -> Range:
        evidence = examine(buffer, rows, gamma, normalizer, step_bonus)
        if isinstance(buffer, HerReplayBuffer):
            # Relabelling brings rewards that were never stored.
            relabelled = buffer.sample(256, normalizer).rewards / max(1 - gamma, 1e-3)
            bounds = evidence.possible.joined(Range(relabelled.min().item(), relabelled.max().item()))
            evidence = Evidence(bounds if gamma < 1 else evidence.seen, bounds)
        current = Range(*self.heads[0].support[[0, -1]].tolist())
        if self.given is None:
            chosen = choose_support(evidence, None if current == PLACEHOLDER_SUPPORT else current)
            support = chosen if chosen.low < chosen.high else current
        else:
            support = self.given
            if not self._warned and not support.joined(Range(0, 0)).covers(evidence.seen):
                self._warned = True
                warnings.warn(
                    f"Returns from {evidence.seen.low:.3g} to {evidence.seen.high:.3g} are being clipped to "
                    f"v_min={support.low:g}, v_max={support.high:g}. Leave both out to have the support fitted.",
                    stacklevel=2,
                )
        if support != current:
            self._move_to(support)
        return support

    def _move_to(self, support: Range) -> None:
        """Stretching the atoms keeps the order of the actions, so the policy is not disturbed."""
        for head in self.heads:
            head.support.copy_(torch.linspace(*support, len(head.support)))
