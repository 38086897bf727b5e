"""The last step of the data stage: a folder of .npy files, which workloads map into memory."""

import json
from pathlib import Path

import numpy as np

from kernel_ladder.data.dataset import ARRAYS, Dataset
from kernel_ladder.errors import InputError
from kernel_ladder.files import atomic_path, write_text

INDEX = "dataset.json"


def write_arrays(dataset: Dataset, folder: Path) -> None:
    # The index goes first and comes back last, so a mix of old and new arrays has none.
    (folder / INDEX).unlink(missing_ok=True)
    for name in ARRAYS:
        array = getattr(dataset, name)
        with atomic_path(folder / f"{name}.npy") as partial, partial.open("wb") as file:
            # np.save would report a full disk without its cause.
            np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
            file.write(array.data)
    facts = {key: value for key, value in vars(dataset).items() if key not in ARRAYS}
    write_text(folder / INDEX, json.dumps(facts, indent=2) + "\n")


def read_arrays(path: Path) -> Dataset:
    """Read what `write_arrays` wrote, given its folder or its index."""
    folder = path.parent if path.name == INDEX else path
    try:
        facts = json.loads((folder / INDEX).read_text(encoding="utf-8"))
        arrays = {name: np.asarray(np.load(folder / f"{name}.npy", mmap_mode="c")) for name in ARRAYS}
        return Dataset(**(arrays | facts))
    except (OSError, EOFError, ValueError, TypeError) as error:
        raise InputError(f"{folder}: the arrays are damaged ({error}); delete the folder and rerun") from None
