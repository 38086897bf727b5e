"""A user's own .npy file in place of one of a workload's inputs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kernel_ladder.errors import InputError, choose
from kernel_ladder.spec.derived import resized
from kernel_ladder.spec.host import Arrays
from kernel_ladder.spec.precision import is_floating, is_number_type
from kernel_ladder.spec.workload import Workload, field_values

TELLING_SIZES = (11, 13, 17, 19, 23, 29, 31, 37)


def is_array_file(value: Any) -> bool:
    return isinstance(value, str | Path) and Path(value).suffix.lower() == ".npy"


def fields_for(workload: Workload, files: Mapping[str, Path]) -> dict[str, int]:
    """The whole-number fields that the files' shapes imply, found by giving each field a size of its own."""
    names = [name for name, size in field_values(workload).items() if type(size) is int]
    telling = dict(zip(TELLING_SIZES, names, strict=False))
    small = resized(workload, {name: size for size, name in telling.items()})
    made = small.inputs(small.rng(0)) if small else {}
    found: dict[str, int] = {}
    for name, path in files.items():
        shape, sample = _open(path).shape, np.shape(made.get(name, 0))
        if len(shape) == len(sample):
            found |= {telling[mark]: size for mark, size in zip(sample, shape, strict=True) if mark in telling}
    return found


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
