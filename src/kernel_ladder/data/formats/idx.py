"""IDX, the format of MNIST: a magic number, big-endian sizes, then the values."""

import math
import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kernel_ladder.data.formats.image_limits import MAX_TOTAL_PIXELS, check_size
from kernel_ladder.data.formats.opening import open_bytes
from kernel_ladder.errors import InputError

LABELS, IMAGES = 1, 3  # the number of axes, which is the last byte of the magic number
_CONTENT = {LABELS: "labels", IMAGES: "images"}
_UNSIGNED_BYTES = b"\x00\x00\x08"
_LABEL_TABLE = b"\x00\x00\x0c\x02"  # QMNIST's: a row of int32 for each image, with the class first


def idx_header(shape: tuple[int, ...]) -> bytes:
    return _UNSIGNED_BYTES + struct.pack(f">B{len(shape)}I", len(shape), *shape)


def read_idx(path: Path, axes: int) -> NDArray[np.uint8]:
    """Read LABELS as (samples,) or IMAGES as (samples, height, width)."""
    with open_bytes(path, MAX_TOTAL_PIXELS + 4 + 4 * axes) as file:
        magic = file.read(4)
        if is_table := axes == LABELS and magic == _LABEL_TABLE:
            axes = 2
        else:
            _check_magic(path, magic, axes)
        sizes = file.read(4 * axes)
        if len(sizes) < 4 * axes:
            raise InputError(f"{path}: is cut off inside its IDX header")
        shape = struct.unpack(f">{axes}I", sizes)
        promise = f"{' × '.join(map(str, shape))} {'integers' if is_table else f'bytes of {_CONTENT[axes]}'}"
        if 0 in shape:
            raise InputError(f"{path}: is empty: its header gives {promise}")
        check_size(path, shape[0], math.prod(shape[1:]))
        # Grown as the bytes arrive, so that a false header allocates nothing.
        item = 4 if is_table else 1
        size, content = math.prod(shape) * item, bytearray()
        while block := file.read(min(1 << 20, size - len(content))):
            content += block
        if len(content) < size:
            raise InputError(f"{path}: is cut off: its header gives {promise}, but {len(content) // item:,} follow")
        if file.read(1):
            raise InputError(f"{path}: goes on after the {promise} that its header gives")
    if not is_table:
        return np.frombuffer(content, np.uint8).reshape(shape)
    classes = np.frombuffer(content, ">i4")[:: shape[1]]
    if len(wrong := classes[(classes < 0) | (classes > 255)]):
        raise InputError(f"{path}: its first column has the label {wrong[0]}, which is not in 0..255")
    return classes.astype(np.uint8)


def _check_magic(path: Path, magic: bytes, axes: int) -> None:
    expected = _UNSIGNED_BYTES + bytes([axes])
    if magic == expected:
        return
    if not magic:
        cause = "is empty"
    elif magic.lstrip().startswith(b"<"):
        cause = "is an HTML page, not an IDX file"
    elif magic[:3] == _UNSIGNED_BYTES and magic[-1] in _CONTENT:
        cause = f"holds {_CONTENT[magic[-1]]} (magic number 0x{magic.hex()}), not {_CONTENT[axes]}"
    else:
        cause = (
            f"has the magic number 0x{magic.hex()}, but IDX {_CONTENT[axes]} of unsigned bytes have 0x{expected.hex()}"
        )
    raise InputError(f"{path}: {cause}")
