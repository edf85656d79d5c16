"""Moves what C51 has learned onto a wider support.

Left as they were, the logits would stand for other returns, and relearning every value can ruin a good policy.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from sb3_ext.base.batches import Batch
from sb3_ext.dqn.networks import ModularQNetwork
from sb3_ext.engine.layers import extract_features
from sb3_ext.engine.torch_private import without_dynamo
from sb3_ext.functional import categorical_cross_entropy, project_onto_support

# An atom beyond the old support starts a hundredth as likely as the old end.
UNLIKELY = -4.6
FITTING_STEPS = 60


@torch.no_grad()
def widen(network: ModularQNetwork, support: Tensor, batch: Batch, optimizer: torch.optim.Optimizer) -> None:
    """Give the network these atoms, and a last layer with which it predicts the returns that it did before."""
    atoms = network.head.get_buffer("support")
    features = extract_features(network, batch.observations, network.features_extractor)
    hidden = network.q_net[:-1](features)
    layer = network.q_net[-1]
    weight, bias = layer.get_parameter("weight"), layer.get_parameter("bias")

    def logits(weight: Tensor, bias: Tensor) -> Tensor:
        streams = F.linear(hidden, weight, bias).view(len(hidden), network.n_streams, -1)
        return network.combined(streams, batch.masks).flatten(0, 1)

    predicted = logits(weight, bias).softmax(1)
    wanted = project_onto_support(atoms.expand_as(predicted), predicted, support)
    _average_neighbours(network, atoms, support, optimizer)
    atoms.copy_(support)

    # Averaging serves every state, but flattens sharp peaks, which a fit on the batch brings back.
    fitted = [weight.clone().requires_grad_(), bias.clone().requires_grad_()]

    def loss() -> Tensor:
        fitting.zero_grad()
        mismatch = categorical_cross_entropy(wanted, logits(*fitted)).mean()
        mismatch.backward()
        return mismatch

    with without_dynamo():
        fitting = torch.optim.LBFGS(fitted, max_iter=FITTING_STEPS, history_size=10, line_search_fn="strong_wolfe")
        fitting.step(loss)
    weight.copy_(fitted[0])
    bias.copy_(fitted[1])


def _average_neighbours(network: ModularQNetwork, old: Tensor, new: Tensor, optimizer: torch.optim.Optimizer) -> None:
    """Each ``new`` atom takes the mean weights, and the optimiser's moments, of the ``old`` ones near it."""
    spacing = new[1] - new[0]
    inside = new.clamp(old[0], old[-1])
    nearness = (1 - (inside.unsqueeze(1) - old).abs() / spacing).clamp(min=0)
    shares = nearness / nearness.sum(1, keepdim=True)
    layer = network.q_net[-1]
    for parameter in layer.parameters():
        moments = optimizer.state.get(parameter, {}).values()
        for tensor in (parameter, *moments):
            if isinstance(tensor, Tensor) and tensor.shape == parameter.shape:
                by_stream = tensor.reshape(network.n_streams, len(old), -1)
                tensor.copy_((shares @ by_stream).view_as(tensor))
    is_beyond = (new - inside).abs() > spacing / 2
    layer.get_parameter("bias").add_(UNLIKELY * is_beyond.repeat(network.n_streams))
