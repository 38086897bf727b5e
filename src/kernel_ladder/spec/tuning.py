"""The winners of `kernel-ladder tune`: a variant's defines, stored for each device model."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernel_ladder.errors import InputError
from kernel_ladder.files import write_text
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec


def tuning_path(spec: VariantSpec, device_name: str, config: Config) -> Path:
    model = re.sub(r"[^a-z0-9]+", "-", device_name.lower()).strip("-")
    return Path(config["tuning_dir"]) / model / spec.workload / f"{spec.name}.json"


def tuned(spec: VariantSpec, device_name: str, config: Config) -> VariantSpec:
    """The variant with the stored winner for this device, where there is one."""
    path = tuning_path(spec, device_name, config)
    if not spec.tune or not path.is_file():
        return spec
    try:
        stored = dict(json.loads(path.read_bytes())["defines"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is not a whole tuning; delete it, or run kernel-ladder tune again") from None
    # A value that variant.toml no longer offers may not even compile.
    offered = {name: value for name, value in stored.items() if value in spec.tune.get(name, ())}
    return replace(spec, defines={**spec.defines, **offered})


def store_tuning(spec: VariantSpec, device_name: str, config: Config, defines: dict[str, Any], **evidence: Any) -> Path:
    path = tuning_path(spec, device_name, config)
    stored = {"format_version": 1, "device": device_name, "defines": defines, **evidence}
    write_text(path, json.dumps(stored, indent=1) + "\n")
    return path
