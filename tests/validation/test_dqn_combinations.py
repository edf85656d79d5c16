"""``validate`` samples the combinations of the DQN options; this goes through all of them."""

import itertools

import pytest

from sb3_ext.validation.run import isolated
from sb3_ext.validation.steps.modular_dqn import MUNCHAUSEN, combined
from sb3_ext.validation.steps.temperature import TUNED

BACKUPS = {"greedy": {}, "double": {"double": True}, "soft": {"ent_coef": TUNED}, "munchausen": MUNCHAUSEN}
OTHERS = {"dueling": (None, "max", "mean"), "noisy": (False, True), "prioritized": (False, True), "n_steps": (1, 3)}


@pytest.mark.slow
@pytest.mark.parametrize("backup", BACKUPS)
@pytest.mark.parametrize("distribution", [None, "categorical", "quantile", "implicit"])
def test_every_combination_matches_the_reference(distribution, backup):
    for seed, values in enumerate(itertools.product(*OTHERS.values())):
        check = combined(distribution=distribution, **BACKUPS[backup], **dict(zip(OTHERS, values, strict=True)))
        with isolated():
            errors = check.experiment(seed).errors(frozenset(check.departures))
        assert all(error <= check.tolerance for error in errors.values()), (check.checked, errors)
