"""The configuration: the shipped defaults with a user's changes on top, typed and checked by the schema."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from kernel_ladder.errors import InputError, choose
from kernel_ladder.paths import ROOT

Config = Mapping[str, Any]

SWITCHES = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


def load_config(*changes: Config) -> dict[str, Any]:
    """The defaults with each of `changes` applied in turn. A value may still be text, as a command line gives it."""
    config = read_config_file(ROOT / "config" / "config.yaml")
    for change in changes:
        for spelt, value in change.items():
            key = choose("config key", str(spelt), _schema())
            config = merged(config, {key: _typed(value, _schema()[key])})
            _check(key, config[key], value)
    for section in ("sweeps", "sweep_variants"):
        for workload in config[section]:
            choose(f"workload in {section}", workload, config["parameters"])
    return config


def read_config_file(path: Path) -> dict[str, Any]:
    try:
        content = yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path}: not valid YAML: {str(error).splitlines()[0]}") from None
    if not isinstance(content, dict | None):
        raise InputError(f"{path}: expected lines such as `variants: [cpu, naive]`")
    return content or {}


def merged(base: Config, changes: Config) -> dict[str, Any]:
    """Mappings merge key by key, in any letter case. Any other value replaces the one before it."""
    result = dict(base)
    for spelt, value in changes.items():
        key = next((key for key in result if key.casefold() == str(spelt).casefold()), str(spelt))
        if isinstance(value, Mapping):
            value = merged(result[key] if isinstance(result.get(key), Mapping) else {}, value)
        result[key] = value
    return result


def split_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """Turn KEY=VALUE words into a mapping whose values are still text."""
    result = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"expected KEY=VALUE, got {assignment!r}")
        result[key.strip()] = value
    return result


@cache
def _schema() -> dict[str, Any]:
    return read_config_file(ROOT / "workflow" / "schemas" / "config.schema.yaml")["properties"]


def _check(key: str, value: Any, given: Any) -> None:
    from jsonschema import Draft202012Validator

    error = next(Draft202012Validator(_schema()[key]).iter_errors(value), None)
    if error is not None:
        is_nested = isinstance(value, dict) and error.instance is not value
        found = (
            f"; {'.'.join([key, *map(str, error.path)])} has {error.instance!r}" if is_nested else f", not {given!r}"
        )
        raise InputError(f"config key {key} must be {_schema()[key]['description']}{found}")


def _typed(value: Any, schema: Config) -> Any:
    """The value as the type that the schema asks for, where it can be read so. Paths and names stay text."""
    types = [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
    if "array" in types and value is None:
        return []
    if isinstance(value, list | tuple):
        return [str(item) if isinstance(item, int | float | Path) else item for item in value]
    if value is None or isinstance(value, bool | Mapping):
        return value
    text = str(value)
    word = text.strip().casefold()
    if "null" in types and word in ("", "null", "none"):
        return None
    if "boolean" in types:
        return SWITCHES.get(word, text)
    if "integer" in types or "number" in types:
        return _number(text, whole="integer" in types)
    if "object" in types and word.startswith("{"):
        with suppress(yaml.YAMLError, ValueError):
            return yaml.safe_load(text)
    elif "array" in types:
        return _items(text)
    return word if "enum" in schema else text


def _number(text: str, whole: bool) -> int | float | str:
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return int(number) if whole and number.is_integer() else number
    return text


def _items(text: str) -> list[Any]:
    """`a,b` and `[a, b]` are both lists. In the second form, quotes keep a comma in an item."""
    if text.strip().startswith("["):
        with suppress(yaml.YAMLError):
            if isinstance(items := yaml.load(text, yaml.BaseLoader), list):
                return items
    return [item.strip() for item in text.split(",") if item.strip()]
