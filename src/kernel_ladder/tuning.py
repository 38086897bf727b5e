"""The winners of `kernel-ladder tune`: a variant's defines, stored for each device model."""

import json
import re
from dataclasses import replace
from pathlib import Path

from kernel_ladder.catalog import VariantSpec
from kernel_ladder.config import Config


def tuning_path(spec: VariantSpec, device_name: str, config: Config) -> Path:
    model = re.sub(r"[^a-z0-9]+", "-", device_name.lower()).strip("-")
    return Path(config["tuning_dir"]) / model / spec.workload / f"{spec.name}.json"


def tuned(spec: VariantSpec, device_name: str, config: Config) -> VariantSpec:
    """The variant with the stored winner for this device, where there is one."""
    path = tuning_path(spec, device_name, config)
    if not spec.tune or not path.is_file():
        return spec
    return replace(spec, defines={**spec.defines, **json.loads(path.read_text(encoding="utf-8"))["defines"]})
