"""The GPU with a variant's own kernels, launched through PyCUDA. This is the one module that imports it."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from kernel_ladder.arrays import round_up
from kernel_ladder.backends.build import define_flags
from kernel_ladder.backends.c import load_library
from kernel_ladder.backends.cuda.driver import bindings, checked
from kernel_ladder.backends.cuda.gpu import GpuDevice
from kernel_ladder.backends.cuda.kernel import (
    MAX_DYNAMIC_SHARED_BYTES,
    NON_PORTABLE_CLUSTER_SIZE,
    CheckedKernel,
    HostFunction,
    Launch,
    Sizes,
    argument_bytes,
)
from kernel_ladder.backends.cuda.nvcc import compile_variant, find_kernel, has_solve, nvcc_flags, nvcc_version
from kernel_ladder.backends.extras import install_command
from kernel_ladder.backends.signature import Parameter, Signature
from kernel_ladder.config import DeviceConfig
from kernel_ladder.errors import Unsupported, VariantError
from kernel_ladder.variant.spec import VariantSpec

try:
    import pycuda.driver as cuda
except ImportError as error:
    raise Unsupported(f"PyCUDA does not load ({error}); {install_command('cuda')}", "no_gpu") from None


__all__ = ["cuda"]


@cache
def pycuda_context() -> Any:
    """PyCUDA keeps its own stack of contexts, so it must be shown the one that is open."""
    cuda.init()
    context = cuda.Device(0).retain_primary_context()
    context.push()
    return context


class Module:
    def __init__(self, image: bytes) -> None:
        self._image, self.loaded = image, cuda.module_from_buffer(image)

    @cached_property
    def handle(self) -> Any:
        """A second copy, for launches with attributes: PyCUDA has none, and does not give out its own handle."""
        return checked(bindings.cuModuleLoadData(self._image))


class Kernel(CheckedKernel):
    def __init__(self, device: "CudaDevice", module: Module, signature: Signature) -> None:
        self._module, self._function = module, module.loaded.get_function(signature.symbol)
        super().__init__(device, signature, self._function.shared_size_bytes, self._function.max_threads_per_block)
        self._function.prepare(["0s"])
        # Where the driver compiles the PTX, only it knows where a struct goes.
        self._is_packable = all(one.offset is not None or one.pointer or one.dtype for one in signature.parameters)
        if device.capability >= (9, 0):
            self._function.set_attribute(cuda.function_attribute(NON_PORTABLE_CLUSTER_SIZE), 1)

    def _bound(self, launch: Launch, arguments: Sequence[Any], late: list[Parameter]) -> Callable[..., None]:
        if launch.cluster or launch.dependent or launch.cooperative or not self._is_packable:
            queue = self._driver_launch(self._config(launch), arguments, late)
        else:
            if launch.shared:
                self._function.set_attribute(cuda.function_attribute(MAX_DYNAMIC_SHARED_BYTES), self._shared_allowed)
            queue = self._pycuda_launch(launch.grid, launch.block, launch.shared, arguments, late)
        return self._device.traced("kernel", self.signature.name, queue)

    def _module_handle(self) -> Any:
        return self._module.handle

    def _pycuda_launch(
        self, grid: Sizes, block: Sizes, shared: int, arguments: Sequence[Any], late: list[Parameter]
    ) -> Callable[..., None]:
        packed = b""
        for parameter, value in zip(self.signature.parameters, arguments, strict=False):
            part = argument_bytes(parameter, value)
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
        values = [np.frombuffer(argument_bytes(*pair), np.uint8) for pair in pairs] + [
            np.zeros(1, one.dtype) for one in late
        ]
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


class CudaDevice(GpuDevice):
    def __init__(self, spec: VariantSpec, config: DeviceConfig) -> None:
        super().__init__(spec, config)
        if not has_solve(spec):  # With a context on its stack, PyCUDA turns a `solve`'s exit() into an abort.
            self.use_pycuda()
        self._modules: dict[Path, Module] = {}
        self._kernels: dict[str, Any] = {}
        self._logs: dict[Path, str] = {}  # of the builds that kernels came from

    def build(self) -> None:
        if self.spec.source:
            compile_variant(self.spec, self.target, self.config)
            flags = nvcc_flags(self.spec, self.target) + define_flags(self.spec)
            self._built_with = {"compiler": nvcc_version(), "flags": " ".join(flags)}
        super().build()

    def kernel(self, name: str, defines: Mapping[str, Any] | None = None) -> Any:
        """With `defines`, from a build of the source that has these too, made when it is first asked for."""
        key = f"{name} {self.spec.with_defines(defines or {}).defines}"
        if key not in self._kernels:
            self._kernels[key] = self._load(name, defines or {})
        return self._kernels[key]

    def compiler_log(self) -> str:
        return "".join(self._logs.values())

    def start_profiler(self) -> None:
        checked(bindings.cuProfilerStart())

    def _load(self, name: str, defines: Mapping[str, Any]) -> Any:
        spec = self.spec.with_defines(defines)
        built, signature = find_kernel(spec, self.target, self.config, name)
        self._logs[built.path] = built.log
        if has_solve(spec):
            return HostFunction(self, load_library(built.path), signature)
        if built.path not in self._modules:
            self._modules[built.path] = Module(built.path.read_bytes())
        return Kernel(self, self._modules[built.path], signature)
