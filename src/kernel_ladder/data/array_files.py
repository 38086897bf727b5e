"""Files of arrays: IDX, the format of MNIST, and NumPy's .npz and .npy. Nothing in them is ever unpickled."""

import math
import struct
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import cast

import numpy as np
from numpy.typing import NDArray

from kernel_ladder.data.dataset import ARRAYS
from kernel_ladder.data.discovery import ARRAY_SIDES, role
from kernel_ladder.data.images import Images, from_arrays
from kernel_ladder.data.opening import MAX_TOTAL_PIXELS, check_expansion, check_size, open_bytes, warn
from kernel_ladder.data.table import Scale
from kernel_ladder.errors import InputError

LABELS, IMAGES = 1, 3  # the number of axes, which is the last byte of the magic number
_CONTENT = {LABELS: "labels", IMAGES: "images"}
_UNSIGNED_BYTES = b"\x00\x00\x08"
_LABEL_TABLE = b"\x00\x00\x0c\x02"  # QMNIST's: a row of int32 for each image, with the class first

_MAX_BYTES = 8 * MAX_TOTAL_PIXELS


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


def read_npz(path: Path, scale: Scale | None) -> list[Images]:
    """The training and the test images, or one set if the file does not divide them."""
    with _opened(path) as arrays:
        roles = {name: role(name, ARRAY_SIDES) for name in arrays}
        if list(arrays) == ["arr_0", "arr_1"]:  # np.savez(path, images, labels)
            roles = {"arr_0": "x", "arr_1": "y"}
        for wanted in (ARRAYS, ARRAYS[:2], ARRAYS[2:], ("x", "y")):
            names = [name for each in wanted for name in roles if roles[name] == each]
            if [roles[name] for name in names] == list(wanted):
                break
        else:
            raise InputError(
                f"{path}: holds the arrays {', '.join(arrays) or '(none)'}; "
                "expected x_train, y_train, x_test and y_test, or x and y"
            )
        if wanted != ARRAYS and {"train_x", "test_x"} <= set(roles.values()):
            warn(f"{path}: only {' and '.join(names)} are read, since the other images have no one array of labels")
        found = [(Path(f"{path}[{name}]"), _numbers(path, arrays[name])) for name in names]
    return [from_arrays(*x, *y, scale) for x, y in zip(found[::2], found[1::2], strict=True)]


def read_array(path: Path) -> NDArray[np.number]:
    """The array of a .npy file, or the only one of a .npz file."""
    with _opened(path) as arrays:
        if len(arrays) != 1:
            raise InputError(f"{path}: holds the arrays {', '.join(arrays)}; expected one")
        return _numbers(path, *arrays.values())


@contextmanager
def _opened(path: Path) -> Iterator[Mapping[str, NDArray[np.generic]]]:
    try:
        with open_bytes(path, _MAX_BYTES) as file:
            if not file.seekable():
                raise InputError(f"{path}: is a gzipped NumPy file; unpack it first")
            if not file.peek(1):
                raise InputError(f"{path}: is empty")
            content = np.load(file, allow_pickle=False)
            if isinstance(content, np.ndarray):
                yield {"array": content}
            else:
                unpacked = sum(member.file_size for member in content.zip.infolist())
                check_expansion(path, unpacked, path.stat().st_size, _MAX_BYTES)
                yield content
    except (ValueError, MemoryError, RuntimeError, TokenError, zipfile.BadZipFile) as error:
        if "pickle" in str(error):
            raise InputError(f"{path}: holds Python objects, which could run code; save arrays of numbers") from None
        raise InputError(f"{path}: the NumPy file is damaged ({error})") from None


def _numbers(path: Path, array: NDArray[np.generic]) -> NDArray[np.number]:
    if array.dtype.kind in "biuf":
        return cast("NDArray[np.number]", array)
    if array.dtype.kind == "U" and np.char.isdigit(array.astype(str)).all():  # OpenML's labels
        return array.astype(np.float32)
    raise InputError(f"{path}: holds an array of {array.dtype}, not of numbers; number the classes from 0")
