"""The true gain, the surrogate and both lower bounds along the natural gradient of a random MDP."""

import numpy as np

from benchmarks.theory.runs import measured, panels
from sb3_ext.validation.exact.trust_region import lower_bounds, surrogate
from sb3_ext.validation.reference.distributions import softmax
from sb3_ext.validation.reference.mdp import kl, random_mdp

STEP_SIZES = np.geomspace(2e-4, 3, 80)
TRUE, SURROGATE, WITH_TV, WITH_KL = "true η", "surrogate L", "L − C·max TV²", "L − C·max KL"


def run(gamma: float, seed: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(seed)
    mdp = random_mdp(rng, states=6, actions=3, gamma=gamma)
    logits = rng.normal(size=mdp.rewards.shape)
    old = softmax(logits)
    # For a table of logits, the natural gradient points along the advantages.
    policies = [softmax(logits + size * mdp.advantages(old)) for size in STEP_SIZES]
    values = [(mdp.performance(new), surrogate(mdp, old, new), *lower_bounds(mdp, old, new)) for new in policies]
    gains = dict(zip((TRUE, SURROGATE, WITH_TV, WITH_KL), np.transpose(values) - mdp.performance(old), strict=True))
    return gains | {"mean KL": np.array([np.average(kl(old, new), weights=mdp.visitation(old)) for new in policies])}


def main() -> None:
    (curves,) = measured("trpo_bound", run, variants=(0.9,), seeds=1).values()
    kls, gains = curves["mean KL"][0], {name: curves[name][0] for name in (TRUE, SURROGATE, WITH_TV, WITH_KL)}
    best, customary = gains[WITH_KL].argmax(), np.interp(0.01, kls, STEP_SIZES)
    with panels("trpo_bound", 2) as (near, far):
        for axes in (near, far):
            for name, values in gains.items():
                axes.plot(STEP_SIZES, values, "--" if name == SURROGATE else "-", label=name)
            axes.set_xlabel("step along the natural gradient")
        reach, top = 5 * STEP_SIZES[best], np.interp(5 * STEP_SIZES[best], STEP_SIZES, gains[TRUE])
        near.set(xlim=(0, reach), ylim=(-0.4 * top, top), ylabel="gain over the old policy", title="small steps")
        near.legend(frameon=False)
        far.set(xlim=(0, 3), ylim=np.array([-0.4, 1.1]) * gains[SURROGATE].max(), title="large steps")
        far.axvline(customary, color="grey", linestyle=":")
        far.annotate(" mean KL = 0.01", (customary, -0.2 * gains[SURROGATE].max()), color="grey")
    for size in (STEP_SIZES[best], customary):
        row = {name: f"{np.interp(size, STEP_SIZES, values[0]):.3g}" for name, values in curves.items()}
        print(f"step {size:.3g}:", row)


if __name__ == "__main__":
    main()
