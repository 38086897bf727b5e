"""Messages between parent and worker: JSON and raw arrays. Never a pickle, since a worker is not trusted."""

import json
import math
import socket
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from kernel_ladder.spec.host import Arrays
from kernel_ladder.spec.precision import is_number_type

LENGTH = struct.Struct("<I")
MAX_HEADER_BYTES = 1 << 24
# Given a message, and an array's name, shape and type: where to put that array, if there is a place already.
Room = Callable[[dict[str, Any], str, tuple[int, ...], np.dtype], np.ndarray | None]


def send(link: socket.socket, message: dict[str, Any], arrays: Arrays | None = None) -> None:
    arrays = arrays or {}
    layout = {name: (array.shape, array.dtype.name) for name, array in arrays.items()}
    header = json.dumps([message, layout], default=str).encode()
    link.sendall(LENGTH.pack(len(header)) + header)
    for array in arrays.values():
        link.sendall(_bytes_of(np.ascontiguousarray(array)))


def receive(
    link: socket.socket, max_bytes: float = math.inf, room: Room | None = None
) -> tuple[dict[str, Any], Arrays]:
    """Raises EOFError if the other side is gone, and ValueError for what is no message."""
    (length,) = LENGTH.unpack(_read(link, np.empty(LENGTH.size, np.uint8)).tobytes())
    if length > MAX_HEADER_BYTES:
        raise ValueError("the message is too long")
    message, layout = json.loads(_read(link, np.empty(length, np.uint8)).tobytes())
    arrays = {}
    for name, (shape, dtype) in layout.items():
        max_bytes -= math.prod(shape) * np.dtype(dtype).itemsize
        if max_bytes < 0 or not is_number_type(np.dtype(dtype)):
            raise ValueError(f"the array {name} is too large or holds no numbers")
        place = room(message, name, tuple(shape), np.dtype(dtype)) if room else None
        arrays[name] = _read(link, np.empty(shape, dtype) if place is None else place)
    return message, arrays


def _bytes_of(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _read(link: socket.socket, array: np.ndarray) -> np.ndarray:
    rest = _bytes_of(array)
    while rest:
        count = link.recv_into(rest)
        if not count:
            raise EOFError
        rest = rest[count:]
    return array
