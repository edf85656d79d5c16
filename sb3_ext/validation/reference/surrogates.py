"""The objectives and steps of the trust-region family."""

from collections.abc import Callable

import numpy as np

from sb3_ext.validation.reference.calculus import Array


def clipped_surrogate(ratios: Array, advantages: Array, epsilon: float) -> Array:
    """min(ρA, clip(ρ, 1 − ε, 1 + ε)A)"""
    return np.minimum(ratios * advantages, np.clip(ratios, 1 - epsilon, 1 + epsilon) * advantages)


def adapted_penalty(beta: float, kl: float, target: float) -> float:
    """Halve β if KL < δ/1.5, double it if KL > 1.5δ."""
    return beta / 2 if kl < target / 1.5 else beta * 2 if kl > 1.5 * target else beta


def natural_step(fisher: Array, direction: Array, radius: float) -> Array:
    """x·√(2δ / xᵀFx)"""
    return direction * np.sqrt(2 * radius / (direction @ fisher @ direction))


def truncated_solve(matrix: Array, vector: Array, start: Array, iterations: int) -> Array:
    """Where conjugate gradients stand after a few iterations: at the best point of the Krylov subspace."""
    residual = vector - matrix @ start
    basis, _ = np.linalg.qr(np.column_stack([np.linalg.matrix_power(matrix, k) @ residual for k in range(iterations)]))
    return start + basis @ np.linalg.solve(basis.T @ matrix @ basis, basis.T @ residual)


def backtrack(step: Array, is_acceptable: Callable[[Array], bool], factor: float, attempts: int) -> Array:
    """The longest acceptable step among step, factor·step, …; no step if there is none."""
    return next(filter(is_acceptable, (factor**attempt * step for attempt in range(attempts))), 0 * step)
