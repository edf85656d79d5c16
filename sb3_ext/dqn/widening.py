"""Moves what C51 has learned onto a wider support.

Left as they were, the logits would stand for other returns, and relearning every value can ruin a good policy.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sb3_ext.base.batches import Batch
from sb3_ext.dqn.networks import ModularQNetwork
from sb3_ext.engine.layers import extract_features
from sb3_ext.engine.torch_private import without_dynamo
from sb3_ext.functional import categorical_cross_entropy, project_onto_support
from sb3_ext.networks.noisy import NoisyLinear

# An atom beyond the old support starts a hundredth as likely as the old end.
UNLIKELY = math.log(0.01)
# A fit magnifies rounding and suits only its batch, so values that moved no further than this go without one.
TOLERATED_ATOMS = 1
FITTING_STEPS = 60


def can_be_widened(network: ModularQNetwork) -> bool:
    """Not if its last layer is pruned, parametrised or of another kind."""
    layer = network.q_net[-1]
    return type(layer) in (nn.Linear, NoisyLinear) and {"weight", "bias"} <= dict(layer.named_parameters()).keys()


@torch.no_grad()
def widen(network: ModularQNetwork, support: Tensor, batch: Batch, optimizer: torch.optim.Optimizer) -> None:
    """Give the network these atoms, and a last layer with which it predicts the returns that it did before."""
    atoms = network.head.get_buffer("support")
    features = extract_features(network, batch.observations, network.features_extractor)
    hidden = network.q_net[:-1](features)
    layer: Any = network.q_net[-1]

    def logits(weight: Tensor, bias: Tensor) -> Tensor:
        streams = F.linear(hidden, weight, bias).view(len(hidden), network.n_streams, -1)
        return network.combined(streams, batch.masks).flatten(0, 1)

    predicted = logits(layer.weight, layer.bias).softmax(1)
    wanted = project_onto_support(atoms.expand_as(predicted), predicted, support)
    average_neighbours(layer, atoms, support, optimizer)
    atoms.copy_(support)
    # Averaging serves every state, but flattens sharp peaks, which a fit on the batch brings back.
    drift = (logits(layer.weight, layer.bias).softmax(1) - wanted) @ torch.arange(len(atoms)).to(wanted)
    if drift.abs().max() > TOLERATED_ATOMS:
        _fit([layer.weight, layer.bias], logits, wanted)


@torch.no_grad()
def average_neighbours(layer: nn.Module, old: Tensor, new: Tensor, optimizer: torch.optim.Optimizer) -> None:
    """Each ``new`` atom takes the mean weights, and the optimiser's moments, of the ``old`` ones near it."""
    spacing = (new[-1] - new[0]) / (len(new) - 1)
    inside = new.clamp(old[0], old[-1])
    nearness = (1 - (inside.unsqueeze(1) - old).abs() / spacing).clamp(min=0)
    shares = nearness / nearness.sum(1, keepdim=True)  # [new, old]
    bias = layer.get_parameter("bias")
    n_streams = len(bias) // len(old)
    for parameter in layer.parameters():
        moments = optimizer.state.get(parameter, {}).values()
        for tensor in (parameter, *moments):
            if isinstance(tensor, Tensor) and tensor.shape == parameter.shape:
                by_stream = tensor.reshape(n_streams, len(old), -1)
                tensor.copy_((shares @ by_stream).view_as(tensor))
    is_beyond = (new - inside).abs() > spacing / 2
    bias.add_(UNLIKELY * is_beyond.repeat(n_streams))


def _fit(parameters: list[Tensor], logits: Callable[..., Tensor], wanted: Tensor) -> None:
    """It works on copies, so that the network's gradients stay as they are."""
    copies = [parameter.clone().requires_grad_() for parameter in parameters]

    def loss() -> Tensor:
        mismatch = categorical_cross_entropy(wanted, logits(*copies)).mean()
        for copy, gradient in zip(copies, torch.autograd.grad(mismatch, copies), strict=True):
            copy.grad = gradient
        return mismatch

    with without_dynamo():
        torch.optim.LBFGS(copies, max_iter=FITTING_STEPS, history_size=10, line_search_fn="strong_wolfe").step(loss)
    for parameter, copy in zip(parameters, copies, strict=True):
        parameter.copy_(copy)
