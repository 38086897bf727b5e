"""A device that runs nothing. It records a variant's work on stand-in addresses, which replay.py swaps for real ones.

This file serves C on the CPU, and cuda.py extends it for a GPU.
"""

import ctypes
import io
import re
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from elftools.elf.elffile import ELFFile
from numpy.typing import DTypeLike

from kernel_ladder.backends import c, cpu
from kernel_ladder.backends.build import Built
from kernel_ladder.backends.device import Buffer, Role
from kernel_ladder.backends.signature import Signature, find_signature
from kernel_ladder.config import Config
from kernel_ladder.errors import Unsupported
from kernel_ladder.variant.spec import VariantSpec

# Buffer n is at STAND_IN + (n << OFFSET_BITS). No real address is so high, and no likely number has these top bits,
# so one can be found even inside a struct.
STAND_IN, OFFSET_BITS, MOST_BUFFERS = 0xFFF5_A000_0000_0000, 36, 256
WRITABLE_SECTIONS = (".data", ".bss", ".tdata", ".tbss", ".nv.global", ".nv.global.init")
# What compilers and their libraries put in those sections: text, start-up flags, locks and empty objects.
NOT_THE_VARIANTS = re.compile(r"\$|__|completed\.|DW\.|\.gomp|_ZSt|_ZN\d+_INTERNAL_\w*?(4cuda3std|6thrust)")


class Step(NamedTuple):
    """One launch, call, fill or copy. A replay puts real addresses among `values`, and calls `run(stream)`."""

    what: Hashable  # Steps that agree in this and in their values do the same.
    values: Any
    run: Callable[[Any], object]


class Processor:
    """The CPU, with what has been loaded there for one variant."""

    alignment = cpu.ALIGNMENT  # that the harness gives, and so a kernel may rely on

    def __init__(self, config: Config) -> None:
        self.name, self._config = cpu.cpu_name(), config
        self.has_variables = False  # whether a build has memory of its own, which all calls share
        self._found: dict[str, tuple[Built, Signature]] = {}
        self._loaded: dict[Path, Any] = {}

    def recorder(self, spec: VariantSpec) -> "Recorder":
        c.open_device(spec, self._config)  # It says what is missing here.
        threads = self._config.cpu_threads or torch.get_num_threads()
        return Recorder(self, spec, threads if spec.parallel else 1)

    def load(self, spec: VariantSpec, name: str) -> tuple[Any, Signature]:
        """The library or module that has this kernel."""
        key = f"{name} {spec.defines}"
        if key not in self._found:
            self._found[key] = self._find(spec, name)
        built, signature = self._found[key]
        if built.path not in self._loaded:
            self._loaded[built.path] = self._open(built.path)
        return self._loaded[built.path], signature

    def current(self) -> AbstractContextManager[None]:
        return nullcontext()

    def is_current(self) -> bool:
        return True

    def stream(self) -> Any:
        """PyTorch's current one, as steps take it. It is the same object for as long as that does not change."""

    def is_capturing(self, stream: Any) -> bool:
        return False

    def _find(self, spec: VariantSpec, name: str) -> tuple[Built, Signature]:
        built = c.compile_library(spec, c.c_flags(spec), self._config)
        return built, find_signature(built.signatures, name)

    def _open(self, path: Path) -> Any:
        self.has_variables |= has_variables(path.read_bytes())
        return c.load_library(path)


def has_variables(image: bytes) -> bool:
    """Whether a library or a module has `static` or `__device__` variables. One that cannot be read may have."""
    if b"\x7fELF" not in image:
        return True
    elf = ELFFile(io.BytesIO(image[image.index(b"\x7fELF") :]))  # A fat binary has a header first.
    writable = {index for index, section in enumerate(elf.iter_sections()) if section.name in WRITABLE_SECTIONS}
    symbols = (symbol for table in elf.iter_sections("SHT_SYMTAB") for symbol in table.iter_symbols())  # type: ignore[attr-defined,unused-ignore]
    return any(
        one["st_shndx"] in writable and one["st_size"] and not NOT_THE_VARIANTS.match(one.name) for one in symbols
    )


