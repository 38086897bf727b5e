"""PyTorch peers on the CPU."""

from functools import cached_property
from typing import Any

from kernel_ladder.backends.cpu import CpuBuffer, CpuDevice, cpu_fingerprint
from kernel_ladder.backends.toolchain import package_versions, require_package
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec


def fingerprint(config: Config) -> dict[str, Any]:
    return {**cpu_fingerprint(config), **package_versions("torch")}


def open_device(spec: VariantSpec, config: Config, key: str | None) -> "TorchCpuDevice":
    require_package("torch", "PyTorch", "torch")
    return TorchCpuDevice(spec, config)


class TorchCpuBuffer(CpuBuffer):
    @cached_property
    def tensor(self) -> Any:
        """The buffer's own memory as a tensor."""
        import torch

        return torch.from_numpy(self.host)


class TorchCpuDevice(CpuDevice):
    buffer_class = TorchCpuBuffer

    def facts(self) -> dict[str, Any]:
        return {**super().facts(), "libraries": package_versions("torch")}
