"""Kernels and their launches, with arguments and launch shapes checked before the driver sees them."""

import math
import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from kernel_ladder.backends.cuda.driver import cuda
from kernel_ladder.backends.signature import Parameter, Signature, address_of
from kernel_ladder.errors import VariantError

if TYPE_CHECKING:
    from kernel_ladder.backends.cuda.device import CudaDevice

Dimensions = int | tuple[int, ...]
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)
DEFAULT_SHARED_BYTES = 48 * 1024
# Values of CUfunction_attribute; PyCUDA has no name for the second.
MAX_DYNAMIC_SHARED_BYTES, NON_PORTABLE_CLUSTER_SIZE = 8, 14


class Kernel:
    def __init__(self, device: "CudaDevice", module: Any, signature: Signature) -> None:
        self._device, self._signature = device, signature
        try:
            self._function = module.get_function(signature.name)
        except cuda.Error:
            raise VariantError(f'{signature.name} is no kernel; declare it extern "C" __global__') from None
        self._function.prepare(["0s"])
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
        packed = _pack(parameters, arguments)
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


def _pack(parameters: list[Parameter], arguments: tuple[Any, ...]) -> bytes:
    packed = b""
    for parameter, value in zip(parameters, arguments, strict=False):
        if parameter.pointer:
            part, alignment = struct.pack("P", address_of(value)), 8
        elif parameter.dtype is not None:
            part, alignment = parameter.dtype.type(value).tobytes(), parameter.dtype.itemsize
        elif packed and len(packed) % len(value):
            # The source does not say how a struct is aligned, but any alignment divides its size.
            raise VariantError(f"put `{parameter.text}` first: struct parameters must come before the others")
        else:
            part, alignment = value, 1
        packed += bytes(-len(packed) % alignment) + part
    return packed
