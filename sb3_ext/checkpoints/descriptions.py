"""Values as short texts by dotted path. Unlike a pickle, they are the same in every process."""

import dataclasses
import enum
import functools
import hashlib
import inspect
import json
from pathlib import PurePath
from typing import Any

import numpy as np
from stable_baselines3.common.noise import VectorizedActionNoise
from torch import Tensor

from sb3_ext.files.plain_data import RECIPES

Description = dict[str, str]
# Starts a path whose value may differ between two starts of the same experiment.
UNSURE = "~"
MAX_DEPTH = 8
# A longer container is described by one digest.
MAX_ITEMS = 64


def describe(name: str, value: Any, depth: int = MAX_DEPTH) -> Description:
    parts = _parts(value)
    if parts is NotImplemented:
        # Of any other object's attributes, there is no telling which are settings and which are state.
        inside = describe_unsure(name, public_attributes(value), min(depth, 3) - 1) if depth > 0 else {}
        return {name: json.dumps(getattr(value, "__qualname__", type(value).__qualname__))} | inside
    if not isinstance(parts, dict):
        return {name: json.dumps(parts)}
    described = (describe(f"{name}.{key}", part, depth - 1) for key, part in parts.items()) if depth > 0 else ()
    description = {path: text for each in described for path, text in each.items()}
    if len(parts) <= MAX_ITEMS:
        return description
    sure = sorted(item for item in description.items() if not item[0].startswith(UNSURE))
    return {name: json.dumps(digest(repr(sure).encode()))}


def describe_unsure(name: str, value: Any, depth: int = MAX_DEPTH) -> Description:
    return {UNSURE + path.lstrip(UNSURE): text for path, text in describe(name, value, depth).items()}


def public_attributes(value: Any) -> dict[str, Any]:
    attributes = {} if inspect.ismodule(value) or callable(value) else getattr(value, "__dict__", {})
    return {name: item for name, item in attributes.items() if not name.startswith("_")}


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def _parts(value: Any) -> Any:
    """Something that JSON takes, a dict of values to describe in turn, or ``NotImplemented``."""
    match value:
        case enum.Enum() | PurePath() | np.dtype() | bytes() | range():
            return str(value)
        case None | bool() | int() | float() | str() | dict():
            return value
        case np.generic() | np.ndarray() if value.dtype.kind not in "biuf":
            return digest(repr(value.tolist()).encode())
        case np.generic() | np.ndarray():
            return value.tolist() if value.size <= 8 else digest(value.tobytes())
        case Tensor():
            return _parts(value.numpy(force=True))
        case list() | tuple():
            return dict(enumerate(value))
        case set() | frozenset():
            return sorted(map(repr, value))
        case type():
            return value.__qualname__
        case np.random.Generator():
            return "Generator"
        case functools.partial():
            return {"function": value.func, "arguments": value.args, **value.keywords}
        case VectorizedActionNoise():  # SB3 adds this wrapper itself, inside learn.
            return _parts(value.base_noise)
    if type(value) in RECIPES:
        return {type(value).__name__: RECIPES[type(value)][0](value)}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(type(value), "to_numpy"):  # A table.
        return {"columns": list(map(str, getattr(value, "columns", ()))), "values": value.to_numpy()}
    return _function_parts(value) if inspect.isfunction(value) else NotImplemented


def _function_parts(function: Any) -> dict[str, Any]:
    """Its code, and the data that it reads from outside."""
    code, outside = function.__code__, inspect.getclosurevars(function)
    constants = [constant for constant in code.co_consts if isinstance(constant, int | float | str)]
    read = {**outside.globals, **outside.nonlocals, "defaults": function.__defaults__}
    data = {name: value for name, value in read.items() if isinstance(value, DATA)}
    return {"code": digest(code.co_code + repr((code.co_names, constants)).encode()), **data}


# Without lists and other objects, which functions more often write to than read.
DATA = (int, float, str, tuple, dict, np.ndarray, np.generic)
