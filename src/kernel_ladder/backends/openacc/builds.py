"""OpenACC libraries with GPU code: compiled here, or brought in a folder from a machine that can compile them."""

import ctypes
import json
import shutil
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from kernel_ladder.backends import c
from kernel_ladder.backends.toolchain import build, build_variant, define_flags, tool_version
from kernel_ladder.errors import Unsupported
from kernel_ladder.files import atomic_path, content_key, file_sha256, write_text
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.sources import kernel_files
from kernel_ladder.spec.variants import VariantSpec

WHERE_SOURCE = Path(__file__).with_name("where.c")
# Neither names the host's processor, so a build can move. The GPU's driver translates PTX for any later GPU.
NVC_FLAGS = ["-O3", "-fPIC", "-shared", "-acc=gpu", "-gpu=ccall", "-tp=px", "-lm"]
GCC_FLAGS = [
    *("-O3", "-ffp-contract=fast", "-fno-math-errno", "-fPIC", "-shared", "-fopenacc", "-foffload=nvptx-none"),
    *("-foffload-options=-lm", "-foffload-options=nvptx-none=-misa=sm_75", "-lm"),
]
GCC_RUNTIME = ("libgomp.so.1", "libgomp-plugin-nvptx.so.1")  # in the order that they load
INSTALL = "install NVIDIA's nvc or GCC's offload compiler (on Debian: apt install gcc-offload-nvptx)"
MOVE = "run `kernel-ladder offload FOLDER` on a machine that has one, and set openacc_builds=FOLDER here"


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
            c.load_library(path)
        return c.load_library(self.library)


@cache
def offload_compiler() -> Compiler | None:
    if shutil.which("nvc"):
        return Compiler(["nvc"], NVC_FLAGS, ())
    return Compiler(c.compiler(), GCC_FLAGS, GCC_RUNTIME) if gcc_file("accel/nvptx-none/mkoffload") else None


def find_build(spec: VariantSpec | None, config: Config) -> Build:
    """The variant's library, or for None that of where.c. `openacc_builds` wins over a compiler."""
    if not config["openacc_builds"]:
        compiler = offload_compiler()
        if compiler is None:
            raise Unsupported(f"no OpenACC offload compiler was found; {INSTALL}, or {MOVE}")
        return _compile(spec, compiler, config)
    folder = Path(config["openacc_builds"]).expanduser().resolve()
    library = folder / _file_name(spec)
    try:
        about = json.loads(library.with_suffix(".json").read_bytes())
        return Build(library, about["compiler"], about["flags"], [folder / name for name in about["runtime"]])
    except (OSError, ValueError, KeyError, TypeError):
        raise Unsupported(
            f"openacc_builds: {config['openacc_builds']} holds no build of the present source and defines; "
            "make it again with `kernel-ladder offload FOLDER`"
        ) from None


def export_builds(specs: Sequence[VariantSpec], folder: Path, config: Config) -> list[Path]:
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


def _compile(spec: VariantSpec | None, compiler: Compiler, config: Config) -> Build:
    how = compiler.command, compiler.flags, ".so", config["cache_dir"]
    library = build_variant(spec, *how) if spec else build([WHERE_SOURCE], *how)
    flags = compiler.flags + (define_flags(spec) if spec else [])
    return Build(library, tool_version(*compiler.command), " ".join(flags))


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
        printed = subprocess.run([*c.compiler(), f"-print-file-name={name}"], capture_output=True, text=True).stdout
    except OSError:
        return None
    path = Path(printed.strip())  # GCC repeats the bare name of a file that it does not have.
    return path if path.is_absolute() and path.is_file() else None
