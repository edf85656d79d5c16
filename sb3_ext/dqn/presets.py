"""The named members of the DQN family. Each takes every argument of ``ModularDQN``."""

from typing import Any, ClassVar

from sb3_ext.dqn.algorithm import ModularDQN

Preset = dict[str, Any]


class DoubleDQN(ModularDQN):
    """The online network picks the next action and the target network values it."""

    preset: ClassVar[Preset] = {"double": True}


class DuelingDQN(ModularDQN):
    """Q = V + A − max A. Pass ``dueling="mean"`` to subtract the mean instead."""

    preset: ClassVar[Preset] = {"dueling": "max"}


class NoisyDQN(ModularDQN):
    """Explores with learned parameter noise instead of ε-greedy."""

    preset: ClassVar[Preset] = {"noisy": True}


class PrioritizedDQN(ModularDQN):
    """Replays transitions with large TD errors more often."""

    preset: ClassVar[Preset] = {"prioritized": True}


class DistributionalDQN(ModularDQN):
    """C51. Pass ``distribution="quantile"`` for QR-DQN or ``"implicit"`` for IQN."""

    preset: ClassVar[Preset] = {"distribution": "categorical"}


class Rainbow(ModularDQN):
    """Double, dueling, noisy, prioritized, categorical and three-step DQN at once."""

    preset: ClassVar[Preset] = {
        "double": True,
        "dueling": "mean",
        "noisy": True,
        "prioritized": True,
        "distribution": "categorical",
        "n_steps": 3,
    }


class SoftDQN(ModularDQN):
    """Soft Q-Learning for discrete actions: V = α logsumexp(Q / α), acting by the Boltzmann policy."""

    preset: ClassVar[Preset] = {"ent_coef": "auto_0.1"}
    action_space_hint = "For Box actions, use SoftQLearning."
