"""PyTorch peers on the CPU."""

from functools import cached_property
from typing import Any

from kernel_ladder.backends.cpu import CpuBuffer, CpuDevice, cpu_fingerprint
from kernel_ladder.backends.cuda.extras import require_extra
from kernel_ladder.backends.host_arrays import plain_type
from kernel_ladder.backends.toolchain import package_versions
from kernel_ladder.errors import VariantError
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec


def fingerprint(config: Config) -> dict[str, Any]:
    return {**cpu_fingerprint(config), **package_versions("torch")}


def open_device(spec: VariantSpec, config: Config, key: str | None) -> "TorchCpuDevice":
    require_extra("torch", "PyTorch", "torch")
    return TorchCpuDevice(spec, config)


class TorchCpuBuffer(CpuBuffer):
    @cached_property
    def tensor(self) -> Any:
        """The buffer's own memory as a tensor."""
        import torch

        return torch.from_numpy(self.host.view(plain_type(self.dtype))).view(getattr(torch, self.dtype.name))

    def adopt(self, tensor: Any) -> None:
        """Make a tensor that PyTorch allocated this output's memory, which spares one copy."""
        import torch

        own = self.tensor
        if tensor.shape != own.shape or tensor.dtype != own.dtype or not tensor.is_contiguous():
            raise VariantError(f"{self.name} must be a contiguous {own.dtype} tensor of shape {self.shape}")
        self.tensor, self.address = tensor, tensor.data_ptr()
        self.host = tensor.view(getattr(torch, plain_type(self.dtype).name)).numpy().view(self.dtype)


class TorchCpuDevice(CpuDevice):
    buffer_class = TorchCpuBuffer

    def facts(self) -> dict[str, Any]:
        return {**super().facts(), "libraries": package_versions("torch")}
