"""Which of the project's extras suits this machine's driver and GPU, and the command that installs it."""

import shlex
import shutil
from importlib import util
from pathlib import Path

from kernel_ladder.backends.cuda import nvml
from kernel_ladder.backends.cuda.target import OLDEST, cuda_tool
from kernel_ladder.errors import Unsupported

FOR_CUDA_12 = {extra: f"{extra}-cuda12" for extra in ("gpu", "torch", "jax", "cupy")}
FOR_CUDA_12 |= {"cuda": "cuda12", "triton": "torch-cuda12"}


def fitting_extra(extra: str) -> str:
    """The plain extras are for CUDA 13, which runs neither on an older driver nor on a card before Turing."""
    driver, card = nvml.driver_version(), nvml.capability()
    is_old = (driver and driver < (13, 0)) or (card and card < OLDEST)
    return FOR_CUDA_12.get(extra, extra) if is_old else extra


def install_command(extra: str) -> str:
    command = f"pip install '.[{fitting_extra(extra)}]'"
    # PyCUDA is built from source, and its build looks for the toolkit only on PATH.
    if extra == "cuda" and not shutil.which("nvcc") and (nvcc := cuda_tool("nvcc")):
        command = f'PATH={shlex.quote(str(Path(nvcc).parent))}:"$PATH" {command}'
    return f"in the project's folder, run: {command}"


def require_extra(module: str, title: str, extra: str) -> None:
    try:
        found = util.find_spec(module)
    except ModuleNotFoundError:  # of its parent
        found = None
    if found is None:
        raise Unsupported(f"{title} is not installed; {install_command(extra)}")
