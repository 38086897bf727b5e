"""The CUDA toolkit that is here, what it should build for a GPU, and those builds. Needs no GPU."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from kernel_ladder.backends.build import Built, build, build_variant, tool_version
from kernel_ladder.backends.cuda.entries import kernel_signatures, short_name
from kernel_ladder.backends.dwarf import DEBUG_FLAG, library_signatures
from kernel_ladder.backends.extras import install_command
from kernel_ladder.backends.signature import Signature, find_signature, matching_signatures
from kernel_ladder.config import DeviceConfig
from kernel_ladder.errors import InputError, Unsupported
from kernel_ladder.variant.spec import VariantSpec

Version = tuple[int, int]

# The most shared memory that one block may have, in KiB, by compute capability.
SHARED_KIB = {
    (6, 0): 48,
    (6, 1): 48,
    (7, 0): 96,
    (7, 5): 64,
    (8, 0): 163,
    (8, 6): 99,
    (8, 7): 163,
    (8, 9): 99,
    (9, 0): 227,
    (10, 0): 227,
    (10, 3): 227,
    (11, 0): 227,
    (12, 0): 99,
    (12, 1): 99,
}
# What is built where there is no GPU: the oldest capability that every supported toolkit knows.
OLDEST = (7, 5)

NVCC_FLAGS = ["-O3", "-std=c++17", "-lineinfo", "-Xptxas", "-v"]
SOLVE_ERROR = Path(__file__).with_name("solve_error.cuh")


class Target(NamedTuple):
    """The capability whose code is built. `Target(*capability)` takes a plain pair too."""

    major: int
    minor: int
    ptx: bool = False  # for a newer GPU, whose driver compiles the PTX

    @property
    def capability(self) -> Version:
        return self.major, self.minor

    @property
    def module_kind(self) -> str:
        """What the driver can load, as nvcc's option and as a file's suffix. Only a fat binary can hold PTX."""
        return "fatbin" if self.ptx else "cubin"

    def architecture(self, spec: VariantSpec) -> str:
        """As in "90" or "90a". Raises `Unsupported` if the variant needs another GPU or a newer toolkit."""
        only_this, needed = spec.capability.endswith("a"), parse_version(spec.capability)
        if self.capability < needed or (only_this and (self.capability != needed or self.ptx)):
            here = "it is being built as PTX for" if self.ptx else "this GPU has"
            raise Unsupported(
                f"needs compute capability {dotted(needed)}{'' if only_this else ' or later'}, "
                f"and {here} {dotted(self.capability)}"
            )
        toolkit, release = spec.toolkit, nvcc_release()
        if toolkit and release and release < parse_version(toolkit):
            raise Unsupported(
                f"needs CUDA {toolkit} or later, and this nvcc is {dotted(release)}; "
                "install a newer toolkit and put its bin folder first on PATH"
            )
        if spec.specific and parse_version(spec.specific) == self.capability and not self.ptx:
            only_this = True
        return f"{self.major}{self.minor}{'a' if only_this else ''}"

    def gencode(self, spec: VariantSpec | None = None) -> list[str]:
        """nvcc's flags. Machine code is made in either case, so that ptxas checks the PTX and reports on it."""
        arch = self.architecture(spec) if spec else f"{self.major}{self.minor}"
        codes = ("sm", "compute") if self.ptx else ("sm",)
        return [f"-gencode=arch=compute_{arch},code={code}_{arch}" for code in codes]


def choose_target(card: Version, build_capability: str | None, driver: Version) -> Target:
    """The card's own capability, or the one that the config asks for, as far as this nvcc knows it."""
    release = require_nvcc()
    wanted = asked_capability(build_capability) or card
    if wanted > card:
        raise Unsupported(
            f"build_capability is {dotted(wanted)}, which is newer than this GPU's {dotted(card)}", "no_gpu"
        )
    known = nvcc_capabilities()
    usable = [capability for capability in known if capability <= wanted]
    if not usable:
        raise Unsupported(
            f"this nvcc builds for compute capability {dotted(min(known))} and later, not for {dotted(wanted)}; "
            "install CUDA 12 and put its bin folder first on PATH",
            "no_gpu",
        )
    if max(usable) != wanted and build_capability:
        raise Unsupported(
            f"build_capability is {dotted(wanted)}, which this nvcc does not know; install a newer one", "no_gpu"
        )
    target = Target(*max(usable), ptx=max(usable) != card)
    # Machine code runs on any driver of its major version, and PTX only on one that is as new as its compiler.
    if release[0] > driver[0] or (release > driver and target.major != card[0]):
        raise Unsupported(
            f"nvcc is from CUDA {dotted(release)}, and the driver only for {dotted(driver)}; update the NVIDIA "
            f"driver, or install CUDA {dotted(driver)} and put its bin folder first on PATH",
            "no_gpu",
        )
    return target


def compile_ceilings(target: Target, config: DeviceConfig) -> Path:
    source, kind = Path(__file__).with_name("ceilings.cu"), target.module_kind
    return build([source], nvcc(), [f"-{kind}", "-O3", *target.gencode()], f".{kind}", config).path


def target_without_gpu(spec: VariantSpec, config: DeviceConfig) -> Target:
    """What a variant is compiled for where it cannot be run."""
    asked = asked_capability(config.build_capability)
    return Target(*asked, ptx=False) if asked else Target(*max(OLDEST, parse_version(spec.capability)))


