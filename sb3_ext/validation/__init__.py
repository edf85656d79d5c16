"""Checks the installed algorithms, SB3's and ours, against the formulas they implement."""

from sb3_ext.validation.report import Report
from sb3_ext.validation.results import Difference, Result, Verdict
from sb3_ext.validation.run import validate

__all__ = ["Difference", "Report", "Result", "Verdict", "validate"]
