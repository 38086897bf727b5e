"""Kernels and their launches, with arguments and launch shapes checked before the driver sees them."""

import math
import struct
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from kernel_ladder.backends.cuda.driver import bindings, checked, cuda
from kernel_ladder.backends.signature import Dimensions, Parameter, Signature, address_of, scalar_bytes, whole_sizes
from kernel_ladder.errors import Unsupported, VariantError
from kernel_ladder.spec.host import round_up

if TYPE_CHECKING:
    from kernel_ladder.backends.cuda.device import CudaDevice

MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_CLUSTER = (16, 16, 16)
DEFAULT_SHARED_BYTES = 48 * 1024
# Values of CUfunction_attribute; PyCUDA has no name for the second.
MAX_DYNAMIC_SHARED_BYTES, NON_PORTABLE_CLUSTER_SIZE = 8, 14
Sizes = tuple[int, ...]


class Module:
    def __init__(self, image: bytes) -> None:
        self._image, self.loaded = image, cuda.module_from_buffer(image)

    @cached_property
    def handle(self) -> Any:
        """A second copy, for launches with attributes: PyCUDA has none, and does not give out its own handle."""
        return checked(bindings.cuModuleLoadData(self._image))


class Kernel:
    def __init__(self, device: "CudaDevice", module: Module, signature: Signature) -> None:
        self._device, self._module, self.signature = device, module, signature
        self._function = module.loaded.get_function(signature.symbol)
        self._function.prepare(["0s"])
        self._shared_allowed = DEFAULT_SHARED_BYTES - self._function.shared_size_bytes
        self._max_threads = self._function.max_threads_per_block
        # Where the driver compiles the PTX, only it knows where a struct goes.
        self._is_packable = all(one.offset is not None or one.pointer or one.dtype for one in signature.parameters)
        if device.capability >= (9, 0):
            self._function.set_attribute(cuda.function_attribute(NON_PORTABLE_CLUSTER_SIZE), 1)

    def __call__(self, grid: Dimensions, block: Dimensions, *arguments: Any, **options: Any) -> None:
        self.signature.check(arguments)
        self.bind(grid, block, *arguments, **options)()

    def bind(
        self,
        grid: Dimensions,
        block: Dimensions,
        *arguments: Any,
        shared: int = 0,
        cluster: Dimensions | None = None,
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
        if cluster or dependent or cooperative or not self._is_packable:
            config = self._config(grid, block, shared, cluster, dependent, cooperative)
            launch = self._driver_launch(config, arguments, late)
        else:
            launch = self._pycuda_launch(grid, block, shared, arguments, late)
        return self._device.traced("kernel", self.signature.name, launch)

    def resident_clusters(self, block: Dimensions, cluster: Dimensions, shared: int = 0) -> int:
        """How many such clusters this GPU can run at once."""
        block = self._dimensions("block", block, MAX_BLOCK)
        self._reserve(math.prod(block), shared)
        config = self._config(self._dimensions("cluster", cluster, MAX_CLUSTER), block, shared, cluster)
        return int(checked(bindings.cuOccupancyMaxActiveClusters(self._handle(), config)))

    def _pycuda_launch(
        self, grid: Sizes, block: Sizes, shared: int, arguments: Sequence[Any], late: list[Parameter]
    ) -> Callable[..., None]:
        packed = b""
        for parameter, value in zip(self.signature.parameters, arguments, strict=False):
            part = _bytes(parameter, value)
            packed = packed.ljust(parameter.offset or round_up(len(packed), min(len(part), 8)), b"\0") + part
        layout = f"{len(packed)}s" + "".join(one.dtype.char for one in late if one.dtype)
        function, device = self._function, self._device

        def launch(*scalars: Any) -> None:
            if len(scalars) != len(late):
                self.signature.check((*arguments, *scalars))
            function.arg_format = layout
            function.prepared_async_call(grid, block, device.current_stream, packed, *scalars, shared_size=shared)

        return launch

    def _driver_launch(self, config: Any, arguments: Sequence[Any], late: list[Parameter]) -> Callable[..., None]:
        pairs = zip(self.signature.parameters, arguments, strict=False)
        values = [np.frombuffer(_bytes(*pair), np.uint8) for pair in pairs] + [np.zeros(1, one.dtype) for one in late]
        addresses = np.array([value.ctypes.data for value in values], np.uint64)
        function, device = self._handle(), self._device

        def launch(*scalars: Any) -> None:
            if len(scalars) != len(late):
                self.signature.check((*arguments, *scalars))
            for slot, scalar in zip(values[len(arguments) :], scalars, strict=True):
                slot[0] = scalar
            config.hStream = bindings.CUstream(device.current_stream.handle if device.current_stream else 0)
            (status,) = bindings.cuLaunchKernelEx(config, function, addresses.ctypes.data, 0)
            if int(status):
                raise VariantError(f"{self.signature.name}: the driver refused the launch: {status.name}")

        return launch

    def _config(
        self,
        grid: Sizes,
        block: Sizes,
        shared: int,
        cluster: Dimensions | None,
        dependent: bool = False,
        cooperative: bool = False,
    ) -> Any:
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
        function = checked(bindings.cuModuleGetFunction(self._module.handle, self.signature.symbol.encode()))
        settings = {MAX_DYNAMIC_SHARED_BYTES: self._shared_allowed}
        if self._device.capability >= (9, 0):
            settings[NON_PORTABLE_CLUSTER_SIZE] = 1
        for attribute, value in settings.items():
            checked(bindings.cuFuncSetAttribute(function, bindings.CUfunction_attribute(attribute), value))
        return function

    def _dimensions(self, what: str, given: Dimensions, limits: Sizes) -> Sizes:
        sizes = whole_sizes(self.signature.name, what, given)
        if len(sizes) > 3 or any(not 1 <= size <= limit for size, limit in zip(sizes, limits, strict=False)):
            raise VariantError(f"{self.signature.name}: the {what} {sizes} must be from (1, 1, 1) to {limits}")
        return sizes + (1,) * (3 - len(sizes))

    def _reserve(self, threads: int, shared: int) -> None:
        name = self.signature.name
        if threads > self._max_threads:
            raise VariantError(f"{name}: a block of {threads} threads is past its limit of {self._max_threads}")
        if shared > self._shared_allowed:
            total, limit = shared + self._function.shared_size_bytes, self._device.max_shared_bytes
            if total > limit:
                raise VariantError(f"{name}: {total} bytes of shared memory is past the device's limit of {limit}")
            self._function.set_attribute(cuda.function_attribute(MAX_DYNAMIC_SHARED_BYTES), shared)
            self._shared_allowed = shared


def _bytes(parameter: Parameter, value: Any) -> bytes:
    return struct.pack("P", address_of(value)) if parameter.pointer else scalar_bytes(parameter, value)
