"""Locks that every run on a machine shares. This imports nothing slow, so that a job can take one before its imports.

filelock has a shared mode only through SQLite, which polls. A lock dies with its process.
"""

import atexit
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fcntl import LOCK_EX, LOCK_NB, LOCK_SH, flock
from functools import cache
from io import FileIO
from pathlib import Path
from secrets import token_hex
from time import sleep
from typing import Literal

# Not under TMPDIR, which may differ for each user. A folder, since Linux guards others' files directly in /tmp.
LOCKS = Path("/tmp/kernel-ladder-lock")
CORES = "timing"  # the lock that all work shares, and that a timing on the CPU takes for itself
ROOM = "room"  # the lock that each measurement shares from its start to its end
IN_PIPELINE = "KERNEL_LADDER_JOB"  # an environment variable, with the id of Snakemake's process
# `queued` holds nothing, but keeps new sharers out.
Mode = Literal["free", "shared", "queued", "exclusive"]

_baton, _thread = threading.Lock(), threading.local()


@contextmanager
def running() -> Iterator[None]:
    """Threads in such a block take turns, and switch only in `waiting`. So no workload needs to be thread-safe."""
    with _baton_held(True):
        yield


@contextmanager
def waiting() -> Iterator[None]:
    """Let the other threads run."""
    with _baton_held(False):
        yield


class Lock:
    """While anyone waits to have it exclusively, nobody new may share it.

    So the work that shares it comes in waves, and the timings that a wave leads to follow each other with no gap.
    """

    def __init__(self, name: str, is_machines: bool) -> None:
        """One that is not the machine's holds only among this process's threads."""
        self.mode: Mode = "free"
        self._path = (_machines_folder() if is_machines else _own_folder(os.getpid())) / name
        self._gate: FileIO | None = None
        self._held = ExitStack()

    def take(self, mode: Mode, holder: str = "") -> None:
        """In place of the present mode. Sharers that name one `holder` are counted once."""
        if mode == self.mode:
            return
        self.mode = "free"
        self._held.close()
        if self._gate and mode in ("free", "shared"):
            self._gate.close()
            self._gate = None
        if mode == "shared":
            with _locked(self._part("gate"), LOCK_EX):
                self._held.enter_context(_locked(self._path, LOCK_SH))
                self._held.enter_context(self._counted(holder or token_hex(6)))
        elif mode != "free":
            self._gate = self._gate or _locked(self._part("gate"), LOCK_SH)
            if mode == "exclusive":
                self._held.enter_context(_locked(self._path, LOCK_EX))
        self.mode = mode

    @contextmanager
    def held(self, mode: Mode, holder: str = "") -> Iterator[None]:
        try:
            self.take(mode, holder)
            yield
        finally:
            self.take("free")

    def sharers(self) -> int:
        holders = set()
        for path in self._path.parent.glob(f"{self._path.name}.sharer.*"):
            with suppress(FileNotFoundError):
                if _is_locked(path, LOCK_SH):
                    holders.add(path.stem)
                else:
                    path.unlink()
        return len(holders)

    def is_awaited(self) -> bool:
        return _is_locked(self._part("gate"), LOCK_EX)

    @contextmanager
    def _counted(self, holder: str) -> Iterator[None]:
        new, path = self._part(token_hex(6)), self._part(f"sharer.{holder}.{token_hex(6)}")
        with _locked(new, LOCK_EX):
            new.rename(path)  # Others see it only once it is locked.
            try:
                yield
            finally:
                path.unlink(missing_ok=True)

    def _part(self, name: str) -> Path:
        return self._path.with_name(f"{self._path.name}.{name}")


@contextmanager
def _baton_held(is_wanted: bool) -> Iterator[None]:
    def switch(to_hold: bool) -> None:
        if to_hold != getattr(_thread, "has_baton", False):
            _baton.acquire() if to_hold else _baton.release()
            _thread.has_baton = to_hold

    before = getattr(_thread, "has_baton", False)
    try:
        switch(is_wanted)
        yield
    finally:
        switch(before)


def _locked(path: Path, mode: int) -> FileIO:
    """The file holds the name of the last run that locked it, since a run's own jobs wait without a word."""
    file, run = FileIO(path, "r+", opener=_open_for_all), f"{os.environ.get(IN_PIPELINE, os.getpid()):>12}".encode()
    try:
        flock(file, mode | LOCK_NB)
    except BlockingIOError:
        with waiting(), ExitStack() as on_interrupt:
            on_interrupt.push(file)
            if os.pread(file.fileno(), len(run), 0) != run:
                sleep(0.05)  # for a holder that has not written its name yet
                if os.pread(file.fileno(), len(run), 0) != run:
                    _say_once("Waiting: another kernel-ladder run is timing on this machine.")
            flock(file, mode)
            on_interrupt.pop_all()
    os.pwrite(file.fileno(), run, 0)
    return file


def _is_locked(path: Path, mode: int) -> bool:
    with path.open("rb") as file, suppress(BlockingIOError):
        flock(file, mode | LOCK_NB)
        return False
    return True


@cache
def _say_once(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _machines_folder() -> Path:
    with suppress(FileExistsError):
        LOCKS.mkdir()
        LOCKS.chmod(0o777)
    return LOCKS


@cache
def _own_folder(process: int) -> Path:
    from kernel_ladder.files import scratch_folder

    kept = ExitStack()
    atexit.register(lambda: kept.close() if os.getpid() == process else None)
    return kept.enter_context(scratch_folder())


def _open_for_all(path: str, flags: int) -> int:
    file = os.open(path, flags | os.O_CREAT | os.O_NOFOLLOW)
    with suppress(PermissionError):  # It is another user's, who did this.
        if os.fstat(file).st_nlink == 1:
            os.fchmod(file, 0o666)
    return file
