"""Bias and variance of the advantages that SB3's RolloutBuffer computes from an imperfect critic, over λ."""

from dataclasses import replace

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer

from benchmarks.theory.runs import measured, panels
from sb3_ext.validation.reference.mdp import MDP, random_mdp, random_policy

LAMBDAS = np.linspace(0, 1, 21)
STATES, ACTIONS, GAMMA = 12, 2, 0.9
HORIZON, REPEATS = 60, 1000


def draw(rng: np.random.Generator, probabilities: np.ndarray) -> np.ndarray:
    return rng.multinomial(1, probabilities).argmax(axis=1)


def rollouts(rng: np.random.Generator, mdp: MDP, policy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """States and rewards ``[steps, rollouts]``, ``REPEATS`` times from each first state and action."""
    state, action = np.indices((STATES, ACTIONS, REPEATS))[:2].reshape(2, -1)
    states, rewards = [state], []
    for _ in range(HORIZON):
        rewards.append(mdp.rewards[state, action])
        state = draw(rng, mdp.transitions[state, action])
        action = draw(rng, policy[state])
        states.append(state)
    return np.array(states), np.array(rewards)


def run(critic_error: float, seed: int) -> dict[str, list[float]]:
    rng = np.random.default_rng(seed)
    mdp = random_mdp(rng, STATES, ACTIONS, GAMMA)
    # Few likely successors, so that the critic's errors do not average out within one step.
    mdp = replace(mdp, transitions=rng.dirichlet(np.full(STATES, 0.05), size=(STATES, ACTIONS)))
    policy = random_policy(rng, mdp)
    critic = mdp.values(policy) + critic_error * rng.normal(size=STATES)
    states, rewards = rollouts(rng, mdp, policy)

    buffer = RolloutBuffer(
        HORIZON, spaces.Discrete(STATES), spaces.Discrete(ACTIONS), gamma=GAMMA, n_envs=len(states.T)
    )
    buffer.rewards[:], buffer.values[:] = rewards, critic[states[:-1]]
    # The critic's error at the first state is only a baseline, which does not bias the gradient.
    truth = mdp.q_values(policy) - critic[:, None]
    squared_biases, variances = [], []
    for buffer.gae_lambda in LAMBDAS.tolist():
        buffer.compute_returns_and_advantage(torch.as_tensor(critic[states[-1]]), np.zeros(buffer.n_envs, dtype=bool))
        estimates = buffer.advantages[0].reshape(STATES, ACTIONS, REPEATS)
        squared_biases.append(np.mean((estimates.mean(axis=2) - truth) ** 2))
        variances.append(estimates.var(axis=2).mean())
    return {"bias²": squared_biases, "variance": variances}


def main() -> None:
    results = measured("gae", run, variants=(0.5, 2.0), seeds=5)
    with panels("gae", 2, sharey=True) as row:
        for axes, (critic_error, curves) in zip(row, results.items(), strict=True):
            means = {name: values.mean(axis=0) for name, values in curves.items()}
            means["their sum"] = total = sum(means.values())
            for name, values in means.items():
                axes.plot(LAMBDAS, values, label=name)
            axes.plot(LAMBDAS[total.argmin()], total.min(), "o", color="C2")
            axes.set(xlabel="λ", title=f"critic wrong by N(0, {critic_error:g}²) in each state")
            for index in (0, total.argmin(), -1):
                print(
                    f"error {critic_error}, λ={LAMBDAS[index]:.2f}:", {k: f"{v[index]:.2f}" for k, v in means.items()}
                )
        row[0].set_ylabel("squared error of Â")
        row[0].legend(frameon=False)


if __name__ == "__main__":
    main()
