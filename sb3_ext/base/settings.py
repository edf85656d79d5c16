"""Rules for constructor arguments. Each returns the value in its clean form, or says what it expected."""

import difflib
import enum
import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, wraps
from numbers import Integral, Real
from os import PathLike, fspath
from typing import Any, TypeVar, cast

import numpy as np
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.utils import LinearSchedule
from torch import nn

Rule = Callable[[Any], Any]
Constructor = TypeVar("Constructor", bound=Callable[..., None])
MAX_WIDTH = 2**16


class Default(enum.Enum):
    """Marks an argument that the caller left to the class, where ``None`` would mean something."""

    PRESET = "preset"

    def __repr__(self) -> str:
        return "PRESET"


PRESET = Default.PRESET


class Expected(Exception):
    """A rule's description of the values that it accepts."""


def _parse_number(value: Any) -> float:
    """NaN unless ``value`` is a number. YAML reads ``1e-3`` as text, so text counts."""
    if isinstance(value, Real | str) and not isinstance(value, bool):
        with suppress(ValueError):
            return float(value)
    return math.nan


@dataclass(frozen=True)
class Number:
    """A float in an interval whose ends are given as brackets, as in ``Number(0, 1, "(]")``."""

    low: float = -math.inf
    high: float = math.inf
    ends: str = "[)"

    def __call__(self, value: Any) -> float:
        number = _parse_number(value)
        above = number >= self.low if self.ends[0] == "[" else number > self.low
        below = number <= self.high if self.ends[1] == "]" else number < self.high
        if not (above and below):
            raise Expected(f"a number in {self.ends[0]}{self.low:g}, {self.high:g}{self.ends[1]}")
        return number


@dataclass(frozen=True)
class Count:
    minimum: int = 1
    maximum: float = math.inf

    def __call__(self, value: Any) -> int:
        number = _parse_number(value)
        if not (number.is_integer() and self.minimum <= number <= self.maximum):
            limit = "" if self.maximum == math.inf else f" and at most {self.maximum}"
            raise Expected(f"a whole number, at least {self.minimum}{limit}")
        return int(number)


@dataclass(frozen=True)
class Scheduled:
    """A number, a function of the remaining progress, or RL Zoo's ``lin_…`` for a straight line down to zero."""

    number: Number

    def __call__(self, value: Any) -> Any:
        try:
            if isinstance(value, str) and value.lower().startswith("lin_"):
                return LinearSchedule(self.number(value[4:]), 0.0, 1.0)
            if callable(value):
                return value  # Not called here, since it may keep state. Each of its values is checked at use.
            return self.number(value)
        except Expected as expected:
            raise Expected(f"{expected}, or a schedule") from None


@dataclass(frozen=True)
class Choice:
    """One of some lower-case words, in any case."""

    words: tuple[str, ...]

    def __call__(self, value: Any) -> str:
        if not isinstance(value, str) or value.strip().lower() not in self.words:
            raise Expected(" or ".join(map(repr, self.words)))
        return value.strip().lower()


class Either:
    """Whatever the first rule to accept the value makes of it."""

    def __init__(self, *rules: Rule) -> None:
        self.rules = rules

    def __call__(self, value: Any) -> Any:
        expectations = []
        for rule in self.rules:
            try:
                return rule(value)
            except Expected as expected:
                expectations.append(str(expected))
        raise Expected(" or ".join(expectations))


def nothing(value: Any) -> None:
    if value is not None and not (isinstance(value, str) and value.lower() == "none"):
        raise Expected("None")


def endless(value: Any) -> float:
    if _parse_number(value) != math.inf:
        raise Expected("infinity")
    return math.inf


def flag(value: Any) -> bool:
    text = str(value).lower() if isinstance(value, bool | np.bool_ | int | str) else ""
    if text not in ("true", "false", "1", "0"):
        raise Expected("True or False")
    return text in ("true", "1")


def path(value: Any) -> str:
    if not isinstance(value, str | PathLike) or not fspath(value):
        raise Expected("a path")
    return fspath(value)


def mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping | None):
        raise Expected("a dict")
    return copy_containers(dict(value or {}))


def _is_layer(width: Any) -> bool:
    """SB3 still takes its older form, ``[dict(pi=…, vf=…)]``."""
    return isinstance(width, dict) or (isinstance(width, Integral) and 0 < int(width) <= MAX_WIDTH)


