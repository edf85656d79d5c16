"""Turns a loss into an optimiser step, eagerly or compiled, from the same Python function."""

from sb3_ext.engine.descent import Descent, NonFiniteError, frozen, polyak_update
from sb3_ext.engine.layers import lighten
from sb3_ext.engine.step import CompileError, Step

__all__ = ["CompileError", "Descent", "NonFiniteError", "Step", "frozen", "lighten", "polyak_update"]
