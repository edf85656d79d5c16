"""Figures that say why a run does not learn. docs/defaults.md explains them."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces
from torch import Tensor, nn

# A unit is dormant if its output varies by at most this share of its layer's mean variation.
DORMANT = 0.025


@contextmanager
def watching_units(network: nn.Module, figures: dict[str, float]) -> Iterator[None]:
    """Add to ``figures`` the share of hidden units that hardly respond to the batches that the block passes through."""
    spreads: dict[nn.Module, Tensor] = {}

    def note(activation: nn.Module, _: Any, outputs: Any) -> None:
        if isinstance(outputs, Tensor) and outputs.dim() > 1 and len(outputs) > 1:
            by_unit = outputs.movedim(1, -1) if outputs.dim() == 4 else outputs
            spreads.setdefault(activation, by_unit.flatten(0, -2).std(0))

    with ExitStack() as hooks:
        for module in network.modules():
            if type(module).__module__ == nn.ReLU.__module__:
                hooks.enter_context(module.register_forward_hook(note))
        yield
    if spreads:
        dormant = sum((spread <= DORMANT * spread.mean()).sum().item() for spread in spreads.values())
        figures["dormant_share"] = dormant / sum(map(len, spreads.values()))


def action_spread(actions: np.ndarray, space: spaces.Space) -> float:
    """0 if the actions ``[steps, dimensions]`` are all the same, and 1 if they are as varied as uniform ones.

    Box actions are given in [-1, 1].
    """
    if isinstance(space, spaces.Box):
        return float(actions.std(0).mean() * math.sqrt(3))
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else getattr(space, "nvec", 2))
    shares = [np.unique(column, return_counts=True)[1] / len(column) for column in actions.T]
    entropy = sum(-np.dot(share, np.log(share)) for share in shares)
    return float(entropy / max(np.log(sizes).mean() * len(shares), 1e-9))
