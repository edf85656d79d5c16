"""Numbers and hyperparameters as people type them, turned into plain data."""

import ast
import json
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from sb3_ext.compare.errors import StudyError

Settings = dict[str, Any]

_WORDS = {"true": True, "false": False, "yes": True, "no": False, "on": True, "off": False, "none": None, "null": None}
_DECIMAL_FORM = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)")
_EXPONENT_FORM = re.compile(rf"{_DECIMAL_FORM.pattern}[eE][-+]?\d+")
_COMMA_OR_PERCENT = re.compile(r"[-+]?\d[\d.]*(,\d+)+(\.\d+)?([eE][-+]?\d+)?|[-+]?\d[\d.,]*\s*%")
_THOUSANDS_WITH_POINTS = re.compile(r"[1-9]\d{0,2}(\.\d{3})+")


def whole_number(name: str, value: object, minimum: int = 1, maximum: float = math.inf) -> int:
    """Read ``100000``, ``1e5`` or ``"100_000"``."""
    if _THOUSANDS_WITH_POINTS.fullmatch(str(value)):
        raise _ambiguous(name, value)
    try:
        number = float(str(value))
    except ValueError:
        number = float("nan")
    if not (number.is_integer() and number >= minimum):
        raise StudyError(f"{name} must be a whole number of at least {minimum}, not {value!r}")
    if number > maximum:
        raise StudyError(f"{name} must be at most {maximum}, not {value!r}")
    return int(number)


def overridden(settings: Settings, overrides: Settings) -> Settings:
    """``env_kwargs`` is overridden argument by argument."""
    env_kwargs: Settings = {}
    for source in (settings, overrides):
        if not isinstance(given := source.get("env_kwargs", {}), Mapping):
            raise StudyError(f"env_kwargs must map names to values, not be {given!r}")
        env_kwargs |= given
    return settings | overrides | ({"env_kwargs": env_kwargs} if env_kwargs else {})


def parse_settings(pairs: Iterable[str]) -> Settings:
    """Read RL Zoo's ``key:value`` arguments, without running them as code."""
    settings: Settings = {}
    for pair in pairs:
        match = re.fullmatch(r"(\w+)[:=](.+)", pair, re.DOTALL)
        if match is None:
            raise StudyError(f"expected key:value, as in learning_rate:1e-3, not {pair!r}")
        key, text = match[1], match[2].strip()
        if looks_like_a_number(text):
            settings[key] = read_number(key, text)
            continue
        try:
            settings[key] = _literal(ast.parse(text, mode="eval").body)
        except (SyntaxError, TypeError, ValueError):
            # RL Zoo itself gives meaning to strings such as "lin_1e-3" and "dict(activation_fn=nn.ReLU)".
            settings[key] = _WORDS.get(text.lower(), text)
    return settings


def looks_like_a_number(text: str) -> bool:
    """Such text is read here, since Python and YAML each misread some of it."""
    return any(form.fullmatch(text) for form in (_DECIMAL_FORM, _COMMA_OR_PERCENT, _THOUSANDS_WITH_POINTS))


def read_number(key: str, text: str) -> int | float:
    """:param text: of which ``looks_like_a_number`` holds"""
    if _COMMA_OR_PERCENT.fullmatch(text):
        raise StudyError(
            f"{key} is {text!r}; write a number as 0.98 or 100000, with no comma or %, and a list as [64, 64]"
        )
    if _THOUSANDS_WITH_POINTS.fullmatch(text) and (text.endswith(".000") or text.count(".") > 1):
        raise _ambiguous(key, text)
    return float(text) if "." in text else int(text)


def _literal(node: ast.expr) -> Any:
    match node:
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords):
            return {keyword.arg: _literal(keyword.value) for keyword in keywords}
    return ast.literal_eval(node)


def plain_settings(name: str, settings: object) -> Settings:
    """A copy that the study file stores exactly, so that a later command can tell whether it has changed."""
    if not isinstance(settings, Mapping):
        raise StudyError(f"{name} must map names to values, not be {settings!r}")
    try:
        plain = json.loads(json.dumps(_with_numbers(settings)))
    except TypeError as error:
        raise StudyError(
            f"{name} must be plain data ({error}); write objects as strings, as RL Zoo's YAML does: "
            'policy_kwargs: "dict(activation_fn=nn.ReLU)"'
        ) from None
    return {key: _as_hyperparameter(key, value) for key, value in plain.items()}


def _as_hyperparameter(key: str, value: object) -> object:
    if isinstance(value, str) and looks_like_a_number(value):
        value = read_number(key, value)
    if isinstance(value, float) and value.is_integer() and 100 <= value < 2**53:
        return int(value)  # SB3 cannot take buffer_size: 1e5 as a float.
    return value


def _with_numbers(value: Any) -> Any:
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            raise StudyError(
                f"the keys of {value!r} are not all names; a comma in a number, as in 0,98, starts a new key"
            )
        return {key: _with_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_numbers(item) for item in value]
    if isinstance(value, str) and _EXPONENT_FORM.fullmatch(value):  # YAML reads 1e-3 as a string.
        return float(value)
    return value


def _ambiguous(name: str, value: object) -> StudyError:
    return StudyError(f"{name} is {value}, which could be read in two ways; write it without a point")
