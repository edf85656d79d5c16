"""The error for a request that cannot be met, and help with misspelt names."""

import difflib
from collections.abc import Iterable


class StudyError(ValueError):
    """The study cannot go ahead as asked. The message says why, and stored results are untouched."""


def unknown_name(kind: str, name: object, known: Iterable[str]) -> StudyError:
    """An error that offers the nearest known names, or all of them when they are few."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    message = f"unknown {kind} {name!r}"
    if close := difflib.get_close_matches(str(name).casefold(), by_folded):
        message += f"; did you mean {' or '.join(by_folded[match] for match in close)}?"
    elif len(by_folded) <= 40:
        message += f"; choose from {', '.join(sorted(by_folded.values()))}"
    return StudyError(message)
