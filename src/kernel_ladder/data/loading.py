"""From the value of `dataset=` to a Dataset."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernel_ladder.data.arrays import read_arrays
from kernel_ladder.data.dataset import Dataset
from kernel_ladder.data.download import fetch
from kernel_ladder.data.known import known_name
from kernel_ladder.data.locations import folder_name
from kernel_ladder.errors import InputError


def load_dataset(name: str, config: Mapping[str, Any]) -> Dataset:
    """Read a known dataset, a folder or a CSV file; or its arrays, if `dataset_arrays` maps it to some."""
    for made_from, arrays in (config.get("dataset_arrays") or {}).items():
        if folder_name(made_from) == folder_name(name):
            return read_arrays(Path(arrays))
    if known := known_name(name):
        return fetch(known, config)
    raise InputError(f"{name}: is not a known dataset")
