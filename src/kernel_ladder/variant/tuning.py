"""The winners of `kernel-ladder tune`: a variant's defines, stored for each device model and shape."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernel_ladder.config import Config
from kernel_ladder.errors import InputError
from kernel_ladder.files import write_text
from kernel_ladder.reads import note
from kernel_ladder.variant.spec import VariantSpec

Shape = Mapping[str, Any]
# Its `defines`, its `shape` and what was tried. In version 1 there is no shape, and the winner is for every one.
Winner = dict[str, Any]


def tuned(spec: VariantSpec, device_name: str, config: Config, shape: Shape | None = None) -> VariantSpec:
    """The variant with this device's winner for the nearest shape. One from before an edit to `[defines]` is stale."""
    beside = [] if spec.file else [spec.folder / "tunings" / f"{_model(device_name)}.json"]
    paths = [_users_path(spec, device_name, config), *beside] if spec.tune else []
    up_to_date = ([winner for winner in _winners(path) if _is_tuned_from(winner, spec)] for path in paths)
    winners = next(filter(None, up_to_date), None)
    if not winners:
        return spec
    wanted = _as_stored(shape)
    nearest = min(winners, key=lambda winner: (winner.get("shape") != wanted, _distance(winner.get("shape"), wanted)))
    # A value that variant.toml no longer offers may not even compile.
    return spec.with_defines(
        {name: value for name, value in nearest["defines"].items() if value in spec.tune.get(name, ())}
    )


def own_values(spec: VariantSpec) -> dict[str, Any]:
    """Those that a tuning starts from."""
    return {name: spec.defines.get(name, values[0]) for name, values in spec.tune.items()}


def store_tuning(
    spec: VariantSpec,
    device_name: str,
    config: Config,
    defines: dict[str, Any],
    shape: Shape | None = None,
    **about: Any,
) -> Path:
    """Store a winner in place of any for the same shape."""
    path, stored_shape = _users_path(spec, device_name, config), _as_stored(shape)
    earlier = [winner for winner in _winners(path) if winner.get("shape") != stored_shape] if shape is not None else []
    latest = {"defines": defines, "shape": stored_shape, "own_defines": spec.defines, **about}
    stored = {"format_version": 2, "device": device_name, **latest, "earlier": earlier}
    write_text(path, json.dumps(stored, indent=1) + "\n")
    return path


def _model(device_name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", device_name.lower()).strip("-")


def _users_path(spec: VariantSpec, device_name: str, config: Config) -> Path:
    return Path(config.tuning_dir, _model(device_name), spec.workload, f"{spec.name}.json")


def _is_tuned_from(winner: Winner, spec: VariantSpec) -> bool:
    """An older file has no `own_defines`, but the variant's own values are the first that it tried."""
    if "own_defines" in winner:
        return bool(winner["own_defines"] == _as_stored(spec.defines))
    first: dict[str, Any] = next((one["defines"] for one in winner.get("tried", ())), {})
    return all(first.get(name, value) == value for name, value in own_values(spec).items())


def _winners(path: Path) -> list[Winner]:
    note(path)  # even if there is none yet
    if not path.is_file():
        return []
    try:
        stored = dict(json.loads(path.read_bytes()))
        latest = {key: value for key, value in stored.items() if key not in ("format_version", "device", "earlier")}
        return [{**winner, "defines": dict(winner["defines"])} for winner in (latest, *stored.get("earlier", ()))]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is not an intact tuning; delete it, and run kernel-ladder tune again") from None


def _as_stored(shape: Shape | None) -> dict[str, Any] | None:
    return None if shape is None else dict(json.loads(json.dumps(dict(shape), default=str)))


def _distance(one: Any, other: Any) -> float:
    """How many doublings lie between two shapes. Any other difference counts as one, and no shape is near to all."""
    if one is None or other is None or one == other:
        return 0
    if isinstance(one, dict) and isinstance(other, dict):
        return sum(_distance(one.get(name), other.get(name)) for name in one)
    if isinstance(one, list) and isinstance(other, list):
        return sum(map(_distance, one, other)) + abs(len(one) - len(other))
    if all(isinstance(value, int | float) and value > 0 for value in (one, other)):
        return abs(math.log2(one / other))
    return 1
