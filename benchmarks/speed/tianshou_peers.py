"""Tianshou's Rainbow and REINFORCE at the settings of our workloads."""

from collections.abc import Callable

import gymnasium
from tianshou.algorithm import RainbowDQN, Reinforce
from tianshou.algorithm.modelfree.c51 import C51Policy
from tianshou.algorithm.modelfree.reinforce import DiscreteActorPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, PrioritizedVectorReplayBuffer, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OffPolicyTrainerParams, OnPolicyTrainerParams
from tianshou.utils.net.common import Net
from tianshou.utils.net.discrete import DiscreteActor, NoisyLinear
from torch import nn

from benchmarks.speed.workloads import Workload

QUIET = {"max_epochs": 1, "verbose": False, "show_progress": False}


def rainbow(workload: Workload) -> Callable[[int], int]:
    settings, env = workload.settings, gymnasium.make(workload.env)
    streams = {"linear_layer": NoisyLinear}
    network = Net(
        state_shape=env.observation_space.shape,
        action_shape=env.action_space.n,
        hidden_sizes=settings["policy_kwargs"]["net_arch"],
        softmax=True,
        num_atoms=51,
        dueling_param=(streams, dict(streams)),
    )
    algorithm = RainbowDQN(
        policy=C51Policy(network, env.action_space, v_min=settings["v_min"], v_max=settings["v_max"]),
        optim=AdamOptimizerFactory(lr=settings["learning_rate"]),
        n_step_return_horizon=3,
        target_update_freq=settings["target_update_interval"] // settings["train_freq"],
    )
    buffer = PrioritizedVectorReplayBuffer(settings["buffer_size"], 1, alpha=0.6, beta=0.4)
    collector = Collector(algorithm, DummyVectorEnv([lambda: env]), buffer)

    def train(steps: int) -> int:
        parameters = OffPolicyTrainerParams(
            training_collector=collector,
            epoch_num_steps=steps,
            collection_step_num_env_steps=settings["train_freq"],
            update_step_num_gradient_steps_per_sample=1 / settings["train_freq"],
            batch_size=settings["batch_size"],
            **QUIET,
        )
        return algorithm.run_training(parameters).train_step

    return train


def reinforce(workload: Workload) -> Callable[[int], int]:
    env = gymnasium.make(workload.env)
    body = Net(state_shape=env.observation_space.shape, hidden_sizes=[64, 64], activation=nn.Tanh)
    actor = DiscreteActor(preprocess_net=body, action_shape=env.action_space.n, softmax_output=False)
    algorithm = Reinforce(
        policy=DiscreteActorPolicy(actor=actor, action_space=env.action_space), optim=AdamOptimizerFactory(lr=2e-3)
    )
    collector = Collector(algorithm, DummyVectorEnv([lambda: env]), VectorReplayBuffer(2000, 1))

    def train(steps: int) -> int:
        parameters = OnPolicyTrainerParams(
            training_collector=collector,
            epoch_num_steps=steps,
            collection_step_num_env_steps=None,
            collection_step_num_episodes=2,
            batch_size=None,
            **QUIET,
        )
        return algorithm.run_training(parameters).train_step

    return train
