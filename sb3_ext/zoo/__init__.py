"""Registration with RL Zoo. Importing this does not import the Zoo; ``register`` does."""

from sb3_ext.zoo.registry import register

__all__ = ["register"]
