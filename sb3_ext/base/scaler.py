"""Keeps a policy's scales fitted to the task."""

import math
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.policies import BaseModel, BasePolicy
from torch import Tensor, nn

from sb3_ext.arrays import as_tensors
from sb3_ext.base.reviews import Rewards
from sb3_ext.engine.torch_private import own_buffers
from sb3_ext.files.policies import save_policy, scale_extractor
from sb3_ext.functional import return_moments
from sb3_ext.networks.scales import FIXED, ObservationScale, OutputScale, Scale, last_layer, scale_outputs

EXTRACTORS = ("features_extractor", "pi_features_extractor", "vf_features_extractor")
# The unit of values follows the returns' spread once that has grown so many times.
GROWTH = 2
# It starts anew if it is so many times what the remembered rewards could add up to.
OUTDATED = 4
ENOUGH_STEPS = 500


class Scaler:
    """Attaches scales to ``policy``. With ``enabled=False`` it does nothing, and the unit is 1.

    :param value_layers: the networks that give values, or their last layers, target networks included
    """

    def __init__(self, policy: nn.Module, value_layers: Sequence[nn.Module], enabled: bool) -> None:
        self._policy: Any = getattr(policy, "_orig_mod", policy)
        self._value_layers = list(map(last_layer, value_layers)) if enabled else []
        self._values = [scale_outputs(layer, OutputScale()) for layer in self._value_layers]
        self._observations = _scale_extractors(self._policy) if enabled else []
        if enabled and not self._values:  # For the constants that are given in this unit.
            if not hasattr(self._policy, "value_scale"):
                self._policy.value_scale = OutputScale().to(self._policy.device)
            self._values = [self._policy.value_scale]
        for model in self._policy.modules() if enabled else ():
            if isinstance(model, BasePolicy):
                model.save = partial(save_policy, model)  # type: ignore[method-assign]

    def note_initial_weights(self, again: bool = False) -> None:
        """:param again: count the present weights as freshly initialised, although they have been set"""
        if not self._values:
            return
        unmarked = [scale for scale in self._scales().values() if again or not scale.fingerprint]
        fingerprint = self._fingerprint() if unmarked else 0
        for scale in unmarked:
            scale.fingerprint.fill_(fingerprint)

    @property
    def unit(self) -> float:
        """Of values, in the env's reward units."""
        return self._values[0].unit.item() if self._values else 1.0

    def in_unit(self, differences: Tensor) -> Tensor:
        """Differences between values, as a loss should see them. It can be part of a compiled update."""
        return differences / own_buffers(self._values[0])["unit"] if self._values else differences

    @property
    def awaits_rewards(self) -> bool:
        return bool(self._values) and not self._values[0].count

    @property
    def awaits_observations(self) -> bool:
        return bool(self._observations) and not next(iter(_by_key(self._observations[0]).values())).count

    @property
    def scales_observations(self) -> bool:
        return bool(self._observations)

    def respect_given_weights(self) -> None:
        """Weights that were set or trained before the first fit expect the env's own units."""
        scales = self._scales().values()
        unfitted = [scale for scale in scales if not scale.count]
        if unfitted and not math.isclose(unfitted[0].fingerprint, self._fingerprint(), rel_tol=1e-6):
            warnings.warn(
                "The weights were set before training, so auto_scale leaves the units as they are.", stacklevel=2
            )
            for scale in unfitted:
                scale.count.fill_(FIXED)

    def fit_observations(self, observations: Any, steps: int) -> None:
        """:param observations: a sample of those of the latest ``steps``"""
        if not self._observations:
            return
        first, *others = self._observations
        for key, scale in _by_key(first).items():
            if scale.count != FIXED:
                scale.fit(as_tensors(observations if key is None else observations[key], scale.count.device), steps)
        for other in others:
            for source, destination in zip(first.buffers(), other.buffers(), strict=True):
                destination.copy_(source)

    def fit_values(self, rewards: Rewards, gamma: float, starts_at_mean: bool) -> float:
        """Returns the factor by which the values' spread has changed: 1, unless the scale has started anew.

        :param starts_at_mean: start values at the data's mean return, and not as near to zero as is plausible
        """
        if not self._values or self._values[0].count == FIXED or not rewards.values.any():
            return 1.0
        before = self.unit
        offset, unit, largest = _size_of_returns(rewards, gamma, starts_at_mean)
        if self.awaits_rewards or (rewards.has_forgotten and before > OUTDATED * largest):
            for scale in self._values:
                scale.offset.fill_(offset)
                scale.unit.fill_(unit)
                scale.count.fill_(rewards.values.size)
            return unit / before
        # A few steps, as just after a load, say less than those that the unit came from.
        are_enough = rewards.values.size >= min(self._values[0].count.item(), ENOUGH_STEPS)
        if are_enough and rewards.tell_steps_apart() and unit > GROWTH * before:
            self._change_unit_keeping_outputs(unit)
        return 1.0

    def _change_unit_keeping_outputs(self, unit: float) -> None:
        """As in PopArt (van Hasselt et al. 2016)."""
        shrinkage = self.unit / unit
        for layer in self._value_layers:
            for parameter in layer.parameters():
                parameter.detach().mul_(shrinkage)
        for scale in self._values:
            scale.unit.fill_(unit)

    def completed(self, state: dict[str, Any]) -> dict[str, Any]:
        """Another policy's ``state_dict``, with which this one acts the same even if that one had no scales."""
        identity = {
            f"{name}.{key}": value
            for name, scale in self._scales().items()
            for key, value in scale.fixed_identity().items()
        }
        own = self._policy.state_dict().keys()
        if any("_scale." in name for name in state.keys() - own):
            raise ValueError("These weights were learned with auto_scale=True, and need a model that has it too.")
        is_whole_but_unscaled = own - state.keys() == identity.keys()
        return identity | state if is_whole_but_unscaled else state

    def _scales(self) -> dict[str, Scale]:
        modules = self._policy.named_modules(remove_duplicate=False)
        return {name: module for name, module in modules if isinstance(module, Scale)}

    def _fingerprint(self) -> float:
        """Without target networks, which follow the others before any update."""
        weights = (weight for name, weight in self._policy.named_parameters() if "target" not in name)
        return sum(weight.detach().double().abs().sum().item() for weight in weights)


