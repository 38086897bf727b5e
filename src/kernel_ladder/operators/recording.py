"""A device that runs nothing. It notes a variant's launches, on stand-in addresses, for replay.py to run anywhere."""

import ctypes
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from kernel_ladder.backends.build import Built
from kernel_ladder.backends.c import load_library
from kernel_ladder.backends.cuda.driver import Card, bindings, checked, driver_version
from kernel_ladder.backends.cuda.kernel import CheckedKernel, HostFunction, Launch, argument_bytes
from kernel_ladder.backends.cuda.nvcc import choose_target, find_kernel, has_solve
from kernel_ladder.backends.device import Buffer, Role
from kernel_ladder.backends.signature import Parameter, Signature
from kernel_ladder.config import Config
from kernel_ladder.errors import Unsupported
from kernel_ladder.variant.spec import VariantSpec

# Buffer n is at STAND_IN + (n << OFFSET_BITS). No real address is so high, and no likely number has these top bits,
# so one can be found even inside a struct. Tensor map n is that address of n, followed by MAP_MARK.
STAND_IN, OFFSET_BITS, MOST_BUFFERS = 0xFFF5_A000_0000_0000, 36, 256
MAP_MARK = b"stands in for a tensor map".ljust(120, b".")


class KernelStep(NamedTuple):
    name: str
    function: Any
    config: Any
    arguments: list[bytes]


class SolveStep(NamedTuple):
    function: HostFunction
    arguments: Sequence[Any]


class FillStep(NamedTuple):
    address: int
    byte: int
    nbytes: int


class CopyStep(NamedTuple):
    address: int
    source: int
    nbytes: int


class Gpu(Card):
    """One GPU's facts and primary context, with what has been loaded there."""

    def __init__(self, index: int, config: Config) -> None:
        super().__init__(index)
        self.target, self._config = choose_target(self.capability, config.build_capability, driver_version()), config
        self._found: dict[str, tuple[Built, Signature]] = {}
        self._loaded: dict[Path, Any] = {}

    @contextmanager
    def current(self) -> Iterator[None]:
        checked(bindings.cuCtxPushCurrent(self.context))
        try:
            yield
        finally:
            checked(bindings.cuCtxPopCurrent())

    def load(self, spec: VariantSpec, name: str) -> tuple[Any, Signature]:
        """The module or library that has this kernel."""
        key = f"{name} {spec.defines}"
        if key not in self._found:
            self._found[key] = find_kernel(spec, self.target, self._config, name)
        built, signature = self._found[key][0].path, self._found[key][1]
        if built not in self._loaded:
            is_library = has_solve(spec)
            self._loaded[built] = (
                load_library(built) if is_library else checked(bindings.cuModuleLoadData(built.read_bytes()))
            )
        return self._loaded[built], signature


