"""Opening users' files: gzipped or not whatever they are named, never past a limit, and known by their first bytes."""

import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TextIO

from kernel_ladder.errors import InputError

GZIP_MAGIC = b"\x1f\x8b"
# Gzip packs MNIST 5 to 50 times, by format, and a bomb about 1,000 times. Small files may pack as they like.
MAX_EXPANSION = 200
EXPANSION_ALLOWANCE = 32 << 20

# The largest image set that the readers take. docs/datasets.md lists these.
MAX_SAMPLES = 10_000_000
MAX_IMAGE_PIXELS = 512 * 512
MAX_TOTAL_PIXELS = 4 << 30
MAX_CLASSES = 1000

ACCEPTED = (
    "A dataset is a CSV, Parquet or .npz file, or a folder with one of those, a train and a test one, "
    "the four IDX files, or {train,test}_{x,y} as .csv or .npy"
)
NPZ, NPY, PARQUET, IDX = "a NumPy archive", "a single NumPy array", "a Parquet file", "one of four IDX files"
_UNPACK = ", to be unpacked first"
_KINDS = {
    rb"PK\x03\x04.{26}[^\0]*?\.npy": NPZ,
    rb"\x93NUMPY": NPY,
    rb"PAR1\x15": PARQUET,
    rb"\0\0[\x08-\x0e][\x01-\x04]": IDX,
    rb"PK\x03\x04.*(\[Content_Types\]|_rels/|docProps/|xl/|opendocument)": "a spreadsheet, to be saved as CSV",
    rb"\xd0\xcf\x11\xe0": "an old Excel workbook, to be saved as CSV",
    rb"PK\x03\x04.*data\.pkl": "a PyTorch file",
    rb"PK\x03\x04": f"a zip archive{_UNPACK}",
    rb".{257}ustar": f"a tar archive{_UNPACK}",
    rb"7z\xbc\xaf|Rar!\x1a": f"a 7z or RAR archive{_UNPACK}",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": f"packed with bzip2, xz or zstd{_UNPACK}",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"MATLAB \d": "a MATLAB file",
    rb"\x89HDF": "an HDF5 file",
    rb"ARROW1|\xff\xff\xff\xff": "an Arrow or Feather file",
    rb"SQLite format": "an SQLite database",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*": "a single picture",
    rb"%PDF-": "a PDF document",
    rb"version https://git-lfs": "a Git LFS pointer, which `git lfs pull` replaces with the data",
    rb"(?i)\s*<(!doctype|html|\?xml)": "an HTML or XML page, as a failed download leaves",
    rb"\s*(\{\s*\"|\[\s*[\[{])": "JSON",
}


def in_units(size: int) -> str:
    """A byte count as people read it."""
    for shift, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size >> shift:
            return f"{size / (1 << shift):.4g} {unit}"
    return f"{size} bytes"


def check_expansion(path: Path, unpacked: int, packed: int, limit: int) -> None:
    if unpacked > limit:
        raise InputError(f"{path}: unpacks to more than the limit of {in_units(limit)}")
    if unpacked > max(EXPANSION_ALLOWANCE, MAX_EXPANSION * packed):
        raise InputError(
            f"{path}: unpacks to more than {MAX_EXPANSION} times its size, the limit that stops "
            "gzip bombs; if it is real data, unpack it first"
        )


class _Unpacker(io.RawIOBase):
    """Unpacks a gzip stream, and stops as soon as it has grown too much."""

    def __init__(self, path: Path, packed: io.BufferedReader, limit: int) -> None:
        self._path, self._packed, self._limit = path, packed, limit
        self._unpacked = gzip.GzipFile(fileobj=packed)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._unpacked.readinto(memoryview(buffer)[: 1 << 20])
        check_expansion(self._path, self._unpacked.tell(), self._packed.tell(), self._limit)
        return count


@contextmanager
def open_bytes(path: Path, limit: int) -> Iterator[io.BufferedReader]:
    """Yield the file's content, unpacked if it is gzip. More than `limit` bytes of content is an error.

    Failures to open, read or unpack become InputError, so do not write files inside the block.
    """
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: is not a regular file")
        with path.open("rb") as file:
            if file.peek(2).startswith(GZIP_MAGIC):
                yield io.BufferedReader(_Unpacker(path, file, limit))
            elif (size := path.stat().st_size) > limit:
                raise InputError(f"{path}: holds {in_units(size)}, over the limit of {in_units(limit)}")
            else:
                yield file
    except EOFError:
        raise InputError(f"{path}: the gzip data is cut off; copy or download the file again") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path}: the gzip data is damaged ({error})") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror or error})") from None


@contextmanager
def open_text(path: Path, limit: int) -> Iterator[TextIO]:
    """Like `open_bytes`, as UTF-8 or UTF-16 text with no byte-order mark and every line ending in "\\n".

    A stray byte becomes U+FFFD: harmless in a title, and an error with its line in a number.
    """
    with open_bytes(path, limit) as file:
        yield io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), errors="replace")


def check_size(path: Path, samples: int, pixels: int) -> None:
    for count, limit, what in (
        (samples, MAX_SAMPLES, "samples"),
        (pixels, MAX_IMAGE_PIXELS, "pixels an image"),
        (samples * pixels, MAX_TOTAL_PIXELS, "pixels in all"),
    ):
        if count > limit:
            raise InputError(f"{path}: {count:,} {what} is over the limit of {limit:,}")


def file_kind(path: Path) -> str | None:
    """None for anything else, which CSV is."""
    with open_bytes(path, 16 * MAX_TOTAL_PIXELS) as file:
        start = file.read(512)
    return next((kind for pattern, kind in _KINDS.items() if re.match(pattern, start, re.DOTALL)), None)


@cache  # one run loads a dataset many times
def warn(message: str) -> None:
    print(f"kernel-ladder: warning: {message}", file=sys.stderr)
