"""What this machine lacks, each with the command that mends it. Starts no device."""

import shutil
import sys
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from kernel_ladder.backends import c, cuda
from kernel_ladder.backends.cuda import extras, nvml, target
from kernel_ladder.backends.toolchain import package_versions, tool_version
from kernel_ladder.errors import Unsupported
from kernel_ladder.spec.config import Config

# By module: the title, and a package that only a build for CUDA 13 brings.
GPU_LIBRARIES = {
    "torch": ("PyTorch", "nvidia-cudnn-cu13"),
    "jax": ("JAX", "jax-cuda13-plugin"),
    "cupy": ("CuPy", "cupy-cuda13x"),
}
PYCUDA_HEADERS = ("cuda.h", "cudaProfiler.h", "curand.h")


class Lack(NamedTuple):
    needed_by: str
    remedy: str


def find_missing(config: Config) -> list[Lack]:
    found = [*_for_cpu(), *_refusal("OpenCL variants", lambda: extras.require_extra("pyopencl", "PyOpenCL", "opencl"))]
    if no_card := _refusal("GPU variants", cuda.require_card):
        found += no_card + _refusal("Compiling CUDA variants", target.require_nvcc)
    else:
        found += [*_for_kernels(config), *_for_libraries()]
    if sys.platform == "linux" and not shutil.which("bwrap"):
        found.append(Lack("The sandbox of `grade`", "bubblewrap is not installed; run: sudo apt install bubblewrap"))
    return found


def _for_cpu() -> Iterator[Lack]:
    is_mac = sys.platform == "darwin"
    if tool_version(*c.compiler()) is None:
        command = "xcode-select --install" if is_mac else "sudo apt install build-essential"
        yield Lack("C variants", f"no C compiler was found; run: {command}")
    elif not c.has_openmp(*c.compiler()):
        command = "brew install gcc" if is_mac else "sudo apt install gcc"
        yield Lack("Parallel C variants", f"the C compiler has no OpenMP; run: {command}, and set CC to that gcc")


def _for_kernels(config: Config) -> Iterator[Lack]:
    card, driver = nvml.capability(), nvml.driver_version()
    yield from _refusal(
        "CUDA variants",
        lambda: target.choose_target(card, config, driver) if card and driver else target.require_nvcc(),
    )
    if no_pycuda := _refusal("CUDA variants", lambda: extras.require_extra("pycuda", "PyCUDA", "cuda")):
        if not shutil.which("g++"):
            yield Lack("Building PyCUDA", "g++ was not found; run: sudo apt install g++")
        if not Path(sysconfig.get_path("include"), "Python.h").is_file():
            package = "python{}.{}-dev".format(*sys.version_info)
            yield Lack("Building PyCUDA", f"Python's headers were not found; run: sudo apt install {package}")
        if nvcc := target.cuda_tool("nvcc"):
            include = Path(nvcc).parent.parent / "include"  # where its build looks
            if lacking := [name for name in PYCUDA_HEADERS if not (include / name).is_file()]:
                remedy = "put the bin folder of a whole CUDA toolkit first on PATH, or take pycuda from conda-forge"
                yield Lack("Building PyCUDA", f"{include} has no {', '.join(lacking)}; {remedy}")
        yield from no_pycuda
    for tool in ("ncu", "compute-sanitizer"):
        if not target.cuda_tool(tool):
            yield Lack("`profile`", f"{tool} was not found; install the whole CUDA toolkit")


def _for_libraries() -> Iterator[Lack]:
    for module, (title, of_cuda_13) in GPU_LIBRARIES.items():
        try:
            cuda.require_library(module, title)
        except Unsupported as error:
            yield Lack(f"{title} variants", str(error))
            continue
        if extras.fitting_extra(module) != module and package_versions(of_cuda_13)[of_cuda_13]:
            remedy = f"this driver or GPU cannot run its build for CUDA 13; {extras.install_command(module)}"
            yield Lack(f"{title} variants", remedy)


def _refusal(needed_by: str, require: Callable[[], object]) -> list[Lack]:
    try:
        require()
    except Unsupported as error:
        return [Lack(needed_by, str(error))]
    return []
