"""The exact KL(old‖new) of each update, under PPO's clipping and under the adaptive penalty."""

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback

from benchmarks.theory.runs import measured, panels
from sb3_ext.functional import categorical_kl
from sb3_ext.policy_gradient import PPOPenalty

UPDATES, KL_TARGET, LEARNING_RATES = 40, 0.01, (3e-4, 3e-3)
SHARED = {"n_steps": 512, "batch_size": 64, "n_epochs": 10, "gae_lambda": 0.95, "max_grad_norm": 0.5, "device": "cpu"}
LEARNERS = {
    "clipping": (PPO, {"clip_range": 0.2}),
    "adaptive penalty": (
        PPOPenalty,
        {"kl_target": KL_TARGET, "initial_kl_coef": 1.0, "auto_scale": False, "compile": False},
    ),
}


class MeasureKL(BaseCallback):
    """One yardstick for both algorithms: the mean over the states that the update learned from."""

    def __init__(self) -> None:
        super().__init__()
        self.kls: list[float] = []
        self._states = None

    def _on_rollout_end(self) -> None:
        self._states = torch.tensor(self.model.rollout_buffer.observations).flatten(0, 1)
        self._old = self._log_probs()

    def _on_rollout_start(self) -> None:
        if self._states is not None:
            self.kls.append(categorical_kl(self._old, self._log_probs()).mean().item())

    _on_training_end = _on_rollout_start

    def _on_step(self) -> bool:
        return True

    def _log_probs(self) -> torch.Tensor:
        return self.model.policy.get_distribution(self._states).distribution.logits.detach().double().log_softmax(1)


def run(variant: str, seed: int) -> dict[str, list[float]]:
    learner, rate = variant.split(" at ")
    (algorithm, settings), callback = LEARNERS[learner], MeasureKL()
    model = algorithm("MlpPolicy", "CartPole-v1", float(rate), seed=seed, **SHARED, **settings)
    model.learn(UPDATES * SHARED["n_steps"], callback)
    return {"kl": callback.kls}


def main() -> None:
    variants = [f"{learner} at {rate}" for rate in LEARNING_RATES for learner in LEARNERS]
    results = measured("kl_per_update", run, variants, seeds=3)
    low, high = KL_TARGET / 1.5, KL_TARGET * 1.5
    with panels("kl_per_update", len(LEARNING_RATES), sharey=True) as row:
        for axes, rate in zip(row, LEARNING_RATES, strict=True):
            axes.axhspan(low, high, color="grey", alpha=0.25, lw=0, label="δ/1.5 to 1.5δ")
            for colour, learner in zip(("C3", "C0"), LEARNERS, strict=True):
                kls = results[f"{learner} at {rate}"]["kl"]
                lines = axes.plot(np.arange(1, UPDATES + 1), kls.T, color=colour, alpha=0.6, linewidth=1)
                lines[0].set_label(learner)
                inside = np.mean((low <= kls) & (kls <= high))
                print(
                    f"{learner} at {rate}: median {np.median(kls):.2g}, most {kls.max():.2g}, in the band {inside:.0%}"
                )
            axes.set(yscale="log", xlabel="update", title=f"learning rate {rate}")
        row[0].set_ylabel("KL(old‖new)")
        row[1].legend(frameon=False, loc="lower left", fontsize="small")


if __name__ == "__main__":
    main()