class Recorder:
    """What a host side sees as `self.device`. Work on several streams is noted in the order that it was queued."""

    def __init__(self, gpu: Gpu, spec: VariantSpec) -> None:
        self.gpu, self.spec, self.name, self.capability = gpu, spec, gpu.name, gpu.target.capability
        self.multiprocessors, self.cache_bytes = gpu.multiprocessors, gpu.cache_bytes
        self.max_shared_bytes = gpu.max_shared_bytes
        self.buffers: list[StandIn] = []
        self.maps: list[tuple[Buffer, tuple[Any, ...]]] = []
        self.steps: list[KernelStep | SolveStep | FillStep | CopyStep] = []

    def allocate(self, name: str, role: Role, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer:
        buffer = StandIn(self, name, role, tuple(map(int, shape)), np.dtype(dtype))
        if len(self.buffers) == MOST_BUFFERS or buffer.nbytes >> OFFSET_BITS:
            raise Unsupported(f"an operator has at most {MOST_BUFFERS} buffers, of less than 64 GiB each")
        self.buffers.append(buffer)
        return buffer

    def kernel(self, name: str, defines: Mapping[str, Any] | None = None) -> Any:
        loaded, signature = self.gpu.load(self.spec.with_defines(defines or {}), name)
        kind = RecordedSolve if isinstance(loaded, ctypes.CDLL) else RecordedKernel
        return kind(self, loaded, signature)

    def tensor_map(
        self,
        buffer: Buffer,
        box: tuple[int, ...],
        swizzle: int = 0,
        *,
        shape: tuple[int, ...] | None = None,
        strides: tuple[int, ...] | None = None,
        start: int = 0,
        promotion: int = 128,
    ) -> bytes:
        self.maps.append((buffer, (box, swizzle, shape, strides, start, promotion)))
        return (STAND_IN + len(self.maps) - 1).to_bytes(8, "little") + MAP_MARK

    def graph(self, work: Callable[[], None]) -> Callable[[], None]:
        before = len(self.steps)
        work()
        recorded, self.steps[before:] = self.steps[before:], []
        return lambda: self.steps.extend(recorded)

    def stream(self) -> Any:
        return SimpleNamespace(wait_for_event=lambda event: None, synchronize=lambda: None)

    def on(self, stream: Any) -> Any:
        return nullcontext()

    def mark(self) -> None:
        pass

    def synchronize(self) -> None:
        pass


class RecordedKernel(CheckedKernel):
    def __init__(self, recorder: Recorder, module: Any, signature: Signature) -> None:
        self._module = module
        function = checked(bindings.cuModuleGetFunction(module, signature.symbol.encode()))
        static_shared, max_threads = (
            checked(
                bindings.cuFuncGetAttribute(
                    getattr(bindings.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}"), function
                )
            )
            for name in ("SHARED_SIZE_BYTES", "MAX_THREADS_PER_BLOCK")
        )
        super().__init__(recorder, signature, static_shared, max_threads)
        # Recordings for other shapes launch this function too, so its limit must never be lowered.
        self._shared_allowed = recorder.max_shared_bytes - static_shared

    def _module_handle(self) -> Any:
        return self._module

    def _bound(self, launch: Launch, arguments: Sequence[Any], late: list[Parameter]) -> Callable[..., None]:
        function = self._handle()

        def note(*scalars: Any) -> None:
            self.signature.check((*arguments, *scalars))
            values = [
                argument_bytes(*pair) for pair in zip(self.signature.parameters, (*arguments, *scalars), strict=True)
            ]
            self._device.steps.append(KernelStep(self.signature.name, function, self._config(launch), values))

        return note


class RecordedSolve(HostFunction):
    def bind(self, *arguments: Any) -> Callable[[], None]:
        if any(map(callable, arguments)):
            raise Unsupported("an operator's scalar inputs are tensors on the GPU, so solve must take them by pointer")
        step = SolveStep(self, self.c_values(arguments))
        return lambda: self._device.steps.append(step)


class StandIn(Buffer):
    def __init__(self, recorder: Recorder, name: str, role: Role, shape: tuple[int, ...], dtype: np.dtype) -> None:
        super().__init__(recorder, name, role, shape, dtype)
        self._recorder, self.address = recorder, STAND_IN + (len(recorder.buffers) << OFFSET_BITS)
        self.host: Any = NoValues(shape)

    def fill(self, byte: int) -> None:
        self._recorder.steps.append(FillStep(self.address, byte, self.nbytes))

    def copy_from(self, source: Buffer, start: int = 0, stop: int | None = None) -> None:
        first, end = start * source.row_bytes, source.nbytes if stop is None else stop * source.row_bytes
        self._recorder.steps.append(CopyStep(self.address, source.address + first, end - first))

    def upload(self, start: int = 0, stop: int | None = None) -> None:
        _refuse_host_memory()

    def download(self, start: int = 0, stop: int | None = None) -> None:
        _refuse_host_memory()

    def copy_from_host(self, rows: np.ndarray, start: int = 0) -> None:
        _refuse_host_memory()

    def digest(self) -> str:
        _refuse_host_memory()

    def guards_intact(self) -> bool:
        _refuse_host_memory()


class NoValues:
    """A buffer's `host`, as far as its shape."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape

    def __len__(self) -> int:
        return self.shape[0]

    def reshape(self, *shape: Any) -> "NoValues":
        return NoValues(np.broadcast_to(0, self.shape).reshape(*shape).shape)

    def __getitem__(self, index: Any) -> NoReturn:
        _refuse_host_memory()

    __getattr__ = __getitem__


def _refuse_host_memory() -> NoReturn:
    raise Unsupported("this variant cannot be an operator: it uses its buffers' copies on the host")
