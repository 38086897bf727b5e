"""Giving a timed job the machine to itself, and noticing when it did not have it."""

import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from time import monotonic, sleep
from typing import Any

import psutil
from filelock import FileLock, Timeout

from kernel_ladder.spec.config import Config

# The kernel counts CPU time in ticks of about 10 ms, which says little of a shorter span than this.
SHORTEST_SPAN_S = 0.25
LEAST_BUSY_CORES = 0.5
# The share of the cores that others may use. A GPU needs only a thread to feed it.
TOLERATED_SHARE = {"gpu": 0.5, "other": 0.1}
# A kernel that reaches the power cap does so by itself, in every run.
OWN_THROTTLING = {"power cap"}


@contextmanager
def machine_to_itself(config: Config) -> Iterator[None]:
    """Wait for any other timed job on this machine, whoever started it. A lock dies with its process."""
    if not config["exclusive"]:
        yield
        return
    # Linux keeps users from opening each other's files for writing directly in a sticky folder such as /tmp.
    folder = Path(tempfile.gettempdir()) / "kernel-ladder-lock"
    with suppress(FileExistsError):
        folder.mkdir()
        folder.chmod(0o777)
    lock = FileLock(folder / "timing", mode=0o666)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        print("Waiting: another kernel-ladder run is timing on this machine.", file=sys.stderr, flush=True)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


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
    tolerated = config["tolerated_load"]
    if tolerated is None:
        tolerated = max(LEAST_BUSY_CORES, TOLERATED_SHARE.get(kind, TOLERATED_SHARE["other"]) * (os.cpu_count() or 1))
    if conditions.get("other_cpu_cores", 0) > tolerated:
        return f"other programs kept {conditions['other_cpu_cores']:.1f} CPU cores busy"
    if conditions.get("other_processes"):
        return f"{conditions['other_processes']} other process(es) were on the GPU"
    if causes := [cause for cause in conditions.get("throttled", ()) if cause not in OWN_THROTTLING]:
        return f"the GPU was slowed by {', '.join(causes)}"
    return ""
