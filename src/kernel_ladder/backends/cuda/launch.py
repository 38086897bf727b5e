"""Kernels and their launches, with arguments and launch shapes checked before the driver sees them."""

import math
import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from kernel_ladder.backends.cuda.driver import bindings, checked, cuda
from kernel_ladder.backends.signature import Parameter, Signature, address_of
from kernel_ladder.errors import VariantError
from kernel_ladder.spec.host import round_up

if TYPE_CHECKING:
    from kernel_ladder.backends.cuda.device import CudaDevice

Dimensions = int | tuple[int, ...]
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)
DEFAULT_SHARED_BYTES = 48 * 1024
# Values of CUfunction_attribute; PyCUDA has no name for the second.
MAX_DYNAMIC_SHARED_BYTES, NON_PORTABLE_CLUSTER_SIZE = 8, 14


class Kernel:
    def __init__(self, device: "CudaDevice", module: Any, cubin: bytes, signature: Signature) -> None:
        self._device, self._signature = device, signature
        try:
            self._function = module.get_function(signature.name)
        except cuda.Error:
            raise VariantError(f'{signature.name} is no kernel; declare it extern "C" __global__') from None
        self._function.prepare(["0s"])
        takes_struct = any(item.dtype is None and not item.pointer for item in signature.parameters)
        self._offsets = _parameter_offsets(cubin, signature) if takes_struct else None
        self._shared_allowed = DEFAULT_SHARED_BYTES - self._function.shared_size_bytes
        self._max_threads = self._function.max_threads_per_block
        if device.capability >= (9, 0):
            self._function.set_attribute(cuda.function_attribute(NON_PORTABLE_CLUSTER_SIZE), 1)

    def __call__(self, grid: Dimensions, block: Dimensions, *arguments: Any, shared: int = 0) -> None:
        self._signature.check(arguments)
        self.bind(grid, block, *arguments, shared=shared)()

    def bind(self, grid: Dimensions, block: Dimensions, *arguments: Any, shared: int = 0) -> Callable[..., None]:
        """Check and pack a launch once. Scalars left off the end are passed to each call of the result."""
        self._signature.check(arguments, partial=True)
        grid, block = self._dimensions("grid", grid, MAX_GRID), self._dimensions("block", block, MAX_BLOCK)
        self._reserve(math.prod(block), shared)
        parameters = self._signature.parameters
        packed = _pack(parameters, arguments, self._offsets)
        late = parameters[len(arguments) :]
        if any(item.pointer or item.dtype is None for item in late):
            self._signature.check(arguments)
        layout = f"{len(packed)}s" + "".join(item.dtype.char for item in late if item.dtype)
        function, device = self._function, self._device

        def launch(*scalars: Any) -> None:
            if len(scalars) != len(late):
                self._signature.check((*arguments, *scalars))
            function.arg_format = layout
            function.prepared_async_call(grid, block, device.current_stream, packed, *scalars, shared_size=shared)

        return launch

    def _dimensions(self, what: str, given: Dimensions, limits: tuple[int, ...]) -> tuple[int, ...]:
        sizes = tuple(int(size) for size in (given if isinstance(given, tuple) else (given,)))
        if len(sizes) > 3 or any(not 1 <= size <= limit for size, limit in zip(sizes, limits, strict=False)):
            raise VariantError(f"{self._signature.name}: the {what} {sizes} must be from (1, 1, 1) to {limits}")
        return sizes + (1,) * (3 - len(sizes))

    def _reserve(self, threads: int, shared: int) -> None:
        name = self._signature.name
        if threads > self._max_threads:
            raise VariantError(f"{name}: a block of {threads} threads is past its limit of {self._max_threads}")
        if shared > self._shared_allowed:
            total, limit = shared + self._function.shared_size_bytes, self._device.max_shared_bytes
            if total > limit:
                raise VariantError(f"{name}: {total} bytes of shared memory is past the device's limit of {limit}")
            self._function.set_attribute(cuda.function_attribute(MAX_DYNAMIC_SHARED_BYTES), shared)
            self._shared_allowed = shared


def _pack(parameters: list[Parameter], arguments: tuple[Any, ...], offsets: list[int] | None) -> bytes:
    packed = b""
    for index, (parameter, value) in enumerate(zip(parameters, arguments, strict=False)):
        if parameter.pointer:
            part = struct.pack("P", address_of(value))
        else:
            part = value if parameter.dtype is None else parameter.dtype.type(value).tobytes()
        packed = packed.ljust(offsets[index] if offsets else round_up(len(packed), len(part)), b"\0") + part
    return packed


def _parameter_offsets(cubin: bytes, signature: Signature) -> list[int]:
    """Where the kernel reads each parameter. A struct's place depends on its alignment, even as the first one."""
    module = checked(bindings.cuModuleLoadData(cubin))  # PyCUDA does not give out its own handle.
    function = checked(bindings.cuModuleGetFunction(module, signature.name.encode()))
    offsets = [int(checked(bindings.cuFuncGetParamInfo(function, index))) for index in range(len(signature.parameters))]
    checked(bindings.cuModuleUnload(module))
    return offsets
