"""What a check found."""

from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    PASS = "pass"
    #: The update matches the formula only after allowing for a documented departure.
    KNOWN_DIFFERENCE = "known difference"
    #: A documented departure is gone: the installed library is closer to the formula than expected.
    CHANGED = "changed"
    #: A wrong form gives another value than the truth on its counter-example.
    REFUTED = "refuted"
    FAIL = "FAIL"


@dataclass(frozen=True)
class Difference:
    """A departure from a formula, as measured by one check.

    :param size: relative error left when the reference does not allow for it; ``None`` if it is gone
    """

    name: str
    summary: str
    remedy: str
    size: float | None


@dataclass(frozen=True)
class Result:
    """One row of the report.

    :param subject: an algorithm's class name, ``"exact"`` or ``"misprints"``
    :param error: the worst over all seeds; ``None`` if the check crashed or the error is not finite
    :param detail: side measurements, a counter-example's values, or the exception
    """

    subject: str
    formulas: tuple[str, ...]
    checked: str
    verdict: Verdict
    error: float | None
    tolerance: float
    detail: str = ""
    differences: tuple[Difference, ...] = ()
    traceback: str = ""
