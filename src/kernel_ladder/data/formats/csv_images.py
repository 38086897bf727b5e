"""Labelled images from CSV: one file with both, or a file of pixels and a file of labels."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kernel_ladder.data.formats.csv_columns import arrange_pixels, find_columns, in_class_order, without_index
from kernel_ladder.data.formats.csv_labels import read_flat_labels, read_labels
from kernel_ladder.data.formats.csv_pixels import BYTES, SIGNED, read_pixels
from kernel_ladder.data.formats.csv_table import open_table
from kernel_ladder.data.formats.image_limits import check_size
from kernel_ladder.errors import InputError


@dataclass(frozen=True)
class Images:
    pixels: NDArray[np.uint8]  # samples × height × width
    labels: NDArray[np.integer]


def read_labelled(path: Path, label_column: str | int | None = None) -> Images:
    table = open_table(path)
    columns = find_columns(table, label_column)
    labels = read_labels(table, columns.labels)
    if len(columns.labels) == 1 and len(labels) > 1 and labels.min() == labels.max():
        raise table.error(
            table.first_line,
            f"every label in {table.describe(columns.labels[0])} is {labels[0]}, as in a corner pixel; "
            "set label_column to the column that has the labels",
        )
    pixel_columns, shape = arrange_pixels(table, columns.pixels)
    return Images(read_pixels(table, pixel_columns).reshape(-1, *shape), labels)


def read_pair(x_path: Path, y_path: Path, written_shape: tuple[int, int] | None = None) -> Images:
    """Read either layout. `written_shape` says that csv_writing made the files, from images of that shape."""
    x, y = open_table(x_path), open_table(y_path)
    if x.width == y.width == 1:
        labels = read_flat_labels(y)
        pixels = read_pixels(x, [0], SIGNED if written_shape else None)
        shape = written_shape or (math.isqrt(len(pixels) // len(labels)),) * 2
        if len(pixels) != len(labels) * shape[0] * shape[1]:
            raise InputError(
                f"{x_path}: its {len(pixels):,} pixels do not make an image for each of the "
                f"{len(labels):,} labels in {y_path} (a square one, unless image_size.json gives a size)"
            )
    else:
        labels = read_labels(y, in_class_order(y, without_index(y)))
        columns, shape = arrange_pixels(x, without_index(x))
        pixels = read_pixels(x, columns, BYTES if written_shape else None)
        check_counts(x_path, len(pixels), y_path, len(labels))
    check_size(x_path, len(labels), shape[0] * shape[1])
    return Images(pixels.reshape(-1, *shape), labels)


def check_counts(x_path: Path, images: int, y_path: Path, labels: int) -> None:
    if images != labels:
        raise InputError(f"{x_path}: has {images:,} images, but {y_path} has {labels:,} labels")
