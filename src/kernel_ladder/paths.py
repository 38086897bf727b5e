"""Where the shipped files are, which code is the user's, and how a process imports the rest quickly."""

import gc
import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
# A wheel carries them inside the package; a checkout has them at its root.
ROOT = PACKAGE / "bundle" if (PACKAGE / "bundle").is_dir() else PACKAGE.parents[1]
KERNELS = ROOT / "kernels"

LIBRARIES = tuple(f"{root}/" for root in (PACKAGE, *map(sysconfig.get_path, ("stdlib", "purelib", "platlib"))))


def is_library(file: str) -> bool:
    """Whether a file of Python is the harness's or an installed library's. The shipped kernels are neither."""
    if file.startswith(f"{KERNELS}/"):
        return False
    is_compiled = file.startswith(("<frozen", "<string")) or file.endswith((".pyx", ".c"))
    return is_compiled or file.startswith(LIBRARIES) or "/site-packages/" in file or "/dist-packages/" in file


@cache
def bytecode_variables() -> dict[str, str]:
    """Some containers have libraries without bytecode, and write none. Each process would compile PyTorch anew."""
    numpy = find_spec("numpy")
    if not numpy or not numpy.origin or Path(numpy.cached or "").is_file():
        return {}
    if not sys.dont_write_bytecode and os.access(numpy.origin, os.W_OK):
        return {}
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "kernel-ladder", "bytecode")  # noqa: PTH111
    return {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": sys.pycache_prefix or str(usual)}


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Collecting among modules takes a sixth of a process's start, and after a fork it would copy every page."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def portable(path: str | Path) -> str:
    """Relative where it lies in the working folder, so that the folder can move."""
    return str(path).removeprefix(f"{Path.cwd()}/")
