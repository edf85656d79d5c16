"""The defaults learn. docs/results.md has the tuned entries, on more seeds."""

import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from benchmarks import multi_goal
from sb3_ext import (
    REINFORCE,
    DistributionalDQN,
    DoubleDQN,
    DuelingDQN,
    NoisyDQN,
    PPOPenalty,
    PrioritizedDQN,
    QActorCritic,
    Rainbow,
    SoftDQN,
    SoftQLearning,
)

pytestmark = pytest.mark.slow
# A random policy scores about 22, -500 and -1200.
LEARNED = {"CartPole-v1": 400, "Acrobot-v1": -110, "Pendulum-v1": -220}


@pytest.mark.parametrize(
    ("algorithm", "env", "steps"),
    [
        (DuelingDQN, "CartPole-v1", 50_000),
        (DoubleDQN, "Acrobot-v1", 50_000),
        (NoisyDQN, "Acrobot-v1", 50_000),
        (PrioritizedDQN, "Acrobot-v1", 50_000),
        (DistributionalDQN, "CartPole-v1", 50_000),
        (Rainbow, "CartPole-v1", 25_000),
        (SoftDQN, "CartPole-v1", 50_000),
        (REINFORCE, "CartPole-v1", 100_000),
        (QActorCritic, "CartPole-v1", 100_000),
        (PPOPenalty, "CartPole-v1", 50_000),
        (SoftQLearning, "Pendulum-v1", 20_000),
    ],
)
def test_the_defaults_learn(algorithm, env, steps):
    """Rounding differs between CPUs and sends a seeded run elsewhere, so one of three seeds must get there."""

    def final_return(seed):
        model = algorithm("MlpPolicy", env, seed=seed, device="cpu").learn(steps, log_interval=None)
        return evaluate_policy(model, make_vec_env(env, 20, seed=100), 20)[0]

    assert any(final_return(seed) > LEARNED[env] for seed in (21, 22, 23))


def test_one_soft_q_policy_reaches_all_four_goals():
    model = SoftQLearning("MlpPolicy", multi_goal.ENV, seed=21, device="cpu", **multi_goal.SETTINGS)
    _, shares = multi_goal.play(model.learn(multi_goal.STEPS), 400)
    assert shares.min() >= 0.1
