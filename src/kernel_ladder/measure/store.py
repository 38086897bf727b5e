"""Arrays that were slow to compute, kept under `cache_dir` by the hash of all that they depend on."""

import os
import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from time import perf_counter
from typing import Any
from zipfile import BadZipFile

import numpy as np

from kernel_ladder.files import atomic_path
from kernel_ladder.spec.host import Arrays

# Storing pays when the work takes longer than this, and longer than reading its result back.
WORTH_STORING_S, READ_BYTES_S = 0.05, 4e8


def stored(path: Path | None, compute: Callable[[], Arrays]) -> Arrays:
    """A file that is damaged is computed and written again."""
    if path is None:
        return compute()
    with suppress(FileNotFoundError, BadZipFile, EOFError, ValueError, KeyError), path.open("rb") as file:
        return dict(np.load(file))
    begun = perf_counter()
    arrays: dict[str, Any] = compute()
    is_plain = all(array.dtype.kind in "biuf" for array in arrays.values())  # .npz forgets other types.
    if (
        is_plain
        and perf_counter() - begun > WORTH_STORING_S + sum(one.nbytes for one in arrays.values()) / READ_BYTES_S
    ):
        with atomic_path(path) as partial:
            np.savez(partial, **arrays)
    return arrays


def progress(text: str) -> Any:
    """A spinner with the time so far, for a person who is watching."""
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        return nullcontext()
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    shown = Progress(*columns, console=Console(stderr=True), transient=True)
    shown.add_task(text)
    return shown