def _size_of_returns(rewards: Rewards, gamma: float, starts_at_mean: bool) -> tuple[float, float, float]:
    """Where values start, their unit, and the most that these rewards could add up to."""
    values, discounts = torch.from_numpy(rewards.values.ravel()), torch.from_numpy(gamma * ~rewards.terminated.ravel())
    mean, spread = map(float, return_moments(values, discounts))
    horizon = float(return_moments(torch.ones_like(values), discounts)[0])
    low, high = horizon * rewards.values.min(), horizon * rewards.values.max()
    largest = max(-low, high)
    if spread <= 1e-6 * largest:  # Every return is the same so far.
        return mean if starts_at_mean else 0.0, largest / math.sqrt(horizon), largest
    return mean if starts_at_mean else float(np.clip(0, low, high)), spread, largest


def _scale_extractors(policy: Any) -> list[nn.Module]:
    models = [module for module in policy.modules() if isinstance(module, BaseModel)]
    extractors = dict.fromkeys(filter(None, (getattr(model, name, None) for model in models for name in EXTRACTORS)))
    for extractor in extractors:
        scale_extractor(extractor, policy.observation_space).to(policy.device)
    return [extractor.observation_scale for extractor in extractors if hasattr(extractor, "observation_scale")]


def _by_key(scale: Any) -> dict[Any, ObservationScale]:
    return {None: scale} if isinstance(scale, ObservationScale) else dict(zip(scale.keys, scale.scales, strict=True))
