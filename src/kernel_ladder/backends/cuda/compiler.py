"""nvcc: from a variant's source to a module of kernels, or to a library with its `solve`. Needs no GPU."""

import re
from pathlib import Path

from kernel_ladder.backends.cuda.entries import kernel_signatures, short_name
from kernel_ladder.backends.cuda.target import Target, nvcc, nvcc_version, target_without_gpu
from kernel_ladder.backends.dwarf import DEBUG_FLAG, library_signatures
from kernel_ladder.backends.signature import Signature, find_signature, matching_signatures
from kernel_ladder.backends.toolchain import build_variant, built_signatures
from kernel_ladder.errors import Unsupported
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec

__all__ = ["compile_variant", "flags", "nvcc_version", "report_without_gpu"]

FLAGS = ["-O3", "-std=c++17", "-lineinfo", "-Xptxas", "-v"]
SOLVE_ERROR = Path(__file__).with_name("solve_error.cuh")


def is_library(spec: VariantSpec) -> bool:
    """Whether the source's own `solve` launches its kernels, in place of a host.py."""
    return spec.host_file is None


def flags(spec: VariantSpec, target: Target) -> list[str]:
    kind = ["-shared", "-Xcompiler", "-fPIC"] if is_library(spec) else [f"-{target.module_kind}"]
    return [*kind, *FLAGS, *target.gencode(spec)]


def compile_variant(
    spec: VariantSpec, capability: tuple[int, int] | Target, cache_dir: str, instance: str = ""
) -> Path:
    """`instance` names one of a template that the source itself may not use."""
    target = Target(*capability)
    if is_library(spec):
        extra = ["-Xcompiler", DEBUG_FLAG, "-include", SOLVE_ERROR.name]
        options = {"include_dirs": [SOLVE_ERROR.parent], "read": library_signatures}
        return build_variant(spec, nvcc(), flags(spec, target) + extra, ".so", cache_dir, **options)
    options = {"epilogue": instance and f"void* kernel_ladder_instance = (void*){instance};", "read": kernel_signatures}
    return build_variant(spec, nvcc(), [*flags(spec, target), "--keep"], f".{target.module_kind}", cache_dir, **options)


def find_kernel(spec: VariantSpec, target: Target, cache_dir: str, name: str) -> tuple[Path, Signature]:
    """The build that has a kernel, or a library's function, of this name."""
    built = compile_variant(spec, target, cache_dir)
    signatures = built_signatures(built)
    if is_library(spec):
        return built, find_signature(signatures, name)
    if "<" in name and not matching_signatures(signatures, name):
        built, known = compile_variant(spec, target, cache_dir, instance=name), {one.name for one in signatures}
        signatures = built_signatures(built)
        name = next((one.symbol for one in signatures if one.name not in known), name)
    return built, find_signature(signatures, name, "kernel")


def report_without_gpu(spec: VariantSpec, config: Config) -> str:
    """Compile a variant that cannot be run here, and say what each kernel uses. Raises `VariantError` if it fails."""
    if nvcc_version() is None:
        raise Unsupported("nvcc was not found; install the CUDA toolkit and put its bin folder on PATH")
    target = target_without_gpu(spec, config)
    built = compile_variant(spec, target, config["cache_dir"])
    if is_library(spec):
        find_signature(built_signatures(built), "solve")
    lines = [f"compiled for sm_{target.architecture(spec)}"]
    for part in built.with_suffix(".log").read_text(encoding="utf-8").split("Compiling entry function '")[1:]:
        registers, shared, stores, loads = (
            int(found[1]) if (found := re.search(rf"(\d+) {words}", part)) else 0
            for words in ("registers", "bytes smem", "bytes spill stores", "bytes spill loads")
        )
        spills = f"spills {stores} bytes of stores and {loads} of loads" if stores or loads else "no spills"
        name = short_name(part.partition("'")[0])
        lines.append(f"{name}: {registers} registers, {shared} bytes of static shared memory, {spills}")
    return "\n".join(lines)
