"""The back ends that a variant may name. Their code is under backends/."""

from typing import NamedTuple


class Backend(NamedTuple):
    module: str
    source: str | None  # the usual name of the kernel file
    needs_gpu: bool


BACKENDS = {
    "c": Backend("c", "kernel.c", needs_gpu=False),
    "cuda": Backend("cuda", "kernel.cu", needs_gpu=True),
    "opencl": Backend("opencl", "kernel.cl", needs_gpu=False),
    "openacc": Backend("openacc", "kernel.c", needs_gpu=False),
    "fpga": Backend("fpga", "kernel.cl", needs_gpu=False),
    "numpy": Backend("numpy_cpu", None, needs_gpu=False),
    "torch": Backend("torch_gpu", None, needs_gpu=True),
    "torch_cpu": Backend("torch_cpu", None, needs_gpu=False),
    "jax": Backend("jax_gpu", None, needs_gpu=True),
    "jax_cpu": Backend("jax_cpu", None, needs_gpu=False),
    "cupy": Backend("cupy_gpu", None, needs_gpu=True),
}
PYTHON_BACKENDS = tuple(name for name, backend in BACKENDS.items() if backend.source is None)
# For a variant that is one file, by its suffix. The first is the default.
FILE_BACKENDS = {
    ".c": ("c", "openacc"),
    ".cpp": ("c",),
    ".cc": ("c",),
    ".cxx": ("c",),
    ".cu": ("cuda",),
    ".py": PYTHON_BACKENDS,
}
