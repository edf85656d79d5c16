"""Forward passes of networks with one tanh hidden layer, from weights named as in the model's ``state_dict``."""

import numpy as np

from sb3_ext.validation.reference.calculus import Array, Weights


def linear(weights: Weights, name: str, inputs: Array) -> Array:
    return inputs @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def hidden(weights: Weights, name: str, inputs: Array) -> Array:
    return np.tanh(linear(weights, f"{name}.0", inputs))


def mlp(weights: Weights, name: str, inputs: Array) -> Array:
    return linear(weights, f"{name}.2", hidden(weights, name, inputs))


def state_values(weights: Weights, observations: Array) -> Array:
    """V(s) of SB3's actor-critic policy, ``[batch]``."""
    return linear(weights, "value_net", hidden(weights, "mlp_extractor.value_net", observations))[:, 0]


def policy_outputs(weights: Weights, observations: Array) -> Array:
    """Logits or means of SB3's actor-critic policy, ``[batch, outputs]``."""
    return linear(weights, "action_net", hidden(weights, "mlp_extractor.policy_net", observations))


def critics(weights: Weights, name: str, observations: Array, actions: Array) -> Array:
    """Qᵢ(s, a) of SB3's continuous critic, ``[critics, ..., batch]``."""
    inputs = np.concatenate([np.broadcast_to(observations, (*actions.shape[:-1], observations.shape[-1])), actions], -1)
    members = [f"{name}.qf{index}" for index in (0, 1) if f"{name}.qf{index}.0.bias" in weights]
    return np.stack([mlp(weights, member, inputs)[..., 0] for member in members])
