"""What a piece of work really read: files, folders' listings, environment variables and config keys.

Python's audit events report the opens, imports and listings. A compiler's and a linker's lists are added by `note`.
Nobody declares anything, and each fingerprint is taken at the moment of reading.
"""

import ast
import os
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from importlib.util import source_from_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import psutil
import xxhash

from kernel_ladder.files import SCRATCH_PREFIX, file_digest
from kernel_ladder.paths import PACKAGE, is_library

# By name, a fingerprint. A name is a file's absolute path, a folder's with a slash after it, $VARIABLE or @config_key.
Reads = dict[str, str]
ABSENT = "absent"
CHANGED = "changed"  # read in two states, or in one that is unknown, so nothing ever matches it
WRITTEN = "written"  # by the work itself before it was read, so nothing depends on it
SYSTEM = ("/usr/", "/lib/", "/lib64/", "/bin/", "/sbin/", "/etc/", f"{sys.prefix}/lib/")
NO_FILES = ("/proc/", "/sys/", "/dev/")
STANDARD_LIBRARY = os.__file__.removesuffix("os.py")

_thread = threading.local()
_active: list[Reads] = []
_digests: dict[tuple[str | int, ...], str] = {}
_last_read: Reads = {}


@contextmanager
def watching(reads: Reads | None = None) -> Iterator[Reads]:
    """Note in `reads` what this block reads, apart from what an inner block does. Its threads are watched too."""
    _start_listening()
    reads = {} if reads is None else reads
    outer, _thread.watchers = getattr(_thread, "watchers", None), [reads]
    _active.append(reads)
    try:
        yield reads
    finally:
        _thread.watchers = outer
        del _active[next(place for place, one in enumerate(_active) if one is reads)]


@contextmanager
def unwatched() -> Iterator[None]:
    outer, _thread.watchers = getattr(_thread, "watchers", None), []
    try:
        yield
    finally:
        _thread.watchers = outer


def note(*names: str | Path, config: Mapping[str, Any] | None = None) -> None:
    """Tell the present watcher of reads that no event reports. A `Path` is a file."""
    for name in names if _watchers() else ():
        note_all({(text := str(name.absolute()) if isinstance(name, Path) else name): fingerprint(text, config)})


def note_read_since(file: Path, begun_ns: int) -> None:
    """For a file that another program read at some time since then. One that was noted before has its own check."""
    with suppress(OSError, ValueError):
        if file.is_file():
            name = str(file.absolute())
            is_doubtful = file.stat().st_ctime_ns > begun_ns and not any(name in reads for reads in _watchers())
            note_all({name: CHANGED if is_doubtful else fingerprint(name)})


def note_all(found: Reads) -> None:
    _last_read.update(found)
    for reads in _watchers():
        merge(reads, found)


def merge(reads: Reads, *others: Reads) -> Reads:
    for other in others:
        for name, found in other.copy().items():
            if reads.get(name) not in (found, WRITTEN) and found != WRITTEN:
                reads[name] = CHANGED if name in reads else found
    return reads


def settings(config: Mapping[str, Any], *keys: str) -> Reads:
    return {f"@{key}": fingerprint(f"@{key}", config) for key in keys}


def is_up_to_date(reads: Reads, config: Mapping[str, Any] | None = None) -> bool:
    return all(found in (WRITTEN, fingerprint(name, config)) for name, found in reads.copy().items())


def is_machines(name: str) -> bool:
    """Whether a read is of this machine's software or environment, which another machine cannot look at."""
    return name.startswith(("$", *SYSTEM)) or "/site-packages/" in name


def fingerprint(name: str, config: Mapping[str, Any] | None = None) -> str:
    """A variable's value is hashed too, as it may be a secret."""
    with unwatched():
        if name.startswith("$"):
            value = os.environ.get(name[1:])
            return ABSENT if value is None else _digest(os.fsencode(value))
        if name.startswith("@"):
            value = (config or {}).get(name[1:])
            return repr(float(value) if type(value) is int and abs(value) < 2**53 else value)  # 6 is 6.0
        try:
            if name.endswith("/"):
                listed = sorted(path.name for path in Path(name).iterdir() if path.name != "__pycache__")
                return _digest(os.fsencode("/".join(listed)))
            return _file_fingerprint(name)
        except (OSError, ValueError):
            return ABSENT


def note_earlier_imports(reads: Reads) -> None:
    """Add the modules that the Python files in `reads` import, where this process had loaded them already."""
    files = [name for name in reads.copy() if name.endswith(".py") and not is_library(name)]
    for file in files:
        with unwatched(), suppress(OSError):
            for level, name in imported_modules(Path(file).read_bytes()):
                packages = accumulate(name.split("."), lambda outer, inner: f"{outer}.{inner}")
                for package in _relative_to(file, level, packages) if level else packages:
                    found = getattr(sys.modules.get(package), "__file__", None)
                    if found and found not in reads and not _is_fixed(found):
                        reads[found] = _as_imported(found)
                        files += [] if is_library(found) or not found.endswith(".py") else [found]


@lru_cache(512)
def imported_modules(code: bytes) -> list[tuple[int, str]]:
    """Each name that may be a module, after the number of dots that it starts with."""
    try:
        tree = ast.parse(code)
    except (SyntaxError, ValueError, RecursionError):
        return []  # Importing it reports that, with the line.
    found = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            found += [(node.level, f"{node.module or ''}.{alias.name}".strip(".")) for alias in node.names]
    return found


