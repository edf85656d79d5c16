"""Runs ordinary networks with less overhead, and sends their large products to the fastest CPU kernel."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import Tensor, nn

from sb3_ext.engine.torch_private import HAS_ONEDNN, HAS_SHORTCUTS, has_hooks, onednn_linear, own_parameters, submodules
from sb3_ext.scoped import replaced

Result = TypeVar("Result")

# oneDNN takes longer to start than torch's default kernel, and wins from about this many multiplications.
LARGE_PRODUCT = 2_000_000
ACTIVATIONS = {nn.ReLU: torch.relu, nn.Tanh: torch.tanh}


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(inputs, weight)
        return onednn_linear(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = context.saved_tensors
        for_inputs, for_weight, for_bias = context.needs_input_grad
        product = F.linear if torch.is_grad_enabled() else onednn_linear  # Second derivatives need autograd's own.
        rows = gradient.flatten(0, -2)
        return (
            product(gradient, weight.t()) if for_inputs else None,
            product(rows.t(), inputs.flatten(0, -2).t()) if for_weight else None,
            rows.sum(0) if for_bias else None,
        )


def _suits_onednn(inputs: Tensor, weight: Tensor) -> bool:
    plain = inputs.is_cpu and inputs.dtype is torch.float32 and not torch.is_autocast_enabled("cpu")
    return HAS_ONEDNN and plain and min(*weight.shape, inputs.numel() // weight.shape[1]) >= 16


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """``F.linear``, by whichever kernel is faster at this size."""
    if inputs.numel() * weight.shape[0] >= LARGE_PRODUCT and _suits_onednn(inputs, weight):
        return _OneDnnLinear.apply(inputs, weight, bias)
    return F.linear(inputs, weight, bias)


def _scaled(owner: nn.Module, name: str, values: Tensor) -> Tensor:
    """What the hook of ``owner``'s scale would do, if it has one."""
    scale = submodules(owner).get(name)
    return values if scale is None else scale.forward(values)


def _run_layers(layers: nn.Sequential, values: Tensor) -> Tensor:
    """Calls plain layers as functions. On small networks, module dispatch costs more than the arithmetic."""
    for layer in submodules(layers).values():
        kind = type(layer)
        if has_hooks(layer) or "forward" in layer.__dict__:
            values = layer(values)
        elif kind is nn.Linear:
            parameters = own_parameters(layer)
            values = _scaled(layer, "output_scale", linear(values, parameters["weight"], parameters["bias"]))
        elif kind in ACTIVATIONS:
            values = ACTIVATIONS[kind](values)
        elif "forward_with" in vars(kind):  # A layer of ours that takes the kernel as an argument.
            values = _scaled(layer, "output_scale", layer.forward_with(linear, values))
        else:
            values = layer(values)
    return values


def _run_convolutions(layers: nn.Sequential, values: Tensor) -> Tensor:
    """On a CPU, convolutions run much faster with the channels innermost in memory."""
    if values.is_cpu and values.dim() == 4:
        values = values.contiguous(memory_format=torch.channels_last)
    return _run_layers(layers, values)


def _runner_for(layers: nn.Sequential) -> Callable[[Tensor], Tensor]:
    kinds = [type(layer) for layer in layers]
    convolves = kinds[-1:] == [nn.Flatten] and set(kinds[:-1]) - ACTIVATIONS.keys() == {nn.Conv2d}
    return partial(_run_convolutions if convolves else _run_layers, layers)


def is_runner(forward: object) -> bool:
    """Whether a module's own ``forward`` is one that ``FastLayers`` has lent it."""
    return getattr(forward, "func", None) in (_run_layers, _run_convolutions)


class FastLayers:
    """Runs each ``nn.Sequential`` of a network itself during one call, and then leaves it as it was."""

    def __init__(self, network: nn.Module) -> None:
        plain = [module for module in network.modules() if type(module) is nn.Sequential and HAS_SHORTCUTS]
        self._runners = [(module, _runner_for(module)) for module in plain]

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        for module, runner in self._runners:
            module.__dict__.setdefault("forward", runner)
        try:
            return function(*arguments)
        finally:
            for module, runner in self._runners:
                if module.__dict__.get("forward") is runner:
                    module.__dict__.pop("forward", None)

    def infer(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """``run`` without gradients."""
        with torch.set_grad_enabled(False):
            return self.run(function, *arguments)


def through_hooks(module: nn.Module, function: Callable[..., Result], *arguments: Any) -> Result:
    """``function(*arguments)``, standing in for the forward pass of ``module``, whose hooks therefore see it."""
    if not has_hooks(module):
        return function(*arguments)
    with replaced(module, forward=function):
        return module(*arguments)


def is_own_features(model: BaseModel, extractor: nn.Module) -> bool:
    """Whether observations are flat vectors, which SB3's preprocessing and ``extractor`` only scale."""
    space = model.observation_space
    flat = type(space) is spaces.Box and len(space.shape) == 1
    return flat and type(extractor) is FlattenExtractor and not has_hooks(extractor)


def extract_features(model: BaseModel, observations: PyTorchObs, extractor: nn.Module) -> Tensor:
    """SB3's ``extract_features``, skipped where it would do nothing."""
    if isinstance(observations, Tensor) and is_own_features(model, extractor):
        return _scaled(extractor, "observation_scale", observations.float())
    return BaseModel.extract_features(model, observations, extractor)  # type: ignore[arg-type]
