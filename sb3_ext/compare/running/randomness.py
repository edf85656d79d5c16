"""SB3 draws from the global generators, so anything else that draws from them would change a seeded run."""

from collections.abc import Iterator
from contextlib import contextmanager

from stable_baselines3.common.utils import set_random_seed

from sb3_ext.scoped import global_random_state_kept


@contextmanager
def seeded_aside(seed: int) -> Iterator[None]:
    """Seed the global generators for the block, and put them back afterwards."""
    with global_random_state_kept():
        set_random_seed(seed)
        yield