class Recorder:
    """What a host side sees as `self.device`."""

    def __init__(self, processor: Processor, spec: VariantSpec, threads: int = 1) -> None:
        self.processor, self.spec, self.name, self.threads = processor, spec, processor.name, threads
        self.buffers: list[StandIn] = []
        self.steps: list[Step] = []

    def record(self, *stages: Callable[[], None]) -> list[Step]:
        """The steps of these functions."""
        before, self.steps = self.steps, []
        for stage in stages:
            stage()
        steps, self.steps = self.steps, before
        return steps

    def record_call(self, what: Hashable, call: Callable[..., object], *values: Any) -> None:
        """A step that is `call(stream, *values)`."""
        own = list(values)
        self.steps.append(Step(what, own, lambda stream: call(stream, *own)))

    def buffer_at(self, value: Any) -> "StandIn | None":
        index = (value - STAND_IN) >> OFFSET_BITS if type(value) is int else -1
        return self.buffers[index] if 0 <= index < len(self.buffers) else None

    def allocate(self, name: str, role: Role, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer:
        buffer = StandIn(self, name, role, tuple(map(int, shape)), np.dtype(dtype))
        if len(self.buffers) == MOST_BUFFERS or buffer.nbytes >> OFFSET_BITS:
            raise Unsupported(f"an operator has at most {MOST_BUFFERS} buffers, of less than 64 GiB each")
        self.buffers.append(buffer)
        return buffer

    def kernel(self, name: str, defines: Mapping[str, Any] | None = None) -> Any:
        return RecordedFunction(self, *self.processor.load(self.spec.with_defines(defines or {}), name))

    def synchronize(self) -> None:
        pass

    @staticmethod
    def fill(stream: Any, address: int, byte: int, nbytes: int) -> None:
        ctypes.memset(address, byte, nbytes)

    @staticmethod
    def copy(stream: Any, address: int, source: int, nbytes: int) -> None:
        ctypes.memmove(address, source, nbytes)


class RecordedFunction(c.Function):
    def __init__(self, recorder: Recorder, library: ctypes.CDLL, signature: Signature) -> None:
        super().__init__(library, signature)
        self._recorder, self._library = recorder, library

    def bind(self, *arguments: Any) -> Callable[[], None]:
        if any(map(callable, arguments)):
            raise Unsupported("an operator's scalar inputs are tensors, so solve must take them by pointer")
        in_memory = repr([one for one in arguments if isinstance(one, str | list | c.Strides)])
        what, values = (self._library, self.signature.symbol, in_memory), self.c_values(arguments)
        return lambda: self._recorder.record_call(what, self._call, *values)

    def _call(self, stream: Any, *values: Any) -> None:
        threads = _openmp_threads(self._library, self._recorder.threads) if self._recorder.spec.parallel else NOTHING
        with _lock_of(self._library._name) if self._recorder.processor.has_variables else NOTHING, threads:
            self.raw(*values)


NOTHING = nullcontext()


@cache
def _lock_of(path: str) -> threading.Lock:
    """Operators that load the same library share its variables."""
    return threading.Lock()


@contextmanager
def _openmp_threads(library: ctypes.CDLL, count: int) -> Iterator[None]:
    """A host side may have sized its scratch by `device.threads`."""
    if not hasattr(library, "omp_set_num_threads"):  # The linker drops OpenMP where nothing uses it.
        yield
        return
    before = library.omp_get_max_threads()
    library.omp_set_num_threads(count)
    try:
        yield
    finally:
        library.omp_set_num_threads(before)


class StandIn(Buffer):
    def __init__(self, recorder: Recorder, name: str, role: Role, shape: tuple[int, ...], dtype: np.dtype) -> None:
        super().__init__(recorder, name, role, shape, dtype)
        self.address = STAND_IN + (len(recorder.buffers) << OFFSET_BITS)
        self.host: Any = NoValues(shape)

    def fill(self, byte: int) -> None:
        self.device.record_call("fill", self.device.fill, self.address, byte, self.nbytes)

    def copy_from(self, source: Buffer, start: int = 0, stop: int | None = None) -> None:
        first, end = start * source.row_bytes, source.nbytes if stop is None else stop * source.row_bytes
        self.device.record_call("copy", self.device.copy, self.address, source.address + first, end - first)

    def digest(self, *arguments: Any) -> NoReturn:
        _refuse_host_memory()

    upload = download = copy_from_host = guards_intact = digest  # type: ignore[assignment]
    tensor = array = property(digest)


class NoValues:
    """A buffer's `host`, as far as its shape."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.shape = shape

    def __len__(self) -> int:
        return self.shape[0]

    def reshape(self, *shape: Any) -> "NoValues":
        return NoValues(np.broadcast_to(0, self.shape).reshape(*shape).shape)

    def __getitem__(self, *arguments: Any) -> NoReturn:
        _refuse_host_memory()

    __getattr__ = __setitem__ = __getitem__


def _refuse_host_memory() -> NoReturn:
    raise Unsupported("this variant cannot be an operator: it uses its buffers' copies on the host")
