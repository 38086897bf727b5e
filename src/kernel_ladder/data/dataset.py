"""The labelled images that workloads read, their names, and where and how the data stage keeps them."""

import hashlib
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kernel_ladder.errors import InputError
from kernel_ladder.files import atomic_path, content_key, write_text

ARRAYS = ("train_x", "train_y", "test_x", "test_y")

# The datasets that have a name. Their mirrors are in config/config.yaml.
# The SHA-256 is of each file unpacked, because gzip headers differ between copies.
KNOWN = {
    "mnist": {
        "train-images-idx3-ubyte": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
        "train-labels-idx1-ubyte": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
        "t10k-images-idx3-ubyte": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
        "t10k-labels-idx1-ubyte": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    },
    "fashion-mnist": {
        "train-images-idx3-ubyte": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
        "train-labels-idx1-ubyte": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
        "t10k-images-idx3-ubyte": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
        "t10k-labels-idx1-ubyte": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    },
}

INDEX = "dataset.json"


@dataclass(frozen=True, eq=False)
class Dataset:
    train_x: NDArray[np.uint8]  # samples × pixels, each image row by row
    train_y: NDArray[np.int32]  # class indices
    test_x: NDArray[np.uint8]
    test_y: NDArray[np.int32]
    height: int
    width: int
    classes: int
    sha256: str  # of the four arrays


def make_dataset(
    train_x: NDArray[np.uint8],
    train_y: NDArray[np.integer],
    test_x: NDArray[np.uint8],
    test_y: NDArray[np.integer],
) -> Dataset:
    """Build a dataset from (samples, height, width) images and their class indices."""
    _, height, width = train_x.shape
    train_x, test_x = (np.ascontiguousarray(x.reshape(len(x), -1)) for x in (train_x, test_x))
    train_labels, test_labels = train_y.astype(np.int32), test_y.astype(np.int32)
    digest = hashlib.sha256()
    for array in (train_x, train_labels, test_x, test_labels):
        digest.update(repr(array.shape).encode())
        digest.update(array.data)
    classes = int(max(train_labels.max(), test_labels.max(), 1)) + 1  # one-hot needs two at least
    return Dataset(train_x, train_labels, test_x, test_labels, height, width, classes, digest.hexdigest())


def known_name(name: str) -> str | None:
    """The known dataset that `name` spells in any letter case. `./mnist` is a path, not a name."""
    folded = str(name).strip().casefold()
    return folded if folded in KNOWN else None


def user_path(name: str) -> Path:
    # Path.expanduser raises on a file name such as "~draft.csv".
    return Path(os.path.expanduser(str(name)))  # noqa: PTH111


def canonical_name(name: str) -> str:
    """One spelling for each dataset. Inside the working folder it is relative, so that folder can move."""
    if known := known_name(name):
        return known
    path = Path(os.path.realpath(user_path(name)))
    return f"./{path.relative_to(Path.cwd())}" if path.is_relative_to(Path.cwd()) else str(path)


def folder_name(name: str) -> str:
    """A known name, or a plain-ASCII name that no other path shares."""
    canonical = canonical_name(name)
    if known_name(canonical):
        return canonical
    stem = re.sub(r"[^A-Za-z0-9_]+", "-", Path(canonical).name.partition(".")[0])[:40].strip("-")
    return f"{stem or 'dataset'}-{content_key(canonical)[:8]}"


def source_path(name: str) -> Path:
    return Path("data/sources", f"{folder_name(name)}.json")


def arrays_path(name: str) -> Path:
    """The file that a rule takes as input to have the dataset's arrays made."""
    return Path("data/arrays", folder_name(name), INDEX)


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
