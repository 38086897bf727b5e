"""Reading the YAML and TOML that users write, and giving a value its type, even one from a command line."""

import re
import tomllib
import unicodedata
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from enum import EnumType
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import yaml
from pydantic import ConfigDict, TypeAdapter

from kernel_ladder.errors import InputError, choose
from kernel_ladder.workload import as_plain

MAX_DEPTH, MAX_VALUES, MAX_TOML_BYTES = 40, 1_000_000, 1 << 20
LONG_KEY = re.compile(rf"^[^.,=#\n]*(?:\.[^.,=#\n]*){{{MAX_DEPTH}}}", re.MULTILINE)
# These come with pasted text. They look plain, but TOML and YAML take them for letters.
_ODD_SPACE = re.compile("[\u00a0\u2000-\u200b\u202f\u205f\u2060\u3000]")
LENIENT = ConfigDict(coerce_numbers_to_str=True, arbitrary_types_allowed=True)
NOTHING = ("", "none", "null", "auto")
NAMES = {int: "a whole number", float: "a number", bool: "true or false"}


def read_yaml(path: Path, as_text: bool = False) -> Any:
    """With `as_text`, every value is left as the text that it was written in."""
    try:
        return parse_yaml(path.read_bytes(), str(path), as_text)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def parse_yaml(raw: bytes | str, source: str, as_text: bool = False) -> Any:
    try:
        loader = (yaml.BaseLoader if as_text else yaml.SafeLoader)(raw)
        node = loader.get_single_node()
        _require_finite(node, source)  # before it is built, since merge keys copy what they name
        return node and loader.construct_document(node)
    except RecursionError:
        raise InputError(f"{source} is nested over {MAX_DEPTH} deep") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = odd_space_hint(raw if isinstance(raw, str) else raw.decode(errors="replace"))
        raise InputError(f"{source}{line}: not valid YAML: {error.problem}{hint}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{source}: not valid YAML: {str(error).splitlines()[0]}") from None


def parse_toml(text: str, source: str, hint: str = "") -> dict[str, Any]:
    if len(text) > MAX_TOML_BYTES:
        raise InputError(f"{source} is over {MAX_TOML_BYTES >> 20} MB, the most that a file of keys may be")
    try:
        if LONG_KEY.search(text):  # tomllib's time grows with the square of a key's parts.
            raise RecursionError
        table = tomllib.loads(text)
    except RecursionError:
        raise InputError(f"{source} is nested over {MAX_DEPTH} deep") from None
    except ValueError as error:
        raise InputError(f"{source}: {error}{odd_space_hint(text) or hint}") from None
    _require_finite(table, source)
    return table


def _require_finite(root: Any, source: str) -> None:
    """Walks tables, or YAML's nodes with their aliases followed."""
    level, count = [root], 0
    for _ in range(2 * MAX_DEPTH):
        inner: list[Any] = []
        for node in level:
            value = node.value if isinstance(node, yaml.Node) else node
            inner += value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
            if count + len(inner) > MAX_VALUES:
                raise InputError(f"{source} refers to itself, or holds over {MAX_VALUES:,} values")
        if not inner:
            return
        level, count = inner, count + len(inner)
    raise InputError(f"{source} refers to itself, or is nested over {MAX_DEPTH} deep")


def odd_space_hint(text: str) -> str:
    """Words to append to the error for a text that was refused, or "" if its spaces are plain outside comments."""
    for number, line in enumerate(text.split("\n"), 1):
        if found := _ODD_SPACE.search(line.partition("#")[0]):
            name = f"{unicodedata.name(found[0]).lower()} (U+{ord(found[0]):04X})"
            return f"; line {number}, column {found.start() + 1} has an invisible {name}: retype it as a plain space"
    return ""


def typed(name: str, hint: Any, value: Any) -> Any:
    """Raises pydantic's ValidationError, which is a ValueError."""
    return TypeAdapter(hint, config=LENIENT).validate_python(_spelt_out(name, hint, value))


def describe_type(hint: Any) -> str:
    if get_origin(hint) in (tuple, list):
        return f"a list, each item {describe_type(get_args(hint)[0])}"
    return describe_type(get_args(hint)[0]) if get_args(hint) else NAMES.get(hint, "text")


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
        with suppress(InputError):  # Its type's own message says what is wanted.
            return parse_yaml(value, name)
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
        with suppress(InputError):
            if isinstance(items := parse_yaml(text, "the list", as_text=True), list):
                return items
    return [item.strip() for item in text.split(",") if item.strip()]
