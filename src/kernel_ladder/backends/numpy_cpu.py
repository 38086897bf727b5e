"""NumPy peers. A buffer's array is its `host`."""

from typing import Any

from kernel_ladder.backends.cpu import CpuDevice, cpu_fingerprint
from kernel_ladder.backends.toolchain import package_versions
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec


def fingerprint(config: Config) -> dict[str, Any]:
    return {**cpu_fingerprint(config), **package_versions("numpy", "scipy")}


def open_device(spec: VariantSpec, config: Config, key: str | None) -> "NumpyDevice":
    return NumpyDevice(spec, config)


class NumpyDevice(CpuDevice):
    def facts(self) -> dict[str, Any]:
        from threadpoolctl import threadpool_info

        blas = {pool["internal_api"]: pool["version"] for pool in threadpool_info()}
        return {**super().facts(), "libraries": {**package_versions("numpy", "scipy"), **blas}}
