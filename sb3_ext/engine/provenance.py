"""Tells a user's code from the libraries', of which it is known what they read and what state they keep."""

import functools
import inspect

from torch import nn

LIBRARIES = ("builtins", "abc", "torch", "stable_baselines3", "rl_zoo3", "sb3_ext")
MODE_FREE_LAYERS = (
    nn.Linear,
    nn.Conv2d,
    nn.Flatten,
    nn.ReLU,
    nn.Tanh,
    nn.Sequential,
    nn.ModuleDict,
    nn.ModuleList,
    nn.Hardtanh,
)


def is_custom(kind: type) -> bool:
    return kind.__module__.partition(".")[0] not in LIBRARIES


@functools.lru_cache(256)
def custom_methods(kind: type) -> set[str]:
    """The methods that a user wrote for a class, its constructor aside."""
    own = [ancestor for ancestor in kind.__mro__ if is_custom(ancestor)]
    members = [member for ancestor in own for member in vars(ancestor).items()]
    return {name for name, value in members if inspect.isroutine(value) or isinstance(value, property)} - {"__init__"}


def custom_module(network: nn.Module) -> str | None:
    """The name of a module that runs a user's code, if there is one."""
    return next((type(module).__name__ for module in network.modules() if custom_methods(type(module))), None)  # type: ignore[arg-type]


def depends_on_mode(network: nn.Module) -> bool:
    """Whether train and eval mode may differ. Where they cannot, the walk over all modules at each switch is saved."""
    layers = {type(module) for module in network.modules() if type(module).__module__.startswith("torch.")}
    return not layers.issubset(MODE_FREE_LAYERS) or custom_module(network) is not None
