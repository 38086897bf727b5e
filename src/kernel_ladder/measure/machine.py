"""Giving a timed job the machine to itself, noticing when it did not have it, and a worker's processes."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from fcntl import LOCK_EX, LOCK_NB, LOCK_SH, flock
from pathlib import Path
from signal import SIGKILL
from time import monotonic, sleep
from typing import Any

import psutil

from kernel_ladder.config import Config
from kernel_ladder.files import content_key

# Not under TMPDIR, which may differ for each user. A folder, since Linux guards others' files directly in /tmp.
LOCKS = Path("/tmp/kernel-ladder-lock")
IN_PIPELINE = "KERNEL_LADDER_JOB"  # an environment variable
# The kernel counts CPU time in ticks of about 10 ms, which says little of a shorter span than this.
SHORTEST_SPAN_S = 0.25
LEAST_BUSY_CORES = 0.5
# The share of the cores that others may use. A GPU needs only a thread to feed it.
TOLERATED_SHARE = {"gpu": 0.5, "other": 0.1}
# A kernel that reaches the power cap does so by itself, in every run.
OWN_THROTTLING = {"power cap"}


@contextmanager
def machine_to_itself(config: Config, shared: bool = False) -> Iterator[None]:
    """Wait for any other timed job on this machine, whoever started it. A lock dies with its process.

    Builds and references take it `shared`. filelock has that mode only through SQLite, which polls.
    """
    if not config.exclusive:
        yield
        return
    with suppress(FileExistsError):
        LOCKS.mkdir()
        LOCKS.chmod(0o777)
    run = content_key(Path.cwd()).encode()
    with open(LOCKS / "timing", "rb+", buffering=0, opener=_open_for_all) as lock:
        mode = LOCK_SH if shared else LOCK_EX
        try:
            flock(lock, mode | LOCK_NB)
        except BlockingIOError:
            if lock.read() != run or not os.environ.get(IN_PIPELINE):  # A run's own jobs wait without a word.
                print("Waiting: another kernel-ladder run is timing on this machine.", file=sys.stderr, flush=True)
            flock(lock, mode)
        os.pwrite(lock.fileno(), run if os.environ.get(IN_PIPELINE) else bytes(len(run)), 0)
        yield


def _open_for_all(path: str, flags: int) -> int:
    file = os.open(path, flags | os.O_CREAT | os.O_NOFOLLOW)
    with suppress(PermissionError):  # It is another user's, who did this.
        if os.fstat(file).st_nlink == 1:
            os.fchmod(file, 0o666)
    return file


def present_core() -> int:
    return int(psutil.Process().cpu_num()) if sys.platform == "linux" else 0


class ProcessFamily:
    """A worker and all that it started, even what has left its group of processes."""

    def __init__(self, pid: int) -> None:
        self._root = psutil.Process(pid)
        self.members = [self._root]  # as they were last seen
        self._starved_s: dict[int, float] = {}

    def look(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            self.members = [self._root, *self._root.children(recursive=True)]
        return self.members

    def starved_s(self) -> float:
        """How long they have been ready to run with no core to run on, where the system says."""
        for process in self.members:
            with suppress(OSError, IndexError, ValueError):
                self._starved_s[process.pid] = int(Path(f"/proc/{process.pid}/schedstat").read_bytes().split()[1]) / 1e9
        return sum(self._starved_s.values())

    def resident_bytes(self) -> int:
        total = 0
        for process in self.members:
            with suppress(psutil.Error):
                total += process.memory_info().rss
        return total

    def keep_to(self, core: int) -> None:
        for process in self.look() if sys.platform == "linux" else ():
            with suppress(psutil.Error):
                process.cpu_affinity([core])

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._root.pid, number)
        for process in self.members[1:]:
            with suppress(psutil.Error):
                process.send_signal(number)

    def end(self, patience_s: float) -> None:
        self.look()
        self.signal(SIGKILL)
        deadline = monotonic() + patience_s
        while any(map(_is_alive, self.members[1:])) and monotonic() < deadline:
            sleep(0.002)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    return False


class OtherLoad:
    """The CPU time that everything but this process and its workers takes, from now on."""

    def __init__(self) -> None:
        self._ours = [psutil.Process(), *psutil.Process().children(recursive=True)]
        self._begun, self._used_s = monotonic(), self._others_s()

    def wait_for_ticks(self) -> None:
        sleep(max(0.0, self._begun + SHORTEST_SPAN_S - monotonic()))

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


def disturbance(conditions: Mapping[str, Any], kind: str, config: Config) -> str:
    """What makes samples taken in these conditions no evidence, or an empty string."""
    tolerated = config.tolerated_load
    if tolerated is None:
        tolerated = max(LEAST_BUSY_CORES, TOLERATED_SHARE.get(kind, TOLERATED_SHARE["other"]) * (os.cpu_count() or 1))
    if conditions.get("other_cpu_cores", 0) > tolerated:
        return f"other programs kept {conditions['other_cpu_cores']:.1f} CPU cores busy"
    if conditions.get("other_processes"):
        return f"{conditions['other_processes']} other process(es) were on the GPU"
    if causes := [cause for cause in conditions.get("throttled", ()) if cause not in OWN_THROTTLING]:
        return f"the GPU was slowed by {', '.join(causes)}"
    return ""
