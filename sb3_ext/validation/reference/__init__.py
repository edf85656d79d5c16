"""The formulas once more, in float64 NumPy with finite differences.

This copy is deliberate. It shares no code with the algorithms it checks: no torch, no SB3, no ``sb3_ext.functional``.
"""
