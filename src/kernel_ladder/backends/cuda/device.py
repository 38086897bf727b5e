"""The GPU with a variant's own kernels: launched through PyCUDA, or by the source's own `solve`."""

import ctypes
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from kernel_ladder.backends.c import Function, load_library
from kernel_ladder.backends.cuda import compiler
from kernel_ladder.backends.cuda.gpu import GpuDevice
from kernel_ladder.backends.cuda.launch import Kernel, Module
from kernel_ladder.backends.signature import find_signature, matching_signatures
from kernel_ladder.backends.toolchain import built_signatures, define_flags
from kernel_ladder.errors import VariantError
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec


class CudaDevice(GpuDevice):
    def __init__(self, spec: VariantSpec, config: Config) -> None:
        super().__init__(spec, config)
        self.use_pycuda()
        self._modules: dict[Path, Module] = {}
        self._kernels: dict[str, Any] = {}

    def compile(self) -> None:
        if self.spec.source:
            self._compile({})

    def build(self) -> None:
        if self.spec.source:
            self._compile({})
            flags = compiler.flags(self.spec, self.target) + define_flags(self.spec)
            self._built_with = {"compiler": compiler.nvcc_version(), "flags": " ".join(flags)}
        super().build()

    def kernel(self, name: str, defines: Mapping[str, Any] | None = None) -> Any:
        """With `defines`, from a build of the source that has these too, made when it is first asked for."""
        key = f"{name} {self.spec.with_defines(defines or {}).defines}"
        if key not in self._kernels:
            self._kernels[key] = self._load(name, defines or {})
        return self._kernels[key]

    def _compile(self, defines: Mapping[str, Any], instance: str = "") -> Path:
        return compiler.compile_variant(
            self.spec.with_defines(defines), self.target, self.config["cache_dir"], instance
        )

    def _load(self, name: str, defines: Mapping[str, Any]) -> Any:
        built = self._compile(defines)
        signatures = built_signatures(built)
        if compiler.is_library(self.spec):
            return HostFunction(self, load_library(built), find_signature(signatures, name))
        if "<" in name and not matching_signatures(signatures, name):
            built, known = self._compile(defines, instance=name), {one.name for one in signatures}
            signatures = built_signatures(built)
            name = next((one.symbol for one in signatures if one.name not in known), name)
        if built not in self._modules:
            self._modules[built] = Module(built.read_bytes())
        return Kernel(self, self._modules[built], find_signature(signatures, name, "kernel"))


class HostFunction(Function):
    """A function that launches kernels itself, on the default stream, and so may leave an error behind."""

    def __init__(self, device: CudaDevice, library: ctypes.CDLL, signature: Any) -> None:
        super().__init__(library, signature)
        self._device, self._last_error = device, library["kernel_ladder_last_error"]
        self._last_error.restype = ctypes.c_char_p

    def bind(self, *arguments: Any) -> Callable[[], None]:
        call, signature = super().bind(*arguments), self.signature

        def launch() -> None:
            call()
            if error := self._last_error():
                raise VariantError(
                    f"{signature.place}: a launch or CUDA call in {signature.name} failed: {error.decode()}"
                )

        return self._device.traced("kernel", signature.name, launch)
