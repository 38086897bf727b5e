"""The GPU with a variant's own kernels: launched through PyCUDA, or by the source's own `solve`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernel_ladder.backends.c import load_library
from kernel_ladder.backends.cuda import compiler
from kernel_ladder.backends.cuda.bindings import bindings, checked
from kernel_ladder.backends.cuda.gpu import GpuDevice
from kernel_ladder.backends.cuda.host_function import HostFunction
from kernel_ladder.backends.cuda.launch import Kernel, Module
from kernel_ladder.backends.toolchain import define_flags
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec


class CudaDevice(GpuDevice):
    def __init__(self, spec: VariantSpec, config: Config) -> None:
        super().__init__(spec, config)
        self.use_pycuda()
        self._modules: dict[Path, Module] = {}
        self._kernels: dict[str, Any] = {}
        self._builds: dict[Path, None] = {}  # that kernels came from, in the order of their first use

    def compile(self) -> None:
        if self.spec.source:
            compiler.compile_variant(self.spec, self.target, self.config["cache_dir"])

    def build(self) -> None:
        if self.spec.source:
            self.compile()
            flags = compiler.flags(self.spec, self.target) + define_flags(self.spec)
            self._built_with = {"compiler": compiler.nvcc_version(), "flags": " ".join(flags)}
        super().build()

    def kernel(self, name: str, defines: Mapping[str, Any] | None = None) -> Any:
        """With `defines`, from a build of the source that has these too, made when it is first asked for."""
        key = f"{name} {self.spec.with_defines(defines or {}).defines}"
        if key not in self._kernels:
            self._kernels[key] = self._load(name, defines or {})
        return self._kernels[key]

    def compiler_log(self) -> str:
        return "".join(built.with_suffix(".log").read_text("utf-8") for built in self._builds)

    def start_profiler(self) -> None:
        checked(bindings.cuProfilerStart())

    def _load(self, name: str, defines: Mapping[str, Any]) -> Any:
        spec = self.spec.with_defines(defines)
        built, signature = compiler.find_kernel(spec, self.target, self.config["cache_dir"], name)
        self._builds[built] = None
        if compiler.is_library(spec):
            return HostFunction(self, load_library(built), signature)
        if built not in self._modules:
            self._modules[built] = Module(built.read_bytes())
        return Kernel(self, self._modules[built], signature)
