"""Trains SoftQLearning and SAC on the multi-goal task, counts the goals that each reaches, and draws the figure.

python -m benchmarks.multi_goal
"""

from functools import partial
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import torch
from stable_baselines3.common.env_util import make_vec_env

from sb3_ext import PrioritizedSAC, SoftQLearning
from sb3_ext.envs.multi_goal import GOAL_RADIUS, GOALS

ENV, STEPS, EPISODES, SEEDS = "sb3_ext/MultiGoal-v0", 15_000, 400, (31, 32, 33)
SETTINGS = {"ent_coef": 10.0, "learning_rate": "lin_3e-3", "batch_size": 64, "tau": 0.03, "learning_starts": 5000}
SETTINGS |= {"train_freq": 1, "auto_scale": False, "policy_kwargs": {"net_arch": [128, 128]}}
# With prioritized replay off, PrioritizedSAC's update is SB3's SAC.
ALGORITHMS = {
    "SoftQLearning": partial(SoftQLearning, n_particles=16, n_value_samples=16),
    "SAC": partial(PrioritizedSAC, n_steps=1),
}
STATES = [(0.0, 0.0), (2.5, 2.5)]


def play(model: Any, episodes: int) -> tuple[list[np.ndarray], np.ndarray]:
    """The paths of sampled episodes, and the share of them that ends at each goal."""
    env = make_vec_env(ENV, episodes, seed=1000)
    observations, playing, reached = env.reset(), set(range(episodes)), np.zeros(len(GOALS))
    paths = [[start] for start in observations]
    while playing:
        observations, _, dones, infos = env.step(model.predict(observations)[0])
        for index in list(playing):
            paths[index].append(infos[index].get("terminal_observation", observations[index]))
            if "goal" in infos[index]:
                reached[infos[index]["goal"]] += 1
            if dones[index]:
                playing.remove(index)
    return [np.array(path) for path in paths], reached / episodes


def draw(name: str, model: Any, paths: list[np.ndarray], axes: Any) -> None:
    for goal in GOALS:
        axes[0].add_patch(plt.Circle(goal, GOAL_RADIUS, color="palegreen"))
    for path in paths[:60]:
        axes[0].plot(*path.T, color="steelblue", alpha=0.5, linewidth=0.8)
    axes[0].set(title=f"{name}: 60 episodes", xlim=(-7, 7), ylim=(-7, 7), aspect="equal", xlabel="x", ylabel="y")
    side = torch.linspace(-1, 1, 61)
    actions = torch.cartesian_prod(side, side)
    for axis, state in zip(axes[1:], STATES, strict=True):
        states = torch.tensor(state).expand(len(actions), 2)
        with torch.no_grad():
            q_values = torch.cat(model.critic(states, actions), 1).amin(1).view(61, 61)
        axis.figure.colorbar(axis.contourf(side, side, q_values.T, 16), label="Q", format="%.0f")
        axis.scatter(*model.predict(states[:150].numpy())[0].T, s=6, color="white", edgecolors="black", linewidths=0.3)
        axis.set(
            title=f"Q and sampled actions at ({state[0]:g}, {state[1]:g})", aspect="equal", xlabel="a₁", ylabel="a₂"
        )


def main() -> None:
    figure, rows = plt.subplots(2, 3, figsize=(12, 7), layout="constrained")
    for axes, (name, algorithm) in zip(rows, ALGORITHMS.items(), strict=True):
        for seed in SEEDS:
            model = algorithm("MlpPolicy", ENV, seed=seed, device="cpu", prioritized=False, compile=True, **SETTINGS)
            paths, shares = play(model.learn(STEPS), EPISODES)
            print(f"| {name} | {seed} | {' | '.join(f'{share:.0%}' for share in shares)} |", flush=True)
            if seed == SEEDS[0]:
                draw(name, model, paths, axes)
    figure.savefig(Path(__file__).parents[1] / "docs" / "figures" / "multi_goal.png", dpi=90)


if __name__ == "__main__":
    main()
