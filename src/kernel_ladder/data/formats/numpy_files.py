"""NumPy's .npz and .npy files. Nothing in them is ever unpickled."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import cast

import numpy as np
from numpy.typing import NDArray

from kernel_ladder.data.dataset import ARRAYS
from kernel_ladder.data.formats.image_limits import MAX_TOTAL_PIXELS
from kernel_ladder.data.formats.images import Images, from_arrays
from kernel_ladder.data.formats.opening import check_expansion, open_bytes
from kernel_ladder.data.formats.pixels import Scale
from kernel_ladder.data.roles import ARRAY_SIDES, role
from kernel_ladder.data.warning import warn
from kernel_ladder.errors import InputError

_MAX_BYTES = 8 * MAX_TOTAL_PIXELS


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
