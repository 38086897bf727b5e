"""The winners of `kernel-ladder tune`: a variant's defines, stored for each device model and shape."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernel_ladder.errors import InputError
from kernel_ladder.files import write_text
from kernel_ladder.paths import KERNELS, ROOT
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec

Shape = Mapping[str, Any]
# Its `defines`, its `shape` and any evidence. In version 1 there is no shape, and the winner is for every one.
Winner = dict[str, Any]
SHIPPED = ROOT / "tuning"


def tuning_path(spec: VariantSpec, device_name: str, config: Config) -> Path:
    return _path(Path(config["tuning_dir"]), _model(device_name), spec)


def tuning_files(spec: VariantSpec, config: Config) -> list[Path]:
    """Every file that could tune this variant, on any device."""
    paths = (_path(folder, model.name, spec) for folder in _folders(spec, config) for model in sorted(folder.glob("*")))
    return [path for path in paths if path.is_file()]


def tuned(spec: VariantSpec, device_name: str, config: Config, shape: Shape | None = None) -> VariantSpec:
    """The variant with this device's winner for the nearest shape, where there is one."""
    paths = (_path(folder, _model(device_name), spec) for folder in _folders(spec, config))
    winners = next(filter(None, map(_winners, paths)), None)
    if not winners:
        return spec
    wanted = _as_stored(shape)
    nearest = min(winners, key=lambda winner: (winner.get("shape") != wanted, _distance(winner.get("shape"), wanted)))
    # A value that variant.toml no longer offers may not even compile.
    return spec.with_defines(
        {name: value for name, value in nearest["defines"].items() if value in spec.tune.get(name, ())}
    )


def store_tuning(
    spec: VariantSpec,
    device_name: str,
    config: Config,
    defines: dict[str, Any],
    shape: Shape | None = None,
    **evidence: Any,
) -> Path:
    """Store a winner in place of any for the same shape."""
    path, stored_shape = tuning_path(spec, device_name, config), _as_stored(shape)
    earlier = [winner for winner in _winners(path) if winner.get("shape") != stored_shape] if shape is not None else []
    latest = {"defines": defines, "shape": stored_shape, **evidence}
    stored = {"format_version": 2, "device": device_name, **latest, "earlier": earlier}
    write_text(path, json.dumps(stored, indent=1) + "\n")
    return path


def _model(device_name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", device_name.lower()).strip("-")


def _path(folder: Path, model: str, spec: VariantSpec) -> Path:
    return folder / model / spec.workload / f"{spec.name}.json"


def _folders(spec: VariantSpec, config: Config) -> list[Path]:
    """The user's tunings come before the shipped ones, which are for shipped variants alone."""
    folders = [Path(config["tuning_dir"])] if spec.tune else []
    if folders and spec.folder.resolve().is_relative_to(KERNELS) and folders[0].resolve() != SHIPPED:
        folders.append(SHIPPED)
    return folders


def _winners(path: Path) -> list[Winner]:
    if not path.is_file():
        return []
    try:
        stored = dict(json.loads(path.read_bytes()))
        latest = {key: value for key, value in stored.items() if key not in ("format_version", "device", "earlier")}
        return [{**winner, "defines": dict(winner["defines"])} for winner in (latest, *stored.get("earlier", ()))]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is not a whole tuning; delete it, and run kernel-ladder tune again") from None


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
