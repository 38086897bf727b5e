"""Writing files whole or not at all, naming content by its hash, and importing a user's file."""

import hashlib
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from secrets import token_hex
from types import ModuleType

import xxhash

from kernel_ladder.paths import KERNELS

SCRATCH_PREFIX = "kernel-ladder-scratch-"
# No write takes this long, so a partial file of this age is one that a killed run left.
ABANDONED_S = 6 * 3600


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, with its suffix, and rename it into place on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for left in path.parent.glob(".partial-*"):
        with suppress(OSError):
            if time.time() - left.stat().st_mtime > ABANDONED_S:
                left.unlink()
    partial = path.with_name(f".partial-{token_hex(4)}-{path.name}")
    try:
        yield partial
        with partial.open("rb") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder. Its lock dies with its process, so the next caller removes one that a killed run left."""
    from filelock import FileLock

    for lock in Path(tempfile.gettempdir()).glob(f"{SCRATCH_PREFIX}*/held"):
        with suppress(OSError), FileLock(lock, blocking=False):  # filelock's Timeout is an OSError.
            shutil.rmtree(lock.parent)
    with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, ignore_cleanup_errors=True) as name:
        root = Path(name).resolve()
        with FileLock(root / "taking"):
            (root / "taking").rename(root / "held")  # Others see the lock only once it is taken.
            (root / "work").mkdir()
            yield root / "work"


def is_disk_full(folder: Path) -> bool:
    """For checking a claim of that. A program may have deleted what it wrote as it failed."""
    return shutil.disk_usage(folder).free < 64 << 20


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8")


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_digest(path: Path) -> str:
    """Several times as fast as SHA-256, for noticing a change."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def content_key(*parts: object) -> str:
    """A SHA-256 of JSON-like values that does not depend on the order of their keys."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def import_file(name: str, path: Path) -> ModuleType:
    """A user's file gets `name`, and a shipped one its place in `kernel_ladder.shipped`.

    No bytecode is written, which would litter a user's folder, and can outlive an edit that keeps the size and second.
    """
    setting, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        if path.is_relative_to(KERNELS):
            parts = path.relative_to(KERNELS).with_suffix("").parts
            name = ".".join(["kernel_ladder.shipped", *parts]).removesuffix(".__init__")
        loader = SourceFileLoader(name, str(path))
        found = spec_from_file_location(name, path, loader=loader)
        assert found is not None
        module = sys.modules[name] = module_from_spec(found)
        loader.exec_module(module)
        return module
    finally:
        sys.dont_write_bytecode = setting
