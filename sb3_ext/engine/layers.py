"""Runs ordinary networks with less overhead, and sends their large products to the fastest CPU kernel."""

from collections import OrderedDict
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sb3_ext.engine.torch_private import HAS_ONEDNN, has_hooks, onednn_linear, own_parameters, submodules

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
    plain = (
        inputs.is_cpu and inputs.dtype is torch.float32 and inputs.dim() > 1 and not torch.is_autocast_enabled("cpu")
    )
    exporting = torch.jit.is_tracing() or torch.compiler.is_compiling()
    return HAS_ONEDNN and plain and not exporting and min(*weight.shape, inputs.numel() // weight.shape[1]) >= 16


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """``F.linear``, by whichever kernel is faster at this size."""
    if inputs.numel() * weight.shape[0] >= LARGE_PRODUCT and _suits_onednn(inputs, weight):
        return _OneDnnLinear.apply(inputs, weight, bias)
    return F.linear(inputs, weight, bias)


class LightSequential(nn.Sequential):
    """Calls plain layers as functions. On small networks, module dispatch costs more than the arithmetic."""

    def forward(self, values: Tensor) -> Tensor:
        for layer in submodules(self).values():
            kind = type(layer)
            if has_hooks(layer):
                values = layer(values)
            elif kind is nn.Linear:
                parameters = own_parameters(layer)
                values = linear(values, parameters["weight"], parameters["bias"])
            else:
                values = ACTIVATIONS.get(kind, layer)(values)
        return values

    def __prepare_scriptable__(self) -> nn.Sequential:
        return nn.Sequential(OrderedDict(submodules(self)))


class ConvolutionSequential(LightSequential):
    """Convolutions that end in ``Flatten``. On a CPU they run much faster with the channels innermost in memory."""

    def forward(self, values: Tensor) -> Tensor:
        if values.is_cpu and values.dim() == 4:
            values = values.contiguous(memory_format=torch.channels_last)
        return super().forward(values)


def lighten(network: nn.Module) -> None:
    """Give each ``nn.Sequential`` in ``network`` a faster ``forward``. Its weights and their names stay."""
    for module in network.modules():
        if type(module) is nn.Sequential:
            kinds = [type(layer) for layer in module]
            convolves = kinds[-1:] == [nn.Flatten] and set(kinds[:-1]) - ACTIVATIONS.keys() == {nn.Conv2d}
            module.__class__ = ConvolutionSequential if convolves else LightSequential
