"""What every back end's device and buffers offer to variants and to the harness."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from functools import cached_property
from time import perf_counter
from typing import Any, Literal, NamedTuple, Self, TypedDict

import numpy as np
from numpy.typing import DTypeLike

from kernel_ladder.backends import BACKENDS
from kernel_ladder.config import DeviceConfig
from kernel_ladder.errors import LadderError, Unsupported, VariantError, said, users_line, users_place
from kernel_ladder.paths import PACKAGE
from kernel_ladder.variant.spec import VariantSpec
from kernel_ladder.workload.precision import is_floating

DeviceKind = Literal["cpu", "gpu", "emulator", "fpga"]
Role = Literal["input", "output", "scratch", "prepared"]
CUDA_FAULTS = ("illegal", "misaligned", "launch failure", "launch failed", "device-side assert")
POISON = 0xFF  # NaN in every float type, -1 in every signed integer


def with_cause(error: BaseException) -> LadderError:
    """A library's error as one of ours, where its words say that the machine fell short or that a kernel faulted."""
    if isinstance(error, LadderError):
        return error
    words = str(error)
    if isinstance(error, MemoryError) or re.search(r"out.of.memory|RESOURCE_EXHAUSTED", words, re.IGNORECASE):
        size = re.search(r"allocat\w+ ([\d.,]+ ?[A-Za-z]+)", words)
        wanted = f" when it asked for {size[1]}" if size else ""
        return Unsupported(
            f"the device ran out of memory{wanted}; try a smaller case, or a freer device", "out_of_memory"
        )
    if isinstance(error, ImportError) and "libcuda" in words:
        return Unsupported("it imports a library that needs NVIDIA's driver, which is not here", "no_gpu")
    if "no kernel image is available" in words:
        return Unsupported(
            "the library was not built for this GPU; `kernel-ladder devices` names the right build", "not_installed"
        )
    # The deepest line of the variant's own code says more than the library that it called.
    place = f" ({line})" if (line := users_line(error)) else ""
    message = f"{said(error)}{place}".replace(f"{PACKAGE}/", "")
    if any(fault in words for fault in CUDA_FAULTS):
        return VariantError(message, "crash")
    return VariantError(message).at(**users_place(error))


class Pointer(NamedTuple):
    address: int
    dtype: np.dtype


SpanKind = Literal["upload", "kernel", "download"]


class Span(TypedDict):
    """One copy or kernel of a timeline. Streams are numbered from 0, the default one."""

    stream: int
    kind: SpanKind
    name: str
    start_ms: float
    end_ms: float


