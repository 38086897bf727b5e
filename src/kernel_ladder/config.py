"""The configuration: the shipped defaults with a user's changes on top."""

from collections.abc import Iterable, Mapping
from typing import Any

import yaml

from kernel_ladder.errors import InputError, choose
from kernel_ladder.paths import ROOT

Config = Mapping[str, Any]


def merged(base: Config, changes: Config) -> dict[str, Any]:
    result = dict(base)
    for key, value in changes.items():
        both_nested = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        result[key] = merged(base[key], value) if both_nested else value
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


def load_config(*changes: Config) -> dict[str, Any]:
    """The defaults with each of `changes` applied in turn."""
    config = yaml.safe_load((ROOT / "config" / "config.yaml").read_text(encoding="utf-8"))
    for change in changes:
        config = merged(
            config,
            {
                choose("config key", key, config): yaml.safe_load(value) if isinstance(value, str) else value
                for key, value in change.items()
            },
        )
    for key in ("workloads", "variants", "cases", "kernel_dirs"):
        if isinstance(config[key], str):
            config[key] = config[key].split(",")
    return config
