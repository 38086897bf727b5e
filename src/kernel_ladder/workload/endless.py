"""Stopping a reference that would never end, as a loop that waits to converge may not in fp32 or on stress inputs."""

import ctypes
import threading
from collections.abc import Callable
from time import perf_counter, process_time
from typing import TYPE_CHECKING, TypeVar

from kernel_ladder.errors import InputError, defined_at

if TYPE_CHECKING:
    from kernel_ladder.workload import Workload

# A run may take this many times as long as the first did, and this much more. PyTorch loads libraries on first use.
SLOWER, SPARE_S = 200, {"numpy": 5, "torch": 60}
Answer = TypeVar("Answer")


class EndlessReference(InputError):
    pass


class _Overdue(BaseException):
    """No `except Exception` in the reference catches it."""


def unless_endless(workload: "Workload", backend: str, run: Callable[[], Answer]) -> Answer:
    """The first run of a workload's reference has no limit, and sets that of the others."""
    begun = perf_counter()
    if (first_s := vars(workload).get("_first_reference_s")) is None:
        answer = run()
        vars(workload)["_first_reference_s"] = perf_counter() - begun
        return answer
    try:
        return _within(SLOWER * first_s + SPARE_S[backend], run)
    except _Overdue:
        raise EndlessReference(
            f"{defined_at(workload.reference)} took {first_s:.2g} s at first, but does not end in a lower precision "
            "or on other inputs; if it loops until it converges, limit the number of iterations"
        ) from None


def _within(limit_s: float, run: Callable[[], Answer]) -> Answer:
    """A signal would reach only the main thread. Half of the limit must have gone on computing, and not on waiting."""
    raise_in, thread = ctypes.pythonapi.PyThreadState_SetAsyncExc, ctypes.c_ulong(threading.get_ident())
    ended, used_s = threading.Event(), process_time()

    def watch() -> None:
        while not ended.wait(limit_s):
            if process_time() - used_s > limit_s / 2:
                raise_in(thread, ctypes.py_object(_Overdue))
                return

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        return run()
    finally:
        ended.set()
        watcher.join()
