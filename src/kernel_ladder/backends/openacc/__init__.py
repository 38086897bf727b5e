"""C with OpenACC directives: offloaded to an NVIDIA GPU where there is one, or else run and labelled as the CPU."""

import os
from pathlib import Path
from typing import Any

from kernel_ladder.backends import c, cuda
from kernel_ladder.backends.base import Device
from kernel_ladder.backends.cuda import nvml
from kernel_ladder.backends.openacc.builds import find_build, offload_compiler
from kernel_ladder.backends.openacc.host import HostFallback
from kernel_ladder.backends.toolchain import tool_version
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec


def fingerprint(config: Config) -> dict[str, Any]:
    compiler, folder = offload_compiler(), config["openacc_builds"]
    return {
        "cpu": c.fingerprint(config),
        "gpu": cuda.fingerprint(config),
        "offload_compiler": compiler and tool_version(*compiler.command),
        "device_type": os.environ.get("ACC_DEVICE_TYPE"),
        "builds": folder and sorted(path.name for path in Path(folder).expanduser().glob("*.so")),
    }


def open_device(spec: VariantSpec, config: Config, key: str | None) -> Device:
    if not nvml.inventory()["gpus"]:
        return HostFallback(spec, config, "no NVIDIA GPU was found")
    cuda.require_gpu()
    from kernel_ladder.backends.openacc.gpu import OffloadDevice

    device = OffloadDevice(spec, config)
    if find_build(None, config).load().runs_on_device():
        return device
    return HostFallback(spec, config, "the OpenACC runtime did not use the GPU")
