"""A kernel, or a source's `solve`, whose arguments are checked before the driver sees them. It loads with no driver."""

import ctypes
import math
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from kernel_ladder.backends.c import Function
from kernel_ladder.backends.device import CUDA_FAULTS
from kernel_ladder.backends.signature import Extent, Parameter, Signature, address_of, scalar_bytes, whole_sizes
from kernel_ladder.errors import Unsupported, VariantError

MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_CLUSTER = (16, 16, 16)
DEFAULT_SHARED_BYTES = 48 * 1024
# Values of CUfunction_attribute; PyCUDA has no name for the second.
MAX_DYNAMIC_SHARED_BYTES, NON_PORTABLE_CLUSTER_SIZE = 8, 14
Sizes = tuple[int, ...]


class Launch(NamedTuple):
    grid: Sizes
    block: Sizes
    shared: int
    cluster: Extent | None = None
    dependent: bool = False
    cooperative: bool = False


class CheckedKernel(ABC):
    def __init__(self, device: Any, signature: Signature, static_shared: int, max_threads: int) -> None:
        self._device, self.signature = device, signature
        self._static_shared, self._max_threads = static_shared, max_threads
        self._shared_allowed = DEFAULT_SHARED_BYTES - static_shared

    def __call__(self, grid: Extent, block: Extent, *arguments: Any, **options: Any) -> None:
        self.signature.check(arguments)
        self.bind(grid, block, *arguments, **options)()

    def bind(
        self,
        grid: Extent,
        block: Extent,
        *arguments: Any,
        shared: int = 0,
        cluster: Extent | None = None,
        dependent: bool = False,
        cooperative: bool = False,
    ) -> Callable[..., None]:
        """Check and pack a launch once. Scalars left off the end are passed to each call of the result."""
        self.signature.check(arguments, partial=True)
        grid, block = self._dimensions("grid", grid, MAX_GRID), self._dimensions("block", block, MAX_BLOCK)
        self._reserve(math.prod(block), shared)
        late = self.signature.parameters[len(arguments) :]
        if any(one.pointer or one.dtype is None for one in late):
            self.signature.check(arguments)
        return self._bound(Launch(grid, block, shared, cluster, dependent, cooperative), arguments, late)

    def resident_clusters(self, block: Extent, cluster: Extent, shared: int = 0) -> int:
        """How many such clusters this GPU can run at once."""
        from kernel_ladder.backends.cuda.driver import bindings, checked

        block = self._dimensions("block", block, MAX_BLOCK)
        self._reserve(math.prod(block), shared)
        config = self._config(Launch(self._dimensions("cluster", cluster, MAX_CLUSTER), block, shared, cluster))
        return int(checked(bindings.cuOccupancyMaxActiveClusters(self._handle(), config)))

    @abstractmethod
    def _bound(self, launch: Launch, arguments: Sequence[Any], late: list[Parameter]) -> Callable[..., None]: ...

    @abstractmethod
    def _module_handle(self) -> Any: ...

    def _config(self, launch: Launch) -> Any:
        from kernel_ladder.backends.cuda.driver import bindings

        grid, block, shared, cluster, dependent, cooperative = launch
        if (cluster or dependent) and self._device.capability < (9, 0):
            raise Unsupported("a launch with `cluster` or `dependent` needs compute capability 9.0 or later")
        attributes = []

        def attribute(name: str) -> Any:
            attributes.append(bindings.CUlaunchAttribute())
            attributes[-1].id = getattr(bindings.CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name}")
            return attributes[-1].value

        if cluster:
            sizes, shape = self._dimensions("cluster", cluster, MAX_CLUSTER), attribute("CLUSTER_DIMENSION").clusterDim
            if any(blocks % size for blocks, size in zip(grid, sizes, strict=True)):
                raise VariantError(f"{self.signature.name}: the grid {grid} is no multiple of the cluster {sizes}")
            shape.x, shape.y, shape.z = sizes
        if dependent:
            attribute("PROGRAMMATIC_STREAM_SERIALIZATION").programmaticStreamSerializationAllowed = 1
        if cooperative:
            attribute("COOPERATIVE").cooperative = 1
        config = bindings.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = grid
        config.blockDimX, config.blockDimY, config.blockDimZ = block
        config.sharedMemBytes, config.attrs, config.numAttrs = shared, attributes, len(attributes)
        return config

    def _handle(self) -> Any:
        from kernel_ladder.backends.cuda.driver import bindings, checked

        function = checked(bindings.cuModuleGetFunction(self._module_handle(), self.signature.symbol.encode()))
        settings = {MAX_DYNAMIC_SHARED_BYTES: self._shared_allowed}
        if self._device.capability >= (9, 0):
            settings[NON_PORTABLE_CLUSTER_SIZE] = 1
        for attribute, value in settings.items():
            checked(bindings.cuFuncSetAttribute(function, bindings.CUfunction_attribute(attribute), value))
        return function

    def _dimensions(self, what: str, given: Extent, limits: Sizes) -> Sizes:
        sizes = whole_sizes(self.signature.name, what, given)
        if len(sizes) > 3 or any(not 1 <= size <= limit for size, limit in zip(sizes, limits, strict=False)):
            raise VariantError(f"{self.signature.name}: the {what} {sizes} must be from (1, 1, 1) to {limits}")
        return sizes + (1,) * (3 - len(sizes))

    def _reserve(self, threads: int, shared: int) -> None:
        name = self.signature.name
        if threads > self._max_threads:
            raise VariantError(f"{name}: a block of {threads} threads is past its limit of {self._max_threads}")
        if shared > self._shared_allowed:
            total, limit = shared + self._static_shared, self._device.max_shared_bytes
            if total > limit:
                raise VariantError(f"{name}: {total} bytes of shared memory is past the device's limit of {limit}")
            self._shared_allowed = shared


def argument_bytes(parameter: Parameter, value: Any) -> bytes:
    return struct.pack("P", address_of(value)) if parameter.pointer else scalar_bytes(parameter, value)


class HostFunction(Function):
    """A function that launches kernels itself, on the default stream, and so may leave an error behind."""

    def __init__(self, device: Any, library: ctypes.CDLL, signature: Any) -> None:
        super().__init__(library, signature)
        self._device, self._last_error = device, library["kernel_ladder_last_error"]
        self._last_error.restype = ctypes.c_char_p

    def bind(self, *arguments: Any) -> Callable[[], None]:
        call, signature = super().bind(*arguments), self.signature

        def launch() -> None:
            call()
            self.raise_last_error()

        traced: Callable[[], None] = self._device.traced("kernel", signature.name, launch)
        return traced

    def raise_last_error(self) -> None:
        if error := self._last_error():
            place, name = self.signature.place, self.signature.name
            raise VariantError(
                f"{place}: a launch or CUDA call in {name} failed: {error.decode()}",
                "crash" if any(fault in error.decode() for fault in CUDA_FAULTS) else "error",
            )
