"""Opening users' files: gzipped or not whatever they are named, and never past a size limit."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from kernel_ladder.errors import InputError

GZIP_MAGIC = b"\x1f\x8b"
# Gzip packs MNIST 5 to 50 times, by format, and a bomb about 1,000 times. Small files may pack as they like.
MAX_EXPANSION = 200
EXPANSION_ALLOWANCE = 32 << 20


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
