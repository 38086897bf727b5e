"""A submission's worker: started ahead of its turn, and watched for the time, memory and disk that it takes."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread
from time import monotonic, sleep
from typing import Any

import psutil

from kernel_ladder.errors import InputError, MachineError, OverLimit, VariantError
from kernel_ladder.grading.assignment import Rules
from kernel_ladder.grading.rules import LIBRARY_FILE, banned, is_banned
from kernel_ladder.measure.worker import Worker
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.host import Arrays
from kernel_ladder.spec.variants import VariantSpec

WATCH_INTERVAL_S = 0.2
MAX_PROCESSES = 64
MAX_WRITTEN_BYTES = 500e6
EXIT_PATIENCE_S = 10


class ConfinedWorker(Worker):
    """Only the time that the parent waits for it counts against the limit."""

    def __init__(self, spec: VariantSpec, config: Config, launcher: Sequence[str], rules: Rules, scratch: Path) -> None:
        self._last_family: list[psutil.Process] = []
        # The watcher ends it first, with a better reason.
        super().__init__(spec, {**config, "time_limit_s": rules.limits.time_s + EXIT_PATIENCE_S}, launcher)
        self.idle_neighbours = 0  # workers that hold the GPU open while they wait for their turn
        self.scratch, self._rules = scratch, rules
        self._root = psutil.Process(self.pid)
        self._last_family = [self._root]
        self._spent_s, self._asked_at = 0.0, 0.0
        self._opened: dict[str, Any] = {}
        self._own_libraries: set[str] = set()
        self._breach, self._has_built = "", False
        self._closed = Event()
        self._watcher = Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def open(self, key: str | None = None, defines: dict[str, Any] | None = None) -> dict[str, Any]:
        if not self._opened:
            self._opened = super().open(key, defines)
            self._own_libraries = self._libraries()
        return self._opened

    def exchange(
        self, request: str, arrays: Arrays | None, max_bytes: float, **arguments: Any
    ) -> tuple[dict[str, Any], Arrays]:
        self._asked_at = monotonic()
        self._has_built |= request == "build"
        try:
            answer = super().exchange(request, arrays, max_bytes, **arguments)
        except (InputError, MachineError) as error:
            if not self._has_built:
                raise
            raise VariantError(str(error)) from None  # Its code has run, and may not stop the whole class.
        except VariantError as error:
            raise OverLimit(self._breach) if self._breach else error from None
        finally:
            asked_at, self._asked_at = self._asked_at, 0.0
            self._spent_s += monotonic() - asked_at
        if request == "conditions":  # The last request of the timed samples.
            if loaded := sorted(self._libraries() - self._own_libraries):
                raise VariantError(banned(loaded[0]))
            if breach := self._find_breach():
                raise OverLimit(breach)
            answer[0]["other_processes"] = max(0, answer[0].get("other_processes", 0) - self.idle_neighbours)
        return answer

    def restart_clock(self) -> None:
        self._spent_s = 0.0

    def let_end(self) -> None:
        """Wait for it to end by itself, as a sanitizer must before it gives its summary."""
        self._link.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_PATIENCE_S)

    def pause(self) -> None:
        """Stop all of it until its turn, whatever the compiler may have been made to start."""
        self._signal_family(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal_family(signal.SIGCONT)

    def close(self, patient: bool = True) -> None:
        """Returns when all that it started has gone, so that nothing of it runs beside the next submission."""
        self._closed.set()
        self._watcher.join()
        doomed = self._signal_family(signal.SIGKILL)
        super().close(patient=False)
        deadline = monotonic() + EXIT_PATIENCE_S
        while any(map(_is_alive, doomed)) and monotonic() < deadline:
            sleep(0.002)

    def _watch(self) -> None:
        while not self._closed.wait(WATCH_INTERVAL_S):
            # One that waits for its turn is paused.
            if (self._asked_at or self._has_built) and (breach := self._find_breach()):
                self._breach = breach
                self._signal_family(signal.SIGKILL)
                return

    def _find_breach(self) -> str:
        rules, family, asked_at = self._rules, self.family(), self._asked_at
        if self._spent_s + (monotonic() - asked_at if asked_at else 0) > rules.limits.time_s:
            return f"over the time limit of {rules.limits.time_s:g} s"
        if len(family) > MAX_PROCESSES:
            return f"started more than {MAX_PROCESSES} processes"
        if sum(map(_resident_bytes, family)) > rules.limits.memory_mb * 1e6:
            return f"over the memory limit of {rules.limits.memory_mb:g} MB"
        if _folder_bytes(self.scratch) > MAX_WRITTEN_BYTES:
            return f"wrote more than {MAX_WRITTEN_BYTES / 1e6:g} MB"
        return ""

    def family(self) -> list[psutil.Process]:
        try:
            self._last_family = [self._root, *self._root.children(recursive=True)]
        except psutil.Error:
            return []
        return self._last_family

    def _signal_all(self, number: signal.Signals) -> None:
        """A submission's processes may have left its group."""
        super()._signal_all(number)
        _signal(self._last_family, number)

    def _signal_family(self, number: signal.Signals) -> list[psutil.Process]:
        family = self.family()
        _signal(family, number)
        return family

    def _libraries(self) -> set[str]:
        """The banned libraries that are loaded now. NumPy brings its own, before the submission runs."""
        names: set[str] = set()
        for process in self.family() if self._rules.ban_libraries else ():
            with suppress(OSError):
                mapped = Path(f"/proc/{process.pid}/maps").read_text(errors="replace")
                names.update(line.rpartition("/")[2] for line in mapped.splitlines())
        return {name for name in names if is_banned(name, LIBRARY_FILE.match(name), self._rules.ban_libraries)}


@contextmanager
def on_one_core(workers: Sequence[ConfinedWorker]) -> Iterator[None]:
    """For these, and any that start meanwhile. A process tends to keep its core, and cores differ in speed."""
    if sys.platform != "linux":
        yield
        return
    cores = os.sched_getaffinity(0)
    for pid in [0, *(process.pid for worker in workers for process in worker.family())]:
        with suppress(OSError):
            os.sched_setaffinity(pid, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def _signal(family: list[psutil.Process], number: signal.Signals) -> None:
    for process in family:
        with suppress(psutil.Error):
            process.send_signal(number)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    return False


def _resident_bytes(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        return int(process.memory_info().rss)
    return 0


def _folder_bytes(folder: Path) -> int:
    total = 0
    for place, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += Path(place, name).lstat().st_size
    return total
