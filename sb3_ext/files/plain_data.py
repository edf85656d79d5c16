"""Settings and state as JSON and arrays, so that reading them back runs no code from the file."""

import base64
import functools
import importlib
import pickle
import sys
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common import noise
from stable_baselines3.common.buffers import BaseBuffer
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.utils import ConstantSchedule, LinearSchedule
from stable_baselines3.her import GoalSelectionStrategy

from sb3_ext.files.schedules import TableSchedule

TAG = ":plain:"
PICKLE = ":serialized:"  # SB3's own marker.
LARGEST_INLINE_ARRAY = 64

# Each type that is stored by its constructor's arguments: how to get them, and the constructor if not the type.
RECIPES: dict[type, tuple[Callable[[Any], list[Any]], Callable[..., Any] | None]] = {
    tuple: (lambda items: [list(items)], None),
    set: (lambda items: [list(items)], None),
    frozenset: (lambda items: [list(items)], None),
    slice: (lambda part: [part.start, part.stop, part.step], None),
    type(Path()): (lambda path: [str(path)], Path),
    np.random.Generator: (lambda rng: [rng.bit_generator.state], lambda state: _generator(state)),
    torch.Size: (lambda size: [list(size)], None),
    torch.device: (lambda device: [str(device)], None),
    deque: (lambda items: [list(items), items.maxlen], None),
    torch.Tensor: (lambda tensor: [tensor.numpy(force=True)], torch.tensor),
    spaces.Box: (lambda box: [box.low, box.high, box.shape, box.dtype], lambda *parts: _box(*parts)),
    spaces.Discrete: (
        lambda space: [int(space.n), int(space.start), space.dtype],
        lambda n, start, dtype: spaces.Discrete(n, start=start, **({} if dtype == np.int64 else {"dtype": dtype})),
    ),
    spaces.MultiDiscrete: (lambda space: [space.nvec, space.dtype, None, space.start], None),
    spaces.MultiBinary: (lambda space: [space.n], None),
    spaces.Dict: (lambda space: [list(space.spaces.items())], None),
    spaces.Tuple: (lambda space: [list(space.spaces)], None),
    TrainFreq: (list, None),
    TrainFrequencyUnit: (lambda unit: [unit.value], None),
    GoalSelectionStrategy: (lambda strategy: [strategy.value], None),
    ConstantSchedule: (lambda schedule: [schedule.val], None),
    LinearSchedule: (lambda schedule: [schedule.start, schedule.end, schedule.end_fraction], None),
    TableSchedule: (lambda schedule: [schedule.values], None),
    noise.NormalActionNoise: (lambda n: [n._mu, n._sigma, np.dtype(n._dtype)], None),
    noise.OrnsteinUhlenbeckActionNoise: (
        lambda n: [n._mu, n._sigma, n._theta, n._dt, n.initial_noise, np.dtype(n._dtype)],
        None,
    ),
    noise.VectorizedActionNoise: (lambda n: [n.base_noise, n.n_envs], None),
}
CONSTRUCTORS = {kind.__name__: constructor or kind for kind, (_, constructor) in RECIPES.items()}
CONSTRUCTORS |= {"PosixPath": Path, "WindowsPath": Path}
TORCH_DTYPES = {str(value): value for value in vars(torch).values() if type(value) is torch.dtype}
# What a class stored under each key must be. Under any other key it must be a torch module, as an activation is.
CLASS_KINDS: dict[str, type] = {
    "policy_class": BasePolicy,
    "features_extractor_class": BaseFeaturesExtractor,
    "optimizer_class": torch.optim.Optimizer,
    "replay_buffer_class": BaseBuffer,
    "rollout_buffer_class": BaseBuffer,
}


class NeedsTrust(Exception):
    """An entry can only be rebuilt by running code. The message says what else would do."""


def class_name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


class Encoder:
    """Turns values into JSON data. Large arrays go to ``arrays``, and the data holds their positions there.

    :param fallback: encodes what has no form as plain data; by default as a pickle, which only a trusted load opens
    """

    def __init__(self, fallback: Callable[[Any], Any] | None = None) -> None:
        self.arrays: list[np.ndarray] = []
        self._fallback = fallback or _as_pickle

    def encode(self, key: str, value: Any) -> Any:
        if isinstance(value, np.number | np.bool_):
            value = value.item()
        if value is None or type(value) in (bool, int, float, str):
            return value
        if type(value) is list:
            return [self.encode(key, item) for item in value]
        if type(value) in (dict, OrderedDict):
            if all(isinstance(name, str) and not name.startswith(":") for name in value):
                return {name: self.encode(name, item) for name, item in value.items()}
            return {
                TAG: "dict",
                "pairs": [[self.encode(key, name), self.encode(str(name), item)] for name, item in value.items()],
            }
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufO":
            return self._array(key, value)
        if isinstance(value, np.dtype):
            return {TAG: "dtype", "name": value.name}
        if isinstance(value, torch.dtype):
            return {TAG: "torch dtype", "name": str(value)}
        if isinstance(value, type) and issubclass(value, np.number | np.bool_):
            return {TAG: "scalar type", "name": np.dtype(value).name}
        if isinstance(value, functools.partial) and isinstance(value.func, type):
            arguments = {"arguments": self.encode("", list(value.args)), "keywords": self.encode("", value.keywords)}
            return {TAG: "partial", "class": self.encode(key, value.func), **arguments}
        if isinstance(value, type) and issubclass(value, CLASS_KINDS.get(key, torch.nn.Module)):
            named = {TAG: "class", "name": class_name(value)}
            importable = value.__module__ != "__main__" and "<locals>" not in value.__qualname__
            return named if importable else named | {"definition": _pickle(value)}
        if type(value) not in RECIPES:
            return self._fallback(value)
        recipe = {TAG: type(value).__name__, "arguments": self.encode(key, RECIPES[type(value)][0](value))}
        if isinstance(value, TableSchedule) and value.original is not None:
            with suppress(TypeError, pickle.PicklingError):  # It may hold an open file.
                recipe["definition"] = _pickle(value.original)
        return recipe

    def _array(self, key: str, array: np.ndarray) -> Any:
        if array.size > LARGEST_INLINE_ARRAY and array.dtype != object:
            self.arrays.append(array)
            return {TAG: "array", "position": len(self.arrays) - 1}
        items = self.encode(key, array.ravel().tolist())
        return {TAG: "array", "items": items, "shape": list(array.shape), "dtype": array.dtype.name}


