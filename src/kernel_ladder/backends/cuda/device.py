"""The GPU with a variant's own kernels, loaded and launched through PyCUDA."""

from kernel_ladder.backends.cuda import compiler
from kernel_ladder.backends.cuda.driver import cuda
from kernel_ladder.backends.cuda.gpu import GpuDevice
from kernel_ladder.backends.cuda.launch import Kernel
from kernel_ladder.backends.signature import find_signature, read_signatures
from kernel_ladder.backends.toolchain import define_flags
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec


class CudaDevice(GpuDevice):
    def __init__(self, spec: VariantSpec, config: Config) -> None:
        super().__init__(spec, config)
        self._kernels: dict[str, Kernel] = {}

    def compile(self) -> None:
        if self.spec.source:
            compiler.compile_variant(self.spec, self.capability, self.config["cache_dir"])

    def build(self) -> None:
        cache_dir = self.config["cache_dir"]
        if self.spec.source:
            self._cubin = compiler.compile_variant(self.spec, self.capability, cache_dir).read_bytes()
            self._module = cuda.module_from_buffer(self._cubin)
            self._signatures = read_signatures(self.spec)
            flags = compiler.flags(compiler.architecture(self.spec, self.capability)) + define_flags(self.spec)
            self._built_with = {"compiler": compiler.nvcc_version(), "flags": " ".join(flags)}
        super().build()

    def kernel(self, name: str) -> Kernel:
        if name not in self._kernels:
            self._kernels[name] = Kernel(self, self._module, self._cubin, find_signature(self._signatures, name))
        return self._kernels[name]
