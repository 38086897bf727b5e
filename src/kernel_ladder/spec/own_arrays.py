"""A user's own .npy file in place of one of a workload's inputs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kernel_ladder.errors import InputError, choose
from kernel_ladder.spec.dimensions import Dimensions
from kernel_ladder.spec.host import Arrays
from kernel_ladder.spec.precision import is_floating, is_number_type
from kernel_ladder.spec.workload import Workload


def is_array_file(value: Any) -> bool:
    return isinstance(value, str | Path) and Path(value).suffix.lower() == ".npy"


def fields_for(workload: Workload, files: Mapping[str, Path]) -> dict[str, int]:
    """The whole-number fields that the files' shapes imply."""
    shapes = {name: _open(path).shape for name, path in files.items()}
    try:
        return Dimensions(workload).implied(shapes)
    except Exception:  # Its inputs need a dataset, or have a mistake that the run will report with its line.
        return {}


def with_own_arrays(inputs: Arrays, files: Mapping[str, Path]) -> Arrays:
    inputs = dict(inputs)
    for spelt, path in files.items():
        name = choose("parameter or input", spelt, inputs)
        given, usual = _open(path), inputs[name]
        if given.dtype.kind == "V" and not given.dtype.names and given.dtype.itemsize == usual.dtype.itemsize:
            given = given.view(usual.dtype)  # NumPy saves the types of ml_dtypes as plain bytes.
        if given.shape != usual.shape:
            raise InputError(f"{path} has the shape {given.shape}, but in this case {name} is {usual.shape}")
        if not is_number_type(given.dtype):
            raise InputError(f"{path} holds {given.dtype}, but {name} is {usual.dtype}")
        with np.errstate(all="ignore"):
            inputs[name] = np.array(given, usual.dtype, order="C")
        is_rounded = is_floating(usual.dtype) and np.array_equal(np.isfinite(inputs[name]), np.isfinite(given))
        if not (is_rounded or np.array_equal(inputs[name], given)):
            raise InputError(f"{path} has values that {name}, which is {usual.dtype}, cannot hold")
    return inputs


def _open(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, "r")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is not a whole .npy file of numbers ({error})") from None
