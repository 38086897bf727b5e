"""A worker's processes, and noticing when a timing did not have the machine to itself."""

import os
import sys
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from glob import glob
from pathlib import Path
from signal import SIGKILL
from time import monotonic, sleep
from typing import Any

import psutil

from kernel_ladder.config import Config
from kernel_ladder.locks import IN_PIPELINE

# The kernel counts CPU time in ticks of about 10 ms, which says little of a shorter span than this.
SHORTEST_SPAN_S = 0.25
LEAST_BUSY_CORES = 0.5
# The share of the cores that others may use. A GPU needs only a thread to feed it.
TOLERATED_SHARE = {"gpu": 0.5, "other": 0.1}
# A kernel that reaches the power cap does so by itself, in every run.
OWN_THROTTLING = {"power cap"}
GLANCE_AGE_S = 0.2
_glancing = threading.Lock()


def present_core() -> int:
    return int(psutil.Process().cpu_num()) if sys.platform == "linux" else 0


class ProcessFamily:
    """A worker and all that it started, even what has left its group of processes."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self.members: list[psutil.Process] = []  # as they were last seen, with the worker first
        with suppress(psutil.Error):
            self.members = [psutil.Process(pid)]
        self._cpu_s: dict[str, float] = {}  # by thread

    def look(self) -> list[psutil.Process]:
        with suppress(psutil.Error, IndexError):
            self.members = [self.members[0], *self.members[0].children(recursive=True)]
        return self.members

    def glance(self) -> list[psutil.Process]:
        """As `look`, but a little out of date. A look reads every process of the machine, so a batch shares one."""
        with _glancing:
            children = _children_by_parent(monotonic() // GLANCE_AGE_S)
        members = self.members[:1]
        for member in members:
            members += children.get(member.pid, ())
        self.members = members
        return members

    def time_used_s(self, waited_s: float) -> float:
        """Since the last call: the busiest thread's CPU time, or `waited_s` if all are asleep, as in a deadlock.

        So the time that they lose to other programs, a CPU quota or a slow disk does not count.
        """
        used_s, is_asleep = 0.0, True
        for thread in (thread for process in self.glance() for thread in glob(f"/proc/{process.pid}/task/*")):  # noqa: PTH207
            with suppress(OSError, ValueError):
                state, *fields = Path(thread, "stat").read_bytes().rpartition(b")")[2].split()
                cpu_s = sum(map(int, fields[10:12])) / os.sysconf("SC_CLK_TCK")
                used_s, self._cpu_s[thread] = max(used_s, cpu_s - self._cpu_s.get(thread, 0)), cpu_s
                is_asleep &= state in b"SZ"
        return max(used_s, waited_s * is_asleep)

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

    def signal(self, number: int, with_children: bool = True) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._pid, number if with_children else 0)
        for process in self.members[: None if with_children else 1]:
            with suppress(psutil.Error):
                process.send_signal(number)

    def end(self, patience_s: float) -> None:
        self.look()
        self.signal(SIGKILL)
        deadline = monotonic() + patience_s
        while any(map(_is_alive, self.members[1:])) and monotonic() < deadline:
            sleep(0.002)


@lru_cache(1)
def _children_by_parent(period: float) -> dict[int, list[psutil.Process]]:
    children: dict[int, list[psutil.Process]] = {}
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            children.setdefault(process.ppid(), []).append(process)
    return children


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    return False


class OtherLoad:
    """The CPU time that other programs take, from now on. A child of the user's script is another program too."""

    def __init__(self, workers: Iterable[int] = ()) -> None:
        """Ours are this process, and these with all that they start. In a pipeline, the whole run is."""
        run = os.environ.get(IN_PIPELINE)
        self._root = next((one for one in psutil.Process().parents() if str(one.pid) == run), None) if run else None
        self._workers = set(workers)
        self._begun, self._used_s = monotonic(), self._others_s()

    def wait_for_ticks(self) -> None:
        sleep(max(0.0, self._begun + SHORTEST_SPAN_S - monotonic()))

    def cores(self) -> float:
        span_s = max(monotonic() - self._begun, SHORTEST_SPAN_S)
        return round(max(0.0, self._others_s() - self._used_s) / span_s, 2)

    def _others_s(self) -> float:
        """The time of a process that has ended is added to its parent's. A virtual machine's host may steal time."""
        root = self._root or psutil.Process()
        ours, pids = [root], set(self._workers)
        for process in root.children(recursive=True):  # A parent comes before its children.
            with suppress(psutil.Error):
                if self._root or process.pid in pids or process.ppid() in pids:
                    ours.append(process)
                    pids.add(process.pid)
        machine = psutil.cpu_times()
        busy_s = machine.user + machine.nice + machine.system + getattr(machine, "steal", 0)
        for process in ours:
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