def policy_arguments(value: Any) -> dict[str, Any]:
    arguments = mapping(value)
    layers = arguments.get("net_arch") or []
    for widths in layers.values() if isinstance(layers, dict) else [layers]:
        if not isinstance(widths, list | tuple) or not all(map(_is_layer, widths)):
            raise Expected(f"a dict whose net_arch lists layer widths from 1 to {MAX_WIDTH}")
    for name in ("activation_fn", "features_extractor_class", "optimizer_class"):
        if name in arguments and (not callable(arguments[name]) or isinstance(arguments[name], nn.Module)):
            raise Expected(f"a dict whose {name} is a class")
    return arguments


def train_frequency(value: Any) -> TrainFreq:
    count, unit = value if isinstance(value, tuple | list) and len(value) == 2 else (value, "step")
    try:
        return TrainFreq(Count()(count), TrainFrequencyUnit(Choice(("step", "episode"))(getattr(unit, "value", unit))))
    except Expected as expected:
        raise Expected("a whole number, at least 1, alone or paired with 'step' or 'episode'") from expected


def tuned_temperature(value: Any) -> str:
    """SB3's ``"auto"``, and ``"auto_0.1"`` for a start other than 1."""
    word, _, start = value.lower().partition("_") if isinstance(value, str) else ("", "", "")
    if word != "auto" or not 0 < _parse_number(start or 1) < math.inf:
        raise Expected("'auto' or 'auto_X' for a positive X")
    return value.lower()


def copy_containers(value: Any) -> Any:
    """Copy nested dicts and lists, which SB3 writes to, but not the objects in them."""
    if isinstance(value, dict):
        return {key: copy_containers(item) for key, item in value.items()}
    return [copy_containers(item) for item in value] if isinstance(value, list) else value


FINITE = Number(ends="()")
FRACTION = Number(0, 1, "[]")
POSITIVE = Number(0, ends="()")
NON_NEGATIVE = Number(0)
AUTO = Choice(("auto",))


def check(name: str, value: Any, rule: Rule) -> Any:
    """``value`` in its clean form.

    :raises ValueError: naming the argument and what it may be
    """
    try:
        return rule(value)
    except Expected as expected:
        message = f"{name} must be {expected}, not {value!r}."
        if inspect.isbuiltin(value):
            message += f" RL Zoo evaluates -params, so text needs inner quotes: -params {name}:\"'{value.__name__}'\""
        raise ValueError(message) from None


@cache
def argument_names(algorithm: type) -> tuple[str, ...]:
    """The named constructor arguments of a class, and of its parents as far as it passes ``**kwargs`` on."""
    names: dict[str, None] = {}
    for ancestor in algorithm.__mro__:
        if "__init__" in vars(ancestor):
            parameters = list(inspect.signature(vars(ancestor)["__init__"]).parameters.values())[1:]
            names |= {p.name: None for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
            if not any(p.kind is p.VAR_KEYWORD for p in parameters):
                break
    return tuple(names)


def refuse_unknown(algorithm: type, names: Iterable[str], known: Iterable[str], error: type = ValueError) -> None:
    known = sorted({*known} - {"policy", "_init_setup_model"})
    for name in set(names).difference(known):
        hint = "".join(f" Did you mean {match!r}?" for match in difflib.get_close_matches(name, known, n=1))
        raise error(f"{algorithm.__name__} has no setting {name!r}.{hint}")


def suggesting_names(constructor: Constructor) -> Constructor:
    """Have a constructor answer a misspelt keyword with the nearest real one."""
    known = list(inspect.signature(constructor).parameters)[1:]

    @wraps(constructor)
    def construct(self: Any, *arguments: Any, **keywords: Any) -> None:
        refuse_unknown(type(self), keywords.keys() - known, known, TypeError)
        constructor(self, *arguments, **keywords)

    return cast(Constructor, construct)


def refuse_overrides(given: object, base: type, methods: tuple[str, ...]) -> None:
    """Refuse a subclass of ``base``, or an instance, whose own version of one of ``methods`` would be bypassed."""
    kind = given if isinstance(given, type) else type(given)
    if not issubclass(kind, base):
        raise ValueError(f"{kind.__name__} must be a subclass of {base.__name__}.")
    for name in methods:
        if getattr(kind, name) is not getattr(base, name) or (given is not kind and name in vars(given)):
            hint = " Customise the networks inside it instead, as with features_extractor_class."
            message = f"{kind.__name__} overrides {name}, which sb3_ext's algorithms do not call."
            raise ValueError(message + hint if issubclass(base, nn.Module) else message)