class Decoder:
    """The inverse of ``Encoder``.

    :param read_array: gives the array at a position
    :param trusted: whether pickles may be opened and modules imported
    :param optional: whether a pickle that may not be opened reads as None, rather than being an error
    """

    def __init__(self, read_array: Callable[[int], np.ndarray], trusted: bool, optional: bool = False) -> None:
        self.read_array, self.trusted, self.optional = read_array, trusted, optional

    def decode(self, key: str, data: Any) -> Any:
        if isinstance(data, list):
            return [self.decode(key, item) for item in data]
        if not isinstance(data, dict):
            return data
        if PICKLE in data:
            return self._unpickle(data[PICKLE], f"holds an object of type {data.get(':type:')}, stored as a pickle")
        if TAG not in data:
            return {name: self.decode(name, item) for name, item in data.items()}
        match data[TAG]:
            case "array" if "position" in data:
                return self.read_array(data["position"])
            case "array":
                items = self.decode(key, data["items"])
                return np.fromiter(items, data["dtype"], len(items)).reshape(data["shape"])
            case "dtype":
                return np.dtype(data["name"])
            case "dict":
                names = [self.decode(key, name) for name, _ in data["pairs"]]
                return {name: self.decode(str(name), pair[1]) for name, pair in zip(names, data["pairs"], strict=True)}
            case "partial":
                kind = self._class(data["class"], CLASS_KINDS.get(key, torch.nn.Module))
                return functools.partial(kind, *self.decode("", data["arguments"]), **self.decode("", data["keywords"]))
            case "scalar type":
                return np.dtype(data["name"]).type
            case "torch dtype":
                return TORCH_DTYPES[data["name"]]
            case "class":
                return self._class(data, CLASS_KINDS.get(key, torch.nn.Module))
            case "TableSchedule" if self.trusted and "definition" in data:
                return self._unpickle(data["definition"], "")
            case tag:
                return CONSTRUCTORS[tag](*self.decode(key, data["arguments"]))

    def _class(self, data: dict[str, Any], kind: type) -> type:
        module, _, name = data["name"].partition(":")
        # Through the namespaces themselves, since a module's __getattr__ may import.
        found: Any = functools.reduce(
            lambda owner, part: getattr(owner, "__dict__", {}).get(part), name.split("."), sys.modules.get(module)
        )
        if found is None and "<locals>" in name:
            found = next((sub for sub in reversed(_subclasses(kind)) if class_name(sub) == data["name"]), None)
        if isinstance(found, type) and issubclass(found, kind):
            return found
        if found is not None:
            raise ValueError(f"The file names {module}.{name} where a subclass of {kind.__name__} belongs.")
        if self.trusted and "definition" not in data:
            return functools.reduce(getattr, name.split("."), importlib.import_module(module))  # type: ignore[return-value]
        remedy = f"define {name} in this script first" if module == "__main__" else f"import {module} first"
        reason = f"names the class {module}.{name}, which is not imported: {remedy} (--gym-packages in RL Zoo)"
        return self._unpickle(data.get("definition", ""), reason)

    def _unpickle(self, text: str, reason: str) -> Any:
        if self.trusted:
            return cloudpickle.loads(base64.b64decode(text))
        if not self.optional:
            raise NeedsTrust(reason)


def plain_entries(entries: dict[str, Any]) -> dict[str, Any]:
    """Those of ``entries`` that need no pickle."""
    return {key: value for key, value in entries.items() if not _needs_pickle(key, value)}


def _needs_pickle(key: str, value: Any) -> bool:
    found: list[Any] = []
    Encoder(found.append).encode(key, value)
    return bool(found)


def _as_pickle(value: Any) -> dict[str, str]:
    return {":type:": class_name(value if isinstance(value, type) else type(value)), PICKLE: _pickle(value)}


def _box(low: Any, high: Any, shape: Any, dtype: Any) -> spaces.Box:
    if not np.shape(low) == np.shape(high) == tuple(shape):
        raise ValueError(f"The file describes a Box of shape {shape}, over the limit of the bounds that it holds.")
    return spaces.Box(low, high, shape, dtype)


def _generator(state: Any) -> np.random.Generator:
    kinds = np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937, np.random.Philox, np.random.SFC64
    bits = {kind.__name__: kind for kind in kinds}[state["bit_generator"]]()
    bits.state = state
    return np.random.Generator(bits)


def _pickle(value: Any) -> str:
    return base64.b64encode(cloudpickle.dumps(value)).decode()


def _subclasses(kind: Any) -> list[type]:
    return [found for child in kind.__subclasses__() for found in (child, *_subclasses(child))]
