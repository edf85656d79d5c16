"""Exact checks: the formulas themselves, on problems small enough to solve or enumerate."""

from sb3_ext.validation.exact import action_values, entropy, gradients, misprints, trust_region, values

CHECKS = (
    *values.CHECKS,
    *action_values.CHECKS,
    *gradients.CHECKS,
    *trust_region.CHECKS,
    *entropy.CHECKS,
    *misprints.CHECKS,
)