class Buffer(ABC):
    """An array on a device. Inputs and outputs also have `host`, their copy in host memory."""

    host: np.ndarray
    address: int
    # For a strided input, whose buffer is flat: the input's own shape, and its strides in elements.
    strided: tuple[tuple[int, ...], tuple[int, ...]] | None = None

    def __init__(self, device: Any, name: str, role: Role, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.device, self.name, self.role, self.shape, self.dtype = device, name, role, shape, dtype
        self.size = math.prod(shape)
        self.nbytes = self.size * dtype.itemsize
        self.rows = shape[0] if shape else 1  # in use; `pack` may fill fewer than there are

    @cached_property
    def tensor(self) -> Any:
        """The buffer's own memory as an array of the variant's library."""
        return self.device.library.view(self)

    @cached_property
    def array(self) -> Any:
        return self.device.library.view(self)

    def adopt(self, array: Any) -> None:
        """Make an array that the library allocated this output's memory, which spares one copy."""
        self.device.library.adopt(self, array)

    def at(self, element: int) -> Pointer:
        """A kernel argument that points `element` elements into the buffer."""
        return Pointer(self.address + element * self.dtype.itemsize, self.dtype)

    def reshape(self, *shape: int) -> Self:
        """A view of the same memory, for copies and tensor maps that go by other rows. One size may be -1."""
        view = copy(self)
        view.shape = np.broadcast_to(0, self.shape).reshape(shape).shape
        view.rows = view.shape[0] if view.shape else 1
        if hasattr(self, "host"):
            view.host = self.host.reshape(shape)
        return view

    def guard(self, nbytes: int) -> np.ndarray:
        """The bytes of a guard: NaN in every float type, so that a read past an end spoils the answer.

        No computation gives this NaN. It is a signalling one, which even adding to it changes, and inputs have
        their own, so that a copy from one guard into another shows too.
        """
        is_input, itemsize = self.role == "input", self.dtype.itemsize
        if itemsize == 1 and is_floating(self.dtype):
            nans = np.flatnonzero(np.isnan(np.arange(256, dtype=np.uint8).view(self.dtype)))
            return np.full(nbytes, nans[-is_input] if nans.size else 0x7F, np.uint8)
        word = (0x7FF4 if itemsize == 8 and self.dtype.kind != "c" else 0x7FA4) + is_input
        return np.full(nbytes // 2 + 1, word, np.uint16).view(np.uint8)[:nbytes]

    def host_rows(self, start: int, stop: int | None) -> np.ndarray:
        """A view of rows of `host`, where a scalar is one row."""
        return np.atleast_1d(self.host)[start:stop]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @abstractmethod
    def upload(self, start: int = 0, stop: int | None = None) -> None:
        """Copy rows from `host` to the device; by default all that are in use."""

    @abstractmethod
    def download(self, start: int = 0, stop: int | None = None) -> None:
        """Copy rows from the device to `host`."""

    @abstractmethod
    def copy_from(self, source: Any, start: int = 0, stop: int | None = None) -> None:
        """Copy rows of another buffer to the beginning of this one."""

    @abstractmethod
    def fill(self, byte: int) -> None:
        """Set every byte on the device."""

    def poison(self) -> None:
        """Make it as memory that nothing has set."""
        self.fill(POISON)

    @abstractmethod
    def digest(self) -> str:
        """A quick hash of the bytes on the device."""

    @abstractmethod
    def guards_intact(self) -> bool:
        """Whether the bytes just before and after the buffer are untouched."""

    def free(self) -> None:  # noqa: B027
        """Give the memory back, where dropping the buffer does not."""


class Device(ABC):
    """One device, opened for one variant."""

    name: str
    kind: DeviceKind
    in_place = False  # whether a buffer's `host` is the device's own array
    buffer_class: Callable[..., Buffer]

    def __init__(self, spec: VariantSpec, config: DeviceConfig) -> None:
        from kernel_ladder.backends.libraries import ADAPTERS, JaxBuffer

        self.spec, self.config = spec, config
        self.buffers: list[Any] = []
        self.library = ADAPTERS[BACKENDS[spec.backend].library](self)
        if not self.library.mutable:
            self.buffer_class, self.in_place = JaxBuffer, False

    def build(self) -> None:
        """Compile and load `self.spec`, which by now holds the tuned defines."""
        self.library.start()

    def allocate(self, name: str, role: Role, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer:
        shape, dtype = tuple(int(size) for size in shape), np.dtype(dtype)
        wanted, free = math.prod(shape) * dtype.itemsize, self.free_bytes()
        if wanted > free:
            raise Unsupported(
                f"the case is too large for {self.name}: {name} needs {wanted / 1e9:.1f} GB, "
                f"and {free / 1e9:.1f} GB is free",
                "out_of_memory",
            )
        buffer = self.buffer_class(self, name, role, shape, dtype)
        if role == "prepared":
            buffer.fill(0)
        else:
            buffer.poison()
        self.buffers.append(buffer)
        return buffer

    def release(self) -> None:
        self.synchronize()
        while self.buffers:
            self.buffers.pop().free()
        self.library.release()

    def time(self, work: Callable[[], None], hold: bool = False) -> float:
        """Milliseconds from an idle device until `work` is done and it is idle again.

        With `hold`, a device that queues work waits until it is queued, which hides the host's launch gaps.
        """
        self.synchronize()
        start = perf_counter()
        work()
        self.synchronize()
        return (perf_counter() - start) * 1e3

    def fenced(self, work: Callable[[], None]) -> Callable[[], None]:
        """`work` in a form in which `time` also sees the streams that a variant made for itself."""
        return work

    def timeline(self, work: Callable[[], None]) -> list[Span]:
        """Run `work`, and say when each of its copies and kernels ran. Empty, and not run, where that is unknown."""
        return []

    def conditions(self) -> dict[str, Any]:
        """Clocks and disturbances now: `clock_mhz`, `throttled` (reasons), `other_processes` and a CPU's `pace_ms`."""
        return {}

    def compiler_log(self) -> str:
        """What the compiler said of the builds that are in use."""
        return ""

    def limit_launches(self, seconds: float, gives_up: bool) -> None:  # noqa: B027
        """On an emulator, stop a launch that takes more CPU time than this; with `gives_up`, once that is foreseen."""

    def line_counts(self) -> list[dict[str, Any]]:
        """On an emulator, what each source line did in the last sample."""
        return []

    def start_profiler(self) -> None:  # noqa: B027
        """Tell a profiler that this process runs under, if any, to count from here on."""

    def library_facts(self) -> dict[str, Any]:
        return {} if BACKENDS[self.spec.backend].source else self.library.facts()

    def calibrate(self) -> dict[str, float]:
        """Measure the clock's own time again, now that the device is idle. Returns the facts that changed."""
        return {}

    def ceilings(self) -> dict[str, float]:
        """Measured rates: `copy_gb_s`, `upload_gb_s`, `download_gb_s` and `<precision>_gflops`."""
        return {}

    @abstractmethod
    def facts(self) -> dict[str, Any]:
        """Labels for the record. `limits`, where known, has `gb_s`, `cache_bytes` and `gflops` by precision."""

    @abstractmethod
    def free_bytes(self) -> int: ...

    @abstractmethod
    def synchronize(self) -> None:
        """Wait until every stream or queue is idle."""

    @abstractmethod
    def flush_cache(self) -> None: ...
