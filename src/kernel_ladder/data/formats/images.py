"""Labelled images from tables or arrays: one with both, or one of pixels and one of labels."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kernel_ladder.data.formats.columns import arrange_pixels, find_columns, image_shape, in_class_order, without_index
from kernel_ladder.data.formats.image_limits import check_size
from kernel_ladder.data.formats.labels import read_flat_labels, read_labels
from kernel_ladder.data.formats.pixels import BYTES, SIGNED, Scale, read_pixels
from kernel_ladder.data.formats.table import ArrayTable, Table
from kernel_ladder.errors import InputError


@dataclass(frozen=True)
class Images:
    pixels: NDArray[np.uint8]  # samples × height × width
    labels: NDArray[np.integer]


def read_labelled(table: Table, label_column: str | int | None = None, scale: Scale | None = None) -> Images:
    columns = find_columns(table, label_column)
    labels = read_labels(table, columns.labels)
    if len(columns.labels) == 1 and len(labels) > 1 and labels.min() == labels.max():
        raise table.error(
            table.first_line,
            f"every label in {table.describe(columns.labels[0])} is {labels[0]}, as in a corner pixel; "
            "set label_column to the column that has the labels",
        )
    pixel_columns, shape = arrange_pixels(table, columns.pixels)
    return Images(read_pixels(table, pixel_columns, scale).reshape(-1, *shape), labels)


def read_pair(x: Table, y: Table, written_shape: tuple[int, int] | None = None, scale: Scale | None = None) -> Images:
    """Read either layout. `written_shape` says that csv_writing made the files, from images of that shape."""
    if x.width == y.width == 1:
        labels = read_flat_labels(y)
        pixels = read_pixels(x, [0], SIGNED if written_shape else scale)
        shape = written_shape or (math.isqrt(len(pixels) // len(labels)),) * 2
        if len(pixels) != len(labels) * shape[0] * shape[1]:
            raise InputError(
                f"{x.path}: its {len(pixels):,} pixels do not make an image for each of the "
                f"{len(labels):,} labels in {y.path} (a square one, unless image_size.json gives a size)"
            )
    elif x.width == 1 and written_shape not in (None, (1, 1)):
        raise y.error(y.first_line, f"has {y.width} values a line, but {x.path} is flat, with one")
    else:
        labels = read_labels(y, in_class_order(y, without_index(y)))
        columns, shape = arrange_pixels(x, without_index(x))
        pixels = read_pixels(x, columns, scale or (BYTES if written_shape else None))
        check_counts(x.path, len(pixels), y.path, len(labels))
    check_size(x.path, len(labels), shape[0] * shape[1])
    return Images(pixels.reshape(-1, *shape), labels)


def from_arrays(
    x_path: Path, x: NDArray[np.number], y_path: Path, y: NDArray[np.number], scale: Scale | None
) -> Images:
    """Images are flat or not, with or without an axis for their one channel. Labels are indices or one-hot."""
    if y.ndim not in (1, 2) or not y.size:
        raise InputError(f"{y_path}: the labels have the shape {y.shape}; expected (samples,) or (samples, classes)")
    labels = ArrayTable.of(y_path, y)
    pixels = array_pixels(x_path, x, scale)
    check_counts(x_path, len(x), y_path, len(y))
    return Images(pixels, read_labels(labels, list(range(labels.width))))


def array_pixels(path: Path, x: NDArray[np.number], scale: Scale | None) -> NDArray[np.uint8]:
    if x.ndim == 4 and 1 in (x.shape[1], x.shape[3]):
        x = x.squeeze(3 if x.shape[3] == 1 else 1)
    if x.ndim not in (2, 3) or not x.size:
        advice = "convert colour to grey" if x.ndim == 4 else "expected (samples, height, width) or (samples, pixels)"
        raise InputError(f"{path}: the images have the shape {x.shape}; {advice}")
    check_size(path, len(x), x[0].size)
    shape = x.shape[1:] if x.ndim == 3 else image_shape(path, x.shape[1])
    return read_pixels(ArrayTable.of(path, x), list(range(x[0].size)), scale).reshape(-1, *shape)


def check_counts(x_path: Path, images: int, y_path: Path, labels: int) -> None:
    if images != labels:
        raise InputError(f"{x_path}: has {images:,} images, but {y_path} has {labels:,} labels")
