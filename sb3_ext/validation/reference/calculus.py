"""Finite differences and gradient steps on named weights."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Weights = dict[str, Array]

STEP = 1e-6


def relative_error(found: ArrayLike, expected: ArrayLike) -> float:
    """‖found − expected‖ / ‖expected‖. Where zero is expected, anything else is wrong by 1."""
    found, expected = np.asarray(found, dtype=float), np.asarray(expected, dtype=float)
    if found.shape != expected.shape:
        raise ValueError(f"expected shape {expected.shape}, found {found.shape}")
    gap = float(np.linalg.norm(found - expected))
    return gap / (float(np.linalg.norm(expected)) or gap) if gap != 0 else 0.0


def derivative(function: Callable[[Array], Any], point: ArrayLike) -> Array:
    """Central differences, shaped ``[*point, *output]``."""
    point = np.asarray(point, dtype=float)
    nudges = STEP * np.eye(point.size).reshape(point.size, *point.shape)
    slopes = np.array([function(point + nudge) - function(point - nudge) for nudge in nudges]) / (2 * STEP)
    return slopes.reshape(point.shape + slopes.shape[1:])


def gradient(function: Callable[[Weights], Any], weights: Weights, *prefixes: str) -> Weights:
    """The derivative for each weight whose name starts with one of the prefixes."""

    def partial(name: str) -> Array:
        return derivative(lambda value: function(weights | {name: value}), weights[name])

    return {name: partial(name) for name in weights if name.startswith(prefixes)}


def square_grid(nodes: Array, masses: Array) -> tuple[Array, Array]:
    """A quadrature rule for means in two dimensions: points ``[points, 1, 2]``, and masses that sum to 1."""
    points = np.stack(np.meshgrid(nodes, nodes), axis=-1).reshape(-1, 1, 2)
    return points, np.outer(masses, masses).ravel() / masses.sum() ** 2


def descend(weights: Weights, slopes: Weights, rate: float) -> Weights:
    return weights | {name: weights[name] - rate * slope for name, slope in slopes.items()}


def shorten(slopes: Weights, limit: float) -> Weights:
    """Scale all slopes together so that their norm is at most ``limit``."""
    scale = min(1.0, limit / float(np.linalg.norm(flatten(slopes))))
    return {name: scale * slope for name, slope in slopes.items()}


def polyak(weights: Weights, network: str, tau: float) -> Weights:
    """θ̄ ← (1 − τ)θ̄ + τθ, for the network called ``{network}_target``."""
    online = [name for name in weights if name.startswith(f"{network}.")]
    targets = {name: name.replace(network, f"{network}_target", 1) for name in online}
    return weights | {target: (1 - tau) * weights[target] + tau * weights[name] for name, target in targets.items()}


def flatten(weights: Weights) -> Array:
    return np.concatenate([value.ravel() for value in weights.values()])


def unflatten(vector: Array, like: Weights) -> Weights:
    pieces = np.split(vector, np.cumsum([value.size for value in like.values()])[:-1])
    return {name: piece.reshape(value.shape) for (name, value), piece in zip(like.items(), pieces, strict=True)}


def changes(before: Weights, after: Weights) -> dict[str, Array]:
    """The change of each layer. Judging layers one by one keeps a large gradient from hiding a wrong small one."""
    layers: dict[str, Weights] = {}
    for name in before:
        layers.setdefault(name.rpartition(".")[0] or name, {})[name] = after[name] - before[name]
    return {layer: flatten(moved) for layer, moved in layers.items()}
