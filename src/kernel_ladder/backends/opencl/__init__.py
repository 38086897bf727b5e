"""OpenCL 1.2 kernels, built by the device's own runtime and run through PyOpenCL."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from kernel_ladder.backends.cpu import cpu_fingerprint, thread_count
from kernel_ladder.backends.cuda.cards import inventory
from kernel_ladder.backends.device import Device
from kernel_ladder.backends.extras import package_versions, require_extra
from kernel_ladder.config import DeviceConfig
from kernel_ladder.variant.spec import VariantSpec

LOADER_VARIABLES = ("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES")
VENDOR_FOLDERS = (Path("/etc/OpenCL/vendors"), Path(sys.prefix) / "etc/OpenCL/vendors")


def installed_runtimes() -> dict[str, Any]:
    """What decides the runtimes that the OpenCL loader will find, read without loading one."""
    return {
        **package_versions("pyopencl", "pocl-binary-distribution"),
        **{name: os.environ.get(name) for name in LOADER_VARIABLES},
        "vendors": sorted(path.name for folder in VENDOR_FOLDERS for path in folder.glob("*.icd")),
    }


def fingerprint(backend: str, config: DeviceConfig) -> dict[str, Any]:
    return {**cpu_fingerprint(config), **inventory(), **installed_runtimes(), "devices": wanted_devices(config)}


def wanted_devices(config: DeviceConfig) -> list[str]:
    return [word.strip() for word in config.opencl_devices]


def device_keys(config: DeviceConfig) -> list[str | None]:
    wanted = wanted_devices(config)
    if not wanted:
        return [None]
    # In a process of its own, because listing devices starts every vendor's driver.
    command = [sys.executable, "-P", "-m", f"{__name__}.choice", *wanted]
    listed = subprocess.run(command, capture_output=True, text=True)
    # Whatever stopped the listing stops the worker too, which reports it.
    return json.loads(listed.stdout.splitlines()[-1]) if listed.returncode == 0 else [None]


def prepare_runtime(config: DeviceConfig) -> None:
    """Call before PyOpenCL is imported: the runtimes read these variables as they load."""
    os.environ.setdefault("PYOPENCL_NO_CACHE", "1")  # The runtimes keep their own builds.
    os.environ.setdefault("POCL_CACHE_DIR", str(config.cache("libraries") / "pocl"))
    for name in ("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"):  # before and from PoCL 4
        os.environ[name] = str(thread_count(config))


def open_device(spec: VariantSpec, config: DeviceConfig) -> Device:
    require_extra("pyopencl", "PyOpenCL", "opencl")
    prepare_runtime(config)
    from kernel_ladder.backends.opencl.choice import find_device
    from kernel_ladder.backends.opencl.device import OpenclDevice

    return OpenclDevice(spec, config, *find_device(wanted_devices(config), spec.device))
