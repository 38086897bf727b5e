"""C with OpenACC directives: offloaded to an NVIDIA GPU where there is one, or else run and labelled as the CPU.

A library with GPU code is compiled here, or brought in a folder from a machine that can compile it.
"""

import ctypes
import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from kernel_ladder.backends import c, cuda
from kernel_ladder.backends.build import build, build_variant, define_flags, tool_version
from kernel_ladder.backends.c import C_FLAGS, CDevice, host_compiler, load_library
from kernel_ladder.backends.cuda.cards import inventory
from kernel_ladder.backends.device import Device
from kernel_ladder.config import DeviceConfig
from kernel_ladder.errors import Unsupported
from kernel_ladder.files import atomic_path, content_key, file_sha256, write_text
from kernel_ladder.variant.spec import VariantSpec, kernel_files

WHERE_SOURCE = Path(__file__).with_name("openacc_where.c")
# Neither names the host's processor, so a build can move. The GPU's driver translates PTX for any later GPU.
NVC_FLAGS = ["-O3", "-fPIC", "-shared", "-acc=gpu", "-gpu=ccall", "-tp=px", "-lm"]
GCC_FLAGS = [
    *("-O3", "-ffp-contract=fast", "-fno-math-errno", "-fPIC", "-shared", "-fopenacc", "-foffload=nvptx-none"),
    *("-foffload-options=-lm", "-foffload-options=nvptx-none=-misa=sm_75", "-lm"),
]
GCC_RUNTIME = ("libgomp.so.1", "libgomp-plugin-nvptx.so.1")  # in the order that they load
INSTALL = "install NVIDIA's nvc or GCC's offload compiler (on Debian: apt install gcc-offload-nvptx)"
MOVE = "run `kernel-ladder offload FOLDER` on a machine that has one, and set openacc_builds=FOLDER here"


def fingerprint(backend: str, config: DeviceConfig) -> dict[str, Any]:
    compiler, folder = offload_compiler(), config.openacc_builds
    return {
        "cpu": c.fingerprint(backend, config),
        "gpu": cuda.fingerprint(backend, config),
        "offload_compiler": compiler and tool_version(*compiler.command),
        "device_type": os.environ.get("ACC_DEVICE_TYPE"),
        "builds": folder and sorted(path.name for path in Path(folder).expanduser().glob("*.so")),
    }


def open_device(spec: VariantSpec, config: DeviceConfig) -> Device:
    if not inventory()["gpus"]:
        return HostFallback(spec, config, "no NVIDIA GPU was found")
    cuda.require_gpu()
    from kernel_ladder.backends.openacc_gpu import OffloadDevice

    device = OffloadDevice(spec, config)
    if find_build(None, config).load().runs_on_device():
        return device
    return HostFallback(spec, config, "the OpenACC runtime did not use the GPU")


class Compiler(NamedTuple):
    command: list[str]
    flags: list[str]
    runtime: tuple[str, ...]  # the libraries that a moved build takes along


class Build(NamedTuple):
    library: Path
    compiler: str | None
    flags: str
    runtime: Sequence[Path] = ()

    def load(self) -> ctypes.CDLL:
        # Once loaded by path, these answer to their names, so LD_LIBRARY_PATH need not be set.
        for path in self.runtime:
            load_library(path)
        return load_library(self.library)


@cache
def offload_compiler() -> Compiler | None:
    if shutil.which("nvc"):
        return Compiler(["nvc"], NVC_FLAGS, ())
    return Compiler(host_compiler(), GCC_FLAGS, GCC_RUNTIME) if gcc_file("accel/nvptx-none/mkoffload") else None


def find_build(spec: VariantSpec | None, config: DeviceConfig) -> Build:
    """The variant's library, or for None that of where.c. `openacc_builds` wins over a compiler."""
    if not config.openacc_builds:
        compiler = offload_compiler()
        if compiler is None:
            raise Unsupported(f"no OpenACC offload compiler was found; {INSTALL}, or {MOVE}", "not_installed")
        return _compile(spec, compiler, config)
    folder = Path(config.openacc_builds).expanduser().resolve()
    library = folder / _file_name(spec)
    try:
        about = json.loads(library.with_suffix(".json").read_bytes())
        return Build(library, about["compiler"], about["flags"], [folder / name for name in about["runtime"]])
    except (OSError, ValueError, KeyError, TypeError):
        raise Unsupported(
            f"openacc_builds: {config.openacc_builds} holds no build of the present source and defines; "
            "make it again with `kernel-ladder offload FOLDER`",
            "not_installed",
        ) from None


def export_builds(specs: Sequence[VariantSpec], folder: Path, config: DeviceConfig) -> list[Path]:
    """Put the variants' libraries and their runtime in `folder`, and return the files."""
    compiler = offload_compiler()
    if compiler is None:
        raise Unsupported(f"no OpenACC offload compiler was found; {INSTALL}")
    sources = {}
    for name in compiler.runtime:
        found = gcc_file(name)
        if found is None:
            raise Unsupported(f"the compiler's {name} is missing; {INSTALL}")
        sources[folder / name] = found
    builds = {folder / _file_name(spec): _compile(spec, compiler, config) for spec in (None, *specs)}
    sources |= {target: made.library for target, made in builds.items()}
    for target, source in sources.items():
        with atomic_path(target) as partial:
            shutil.copyfile(source, partial)
    for target, made in builds.items():
        about = {"compiler": made.compiler, "flags": made.flags, "runtime": compiler.runtime}
        write_text(target.with_suffix(".json"), json.dumps(about, indent=1) + "\n")
    return list(sources)


def _compile(spec: VariantSpec | None, compiler: Compiler, config: DeviceConfig) -> Build:
    how = compiler.command, compiler.flags, ".so", config
    library = build_variant(spec, *how) if spec else build([WHERE_SOURCE], *how)
    flags = compiler.flags + (define_flags(spec) if spec else [])
    return Build(library.path, tool_version(*compiler.command), " ".join(flags))


def _sources(spec: VariantSpec | None) -> list[Path]:
    return kernel_files(spec) if spec else [WHERE_SOURCE]


def _file_name(spec: VariantSpec | None) -> str:
    """Holds a hash of the source, so that a build of an older kernel is never taken for this one."""
    flags = spec.flags if spec else []
    key = content_key([file_sha256(path) for path in _sources(spec)], spec.defines if spec else {}, *flags)
    return f"{spec.workload if spec else 'where'}-{key[:16]}.so"


def gcc_file(name: str) -> Path | None:
    """A file that belongs to the C compiler, if it has one of that name."""
    try:
        printed = subprocess.run([*host_compiler(), f"-print-file-name={name}"], capture_output=True, text=True).stdout
    except OSError:
        return None
    path = Path(printed.strip())  # GCC repeats the bare name of a file that it does not have.
    return path if path.is_absolute() and path.is_file() else None


class HostFallback(CDevice):
    def __init__(self, spec: VariantSpec, config: DeviceConfig, why: str) -> None:
        if gcc_file("include/openacc.h") is None:
            raise Unsupported(f"{why}, and OpenACC on the CPU needs GCC; install gcc, or set CC to it", "not_installed")
        super().__init__(spec, config)
        self._why, self.threads = why, 1

    @property
    def flags(self) -> list[str]:
        return [*C_FLAGS, "-fopenacc", "-foffload=disable"]

    def facts(self) -> dict[str, Any]:
        return {**super().facts(), "runtime": f"OpenACC host fallback: {self._why}"}
