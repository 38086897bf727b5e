"""Giving a timed job the machine to itself, and noticing when it did not have it."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fcntl import LOCK_EX, LOCK_NB, flock
from pathlib import Path
from time import monotonic

import psutil

from kernel_ladder.spec.config import Config

# The kernel counts CPU time in ticks of about 10 ms, which says little of a shorter span than this.
SHORTEST_SPAN_S = 0.25


@contextmanager
def machine_to_itself(config: Config) -> Iterator[None]:
    """Wait for any other timed job on this machine, whoever started it. A lock dies with its process."""
    if not config["exclusive"]:
        yield
        return
    path = Path(tempfile.gettempdir()) / "kernel-ladder.lock"
    # Opened for reading only, and created apart, so that every user can lock the same file.
    with suppress(FileExistsError):
        path.touch(exist_ok=False)
        path.chmod(0o644)
    with path.open("rb") as lock:
        try:
            flock(lock, LOCK_EX | LOCK_NB)
        except BlockingIOError:
            print("Waiting: another kernel-ladder run is timing on this machine.", file=sys.stderr, flush=True)
            flock(lock, LOCK_EX)
        yield


class OtherLoad:
    """The CPU time that everything but this process and its worker takes, from now on."""

    def __init__(self, worker_pid: int) -> None:
        self._ours = [psutil.Process(os.getpid()), psutil.Process(worker_pid)]
        self._ours += self._ours[1].children(recursive=True)
        self._begun, self._used_s = monotonic(), self._others_s()

    def cores(self) -> float:
        span_s = max(monotonic() - self._begun, SHORTEST_SPAN_S)
        return round(max(0.0, self._others_s() - self._used_s) / span_s, 2)

    def _others_s(self) -> float:
        machine = psutil.cpu_times()
        busy_s = machine.user + machine.nice + machine.system
        for process in self._ours:
            with suppress(psutil.Error):
                busy_s -= sum(process.cpu_times()[:4])
        return float(busy_s)
