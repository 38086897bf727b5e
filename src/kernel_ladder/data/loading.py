"""From the value of `dataset=` to a Dataset."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernel_ladder.data.array_files import IMAGES, LABELS, read_array, read_idx, read_npz
from kernel_ladder.data.dataset import Dataset, known_name, make_dataset
from kernel_ladder.data.discovery import IMAGE_SIZE, Source, discover, rival_files
from kernel_ladder.data.download import fetch
from kernel_ladder.data.images import (
    Images,
    array_pixels,
    check_counts,
    from_arrays,
    read_labelled,
    read_pair,
    without_index,
)
from kernel_ladder.data.opening import ACCEPTED, IDX, NPY, NPZ, PARQUET, check_size, file_kind, warn
from kernel_ladder.data.table import BYTES, Table, chosen_scale, refuse_if_dim
from kernel_ladder.errors import InputError

# The config keys that the arrays depend on, for each kind of source.
_ANY = ("pixel_max", "dataset_split")
_LABELLED = (*_ANY, "label_column", "test_fraction", "seed")
OPTIONS = {"idx": _ANY, "pairs": _ANY, "arrays": _ANY, "labelled": _LABELLED, "single": _LABELLED}
_READ_AS = {"idx": {IDX}, "pairs": set(), "arrays": {NPY, NPZ}, "labelled": {NPZ, PARQUET}, "single": {NPZ, PARQUET}}


def load_dataset(name: str, config: Mapping[str, Any]) -> Dataset:
    """Read a known dataset, a folder or a file."""
    if known := known_name(name):
        return fetch(known, config)

    source = discover(name, config.get("dataset_split"))
    try:
        parts = _read_source(source, config)
    except InputError:
        # Only now, because a CSV's title may start like anything.
        for path in (path for role, files in source.files.items() if role != IMAGE_SIZE for path in files):
            if (kind := file_kind(path)) and kind not in _READ_AS[source.kind]:
                raise InputError(f"{path}: is {kind}. {ACCEPTED}") from None
        raise
    train, test = parts if len(parts) == 2 else _split(name, parts[0], config["test_fraction"], config["seed"])
    if train.pixels.shape[1:] != test.pixels.shape[1:]:
        sizes = [" × ".join(map(str, part.pixels.shape[1:])) for part in (train, test)]
        raise InputError(f"{name}: the training images are {sizes[0]}, but the test images are {sizes[1]}")
    return make_dataset(train.pixels, train.labels, test.pixels, test.labels)


def _split(name: str, images: Images, test_fraction: float, seed: int) -> tuple[Images, Images]:
    """Shuffle first: such files are often sorted by label, and training takes samples in order."""
    samples = len(images.labels)
    if samples < 2:
        raise InputError(f"{name}: has one image, too few to split into a training and a test set")
    order = np.random.default_rng(seed).permutation(samples)
    test, train = np.split(order, [min(max(round(samples * test_fraction), 1), samples - 1)])
    return Images(images.pixels[train], images.labels[train]), Images(images.pixels[test], images.labels[test])


def _read_source(source: Source, config: Mapping[str, Any]) -> list[Images]:
    """The training and the test images, or one set to be split."""
    if source.kind == "single":
        return _read_labelled(source.files["all"], config)
    if source.kind != "labelled":
        return [_read_apart(source, part, config) for part in ("train", "test")]
    train_files, test_files = source.files["train"], source.files["test"]
    train = _joined(train_files, _read_labelled(train_files, config))
    if file_kind(test_files[0]) is None and len(without_index(_open_csv(test_files[0]))) == train.pixels[0].size:
        warn(f"{test_files[0]}: has no labels, so the test images are split off {train_files[0].name} instead")
        return [train]
    return [train, _joined(test_files, _read_labelled(test_files, config))]


def _read_labelled(files: list[Path], config: Mapping[str, Any]) -> list[Images]:
    label_column, scale = config.get("label_column"), chosen_scale(config.get("pixel_max"))
    kind = file_kind(files[0])
    if kind == NPZ:
        return read_npz(files[0], scale)
    if kind == PARQUET or len(files) > 1:
        from kernel_ladder.data.parquet import read_parquet

        return [_joined(files, [read_parquet(file, label_column, scale) for file in files])]
    return [read_labelled(_open_csv(files[0]), label_column, scale)]


def _joined(files: list[Path], parts: list[Images]) -> Images:
    if len(parts) == 1:
        return parts[0]
    if len({part.pixels.shape[1:] for part in parts}) > 1:
        raise InputError(f"{', '.join(map(str, files))}: the images differ in size")
    check_size(files[0], sum(len(part.labels) for part in parts), parts[0].pixels[0].size)
    return Images(np.concatenate([part.pixels for part in parts]), np.concatenate([part.labels for part in parts]))


def _open_csv(path: Path) -> Table:
    from kernel_ladder.data.csv_table import open_table  # Arrow is slow to import, and most runs need none

    return open_table(path)


def _read_apart(source: Source, part: str, config: Mapping[str, Any]) -> Images:
    x, y, scale = source.files[f"{part}_x"], source.files[f"{part}_y"], chosen_scale(config.get("pixel_max"))
    if source.kind == "pairs":
        shape = _image_size(source.files[IMAGE_SIZE][0]) if IMAGE_SIZE in source.files else None
        return read_pair(_open_csv(x[0]), _open_csv(y[0]), shape, scale)
    if source.kind == "arrays":
        return from_arrays(x[0], read_array(x[0]), y[0], read_array(y[0]), scale)
    labels, pixels = _read_copies(y, LABELS), _read_copies(x, IMAGES)  # the small files show a conflict sooner
    check_counts(x[0], len(pixels), y[0], len(labels))
    if scale:
        return Images(array_pixels(x[0], pixels, scale), labels)
    refuse_if_dim(x[0], int(pixels.max()), BYTES)
    return Images(pixels, labels)


def _read_copies(copies: list[Path], axes: int) -> NDArray[np.uint8]:
    """Folders often hold a file both packed and unpacked. That is only ambiguous if they differ."""
    array = read_idx(copies[0], axes)
    for copy in copies[1:]:
        if read_idx(copy, axes).data != array.data:
            raise rival_files(copies, f"{copies[0]} and {copy} have the same role but differ")
    return array


def _image_size(path: Path) -> tuple[int, int]:
    try:
        match json.loads(path.read_bytes()):
            case {"height": int(height), "width": int(width)} if height > 0 and width > 0:
                return height, width
    except (OSError, ValueError):
        pass
    raise InputError(f'{path}: expected JSON such as {{"height": 28, "width": 28}}')
