"""The Q-network: features, hidden layers, dueling streams and a head."""

import copy
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, NatureCNN
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.dqn.policies import QNetwork
from torch import Tensor, nn

from sb3_ext.dqn.choices import choices_for
from sb3_ext.dqn.heads import CategoricalHead, Head, QuantileHead, ScalarHead
from sb3_ext.engine.array_layers import ArrayLayers
from sb3_ext.engine.layers import extract_features, through_hooks
from sb3_ext.engine.torch_private import submodules
from sb3_ext.functional import cosine_features, dueling_max, dueling_mean, factorised_noise, masked_values
from sb3_ext.networks.encoders import GridCNN
from sb3_ext.networks.motion import MotionCNN
from sb3_ext.networks.noisy import NoisyLinear

N_COSINES = 64
# Convolutional encoders that end in a dense layer, named ``linear``.
DENSE_ENDED = NatureCNN, GridCNN, MotionCNN


@dataclass(frozen=True)
class Architecture:
    """The options of ``ModularDQN`` that shape its network."""

    dueling: str | None = None
    noisy: bool = False
    noisy_sigma: float = 0.5
    distribution: str | None = None
    n_atoms: int = 51
    n_quantiles: int = 32
    custom_head: Head | None = None
    loss: str = "huber"
    # Whether noise covers the dense layer of a convolutional extractor.
    noisy_encoder: bool = False
    branching: bool | str = "auto"

    def head(self) -> Head:
        if self.custom_head is not None:
            return copy.deepcopy(self.custom_head)
        if self.distribution is None:
            return ScalarHead(self.loss == "huber")
        if self.distribution == "categorical":
            return CategoricalHead(self.n_atoms)
        return QuantileHead(self.n_quantiles, self.loss == "huber")

    def linear(self, inputs: int, outputs: int) -> nn.Module:
        return NoisyLinear(inputs, outputs, self.noisy_sigma) if self.noisy else nn.Linear(inputs, outputs)


