"""Runs a small plain network on NumPy views of its weights. Acting on one observation is nearly all call overhead."""

from typing import Any

import numpy as np
from torch import nn

from sb3_ext.engine.torch_private import has_hooks, own_parameters, submodules

# Multiplications per layer up to which NumPy's BLAS stays on one thread and beats torch.
SMALL_PRODUCT = 2**17
ZERO = np.zeros((), np.float32)


class ArrayLayers:
    """The views share memory with the weights, so they follow every update, and are renewed if the memory moves."""

    def __init__(self) -> None:
        self._views: dict[int, tuple[tuple[int, int], np.ndarray, np.ndarray]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayLayers, ()  # A copy of a view would no longer follow anything.

    def __call__(self, network: nn.Sequential, values: np.ndarray) -> np.ndarray | None:
        """``network(values)`` for float32 rows, or None where torch must do it."""
        if type(network) is not nn.Sequential or has_hooks(network):
            return None
        for position, layer in enumerate(submodules(network).values()):
            kind = type(layer)
            if has_hooks(layer):
                return None
            if kind is nn.Linear:
                parameters = own_parameters(layer)
                weight, bias = parameters["weight"], parameters["bias"]
                if bias is None or not weight.is_cpu:
                    return None
                view, addresses = self._views.get(position), (weight.data_ptr(), bias.data_ptr())
                if view is None or view[0] != addresses:
                    view = self._views[position] = addresses, weight.detach().numpy().T, bias.detach().numpy()[None]
                if len(values) * view[1].size > SMALL_PRODUCT:
                    return None
                values = values.dot(view[1])
                values += view[2]
            elif kind is nn.ReLU:
                values = np.maximum(values, ZERO)
            elif kind is nn.Tanh:
                values = np.tanh(values)
            else:
                return None
        return values
