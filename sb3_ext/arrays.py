"""Observations are arrays, or dicts of arrays. These helpers treat both alike."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor


def map_arrays(function: Callable[..., Any], values: Any, *others: Any) -> Any:
    """``function(values, *others)``, key by key if ``values`` is a dict."""
    if isinstance(values, dict):
        return {key: function(part, *[other[key] for other in others]) for key, part in values.items()}
    return function(values, *others)


def map_nested(function: Callable[..., Any], values: Any, *others: Any) -> Any:
    """The same through dicts and tuples at any depth, as an env may give them."""
    if isinstance(values, dict):
        return {key: map_nested(function, part, *(other[key] for other in others)) for key, part in values.items()}
    if isinstance(values, tuple):
        return tuple(map_nested(function, *parts) for parts in zip(values, *others, strict=True))
    return function(values, *others)


def parts_of(values: Any) -> list[Any]:
    return list(values.values()) if isinstance(values, dict) else [values]


def batch_size_of(values: Any) -> int:
    return (next(iter(values.values())) if isinstance(values, dict) else values).shape[0]


def select(values: Any, index: Any) -> Any:
    return None if values is None else map_arrays(lambda part: part[index], values)


def stack(items: list[Any]) -> Any:
    return map_arrays(lambda *parts: np.array(parts), *items)


def unstack(values: Any) -> list[Any]:
    if not isinstance(values, dict):
        return list(values)
    return [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]


def with_rows(values: Any, rows: dict[int, Any]) -> Any:
    """``values`` with some rows replaced, in a copy."""

    def replace(array: np.ndarray, *replacements: Any) -> np.ndarray:
        array = array.copy()
        for row, replacement in zip(rows, replacements, strict=True):
            array[row] = replacement.reshape(array.shape[1:])
        return array

    return map_arrays(replace, values, *rows.values()) if rows else values


def as_tensors(values: Any, device: torch.device) -> Any:
    """Arrays are copied, since a network may write to its input. None stays None."""
    if values is None:
        return None
    if isinstance(values, dict):
        return {key: as_tensors(part, device) for key, part in values.items()}
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
    return tensor if device.type == "cpu" else tensor.to(device)


def as_array(tensor: Tensor) -> np.ndarray:
    return tensor.numpy() if tensor.is_cpu else tensor.cpu().numpy()
