"""What limits a variant, from a profiler, the compiler or the emulator."""

from kernel_ladder.backends.cuda.nvcc import cuda_tool
from kernel_ladder.errors import LadderError

CLEAN = "clean"


class MissingTool(LadderError):
    """The tool is not installed, or may not be used here."""


def require_tool(name: str, title: str) -> str:
    path = cuda_tool(name)
    if path is None:
        raise MissingTool(f"{title} was not found; it comes with the CUDA toolkit: put `{name}` on PATH")
    return path
