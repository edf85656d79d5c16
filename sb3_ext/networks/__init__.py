"""Layers and encoders: plain modules, which torch's own tools can trace, export and hook."""
