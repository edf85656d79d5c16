"""Runs a small plain network on NumPy views of its weights. Acting on one observation is nearly all call overhead."""

import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from stable_baselines3.common.policies import BaseModel
from torch import Tensor, nn

from sb3_ext.engine.layers import is_own_features, is_runner
from sb3_ext.engine.torch_private import has_hooks, hooks_ever_added, own_buffers, own_parameters, submodules
from sb3_ext.networks.scales import ObservationScale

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
        scale = submodules(extractor).get("observation_scale")
        return self._run(layers if scale is None else (scale, *layers), observations.astype(np.float32, copy=False))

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
        elif kind is ObservationScale:
            self._steps[layer] = partial(_standardized, _Views(own_buffers(layer), "shift", "factor", "low", "high"))
        elif kind in ACTIVATIONS:
            self._steps[layer] = ACTIVATIONS[kind]
        return self._steps.get(layer)


class _Views:
    """They share memory with the tensors, so they follow every update, and are renewed if the memory moves."""

    def __init__(self, tensors: dict[str, Any], *names: str) -> None:
        self._tensors = tensors
        self._pick = operator.itemgetter(*names)
        self._addresses: tuple[int, ...] = ()
        self._arrays: list[np.ndarray] | None = None

    def get(self) -> list[np.ndarray] | None:
        """Each with at least two dimensions, or None if one of them is missing or not on the CPU."""
        try:
            addresses = tuple(map(Tensor.data_ptr, self._pick(self._tensors)))
        except (KeyError, TypeError):  # A parametrisation takes the weight away, and a bias may be None.
            return None
        if addresses != self._addresses:
            tensors = [tensor.detach() for tensor in self._pick(self._tensors)]
            self._addresses = addresses
            self._arrays = [np.atleast_2d(tensor.numpy()) for tensor in tensors] if tensors[0].is_cpu else None
        return self._arrays


def _standardized(views: _Views, values: np.ndarray) -> np.ndarray | None:
    if (arrays := views.get()) is None:
        return None
    shift, factor, low, high = arrays
    return np.minimum(np.maximum((values - shift) * factor, low), high)


class _Linear:
    def __init__(self, layer: nn.Linear) -> None:
        self._weights = _Views(own_parameters(layer), "weight", "bias")
        scale = submodules(layer).get("output_scale")
        self._scale = None if scale is None else _Views(own_buffers(scale), "unit", "offset")

    def apply(self, values: np.ndarray) -> np.ndarray | None:
        weights = self._weights.get()
        if weights is None or len(values) * weights[0].size > SMALL_PRODUCT:
            return None
        values = values.dot(weights[0].T)
        values += weights[1]
        if self._scale is not None:
            unit, offset = self._scale.get()  # type: ignore[misc]
            values = values * unit + offset
        return values
