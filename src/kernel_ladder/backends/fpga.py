"""OpenCL written for Intel's FPGAs: built from source on the emulator, or loaded as an .aocx that `aoc` made."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from kernel_ladder.backends import opencl
from kernel_ladder.backends.build import define_flags
from kernel_ladder.backends.cpu import cpu_fingerprint
from kernel_ladder.backends.device import Device
from kernel_ladder.backends.extras import package_versions, require_extra
from kernel_ladder.config import DeviceConfig
from kernel_ladder.errors import InputError, Unsupported, VariantError
from kernel_ladder.variant.spec import VariantSpec

# Where the `fpga` extra puts the emulator, which is not where the OpenCL loader looks.
EMULATOR = Path(sys.prefix) / "lib" / "libintelocl_emu.so"
# Kernels that are joined by channels must all run at once, each on a thread, however few the cores.
EMULATOR_THREADS = 8


def fingerprint(backend: str, config: DeviceConfig) -> dict[str, Any]:
    binary = binary_path(config)
    # Not a hash: a bitstream has hundreds of megabytes, and this is read at every start.
    status = binary.stat() if binary and os.access(binary, os.R_OK) else None
    return {
        **cpu_fingerprint(config),
        **opencl.installed_runtimes(),
        **package_versions("intel-opencl-rt"),
        "board": config.fpga_board,
        "binary": [config.fpga_binary, status and status.st_size, status and status.st_mtime_ns],
    }


def binary_path(config: DeviceConfig) -> Path | None:
    return Path(config.fpga_binary).expanduser() if config.fpga_binary else None


def open_device(spec: VariantSpec, config: DeviceConfig) -> Device:
    require_extra("pyopencl", "PyOpenCL", "fpga")
    opencl.prepare_runtime(config)
    os.environ.setdefault("OCL_TBB_NUM_WORKERS", str(EMULATOR_THREADS))
    if EMULATOR.is_file():
        os.environ.setdefault("OCL_ICD_FILENAMES", str(EMULATOR))
    from kernel_ladder.backends.opencl.device import FpgaDevice

    return FpgaDevice(spec, config, binary_path(config))


def synthesise(spec: VariantSpec, board: str, bitstream: Path, log: Path) -> None:
    """Run `aoc`, which takes hours, and leaves its reports in a folder beside `bitstream`."""
    if not board:
        raise InputError("set fpga_board to the board to build for; `aoc -list-boards` names them")
    if shutil.which("aoc") is None:
        raise Unsupported("aoc was not found; install the Intel FPGA SDK for OpenCL and source its init_opencl.sh")
    includes = [word for folder in spec.include_dirs for word in ("-I", str(folder))]
    command = ["aoc", f"-board={board}", "-fp-relaxed", *includes, *define_flags(spec), "-o", str(bitstream)]
    with log.open("wb") as printed:
        status = subprocess.run([*command, str(spec.source)], stdout=printed, stderr=subprocess.STDOUT).returncode
    if status != 0:
        raise VariantError(f"aoc failed with exit status {status}; see {log}")
