"""Finds a range for C51's atoms from the rewards in the replay buffer."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sb3_ext.base.batches import Batch
from sb3_ext.base.reviews import Rewards
from sb3_ext.dqn.heads import PLACEHOLDER_SUPPORT, Bootstrap, CategoricalHead
from sb3_ext.dqn.networks import ModularQNetwork
from sb3_ext.dqn.widening import can_be_widened, widen
from sb3_ext.functional import discounted_returns, greedy_policy

# Room beyond the returns seen, as a share of their range.
MARGIN = 0.25
# A range that no return can leave is taken whole if it is at most this many times the range seen.
WORTH_THE_RESOLUTION = 4
# An end moves out once this share of some transition's target falls beyond it.
TOO_MUCH_CLIPPED = 0.25
# The support is chosen anew once it is this many times wider than what the remembered rewards call for.
OUTDATED = 8
# A support is at least this share of its distance from zero, so that float32 can tell its atoms apart.
NARROWEST = 1e-4


class Range(NamedTuple):
    low: float
    high: float

    @property
    def width(self) -> float:
        return self.high - self.low

    def joined(self, other: "Range") -> "Range":
        return Range(min(self.low, other.low), max(self.high, other.high))

    def padded(self, share: float) -> "Range":
        return Range(self.low - share * self.width, self.high + share * self.width)

    def covers(self, other: "Range") -> bool:
        low, high = self.padded(1e-3)
        return low <= other.low and other.high <= high


class Evidence(NamedTuple):
    seen: Range  # Of the discounted returns in the data.
    possible: Range  # Of any return that these rewards could add up to.


def examine(rewards: Rewards, gamma: float, step_bonus: Range) -> Evidence:
    """:param step_bonus: a backup's penalty for one bad action (``low``), and the most that it adds to each reward"""
    values, terminated, ended = rewards.values, rewards.terminated, rewards.ended.copy()
    ended[-1] = True
    horizon = 1 / (1 - gamma) if gamma < 1 else math.inf

    # Where an episode was cut off, it is taken to go on at the mean reward.
    passing, final = values[~terminated], values[terminated]
    cut_off = (ended & ~terminated) * (gamma * horizon if gamma < 1 else 0.0)
    typical = passing.mean() if passing.size else 0.0
    seen, possible = [], []
    for extreme, each_step, once in ((np.min, 0.0, step_bonus.low), (np.max, step_bonus.high, 0.0)):
        padded = values + each_step + cut_off * (typical + each_step)
        returns = discounted_returns(torch.from_numpy(padded), torch.from_numpy(gamma * ~ended))
        seen.append(once + float(extreme(returns.numpy())))
        rates = [extreme(passing) + each_step] if passing.size else []
        possible.append(once + float(extreme([*(rate and rate * horizon for rate in rates), *final + each_step])))
    evidence = Evidence(Range(*seen), Range(*possible))
    # Zero is what follows a termination, which may be yet to come. Only rewards that vary little around a large
    # constant cannot spare the atoms for it.
    distance = max(evidence.seen.low, -evidence.seen.high)
    if 1e-6 * distance < evidence.possible.width < distance:
        return evidence
    return Evidence(*(bounds.joined(Range(0, 0)) for bounds in evidence))


def with_relabelled(evidence: Evidence, rewards: Tensor, gamma: float) -> Evidence:
    """Hindsight replay brings ``rewards`` that were never stored."""
    horizon = 1 / max(1 - gamma, 1e-3)
    bounds = evidence.possible.joined(Range(horizon * rewards.min().item(), horizon * rewards.max().item()))
    return Evidence(bounds if gamma < 1 else evidence.seen, bounds)


def choose_support(evidence: Evidence, current: Range | None) -> Range:
    """A support that covers the evidence. It grows in strides, since each move blurs what was learned."""
    seen, possible = evidence
    if current is not None and current.covers(seen):
        return current
    known = seen if current is None else seen.joined(current)
    low, high = (
        limit if abs(limit - other_edge) <= WORTH_THE_RESOLUTION * known.width else edge + sign * MARGIN * known.width
        for limit, edge, other_edge, sign in zip(possible, seen, reversed(seen), (-1, 1), strict=True)
    )
    chosen = Range(low, max(high, low + NARROWEST * abs(low)))
    return chosen if current is None else chosen.joined(current)


