"""The configuration: the shipped defaults with a user's changes on top, typed and checked."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from kernel_ladder.errors import InputError, choose
from kernel_ladder.paths import ROOT
from kernel_ladder.spec.odd_spaces import odd_space_hint

Config = Mapping[str, Any]

BY_WORKLOAD = ("parameters", "sweeps", "sweep_variants", "shapes", "shape_variants")


def load_config(*changes: Config, workloads: Iterable[str] = ()) -> dict[str, Any]:
    """The defaults with each of `changes` applied in turn. A value may still be text, as a command line gives it.

    `workloads` are those that the changes may speak of, beside the shipped ones and those in `kernel_dirs`.
    """
    from kernel_ladder.spec.ladders import workload_names

    config = read_config_file(ROOT / "config" / "config.yaml")
    for change in changes:
        for spelt, value in change.items():
            key = choose("config key", str(spelt), config)
            config = merged(config, {key: _checked(key, value)})
    if any(config[key] for key in BY_WORKLOAD):
        known = [*workload_names(config), *workloads]
        for key in BY_WORKLOAD:
            config[key] = {choose(f"workload in {key}", name, known): value for name, value in config[key].items()}
    return config


def read_config_file(path: Path) -> dict[str, Any]:
    try:
        raw = path.read_bytes()
        hint = odd_space_hint(raw.decode(errors="replace"))
        content = yaml.safe_load(raw)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: not valid YAML: {error.problem}{hint}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path}: not valid YAML: {str(error).splitlines()[0]}") from None
    if not isinstance(content, dict | None):
        raise InputError(f"{path}: expected lines such as `variants: [cpu, naive]`{hint}")
    if hint and not all(str(key).isidentifier() for key in content or {}):
        raise InputError(f"{path}: a key cannot be read{hint}")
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


def _checked(key: str, value: Any) -> Any:
    # Imported here, since every worker imports this module and none checks a config.
    from pydantic import ValidationError

    from kernel_ladder.spec.settings import KEYS
    from kernel_ladder.spec.values import typed

    hint, description = KEYS[key]
    try:
        return typed(key, hint, value)
    except ValidationError as error:
        first = error.errors()[0]
        is_nested = key in BY_WORKLOAD and first["loc"]
        found = (
            f"; {'.'.join([key, *map(str, first['loc'])])} has {first['input']!r}" if is_nested else f", not {value!r}"
        )
        raise InputError(f"config key {key} must be {description}{found}") from None
