"""Choices that affect only speed. They follow from the settings, never from a clock, so seeds reproduce."""

from torch import nn

from sb3_ext.engine import Step

# With nothing cached, on one current server core.
COMPILE_SECONDS = 25.0
# Eager overhead is paid per operation, and operations grow with the number of weight tensors.
SECONDS_SAVED_PER_TENSOR = 30e-6
# Weights times rows, below which a second thread costs more than it saves.
SMALL_EAGER_UPDATE, SMALL_COMPILED_UPDATE = 120_000_000, 15_000_000


def compiling_pays(step: Step, updates: float) -> bool:
    tensors = sum(len(group["params"]) for descent in step.descents for group in descent.optimizer.param_groups)
    return not _has_convolutions(step.network) and updates * tensors * SECONDS_SAVED_PER_TENSOR > COMPILE_SECONDS


def thread_count(step: Step, rows: int, allowed: int) -> int:
    """One thread for small updates; otherwise as many as the process allows."""
    weights = sum(parameter.numel() for parameter in step.network.parameters())
    small = SMALL_EAGER_UPDATE if step.mode == "eager" else SMALL_COMPILED_UPDATE
    return allowed if _has_convolutions(step.network) or weights * rows > small else 1


def _has_convolutions(network: nn.Module) -> bool:
    return any(isinstance(module, nn.Conv2d) for module in network.modules())
