"""SB3's actor-critic policies with an action-value critic."""

from functools import partial
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import CombinedExtractor, NatureCNN
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor, nn

MIXING_WIDTH = 64


def _state_values(q_net: nn.Module, action_space: spaces.Space, latent: Tensor) -> Tensor:
    if not isinstance(action_space, spaces.Discrete):
        raise NotImplementedError(
            f"For {type(action_space).__name__} actions this critic has Q(s, a) but no V(s). "
            "For actions alone, call predict or get_distribution."
        )
    return q_net(latent)[:, :1]


class QMlpPolicy(ActorCriticPolicy):
    """The critic's hidden layers feed ``q_net``, which takes the place of ``value_net``.

    For Discrete actions it outputs a state value, then an advantage per action. For other spaces it takes the action
    as an input too, one-hot where that is a set of choices.
    """

    def _build(self, lr_schedule: Schedule) -> None:
        super()._build(lr_schedule)
        del self.value_net
        space, width = self.action_space, self.mlp_extractor.latent_dim_vf
        if isinstance(space, spaces.Discrete):
            self.q_net = nn.Sequential(nn.Linear(width, 1 + int(space.n)))
        else:
            inputs = width + spaces.flatdim(space) * (2 if isinstance(space, spaces.MultiBinary) else 1)
            self.q_net = nn.Sequential(
                nn.Linear(inputs, MIXING_WIDTH), self.activation_fn(), nn.Linear(MIXING_WIDTH, 1)
            )
        # SB3's forward, evaluate_actions and predict_values call this.
        self.value_net = partial(_state_values, self.q_net, space)  # type: ignore[assignment]
        self.optimizer = self.optimizer_class(self.parameters(), lr=lr_schedule(1), **self.optimizer_kwargs)  # type: ignore[call-arg]


class QCnnPolicy(QMlpPolicy):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs.setdefault("features_extractor_class", NatureCNN)
        super().__init__(*args, **kwargs)


class QMultiInputPolicy(QMlpPolicy):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs.setdefault("features_extractor_class", CombinedExtractor)
        super().__init__(*args, **kwargs)
