"""What passes between the parent and a worker. Only the parent sends pickles, since a worker is not trusted."""

import io
import json
import linecache
import marshal
import math
import pickle
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from types import CodeType
from typing import Any

import cloudpickle
import numpy as np

from kernel_ladder.arrays import Arrays, as_bytes, layout_of
from kernel_ladder.errors import InputError
from kernel_ladder.paths import is_library
from kernel_ladder.variant.spec import VariantSpec
from kernel_ladder.workload.precision import is_number_type

LENGTHS = struct.Struct("<QQ")
MAX_HEADER_BYTES = 1 << 24


SOCKET_BUFFER_BYTES = 4 << 20
WATCH_INTERVAL_S = 0.2
# Given a message's header, and an array's name, shape and type: where to put that array, if there is a place already.
Room = Callable[[bytes, str, tuple[int, ...], np.dtype], np.ndarray | None]


class Channel:
    """A message is a header and raw arrays. `on_wait` is called whenever the other side has been silent for a while."""

    def __init__(self, link: socket.socket, on_wait: Callable[[], None] | None = None) -> None:
        self._link, self._on_wait = link, on_wait or (lambda: None)
        link.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SOCKET_BUFFER_BYTES)
        link.settimeout(WATCH_INTERVAL_S if on_wait else None)

    def send(self, header: bytes, arrays: Arrays | None = None) -> None:
        layout = json.dumps(layout_of(arrays or {})).encode()
        self._move(self._link.send, memoryview(LENGTHS.pack(len(header), len(layout)) + header + layout))
        for array in (arrays or {}).values():
            self._move(self._link.send, as_bytes(np.ascontiguousarray(array)).data)

    def receive(self, max_bytes: float = math.inf, room: Room | None = None) -> tuple[bytes, Arrays]:
        """Raises EOFError if the other side is gone, and ValueError for what is no message."""
        header_bytes, layout_bytes = LENGTHS.unpack(self._read(np.empty(LENGTHS.size, np.uint8)).tobytes())
        if header_bytes + layout_bytes > MAX_HEADER_BYTES + max_bytes:
            raise ValueError("the message is too long")
        both = self._read(np.empty(header_bytes + layout_bytes, np.uint8)).tobytes()
        header, arrays = both[:header_bytes], {}
        for name, (shape, dtype) in json.loads(both[header_bytes:]).items():
            max_bytes -= math.prod(shape) * np.dtype(dtype).itemsize
            if max_bytes < 0 or not is_number_type(np.dtype(dtype)):
                raise ValueError(f"the array {name} is too large or holds no numbers")
            place = room(header, name, tuple(shape), np.dtype(dtype)) if room else None
            arrays[name] = self._read(np.empty(shape, dtype) if place is None else place)
        return header, arrays

    def close(self) -> None:
        self._link.close()

    def _read(self, array: np.ndarray) -> np.ndarray:
        self._move(self._link.recv_into, as_bytes(array).data)
        return array

    def _move(self, step: Callable[[memoryview], int], rest: memoryview) -> None:
        while rest:
            with suppress(TimeoutError):
                if not (count := step(rest)):
                    raise EOFError
                rest = rest[count:]
            if rest:
                self._on_wait()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value).__name__ == "JITFunction":  # A Triton kernel holds locks, and is made again from its source.
            return _triton_kernel, (value.fn,)
        if isinstance(value, CodeType):  # Whole, with the name of its file, which cloudpickle may leave out.
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def pickled_variant(spec: VariantSpec) -> bytes:
    """The function's own module goes by value: a worker could not import a test, and must not run a script."""
    given = getattr(getattr(spec.function, "ladder", None), "given", None)
    modules = (sys.modules.get(getattr(owner, "__module__", "")) for owner in (spec.function, given) if owner)
    own = {module for module in modules if module and not is_library(getattr(module, "__file__", None) or "cell")}
    # A notebook's cells are in no file, and tracebacks and Triton read their text from here.
    cells = {name: entry for name, entry in linecache.cache.items() if len(entry) == 4 and entry[1] is None}
    stream = io.BytesIO()
    pickle.dump((sys.path, cells) if spec.function else ([], {}), stream)
    try:
        for module in own:
            cloudpickle.register_pickle_by_value(module)
        _Pickler(stream).dump(spec)
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(f"{spec.name} uses something that cannot be sent to a fresh process ({error})") from None
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)
    return stream.getvalue()


def unpickled_variant(pickled: bytes) -> VariantSpec:
    """Only a worker calls this. Nothing goes the other way as a pickle."""
    stream = io.BytesIO(pickled)
    path, cells = pickle.load(stream)
    sys.path += [folder for folder in path if folder not in sys.path]
    linecache.cache.update(cells)
    spec: VariantSpec = pickle.load(stream)
    return spec


def _triton_kernel(function: Any) -> Any:
    return import_module("triton").jit(function)
