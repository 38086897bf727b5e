"""The one place that imports PyCUDA. Only workers import it."""

from functools import cache
from typing import Any

from kernel_ladder.backends.cuda.bindings import bindings, checked
from kernel_ladder.backends.cuda.extras import install_command
from kernel_ladder.errors import Unsupported

try:
    import pycuda.driver as cuda
except ImportError as error:
    raise Unsupported(f"PyCUDA does not load ({error}); {install_command('cuda')}") from None

__all__ = ["bindings", "checked", "cuda", "pycuda_context"]


@cache
def pycuda_context() -> Any:
    """PyCUDA keeps its own stack of contexts, so it must be shown the one that is open."""
    cuda.init()
    context = cuda.Device(0).retain_primary_context()
    context.push()
    return context
