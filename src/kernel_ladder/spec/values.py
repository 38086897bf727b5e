"""Giving a value its type, whether it came from YAML or as a command line's text. pydantic has the last word."""

from contextlib import suppress
from decimal import Decimal, InvalidOperation
from enum import EnumType
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import yaml
from pydantic import ConfigDict, TypeAdapter

from kernel_ladder.errors import choose
from kernel_ladder.spec.workload import as_plain

LENIENT = ConfigDict(coerce_numbers_to_str=True, arbitrary_types_allowed=True)
NOTHING = ("", "none", "null", "auto")
NAMES = {int: "a whole number", float: "a number", bool: "true or false"}


def typed(name: str, hint: Any, value: Any) -> Any:
    """Raises pydantic's ValidationError, which is a ValueError."""
    return TypeAdapter(hint, config=LENIENT).validate_python(_spelt_out(name, hint, value))


def describe(hint: Any) -> str:
    if get_origin(hint) in (tuple, list):
        return f"a list, each item {describe(get_args(hint)[0])}"
    return describe(get_args(hint)[0]) if get_args(hint) else NAMES.get(hint, "text")


def _spelt_out(name: str, hint: Any, value: Any) -> Any:
    """The spellings that people type and pydantic does not know: `none`, `a,b`, `1e3` and any letter case."""
    origin, options = get_origin(hint), get_args(hint)
    is_text = isinstance(value, str)
    if origin is Annotated:
        return _spelt_out(name, options[0], value)
    if origin in (Union, UnionType):
        if NoneType in options and str(value).strip().casefold() in NOTHING:
            return None
        is_mapping = isinstance(value, dict) or (is_text and value.lstrip().startswith("{"))
        mappings = [option for option in options if get_origin(option) is dict]
        return _spelt_out(name, mappings[0] if is_mapping and mappings else options[0], value)
    if origin is Literal or isinstance(hint, EnumType):
        by_text = {str(as_plain(option)): option for option in options or hint}
        return by_text[choose(name, str(as_plain(value)), by_text)]
    if origin in (list, tuple):
        items = [] if value is None else value if isinstance(value, list | tuple) else _items(str(value), origin)
        return [_spelt_out(name, options[0], item) for item in items]
    if origin is dict and is_text:
        with suppress(yaml.YAMLError, ValueError):
            return yaml.safe_load(value)
    if hint in (int, float) and isinstance(value, bool):
        return str(value)  # which is no number
    if hint is int and is_text:
        with suppress(InvalidOperation):
            if (number := Decimal(value)).is_finite() and number.adjusted() < 100 and number == int(number):
                return int(number)
    return str(value) if isinstance(value, Path) else value


def _items(text: str, origin: type) -> list[Any]:
    """`a,b` and `[a, b]` are both lists, and quotes in the second keep a comma. Sizes may be `784-128-10`."""
    if origin is tuple:
        first, *others = text.strip("[]() ").split(",")
        return [first, *others] if others or first.startswith("-") else first.split("-")
    if text.strip().startswith("["):
        with suppress(yaml.YAMLError):
            if isinstance(items := yaml.load(text, yaml.BaseLoader), list):
                return items
    return [item.strip() for item in text.split(",") if item.strip()]
