"""Parquet: a column of images beside the labels, as Hugging Face stores them, or a column for each pixel."""

import io
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from PIL import Image

from kernel_ladder.data.images import Images, array_pixels, labels_beside_images, read_labelled
from kernel_ladder.data.opening import MAX_TOTAL_PIXELS, check_size, open_bytes
from kernel_ladder.data.table import ArrayTable, Scale, read_labels
from kernel_ladder.errors import InputError

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF")


def read_parquet(path: Path, label_column: str | int | None, scale: Scale | None) -> Images:
    content = _read(path)
    holders = [field.name for field in content.schema if _is_encoded(field.type) or _is_list(field.type)]
    if len(holders) > 1:
        raise InputError(f"{path}: the columns {' and '.join(holders)} could each be the images; keep one")
    numeric = {index: column for index, column in enumerate(content.columns) if _is_number(column.type)}
    values = np.zeros((content.num_rows, content.num_columns), np.float32, order="F")
    for index, column in numeric.items():
        values[:, index] = column.cast(pa.float32(), safe=False)
    # pandas stores its index under this name, wherever it likes.
    index_columns = {i for i, name in enumerate(content.column_names) if name.startswith("__index_level_")}
    notes = frozenset(range(content.num_columns)).difference(numeric) | index_columns
    table = ArrayTable(path, tuple(content.column_names), content.num_columns, notes, 1, values)
    if not holders:
        return read_labelled(table, label_column, scale)
    labels = read_labels(table, labels_beside_images(table, label_column))
    column = content[holders[0]]
    images = _decoded(table, column) if _is_encoded(column.type) else _stacked(table, column)
    return Images(array_pixels(path, images, scale), labels)


def _read(path: Path) -> pa.Table:
    with open_bytes(path, 8 * MAX_TOTAL_PIXELS) as file:
        if not file.seekable():
            raise InputError(f"{path}: is a gzipped Parquet file; unpack it first")
        try:
            parquet = pq.ParquetFile(file)
            if not parquet.metadata.num_rows:
                raise InputError(f"{path}: has no rows")
            check_size(path, parquet.metadata.num_rows, parquet.metadata.num_columns - 1)
            return parquet.read(use_threads=False)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            cause = " ".join(str(error).split())
            raise InputError(f"{path}: the Parquet file is cut off or damaged ({cause})") from None


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind))


def _is_encoded(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary()) or (pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0)


def _is_list(kind: pa.DataType) -> bool:
    """Whether this is a list of numbers, or of such lists."""
    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType
    return isinstance(kind, lists) and (_is_number(kind.value_type) or _is_list(kind.value_type))


def _stacked(table: ArrayTable, column: pa.ChunkedArray) -> NDArray[np.number]:
    values, shape = column.combine_chunks(), [len(column)]
    while _is_list(values.type):
        if values.null_count or len(lengths := np.unique(values.value_lengths())) != 1:
            raise InputError(f"{table.path}: some images are missing or differ in size")
        shape.append(int(lengths[0]))
        values = values.flatten()
    return np.asarray(values).reshape(shape)


def _decoded(table: ArrayTable, column: pa.ChunkedArray) -> NDArray[np.number]:
    images: list[NDArray[np.number]] = []
    for row, cell in enumerate(column.to_pylist(), 1):
        try:
            image = Image.open(io.BytesIO(cell["bytes"] if isinstance(cell, dict) else cell), formats=_FORMATS)
            check_size(table.path, len(column), image.height * image.width)
            pixels = np.asarray(image if image.mode in ("L", "I", "I;16", "F") else image.convert("RGB"))
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            raise table.error(row, f"the image is missing, damaged, or none of {', '.join(_FORMATS)}") from None
        if pixels.ndim == 3:
            if (pixels != pixels[..., :1]).any():
                raise table.error(row, "the image is in colour; convert colour to grey")
            pixels = pixels[..., 0]
        if images and pixels.shape != images[0].shape:
            sizes = [" × ".join(map(str, each.shape)) for each in (pixels, images[0])]
            raise table.error(row, f"the image is {sizes[0]}, but the first is {sizes[1]}")
        images.append(pixels)
    return np.stack(images)
