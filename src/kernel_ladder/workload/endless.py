"""Stopping a reference that would never end, as a loop that waits to converge may not in fp32 or on made-up inputs."""

import ctypes
import threading
from collections.abc import Callable
from time import perf_counter
from typing import TYPE_CHECKING, TypeVar

import psutil

from kernel_ladder.errors import InputError, defined_at
from kernel_ladder.reads import unwatched

if TYPE_CHECKING:
    from kernel_ladder.workload import Workload

# A run may take this many times as long as an earlier one, and this much more. PyTorch loads libraries on first use.
SLOWER, SPARE_S = 200, {"numpy": 5, "torch": 60}
UNKNOWN_S = 0.3  # taken for a run at small sizes, which may have to import or compile first
LOOK_EVERY_S = 0.2
SLOWEST, EXPECTED = "_slowest_reference_s", "_expected_reference_s"  # kept on the workload
Answer = TypeVar("Answer")


class EndlessReference(InputError):
    pass


class _Overdue(BaseException):
    """No `except Exception` in the reference catches it."""


def unless_endless(workload: "Workload", backend: str, run: Callable[[], Answer]) -> Answer:
    """A workload's slowest run so far sets the limit of the next, so its first has none."""
    begun, known = perf_counter(), vars(workload)
    slowest_s = known.get(SLOWEST, known.get(EXPECTED))
    try:
        answer = run() if slowest_s is None else _within(SLOWER * slowest_s + SPARE_S[backend], run)
    except _Overdue:
        raise EndlessReference(
            f"{defined_at(workload.reference)} took {slowest_s:.2g} s before, but does not end in a lower precision "
            "or on other inputs; if it loops until it converges, limit the number of iterations"
        ) from None
    known[SLOWEST] = max(known.get(SLOWEST, 0), perf_counter() - begun)
    return answer


def limit_first_run(workload: "Workload", like: "Workload | None") -> None:
    """For an instance whose sizes were made up. `like` is one that has run, if there is any."""
    vars(workload)[EXPECTED] = vars(like)[SLOWEST] if like else UNKNOWN_S


def _within(limit_s: float, run: Callable[[], Answer]) -> Answer:
    """The limit is on the busiest thread's CPU time, which other load adds nothing to."""
    thread, ended = threading.get_ident(), threading.Event()

    def watch() -> None:
        before: dict[int, float] = {}
        while not ended.wait(LOOK_EVERY_S):
            used = {one.id: one.user_time + one.system_time for one in psutil.Process().threads()}
            if any(seconds - before.setdefault(key, seconds) > limit_s for key, seconds in used.items()):
                # A signal would reach only the main thread.
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(_Overdue))
                return

    watcher = threading.Thread(target=unwatched()(watch), daemon=True)
    watcher.start()
    try:
        return run()
    finally:
        ended.set()
        watcher.join()
