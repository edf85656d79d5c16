"""Every check, and the choice among them by name."""

import difflib
from collections.abc import Sequence

from sb3_ext.validation import exact, steps
from sb3_ext.validation.checks import Check

CHECKS: tuple[Check, ...] = (*exact.CHECKS, *steps.CHECKS)
SUBJECTS = tuple(dict.fromkeys(check.subject for check in CHECKS))


def select(names: Sequence[str]) -> list[Check]:
    """The checks of the named subjects, or all checks if there is no name."""
    subjects = {_subject(name) for name in names} or set(SUBJECTS)
    return [check for subject in SUBJECTS if subject in subjects for check in CHECKS if check.subject == subject]


def _subject(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"Pass each name as its own string, as in validate('PPO', 'SAC'); got {name!r}.")
    known = {_plain(subject): subject for subject in SUBJECTS} | {"softq": "SoftQLearning"}
    if _plain(name) in known:
        return known[_plain(name)]
    closest = difflib.get_close_matches(_plain(name), known, n=1)
    suggestion = f" Did you mean {known[closest[0]]}?" if closest else ""
    raise ValueError(f"There are no checks for {name!r}.{suggestion} Choose from: {', '.join(SUBJECTS)}.")


def _plain(name: str) -> str:
    """Class names and RL Zoo's names differ only in case and separators, but for ``soft_q``."""
    return name.lower().replace("_", "").replace("-", "")
