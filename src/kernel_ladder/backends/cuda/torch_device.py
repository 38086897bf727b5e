"""The CUDA device with its buffers shown as PyTorch tensors."""

from collections.abc import Callable
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import torch

from kernel_ladder.backends.cuda.extras import install_command
from kernel_ladder.backends.cuda.gpu import GpuDevice
from kernel_ladder.backends.cuda.memory import CudaBuffer
from kernel_ladder.backends.host_arrays import plain_type
from kernel_ladder.errors import Unsupported, VariantError
from kernel_ladder.spec.precision import satisfies


class TorchBuffer(CudaBuffer):
    @cached_property
    def tensor(self) -> Any:
        """The buffer's own memory as a tensor."""
        interface = {
            "shape": self.shape,
            "typestr": plain_type(self.dtype).str,
            "data": (self.address, False),
            "version": 2,
        }
        plain = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")
        dtype = getattr(torch, self.dtype.name)
        return plain if plain.dtype == dtype else plain.view(dtype)

    def adopt(self, tensor: Any) -> None:
        """Make a tensor that PyTorch allocated this output's memory, which spares a peer one copy."""
        own = self.tensor
        if tensor.shape != own.shape or tensor.dtype != own.dtype or not tensor.is_contiguous():
            raise VariantError(f"{self.name} must be a contiguous {own.dtype} tensor of shape {self.shape}")
        self.tensor, self.address = tensor, tensor.data_ptr()


class TorchDevice(GpuDevice):
    buffer_class = TorchBuffer

    def build(self) -> None:
        if not torch.cuda.is_available():
            raise Unsupported(f"PyTorch {torch.__version__} cannot use the GPU; {install_command('torch')}")
        super().build()
        # cuDNN uses tf32 unless told not to, which a variant that declares fp32 may not.
        allow_tf32 = satisfies("tf32", self.spec.precision)
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allow_tf32
        torch.backends.cudnn.benchmark = True
        if self.spec.jit:
            from torch._inductor import config

            # Compiled code is kept, but not a choice made by timing it, perhaps while other builds used the GPU.
            config.autotune_local_cache = False
            config.compile_threads = 1  # A pool's processes would still be starting while the kernels are timed.

    def graph(self, work: Callable[[], None]) -> Callable[[], None]:
        """Record `work` through PyTorch, whose allocator must know of it. `work` also runs, to warm up."""
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            work()
        self.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=side):
            work()
        return graph.replay

    def release(self) -> None:
        super().release()
        torch.cuda.empty_cache()

    def facts(self) -> dict[str, Any]:
        libraries = {
            "torch": torch.__version__,
            "cuda": torch.version.cuda,
            "cudnn": torch.backends.cudnn.version(),
        }
        return {**super().facts(), "libraries": libraries}