class ModularQNetwork(QNetwork):
    """Calling it gives expected action values, ``[batch, actions]``. With no options, its weights are SB3's."""

    features_extractor: BaseFeaturesExtractor
    # Dueling must centre on the same actions as it did in training, whatever mask it is given later.
    learns_with_masks = False

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        features_extractor: BaseFeaturesExtractor,
        features_dim: int,
        net_arch: list[int],
        activation_fn: type[nn.Module],
        normalize_images: bool,
        architecture: Architecture,
    ) -> None:
        BasePolicy.__init__(
            self,
            observation_space,
            action_space,
            features_extractor=features_extractor,
            normalize_images=normalize_images,
        )
        self.net_arch, self.activation_fn, self.features_dim = net_arch, activation_fn, features_dim
        self.architecture = architecture
        self.head = architecture.head()
        self.atom_shape = self.head.atom_shape
        self._outputs_are_values = type(self.head) is ScalarHead
        # With dueling, the first stream is V and the others are the advantages.
        self.choices = choices_for(action_space, architecture.branching)
        self.n_streams = self.choices.n_outputs + (architecture.dueling is not None)
        if architecture.noisy and architecture.noisy_encoder:
            self._add_noise_to_encoders()
        self._build_layers([features_dim, *net_arch])
        self.noisy_layers = [module for module in self.modules() if isinstance(module, NoisyLinear)]
        self.noise_sizes = [layer.noise_size for layer in self.noisy_layers]
        self._suits_arrays = type(self) is ModularQNetwork and self._outputs_are_values and not self.noisy_layers
        self._suits_arrays &= self.choices.n_branches == 1
        self._array_layers = ArrayLayers()

    def _add_noise_to_encoders(self) -> None:
        for encoder in [module for module in self.features_extractor.modules() if type(module) in DENSE_ENDED]:
            layers: Any = encoder.linear
            for position, layer in enumerate(layers):
                if type(layer) is nn.Linear:
                    layers[position] = self.architecture.linear(layer.in_features, layer.out_features)

    def _build_layers(self, widths: list[int]) -> None:
        n_outputs = self.n_streams * (self.atom_shape[0] if self.atom_shape else 1)
        self.q_net = nn.Sequential(*self._hidden(widths), self.architecture.linear(widths[-1], n_outputs))

    def _hidden(self, widths: list[int]) -> list[nn.Module]:
        # Noise belongs after the features are learned. Where the extractor learns nothing, the hidden layers do that.
        linear = self.architecture.linear if list(self.features_extractor.parameters()) else nn.Linear
        return [layer for pair in pairwise(widths) for layer in (linear(*pair), self.activation_fn())]

    def _streams(self, features: Tensor, fractions: Tensor | None) -> Tensor:
        streams = self.q_net(features)
        return streams.view(-1, self.n_streams, *self.atom_shape) if self.atom_shape else streams

    def outputs(self, observations: PyTorchObs, fractions: Tensor | None = None, masks: Tensor | None = None) -> Tensor:
        """Values, logits or quantiles, ``[rows, actions, *atom_shape]``, with a row for each branch of each state.

        :param fractions: the τ ``[batch, quantiles]`` of an implicit network; by default a fixed grid
        :param masks: the env's, since dueling centres on the legal actions
        """
        return through_hooks(self, lambda inputs: self._outputs(inputs, fractions, masks), observations)

    def _outputs(
        self, observations: PyTorchObs, fractions: Tensor | None = None, masks: Tensor | None = None
    ) -> Tensor:
        streams = self._streams(extract_features(self, observations, self.features_extractor), fractions)
        return self.combined(streams, masks)

    def combined(self, streams: Tensor, masks: Tensor | None) -> Tensor:
        """``outputs``, from what the last layer gives."""
        dueling, choices = self.architecture.dueling, self.choices
        if dueling is None:
            return choices.to_rows(streams)
        value, advantages = streams.split_with_sizes([1, self.n_streams - 1], 1)
        value, advantages = choices.repeat(value), choices.to_rows(advantages)
        legal = choices.legal(masks if self.learns_with_masks else None, streams.shape[0], streams.device)
        if dueling == "mean":
            return dueling_mean(value, advantages, legal)
        return dueling_max(value, advantages, None if self._outputs_are_values else self.head.expectation, legal)

    def forward(self, obs: PyTorchObs) -> Tensor:
        return self.choices.from_rows(self.head.expectation(self.as_returns(self._outputs(obs), None)))

    def as_returns(self, outputs: Tensor, masks: Tensor | None) -> Tensor:
        """``outputs`` that each describe the return of a whole action, which those of a branch need not."""
        if self.choices.n_branches == 1 or not self.head.outputs_are_values:
            return outputs
        return self.choices.among_the_best(outputs, self.expectation(outputs, masks))

    def q_values(self, observations: PyTorchObs, masks: Tensor | None = None) -> Tensor:
        """``[rows, actions]``, with −∞ for an illegal action."""
        if masks is None and self.choices.n_branches == 1:
            return self(observations)
        return self.expectation(self.outputs(observations, masks=masks), masks)

    def expectation(self, outputs: Tensor, masks: Tensor | None) -> Tensor:
        """The same, from ``outputs``."""
        return self.only_legal(self.head.expectation(outputs), masks)

    def only_legal(self, scores: Tensor, masks: Tensor | None) -> Tensor:
        """``scores`` ``[rows, actions]``, with −∞ for an illegal action."""
        batch_size = scores.shape[0] // self.choices.n_branches
        return masked_values(scores, self.choices.legal(masks, batch_size, scores.device))

    def quick_preferences(self, observations: Any) -> np.ndarray | None:
        """Q up to a constant per state, which is all that acting needs, if NumPy can give it sooner than torch."""
        if not self._suits_arrays:
            return None
        layers = submodules(self)
        streams = self._array_layers(self, layers["features_extractor"], observations, layers["q_net"])
        return streams if streams is None or self.architecture.dueling is None else streams[:, 1:]

    def set_noise(self, normal: Tensor | None) -> None:
        """:param normal: ``[sum(noise_sizes)]``, or a row per observation; None leaves the mean weights"""
        if normal is None:
            for layer in self.noisy_layers:
                layer.remove_noise()
            return
        noises = factorised_noise(normal).split_with_sizes(self.noise_sizes, -1)
        for layer, noise in zip(self.noisy_layers, noises, strict=True):
            layer.set_noise(noise)

    def _predict(self, observation: PyTorchObs, deterministic: bool = True) -> Tensor:
        space: Any = self.action_space
        actions = self.choices.actions(self.q_values(observation).argmax(1)).reshape(-1, *space.shape)
        return actions + actions.new_tensor(getattr(space, "start", 0))

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"architecture": self.architecture}


class ImplicitQNetwork(ModularQNetwork):
    """IQN: a quantile function, which multiplies features by an embedding of τ."""

    head: QuantileHead

    def _build_layers(self, widths: list[int]) -> None:
        # A raw observation is too narrow to carry τ, so the first hidden layer comes before the product.
        self.encoder = nn.Sequential(*self._hidden(widths[:2]))
        widths = widths[1:] or widths
        self.embedding = nn.Sequential(nn.Linear(N_COSINES, widths[0]), nn.ReLU())
        self.q_net = nn.Sequential(*self._hidden(widths), self.architecture.linear(widths[-1], self.n_streams))

    def _streams(self, features: Tensor, fractions: Tensor | None) -> Tensor:
        fractions = self.head.midpoints if fractions is None else fractions
        embedded = self.embedding(cosine_features(fractions, N_COSINES))
        return torch.transpose(self.q_net(self.encoder(features).unsqueeze(1) * embedded), 1, 2)
