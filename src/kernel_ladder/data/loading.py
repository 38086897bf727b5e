"""From the value of `dataset=` to a Dataset."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernel_ladder.data.arrays import read_arrays
from kernel_ladder.data.dataset import Dataset, make_dataset
from kernel_ladder.data.discovery import IMAGE_SIZE, Source, discover
from kernel_ladder.data.download import fetch
from kernel_ladder.data.formats.csv_images import Images, check_counts, read_labelled, read_pair
from kernel_ladder.data.formats.idx import IMAGES, LABELS, read_idx
from kernel_ladder.data.known import known_name
from kernel_ladder.data.locations import canonical_name
from kernel_ladder.errors import InputError

# The config keys that the arrays depend on, for each kind of source.
OPTIONS = {
    "idx": (),
    "pairs": (),
    "labelled": ("label_column",),
    "single": ("label_column", "test_fraction", "seed"),
}


def load_dataset(name: str, config: Mapping[str, Any]) -> Dataset:
    """Read a known dataset, a folder or a CSV file; or its arrays, if `dataset_arrays` maps it to some."""
    for made_from, arrays in (config.get("dataset_arrays") or {}).items():
        if canonical_name(made_from) == canonical_name(name):
            return read_arrays(Path(arrays))
    if known := known_name(name):
        return fetch(known, config)

    source = discover(name)
    if source.kind == "single":
        path = source.files["all"][0]
        images = read_labelled(path, config.get("label_column"))
        train, test = _split(path, images, config["test_fraction"], config["seed"])
    else:
        train, test = (_read_part(source, part, config) for part in ("train", "test"))
    if train.pixels.shape[1:] != test.pixels.shape[1:]:
        sizes = [" × ".join(map(str, part.pixels.shape[1:])) for part in (train, test)]
        raise InputError(f"{name}: the training images are {sizes[0]}, but the test images are {sizes[1]}")
    return make_dataset(train.pixels, train.labels, test.pixels, test.labels)


def _split(path: Path, images: Images, test_fraction: float, seed: int) -> tuple[Images, Images]:
    """Shuffle first: such files are often sorted by label, and training takes samples in order."""
    samples = len(images.labels)
    if samples < 2:
        raise InputError(f"{path}: has one image, too few to split into a training and a test set")
    order = np.random.default_rng(seed).permutation(samples)
    test, train = np.split(order, [min(max(round(samples * test_fraction), 1), samples - 1)])
    return Images(images.pixels[train], images.labels[train]), Images(images.pixels[test], images.labels[test])


def _read_part(source: Source, part: str, config: Mapping[str, Any]) -> Images:
    if source.kind == "labelled":
        return read_labelled(source.files[part][0], config.get("label_column"))
    x, y = source.files[f"{part}_x"], source.files[f"{part}_y"]
    if source.kind == "pairs":
        shape = _image_size(source.files[IMAGE_SIZE][0]) if IMAGE_SIZE in source.files else None
        return read_pair(x[0], y[0], shape)
    images = Images(_read_copies(x, IMAGES), _read_copies(y, LABELS))
    check_counts(x[0], len(images.pixels), y[0], len(images.labels))
    return images


def _read_copies(copies: list[Path], axes: int) -> NDArray[np.uint8]:
    """Folders often hold a file both packed and unpacked. That is only ambiguous if they differ."""
    array = read_idx(copies[0], axes)
    for copy in copies[1:]:
        if read_idx(copy, axes).data != array.data:
            raise InputError(f"{copies[0]} and {copy} have the same role but differ; keep one")
    return array


def _image_size(path: Path) -> tuple[int, int]:
    try:
        match json.loads(path.read_bytes()):
            case {"height": int(height), "width": int(width)} if height > 0 and width > 0:
                return height, width
    except (OSError, ValueError):
        pass
    raise InputError(f'{path}: expected JSON such as {{"height": 28, "width": 28}}')
