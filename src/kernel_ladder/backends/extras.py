"""Installed packages, and which of the project's extras brings one that is missing on this machine."""

import shlex
import shutil
from importlib import metadata, util
from pathlib import Path

from kernel_ladder.errors import Cause, Unsupported

FOR_CUDA_12 = {extra: f"{extra}-cuda12" for extra in ("gpu", "torch", "jax", "cupy")}
FOR_CUDA_12 |= {"cuda": "cuda12", "triton": "torch-cuda12"}


def fitting_extra(extra: str) -> str:
    """The plain extras are for CUDA 13, which runs neither on an older driver nor on a card before Turing."""
    from kernel_ladder.backends.cuda.cards import drivers_cuda, first_capability
    from kernel_ladder.backends.cuda.nvcc import OLDEST

    driver, card = drivers_cuda(), first_capability()
    is_old = (driver and driver < (13, 0)) or (card and card < OLDEST)
    return FOR_CUDA_12.get(extra, extra) if is_old else extra


def install_command(extra: str) -> str:
    """pip finds the package installed, and adds what its extra needs, so this works in any folder."""
    from kernel_ladder.backends.cuda.nvcc import cuda_tool

    command = f"pip install 'kernel-ladder[{fitting_extra(extra)}]'"
    # PyCUDA is built from source, and its build looks for the toolkit only on PATH.
    if extra == "cuda" and not shutil.which("nvcc") and (nvcc := cuda_tool("nvcc")):
        command = f'PATH={shlex.quote(str(Path(nvcc).parent))}:"$PATH" {command}'
    return f"run: {command}"


def require_extra(module: str, title: str, extra: str, cause: Cause = "not_installed") -> None:
    try:
        found = util.find_spec(module)
    except ModuleNotFoundError:  # of its parent
        found = None
    if found is None:
        raise Unsupported(f"{title} is not installed; {install_command(extra)}", cause)


def package_versions(*names: str) -> dict[str, str | None]:
    versions: dict[str, str | None] = {}
    for name in names:
        try:
            versions[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            versions[name] = None
    return versions
