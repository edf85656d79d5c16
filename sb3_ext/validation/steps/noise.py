"""Records the random numbers that an update draws, so that the reference can use the same ones."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from sb3_ext.validation.reference.calculus import Array


class RecordedNoise(TorchFunctionMode):
    """Holds each draw in order, as N(0, 1) or U(0, 1): a wrong scale must not pass into the reference."""

    def __init__(self) -> None:
        super().__init__()
        self.normal: list[Array] = []
        self.uniform: list[Array] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if func in (torch.randn, torch.randn_like):
            self.normal.append(as_array(result))
        elif func in (torch.rand, torch.rand_like):
            self.uniform.append(as_array(result))
        elif func is torch.Tensor.normal_:
            moments = {"mean": 0.0, "std": 1.0} | dict(zip(("mean", "std"), args[1:], strict=False)) | kwargs
            self.normal.append((as_array(result) - moments["mean"]) / moments["std"])
        return result


class RecordedGenerator(np.random.Generator):
    """Stands in for the generator that each of our algorithms owns, and continues its stream."""

    def __init__(self, original: np.random.Generator, record: RecordedNoise) -> None:
        super().__init__(original.bit_generator)
        self._record = record

    def standard_normal(self, *args: Any, **kwargs: Any) -> Any:
        draw = super().standard_normal(*args, **kwargs)
        self._record.normal.append(np.array(draw, dtype=float))
        return draw

    def random(self, *args: Any, **kwargs: Any) -> Any:
        draw = super().random(*args, **kwargs)
        self._record.uniform.append(np.array(draw, dtype=float))
        return draw


@contextmanager
def recording(model: Any) -> Iterator[RecordedNoise]:
    with RecordedNoise() as noise, ExitStack() as stack:
        if hasattr(model, "_rng"):
            stack.enter_context(mock.patch.object(model, "_rng", RecordedGenerator(model._rng, noise)))
        yield noise


def as_array(tensor: torch.Tensor) -> Array:
    """A float64 copy."""
    return tensor.detach().numpy().astype(float)
