"""The commands and sources of the emulator's builds. The caller runs them, and keeps the results if it likes."""

import re
from collections.abc import Sequence
from pathlib import Path

from kernel_ladder.emulator.cudart import forwarders
from kernel_ladder.emulator.errors import Refusal

RUNTIME_FOLDER = Path(__file__).with_name("runtime")
RUNTIME_SOURCE = RUNTIME_FOLDER / "runtime.c"
# Kernels' integers wrap, their floats are never fused but by an fma, and some of them round in other modes.
C_FLAGS = ["-O2", "-ftree-vectorize", "-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off", "-fno-math-errno", "-w"]
# -Bsymbolic keeps the calls from going to a real runtime that the process has loaded.
PROGRAM_FLAGS = ["-shared", "-Xcompiler", "-fPIC", "-cudart", "none", "-Xlinker", "-Bsymbolic", "-ldl"]
LIBRARY = r"cu(?:blas|dnn|fft|rand|sparse|solver|tensor)|nccl|npp|nvrtc|nvml"


def compile_command(source: Path, output: Path, compiler: Sequence[str] = ("cc",)) -> list[str]:
    """Builds RUNTIME_SOURCE, or a module that `translate` wrote, with gcc or clang."""
    features = set(Path("/proc/cpuinfo").read_text().split())
    vectors = ["-mavx2", "-mfma", "-mbmi", "-mbmi2"] if {"avx2", "fma", "bmi1", "bmi2"} <= features else []
    shared = ["-shared", "-fPIC", "-fvisibility=hidden", f"-I{RUNTIME_FOLDER}"]
    return [*compiler, *C_FLAGS, *vectors, *shared, str(source), "-o", str(output), "-lm"]


def cudart_source() -> str:
    """The stand-in for the CUDA runtime. A program is linked with it, and with PROGRAM_FLAGS."""
    return f"{(RUNTIME_FOLDER / 'cudart.c').read_text()}\n{forwarders()}\n"


def kept_flags(flags: Sequence[str]) -> list[str]:
    """Without NVIDIA's libraries and other targets."""
    dropped = rf"-l({LIBRARY}|cuda)|--?(arch|gencode|code)=|arch=|(sm|compute)_\d+[af]?$|--?(arch|gencode|code)$"
    return [flag for flag in flags if not re.match(dropped, flag)]


def refusal_in(compiler_output: str) -> Refusal | None:
    """Why a build failed, if that is not the source's fault. pip's nvcc comes without the libraries' headers."""
    if found := re.search(rf"\b((?:{LIBRARY})\w*\.h)(?:: No such file|' file not found)", compiler_output):
        return Refusal(f"the library of {found[1]}")
    if re.search(r"kernel launch from __device__|__cudaCDP|cudaLaunchDevice", compiler_output):
        return Refusal("launches from within a kernel")
    return None
