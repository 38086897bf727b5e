"""Running a CUDA variant under NVIDIA's tools, and saying what they found."""

from kernel_ladder.backends.cuda.target import cuda_tool
from kernel_ladder.errors import LadderError


class MissingTool(LadderError):
    """The tool is not installed, or may not be used here."""


def require_tool(name: str, title: str) -> str:
    path = cuda_tool(name)
    if path is None:
        raise MissingTool(f"{title} was not found; it comes with the CUDA toolkit: put `{name}` on PATH")
    return path
