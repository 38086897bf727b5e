"""OpenACC's host fallback: the same source on one CPU thread, with the flags of every other CPU variant."""

from typing import Any

from kernel_ladder.backends import c
from kernel_ladder.backends.cpu import CpuBuffer
from kernel_ladder.backends.openacc.builds import gcc_file
from kernel_ladder.errors import Unsupported
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec


class HostBuffer(CpuBuffer):
    def copy_from(self, source: CpuBuffer, start: int = 0, stop: int | None = None) -> None:
        """Copy rows of another buffer to the beginning of this one, as on the GPU."""
        rows = source.host[start:stop]
        self.host[: len(rows)] = rows


class HostFallback(c.CDevice):
    buffer_class = HostBuffer

    def __init__(self, spec: VariantSpec, config: Config, why: str) -> None:
        if gcc_file("include/openacc.h") is None:
            raise Unsupported(f"{why}, and OpenACC on the CPU needs GCC; install gcc, or set CC to it")
        super().__init__(spec, config)
        self._why, self.threads = why, 1

    @property
    def _flags(self) -> list[str]:
        return [*c.FLAGS, "-fopenacc", "-foffload=disable"]

    def facts(self) -> dict[str, Any]:
        return {**super().facts(), "runtime": f"OpenACC host fallback: {self._why}"}
