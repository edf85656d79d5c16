"""A policy with scales, in the kind of file that SB3's ``policy.save`` writes."""

from functools import partial
from typing import Any

import torch
from gymnasium import spaces
from torch import nn

from sb3_ext.engine.provenance import is_custom
from sb3_ext.networks.scales import scale_inputs


def scale_extractor(extractor: Any, space: spaces.Space) -> Any:
    # A user's own code may take whole numbers for indices or flags.
    return scale_inputs(extractor, space, keeps_whole_numbers=is_custom(type(extractor)))


def scaled_extractor(kind: Any, space: spaces.Space, **arguments: Any) -> nn.Module:
    """Files of ``policy.save`` name this function."""
    return scale_extractor(kind(space, **arguments), space)


def save_policy(policy: Any, path: str) -> None:
    """SB3's ``policy.save``, in a form that the policy's own class loads: output scales become part of the weights."""
    data, state = policy._get_constructor_parameters(), policy.state_dict()
    if "features_extractor_class" in data and any("observation_scale." in name for name in state):
        data["features_extractor_class"] = partial(scaled_extractor, data["features_extractor_class"])
    for name, layer in policy.named_modules(remove_duplicate=False):
        if (scale := getattr(layer, "output_scale", None)) is not None:
            for key, weight in layer.named_parameters():
                state[f"{name}.{key}"] = (weight.detach().t() * scale.unit).t()
            state[f"{name}.bias"] += scale.offset
    plain = {name: value for name, value in state.items() if not ("output_scale." in name or "value_scale." in name)}
    torch.save({"state_dict": plain, "data": data}, path)