def clipped_masses(target: ModularQNetwork, batch: Batch) -> Tensor:
    """How much of each transition's greedy target falls below and above the support, ``[2, batch]``."""
    head: Any = target.head
    outputs = target.outputs(batch.next_observations, masks=batch.next_masks)
    policy = greedy_policy(target.expectation(outputs, batch.next_masks))
    repeat = target.choices.repeat
    returns, masses = head.unprojected(outputs, Bootstrap(repeat(batch.rewards), repeat(batch.discounts), policy))
    low, high = _ends(target).padded(1e-3)
    return torch.stack([(masses * (returns < low)).sum(1), (masses * (returns > high)).sum(1)])


class SupportFitter:
    """Keeps the atoms of both networks on the returns, or warns when a given range misses them."""

    def __init__(
        self, online: ModularQNetwork, target: ModularQNetwork, v_min: float | None, v_max: float | None
    ) -> None:
        self.online, self.target = online, target
        self.given = None if v_min is None or v_max is None else Range(v_min, v_max)
        self._warned = False
        if self.given is not None and isinstance(target.head, CategoricalHead):
            self._stretch_to(self.given)

    @property
    def support(self) -> Range:
        return _ends(self.target)

    def review(self, evidence: Evidence, batch: Batch, optimizer: torch.optim.Optimizer, may_shrink: bool) -> float:
        """Returns the share of the targets that the support leaves out afterwards.

        :param batch: transitions from all over the replay
        """
        before, clipped = self.support, clipped_masses(self.target, batch)
        if self.given is None:
            self._fit(evidence, clipped, batch, optimizer, may_shrink)
        else:
            self._warn_if_clipping(evidence.seen)
        if self.support != before:
            clipped = clipped_masses(self.target, batch)
        return clipped.sum(0).mean().item()

    def _fit(
        self, evidence: Evidence, clipped: Tensor, batch: Batch, optimizer: torch.optim.Optimizer, may_shrink: bool
    ) -> None:
        current, fresh = self.support, choose_support(evidence, None)
        if fresh.width <= 0:
            return
        if current == PLACEHOLDER_SUPPORT or (may_shrink and current.width > OUTDATED * fresh.width):
            self._stretch_to(fresh)
            return
        chosen = choose_support(evidence, self._with_room_for_targets(evidence.possible, clipped))
        if current.covers(chosen):
            return
        if not (can_be_widened(self.online) and can_be_widened(self.target)):
            self._stretch_to(chosen)
            return
        for network in (self.online, self.target):
            widen(network, self._atoms(chosen), batch, optimizer)

    def _with_room_for_targets(self, possible: Range, clipped: Tensor) -> Range:
        """Bootstrapping reaches values that no stored episode shows."""
        below, above = (clipped.amax(1) > TOO_MUCH_CLIPPED).tolist()
        current = self.support
        wider = current.padded(0.5)
        low = max(wider.low, possible.low) if below else current.low
        high = min(wider.high, possible.high) if above else current.high
        return current.joined(Range(low, high))

    def _warn_if_clipping(self, seen: Range) -> None:
        support = self.support
        if not self._warned and not support.joined(Range(0, 0)).covers(seen):
            self._warned = True
            warnings.warn(
                f"Returns from {seen.low:.3g} to {seen.high:.3g} are being clipped to "
                f"v_min={support.low:g}, v_max={support.high:g}. Leave both out to have the support fitted.",
                stacklevel=2,
            )

    def _atoms(self, support: Range) -> Tensor:
        atoms = self.target.head.get_buffer("support")
        return torch.linspace(*support, len(atoms)).to(atoms)

    def _stretch_to(self, support: Range) -> None:
        """This changes every value, but keeps the order of the actions."""
        for network in (self.online, self.target):
            network.head.get_buffer("support").copy_(self._atoms(support))


def _ends(network: ModularQNetwork) -> Range:
    return Range(*network.head.get_buffer("support")[[0, -1]].tolist())
