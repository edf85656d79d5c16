"""The networks of continuous Soft Q-Learning: a sampler with no density, and critics."""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel, BasePolicy, ContinuousCritic
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.torch_layers import (
    BaseFeaturesExtractor,
    CombinedExtractor,
    FlattenExtractor,
    NatureCNN,
    create_mlp,
    get_actor_critic_arch,
)
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import Tensor, nn

from sb3_ext.arrays import batch_size_of
from sb3_ext.engine.layers import extract_features, through_hooks
from sb3_ext.functional import select_actions

N_CANDIDATES = 64
# The best candidate then climbs Q a few times, each time by the best of several distances along the slope.
N_CLIMBS, N_DISTANCES, SLOPE_STEP = 4, 12, 0.01


def _beside(features: Tensor, particles: Tensor) -> Tensor:
    """Each state's features next to each of its particles, ``[batch, particles, features + dimensions]``."""
    return torch.cat([features.unsqueeze(1).expand(-1, particles.shape[1], -1), particles], 2)


class Sampler(BaseModel):
    """u = f(s, ξ) for ξ ∼ N(0, I). The action is tanh u."""

    features_extractor: BaseFeaturesExtractor

    def __init__(
        self, *spaces: Any, net_arch: list[int], activation_fn: type[nn.Module], features_dim: int, **kwargs: Any
    ) -> None:
        super().__init__(*spaces, **kwargs)
        size = get_action_dim(self.action_space)
        self.net = nn.Sequential(*create_mlp(features_dim + size, size, net_arch, activation_fn))

    def forward(self, observations: PyTorchObs, noise: Tensor) -> Tensor:
        """:param noise: ξ, ``[batch, particles, dimensions]``, like the result"""
        # Adding ξ starts the particles spread out in every dimension, which their repulsion would be slow to do.
        return self.net(_beside(extract_features(self, observations, self.features_extractor), noise)) + 0.8 * noise


class ParticleCritic(ContinuousCritic):
    def of_particles(self, observations: PyTorchObs, actions: Tensor) -> Tensor:
        """The smallest critic's Q, ``[batch, particles]``, for actions ``[batch, particles, dimensions]``."""
        return through_hooks(self, self._of_particles, observations, actions)

    def _of_particles(self, observations: PyTorchObs, actions: Tensor) -> Tensor:
        inputs = _beside(extract_features(self, observations, self.features_extractor), actions)
        return functools.reduce(torch.minimum, (network(inputs) for network in self.q_networks)).squeeze(2)


class SoftQPolicy(BasePolicy):
    """Takes the arguments of SB3's ``TD3Policy``. ``net_arch`` is a list, or a dict with "pi" and "qf"."""

    default_extractor: type[BaseFeaturesExtractor] = FlattenExtractor
    candidates: Tensor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Box,
        lr_schedule: Schedule,
        net_arch: list[int] | dict[str, list[int]] | None = None,
        activation_fn: type[nn.Module] = nn.ReLU,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_images: bool = True,
        optimizer_class: type[torch.optim.Optimizer] = torch.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
        n_critics: int = 1,
    ) -> None:
        super().__init__(
            observation_space,
            action_space,
            features_extractor_class or self.default_extractor,
            features_extractor_kwargs,
            normalize_images=normalize_images,
            optimizer_class=optimizer_class,
            optimizer_kwargs=optimizer_kwargs,
            squash_output=True,
        )
        self.net_arch = [128, 128] if net_arch is None else net_arch
        self.activation_fn, self.n_critics = activation_fn, n_critics
        sampler_arch, critic_arch = get_actor_critic_arch(self.net_arch)
        shared = {"activation_fn": activation_fn, "normalize_images": normalize_images}
        self.sampler = Sampler(
            observation_space, action_space, net_arch=sampler_arch, **self._update_features_extractor(shared)
        )
        shared |= {"net_arch": critic_arch, "n_critics": n_critics, "share_features_extractor": False}
        self.critic, self.critic_target = (
            ParticleCritic(observation_space, action_space, **self._update_features_extractor(shared)) for _ in range(2)
        )
        self.critic_target.load_state_dict(self.critic.state_dict())
        self.critic_target.set_training_mode(False)
        for network in (self.sampler, self.critic):
            network.optimizer = optimizer_class(network.parameters(), lr=lr_schedule(1), **self.optimizer_kwargs)  # type: ignore[call-arg]
        # Fixed noise makes the deterministic action repeatable.
        self.register_buffer("candidates", torch.randn(1, N_CANDIDATES, get_action_dim(action_space)))

    def mode(self, observations: PyTorchObs) -> Tensor:
        """The sampler's best particle by Q, climbed a little further. A mean would fall between two modes."""
        noise = self.candidates.expand(batch_size_of(observations), -1, -1)
        best = self._best(observations, self.sampler(observations, noise))
        nudges = SLOPE_STEP * torch.eye(noise.shape[2], device=noise.device)
        distances = F.pad(torch.logspace(-2, 0, N_DISTANCES, device=noise.device), (1, 0)).unsqueeze(1)
        for _ in range(N_CLIMBS):
            start = best.unsqueeze(1)
            nudged = start + torch.cat([nudges, -nudges])
            ahead, behind = self.critic.of_particles(observations, nudged.tanh()).chunk(2, 1)
            best = self._best(observations, start + distances * F.normalize(ahead - behind).unsqueeze(1))
        return best.tanh()

    def _best(self, observations: PyTorchObs, particles: Tensor) -> Tensor:
        return select_actions(particles, self.critic.of_particles(observations, particles.tanh()).argmax(1))

    def forward(self, observation: PyTorchObs, deterministic: bool = False) -> Tensor:
        if deterministic:
            return self.mode(observation)
        noise = torch.randn(batch_size_of(observation), 1, self.candidates.shape[2], device=self.device)
        return self.sampler(observation, noise).squeeze(1).tanh()

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> Tensor:
        return self(observation, deterministic)

    def set_training_mode(self, mode: bool) -> None:
        self.sampler.set_training_mode(mode)
        self.critic.set_training_mode(mode)
        self.training = mode

    def _get_constructor_parameters(self) -> dict[str, Any]:
        names = "net_arch", "activation_fn", "n_critics", "features_extractor_class", "features_extractor_kwargs"
        own = {name: getattr(self, name) for name in (*names, "optimizer_class", "optimizer_kwargs")}
        return super()._get_constructor_parameters() | own | {"lr_schedule": self._dummy_schedule}


class SoftQCnnPolicy(SoftQPolicy):
    default_extractor = NatureCNN


class SoftQMultiInputPolicy(SoftQPolicy):
    default_extractor = CombinedExtractor