def asked_capability(text: str | None) -> Version | None:
    if text is None:
        return None
    known = {dotted(capability): capability for capability in SHARED_KIB}
    if str(text) not in known:
        raise InputError(f"build_capability must be one of {', '.join(known)}, not {text!r}")
    return known[str(text)]


def cuda_tool(name: str) -> str | None:
    """A program of the CUDA toolkit, from PATH, from the toolkit's usual folder, or from pip's packages."""
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "bin"
    from_pip = (Path(folder) / "nvidia" / "cu13" / "bin" for folder in sys.path if folder.endswith("-packages"))
    return shutil.which(name) or shutil.which(name, path=os.pathsep.join(map(str, (toolkit, *from_pip))))


def nvcc() -> list[str]:
    return [cuda_tool("nvcc") or "nvcc"]


def nvcc_version() -> str | None:
    return tool_version(*nvcc())


def nvcc_release() -> Version | None:
    found = re.search(r"release (\d+\.\d+)", nvcc_version() or "")
    return parse_version(found[1]) if found else None


def require_nvcc() -> Version:
    release = nvcc_release()
    if release is None:
        remedy = f"install the CUDA toolkit and put its bin folder on PATH, or with no GPU, {install_command('nvcc')}"
        raise Unsupported(f"nvcc was not found; {remedy}", "no_gpu")
    return release


def nvcc_capabilities() -> list[Version]:
    return _listed_capabilities(*nvcc())


@cache
def _listed_capabilities(*command: str) -> list[Version]:
    printed = subprocess.run([*command, "--list-gpu-arch"], capture_output=True, text=True, check=True).stdout
    return sorted(divmod(int(number), 10) for number in re.findall(r"compute_(\d+)\b", printed))


def parse_version(text: str) -> Version:
    major, _, minor = text.removesuffix("a").partition(".")
    return int(major), int(minor or 0)


def dotted(version: Version) -> str:
    return "{}.{}".format(*version)


def has_solve(spec: VariantSpec) -> bool:
    """Whether the source's own `solve` launches its kernels, in place of a host.py."""
    return spec.host_file is None


def nvcc_flags(spec: VariantSpec, target: Target) -> list[str]:
    kind = ["-shared", "-Xcompiler", "-fPIC"] if has_solve(spec) else [f"-{target.module_kind}"]
    return [*kind, *NVCC_FLAGS, *target.gencode(spec)]


def compile_variant(
    spec: VariantSpec, capability: tuple[int, int] | Target, config: DeviceConfig, instance: str = ""
) -> Built:
    """`instance` names one of a template that the source itself may not use."""
    target = Target(*capability)
    if has_solve(spec):
        # pip's nvcc looks for its runtime library in lib64, and has it in lib.
        libraries = Path(nvcc()[0]).resolve().parents[1] / "lib"
        extra = ["-Xcompiler", DEBUG_FLAG, "-include", SOLVE_ERROR.name]
        extra += [f"-L{libraries}"] if (libraries / "libcudart_static.a").is_file() else []
        options = {"include_dirs": [SOLVE_ERROR.parent], "read": library_signatures}
        return build_variant(spec, nvcc(), nvcc_flags(spec, target) + extra, ".so", config, **options)
    options = {"epilogue": instantiation(instance), "read": kernel_signatures}
    return build_variant(
        spec, nvcc(), [*nvcc_flags(spec, target), "--keep"], f".{target.module_kind}", config, **options
    )


def instantiation(instance: str) -> str:
    return instance and f"void* kernel_ladder_instance = (void*){instance};"


def find_kernel(
    spec: VariantSpec, target: Target, config: DeviceConfig, name: str, make: Callable[..., Built] = compile_variant
) -> tuple[Built, Signature]:
    """The build that has a kernel, or a library's function, of this name."""
    built = make(spec, target, config)
    signatures = built.signatures
    if has_solve(spec):
        return built, find_signature(signatures, name)
    if "<" in name and not matching_signatures(signatures, name):
        built, known = make(spec, target, config, instance=name), {one.name for one in signatures}
        signatures = built.signatures
        name = next((one.symbol for one in signatures if one.name not in known), name)
    return built, find_signature(signatures, name, "kernel")


def report_without_gpu(spec: VariantSpec, config: DeviceConfig) -> str:
    """Compile a variant that cannot be run here, and say what each kernel uses. Raises `VariantError` if it fails."""
    require_nvcc()
    target = target_without_gpu(spec, config)
    built = compile_variant(spec, target, config)
    if has_solve(spec):
        find_signature(built.signatures, "solve")
    lines = [f"compiled for sm_{target.architecture(spec)}"]
    for part in built.log.split("Compiling entry function '")[1:]:
        registers, shared, stores, loads = (
            int(found[1]) if (found := re.search(rf"(\d+) {words}", part)) else 0
            for words in ("registers", "bytes smem", "bytes spill stores", "bytes spill loads")
        )
        spills = f"spills {stores} bytes of stores and {loads} of loads" if stores or loads else "no spills"
        name = short_name(part.partition("'")[0])
        lines.append(f"{name}: {registers} registers, {shared} bytes of static shared memory, {spills}")
    return "\n".join(lines)
