"""Where the shipped Snakefile, kernels, config and data are, and which code is the user's."""

import sysconfig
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


def portable(path: str | Path) -> str:
    """Relative where it lies in the working folder, so that the folder can move."""
    return str(path).removeprefix(f"{Path.cwd()}/")
