"""nvcc: from a variant's source to a cubin. Needs no GPU."""

import os
import shutil
from pathlib import Path

from kernel_ladder.backends.toolchain import build, build_variant, tool_version
from kernel_ladder.errors import Unsupported
from kernel_ladder.spec.variants import VariantSpec

Capability = tuple[int, int]


def cuda_tool(name: str) -> str | None:
    """A program of the CUDA toolkit, from PATH or from the toolkit's usual folder."""
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "bin"
    return shutil.which(name) or shutil.which(name, path=toolkit)


def nvcc() -> list[str]:
    return [cuda_tool("nvcc") or "nvcc"]


def nvcc_version() -> str | None:
    return tool_version(*nvcc())


def architecture(spec: VariantSpec, capability: Capability) -> str:
    """What to compile for on such a GPU, as in "90" or "90a"."""
    only_this = spec.capability.endswith("a")
    major, _, minor = spec.capability.removesuffix("a").partition(".")
    needed = int(major), int(minor or 0)
    if capability < needed or (only_this and capability != needed):
        raise Unsupported(
            f"needs compute capability {needed[0]}.{needed[1]}{'' if only_this else ' or later'}, "
            f"and this GPU has {capability[0]}.{capability[1]}"
        )
    return f"{capability[0]}{capability[1]}{'a' if only_this else ''}"


def flags(arch: str) -> list[str]:
    return [
        "-cubin",
        "-O3",
        "-std=c++17",
        "-lineinfo",
        f"-gencode=arch=compute_{arch},code=sm_{arch}",
        "-Xptxas",
        "-v",
    ]


def compile_variant(spec: VariantSpec, capability: Capability, cache_dir: str) -> Path:
    return build_variant(spec, nvcc(), flags(architecture(spec, capability)), ".cubin", cache_dir)


def compile_harness(capability: Capability, cache_dir: str) -> Path:
    source = Path(__file__).with_name("harness.cu")
    return build([source], nvcc(), flags(f"{capability[0]}{capability[1]}"), ".cubin", cache_dir)
