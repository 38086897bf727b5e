"""OpenACC on the GPU. It gets the CUDA back end's buffers and clock, so both are measured alike."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from kernel_ladder.backends.c import Function, compile_library
from kernel_ladder.backends.cuda.pycuda_device import CudaDevice
from kernel_ladder.backends.openacc import find_build
from kernel_ladder.backends.signature import find_signature
from kernel_ladder.errors import VariantError

# The parameters are read from a quick build for the host, which is never loaded.
DESCRIBING_FLAGS = ["-O0", "-fPIC", "-shared", "-D_OPENACC=201711"]


class OffloadDevice(CudaDevice):
    """The OpenACC runtime adopts this device's CUDA context, so its buffers are valid in `deviceptr` clauses."""

    def build(self) -> None:
        spec, made = self.spec, find_build(self.spec, self.config)
        self.spec = replace(spec, source=None)  # nvcc gets only the harness's own kernels
        super().build()
        self.spec, self._library = spec, made.load()
        self._signatures = compile_library(spec, DESCRIBING_FLAGS, self.config).signatures
        runtime = "OpenACC, offloaded: acc_on_device confirmed it"
        self._built_with = {"compiler": made.compiler, "flags": made.flags, "runtime": runtime}

    def kernel(self, name: str, defines: Mapping[str, Any] | None = None) -> Any:
        if defines:
            raise VariantError("an OpenACC variant has one build; put its defines in variant.toml")
        return Function(self._library, find_signature(self._signatures, name))
