"""Predicted Q against the realised return, for DQN and Double DQN at equal settings."""

import gymnasium
import numpy as np
from gymnasium import spaces

from benchmarks.theory.runs import measured, panels
from sb3_ext import OverestimationCallback
from sb3_ext.dqn import ModularDQN

STEPS, EVALUATIONS = 40_000, 20
LEARNERS = {"DQN": False, "Double DQN": True}
SETTINGS = {
    "learning_rate": 1e-3,
    "learning_starts": 1000,
    "batch_size": 64,
    "train_freq": 2,
    "gamma": 0.99,
    "n_steps": 1,
    "target_update_interval": 250,
    "exploration_fraction": 0.1,
    "exploration_final_eps": 0.02,
    "policy_kwargs": {"net_arch": [64, 64]},
    "auto_scale": False,
    "loss": "huber",
    "device": "cpu",
    "compile": False,
}


class FairGamble(gymnasium.Env):
    """Ten actions that all pay N(0, 1), until a 5% chance ends the episode. Every true Q is 0."""

    observation_space = spaces.Box(-1, 1, (8,))
    action_space = spaces.Discrete(10)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action):
        return self._observe(), self.np_random.normal(), self.np_random.random() < 0.05, False, {}

    def _observe(self):
        return self.np_random.uniform(-1, 1, 8).astype(np.float32)


# How to make each task, and how many episodes an evaluation takes.
TASKS = {"fair gamble": (FairGamble, 100), "CartPole-v1": (lambda: gymnasium.make("CartPole-v1"), 5)}


def run(variant: str, seed: int) -> dict[str, list[float]]:
    task, learner = variant.split(": ")
    make, episodes = TASKS[task]
    eval_env = make()
    eval_env.reset(seed=1000 + seed)
    callback = OverestimationCallback(eval_env, eval_freq=STEPS // EVALUATIONS, n_eval_episodes=episodes)
    model = ModularDQN("MlpPolicy", make(), double=LEARNERS[learner], seed=seed, **SETTINGS)
    model.learn(STEPS, callback)
    names = ("timesteps", "predicted_q", "realised_return")
    return {name: [getattr(estimate, name) for estimate in callback.history] for name in names}


def main() -> None:
    results = measured("overestimation", run, [f"{task}: {learner}" for task in TASKS for learner in LEARNERS], seeds=5)
    with panels("overestimation", len(TASKS)) as row:
        for axes, task in zip(row, TASKS, strict=True):
            for colour, learner in zip(("C3", "C0"), LEARNERS, strict=True):
                curves = results[f"{task}: {learner}"]
                steps, predicted, realised = (
                    curves["timesteps"][0] / 1000,
                    curves["predicted_q"],
                    curves["realised_return"],
                )
                axes.fill_between(steps, predicted.min(axis=0), predicted.max(axis=0), color=colour, alpha=0.15, lw=0)
                axes.plot(steps, predicted.mean(axis=0), color=colour, label=f"{learner}: predicted Q")
                axes.plot(steps, realised.mean(axis=0), "--", color=colour, label=f"{learner}: realised return")
                late_bias = (predicted - realised)[:, EVALUATIONS // 2 :].mean(axis=1)
                print(
                    f"{task}, {learner}: bias in the second half {late_bias.mean():.2f}, by seed {late_bias.round(2)}"
                )
            axes.set(title=task, xlabel="thousands of steps")
        row[0].set_ylabel("discounted return")
        row[1].legend(frameon=False, loc="lower right", fontsize="small")


if __name__ == "__main__":
    main()
