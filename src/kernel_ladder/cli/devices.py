"""kernel-ladder devices"""

import json
import shutil
import sys
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from kernel_ladder.backends import cuda, device_keys
from kernel_ladder.backends.build import tool_version
from kernel_ladder.backends.c import has_openmp, host_compiler
from kernel_ladder.backends.cuda.cards import drivers_cuda, first_capability
from kernel_ladder.backends.cuda.nvcc import choose_target, cuda_tool, nvcc_version, require_nvcc
from kernel_ladder.backends.extras import fitting_extra, install_command, package_versions, require_extra
from kernel_ladder.cli import options
from kernel_ladder.config import Config, DeviceConfig
from kernel_ladder.errors import NoResult, Unsupported
from kernel_ladder.measure.engine import Engine
from kernel_ladder.report.provenance import described_facts

# A back end that shows each kind of device at its best.
SURVEYED = {"numpy": "CPU", "cuda": "CUDA", "opencl": "OpenCL"}
NOT_LISTED = ("backend", "name", "reason", "kind", "libraries", "pinned")
# By module: the title, and a package that only a build for CUDA 13 brings.
GPU_LIBRARIES = {
    "torch": ("PyTorch", "nvidia-cudnn-cu13"),
    "jax": ("JAX", "jax-cuda13-plugin"),
    "cupy": ("CuPy", "cupy-cuda13x"),
}
PYCUDA_HEADERS = ("cuda.h", "cudaProfiler.h", "curand.h")


def command(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    changes: options.ConfigChanges = None,
    configfile: options.ConfigFile = None,
) -> None:
    """List this machine's devices, with their limits and measured ceilings, and say what is missing."""
    config = options.command_config(changes, configfile)
    found = survey(config)
    if as_json:
        print(json.dumps(found, indent=1))
        return
    for device in found:
        print(f"{SURVEYED[device['backend']]}: {device.get('name') or device['reason']}")
        facts = {key: value for key, value in device.items() if key not in NOT_LISTED}
        for label, text in described_facts(facts):
            print(f"  {label:<24}{text}")
    if not first_capability() and nvcc_version():
        print("With no GPU, CUDA variants run on the emulator, which checks them and gives no time.")
    missing = find_missing(config)
    print("\nMissing here:" if missing else "\nNothing is missing here.")
    for lack in missing:
        print(f"  {lack.needed_by}: {lack.remedy}")


def survey(config: Config) -> list[dict[str, Any]]:
    found = []
    for backend in SURVEYED:
        for device in device_keys(backend, config):
            try:
                name, facts = Engine(config).describe_device(backend, device)
            except NoResult as error:
                found.append({"backend": backend, "reason": str(error)})
            else:
                shown = {key: value for key, value in facts.items() if key not in ("defines", "flags")}
                found.append({"backend": backend, "name": name, **shown})
    return found


class Lack(NamedTuple):
    needed_by: str
    remedy: str


def find_missing(config: DeviceConfig) -> list[Lack]:
    found = [*_for_cpu(), *_refusal("OpenCL variants", lambda: require_extra("pyopencl", "PyOpenCL", "opencl"))]
    if no_card := _refusal("GPU variants", cuda.require_card):
        found += no_card + _refusal("Checking CUDA variants on the emulator", require_nvcc)
    else:
        found += [*_for_kernels(config), *_for_libraries()]
    if sys.platform == "linux" and not shutil.which("bwrap"):
        found.append(Lack("The sandbox", "bubblewrap is not installed; run: sudo apt install bubblewrap"))
    return found


def _for_cpu() -> Iterator[Lack]:
    is_mac = sys.platform == "darwin"
    if tool_version(*host_compiler()) is None:
        command = "xcode-select --install" if is_mac else "sudo apt install build-essential"
        yield Lack("C variants", f"no C compiler was found; run: {command}")
    elif not has_openmp(*host_compiler()):
        command = "brew install gcc" if is_mac else "sudo apt install gcc"
        yield Lack("Parallel C variants", f"the C compiler has no OpenMP; run: {command}, and set CC to that gcc")


def _for_kernels(config: DeviceConfig) -> Iterator[Lack]:
    card, driver = first_capability(), drivers_cuda()
    yield from _refusal(
        "CUDA variants",
        lambda: choose_target(card, config.build_capability, driver) if card and driver else require_nvcc(),
    )
    if no_pycuda := _refusal("CUDA variants", lambda: require_extra("pycuda", "PyCUDA", "cuda")):
        if not shutil.which("g++"):
            yield Lack("Building PyCUDA", "g++ was not found; run: sudo apt install g++")
        if not Path(sysconfig.get_path("include"), "Python.h").is_file():
            package = "python{}.{}-dev".format(*sys.version_info)
            yield Lack("Building PyCUDA", f"Python's headers were not found; run: sudo apt install {package}")
        if nvcc := cuda_tool("nvcc"):
            include = Path(nvcc).parent.parent / "include"  # where its build looks
            if lacking := [name for name in PYCUDA_HEADERS if not (include / name).is_file()]:
                remedy = "put the bin folder of a whole CUDA toolkit first on PATH, or take pycuda from conda-forge"
                yield Lack("Building PyCUDA", f"{include} has no {', '.join(lacking)}; {remedy}")
        yield from no_pycuda
    for tool in ("ncu", "compute-sanitizer"):
        if not cuda_tool(tool):
            yield Lack("`profile`", f"{tool} was not found; install the whole CUDA toolkit")


def _for_libraries() -> Iterator[Lack]:
    for module, (title, of_cuda_13) in GPU_LIBRARIES.items():
        try:
            cuda.require_library(module, title)
        except Unsupported as error:
            yield Lack(f"{title} variants", str(error))
            continue
        if fitting_extra(module) != module and package_versions(of_cuda_13)[of_cuda_13]:
            remedy = f"this driver or GPU cannot run its build for CUDA 13; {install_command(module)}"
            yield Lack(f"{title} variants", remedy)


def _refusal(needed_by: str, require: Callable[[], object]) -> list[Lack]:
    try:
        require()
    except Unsupported as error:
        return [Lack(needed_by, str(error))]
    return []