def _relative_to(file: str, level: int, names: Iterable[str]) -> list[str]:
    importers = (module for module in sys.modules.copy().values() if vars(module).get("__file__") == file)
    package = next((module.__package__ or "" for module in importers), "")
    return [f"{package.rsplit('.', level - 1)[0]}.{name}" for name in names]


def _as_imported(file: str) -> str:
    """A file that has changed since this process began may differ from the module in memory."""
    if file in _last_read:
        return _last_read[file]
    is_older = Path(file).exists() and Path(file).stat().st_ctime < psutil.Process().create_time()
    return fingerprint(file) if is_older else CHANGED


def _file_fingerprint(file: str) -> str:
    """Installed files are many and large, and an installer changes their time, so their content is not read."""
    status = Path(file).stat()
    if not stat.S_ISREG(status.st_mode):
        return ABSENT
    if is_machines(file):
        return f"{status.st_size} bytes at {status.st_mtime_ns}"
    state = file, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    if state in _digests:
        return _digests[state]
    digest = file_digest(Path(file))
    if time.time() - status.st_ctime > 2:  # A newer file can change again within one tick of its clock.
        _digests[state] = digest
    return digest


def _digest(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def _is_fixed(file: str) -> bool:
    """Python's own files and the harness's, which every key holds whole."""
    return (
        file.startswith((STANDARD_LIBRARY, f"{PACKAGE}/"))
        and is_library(file)
        and "-packages/" not in file.removeprefix(str(PACKAGE))
    )


def _watchers() -> list[Reads]:
    own = getattr(_thread, "watchers", None)
    return _active.copy() if own is None else own


def _is_asked_by_user() -> bool:
    """Libraries look at many variables and folders that have no bearing on an answer."""
    frame: Any = sys._getframe()
    while frame and (name := frame.f_code.co_filename) and not name.startswith("<frozen importlib"):
        is_standard = name.startswith(("<frozen", STANDARD_LIBRARY)) and "-packages/" not in name
        if not is_standard and name != __file__:
            return not is_library(name)
        frame = frame.f_back
    return False


def _on_read(path: Any) -> None:
    if isinstance(path, str | bytes | os.PathLike):
        file = os.path.abspath(os.fsdecode(path))  # noqa: PTH100
        if file.endswith(".pyc"):
            with suppress(ValueError):
                file = source_from_cache(file)
        is_scratch_lock = file.endswith("/held") and SCRATCH_PREFIX in file  # Making a scratch folder tries them all.
        if not (file.startswith(NO_FILES) or _is_fixed(file) or is_scratch_lock):
            note(file)


def _on_write(name: Any, prefix: str = "") -> None:
    if isinstance(name, str | bytes | os.PathLike):
        text = prefix + os.fsdecode(name) if prefix else os.path.abspath(os.fsdecode(name))  # noqa: PTH100
        for reads in _watchers():
            if prefix or reads.get(text, ABSENT) == ABSENT:
                reads[text] = reads.get(text, WRITTEN) if prefix else WRITTEN


def _on_import(name: str, file: str | None, *_: Any) -> None:
    """A module that appears earlier on the path, or for the first time, changes what is imported."""
    if file:
        _on_read(file)
    elif "." not in name and name not in sys.stdlib_module_names and _is_imported_by_user():
        note("$PYTHONPATH")
        for folder in sys.path:
            _on_read(Path(folder, f"{name}.py"))
            _on_read(Path(folder, name, "__init__.py"))


def _is_imported_by_user() -> bool:
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_code.co_filename == __file__:
        frame = frame.f_back
    return not is_library(frame.f_code.co_filename)


def _on_listing(folder: Any) -> None:
    if not isinstance(folder, int) and _is_asked_by_user():
        note(f"{Path(os.fsdecode(folder or '.')).absolute()}/")


def _on_program(program: Any, arguments: Any, folder: Any, *_: Any) -> None:
    """What a program reads is unseen, but for the files that its command line names."""
    for word in arguments if isinstance(arguments, list | tuple) else ():
        with suppress(OSError, ValueError, TypeError):
            if (file := Path(folder or "", os.fsdecode(word))).is_file():
                _on_read(file)


EVENTS: dict[str, Callable[..., Any]] = {
    "open": lambda path, mode, flags: _on_write(path) if flags & (os.O_CREAT | os.O_WRONLY) else _on_read(path),
    "os.rename": lambda source, target, *_: _on_write(target),
    "os.putenv": lambda name, value: _on_write(name, "$"),
    "os.listdir": _on_listing,
    "os.scandir": _on_listing,
    "import": _on_import,
    "ctypes.dlopen": lambda name: _on_read(name if name and "/" in os.fsdecode(name) else None),
    "subprocess.Popen": _on_program,
}


class _Listed(str):
    """A variable's name from a walk over all of them, as to copy the environment. Looking it up is no read."""


class _WatchedEnvironment(os._Environ[str]):  # type: ignore[misc,unused-ignore]
    """Python has no audit event for reading a variable."""

    def __getitem__(self, name: str) -> str:
        if _active and type(name) is str and _watchers() and _is_asked_by_user():
            first_time = (reads for reads in _watchers() if f"${name}" not in reads)
            for reads in first_time:
                reads[f"${name}"] = fingerprint(f"${name}")
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        return map(_Listed, super().__iter__())


@cache
def _start_listening() -> None:
    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event in EVENTS and _watchers():
            EVENTS[event](*arguments)

    sys.addaudithook(hear)
    os.environ.__class__ = _WatchedEnvironment
