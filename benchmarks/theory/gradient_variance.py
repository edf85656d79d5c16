"""The variance of one episode's gradient estimate for each Φ, summed over all 4,096 trajectories of each MDP."""

from dataclasses import replace

import numpy as np
from scipy.stats import gmean

from benchmarks.theory.runs import measured, panels
from sb3_ext.validation.reference.distributions import softmax
from sb3_ext.validation.reference.mdp import variance
from sb3_ext.validation.reference.trajectories import random_episodes


def run(mean_reward: int, seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    paths = random_episodes(rng, steps=6, width=2, actions=2, gamma=0.95)
    paths = replace(paths, mdp=replace(paths.mdp, rewards=paths.mdp.rewards + mean_reward))
    policy = softmax(rng.normal(size=paths.mdp.rewards.shape))
    probabilities, weights = paths.probabilities(policy), paths.step_weights(policy, paths.mdp.values(policy))
    signal = np.sum(paths.expected_gradient(policy, weights["A"]) ** 2)
    return {
        phi.replace("b(s)", "V"): variance(paths.gradient_estimates(policy, weight), probabilities) / signal
        for phi, weight in weights.items()
    }


def main() -> None:
    results = measured("gradient_variance", run, variants=(0, 1), seeds=20)
    with panels("gradient_variance", 2, sharey=True) as row:
        for axes, (mean_reward, variances) in zip(row, results.items(), strict=True):
            table = np.array(list(variances.values()))
            axes.plot(list(variances), table, color="C0", alpha=0.2, linewidth=1)
            axes.plot(list(variances), gmean(table, axis=1), "o-", color="C0", label="geometric mean of 20 MDPs")
            axes.set(yscale="log", xlabel="Φ", title=f"rewards drawn from N({mean_reward}, 1)")
            print(f"mean reward {mean_reward}:", {phi: f"{gmean(values):.3g}" for phi, values in variances.items()})
        row[0].set_ylabel("variance / ‖∇J‖²")
        row[0].legend(frameon=False)


if __name__ == "__main__":
    main()
