"""Runs a small plain network on NumPy views of its weights. Acting on one observation is nearly all call overhead."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from stable_baselines3.common.policies import BaseModel
from torch import nn

from sb3_ext.engine.layers import is_own_features, is_runner
from sb3_ext.engine.torch_private import has_hooks, hooks_ever_added, own_parameters, submodules

# None where torch must do it.
Step = Callable[[np.ndarray], np.ndarray | None]

# Multiplications per layer up to which NumPy's BLAS stays on one thread and beats torch.
SMALL_PRODUCT = 2**17
ACTIVATIONS: dict[type, Step] = {nn.ReLU: partial(np.maximum, np.zeros((), np.float32)), nn.Tanh: np.tanh}


class ArrayLayers:
    """Keeps what it has found out about each layer until a hook is added anywhere."""

    def __init__(self) -> None:
        self._steps: dict[nn.Module, Step] = {}
        self._hooks_added = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayLayers, ()  # A copy of a view would no longer follow anything.

    def __call__(self, model: BaseModel, extractor: Any, observations: Any, *layers: Any) -> np.ndarray | None:
        """What ``layers`` make of the features that ``model`` gets from ``extractor``, or None if torch must do it."""
        if type(observations) is not np.ndarray or has_hooks(model) or not is_own_features(model, extractor):
            return None
        if self._hooks_added != hooks_ever_added():
            self._hooks_added = hooks_ever_added()
            self._steps = {}
        return self._run(layers, observations.astype(np.float32, copy=False))

    def _run(self, layers: Iterable[Any], values: Any) -> np.ndarray | None:
        for layer in layers:
            if "forward" in layer.__dict__ and not is_runner(layer.forward):
                return None
            step = self._steps.get(layer) or self._add_step(layer)
            if step is None or (values := step(values)) is None:
                return None
        return values

    def _add_step(self, layer: Any) -> Step | None:
        kind = type(layer)
        if has_hooks(layer):
            return None
        if kind is nn.Sequential:
            self._steps[layer] = lambda values: self._run(submodules(layer).values(), values)
        elif kind is nn.Linear:
            self._steps[layer] = _Linear(layer).apply
        elif kind in ACTIVATIONS:
            self._steps[layer] = ACTIVATIONS[kind]
        return self._steps.get(layer)


class _Linear:
    """The views share memory with the weights, so they follow every update, and are renewed if the memory moves."""

    def __init__(self, layer: nn.Linear) -> None:
        self._parameters = own_parameters(layer)
        self._addresses = (0, 0)

    def apply(self, values: np.ndarray) -> np.ndarray | None:
        weight, bias = self._parameters.get("weight"), self._parameters.get("bias")
        if weight is None or bias is None:  # A parametrisation takes the parameter away.
            return None
        if self._addresses != (weight.data_ptr(), bias.data_ptr()):
            if not weight.is_cpu:
                return None
            self._addresses = weight.data_ptr(), bias.data_ptr()
            self._weight = weight.detach().numpy().T
            self._bias = bias.detach().numpy()[None]
        if len(values) * self._weight.size > SMALL_PRODUCT:
            return None
        values = values.dot(self._weight)
        values += self._bias
        return values
