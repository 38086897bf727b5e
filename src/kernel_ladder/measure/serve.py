"""The worker process: answers the parent's requests until it hangs up or one of them fails."""

import ctypes
import faulthandler
import os
import select
import signal
import socket
import sys
import threading
import time
import traceback
from typing import Any

import numpy as np

from kernel_ladder.backends.base import as_skip
from kernel_ladder.errors import LadderError, Unsupported
from kernel_ladder.measure.channel import receive, send
from kernel_ladder.measure.executor import Executor
from kernel_ladder.paths import PACKAGE
from kernel_ladder.spec.blame import is_machines_fault, said, users_line

PR_SET_PDEATHSIG = 1
LAST_WORDS_S = 2  # for a worker that is well to end by itself
WITH_ARRAYS = ("open", "load", "load_constants")
CUDA_FAULTS = ("illegal", "misaligned", "launch failure", "launch failed")


def describe(error: BaseException) -> dict[str, Any]:
    if is_machines_fault(error):
        return {"error": "MachineError", "message": str(error)}
    if isinstance(error, LadderError):
        return {"error": type(error).__name__, "message": str(error)}
    # The deepest line of the variant's own code says more than the library that it called.
    place = f" ({line})" if (line := users_line(error)) else ""
    message = f"{said(error)}{place}".replace(f"{PACKAGE}/", "")
    if any(fault in str(error) for fault in CUDA_FAULTS):
        message += "; `kernel-ladder profile` finds the line with compute-sanitizer"
    return {"error": "VariantError", "message": message}


def serve(link: socket.socket) -> None:
    executor = Executor()

    def room(request: dict[str, Any], name: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray | None:
        return executor.room_for(name, shape, dtype) if request["request"] == "load" else None

    while True:
        try:
            request, arrays = receive(link, room=room)
        except (EOFError, ConnectionError):
            return
        name = request.pop("request")
        try:
            reply = getattr(executor, name)(**request, **({"arrays": arrays} if name in WITH_ARRAYS else {}))
        except BaseException as raised:
            error = as_skip(raised)
            if not isinstance(error, LadderError) and not users_line(error) and not is_machines_fault(error):
                traceback.print_exc()
            send(link, describe(error))
            if not isinstance(error, Unsupported):
                return
        else:
            send(link, *(reply if isinstance(reply, tuple) else (reply or {},)))


def end_with_parent(link: socket.socket) -> None:
    """Under a launcher the parent's death sends no signal, and a hung kernel would keep the GPU."""
    watch = select.poll()
    watch.register(link, select.POLLHUP)
    watch.poll()
    time.sleep(LAST_WORDS_S)
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    faulthandler.enable()
    link = socket.socket(fileno=int(sys.argv[1]))
    threading.Thread(target=end_with_parent, args=(link,), daemon=True).start()
    serve(link)
    sys.stdout.flush()
    sys.stderr.flush()
    # No clean-up: after a fault, every CUDA object that is freed would report the same error again.
    os._exit(0)


if __name__ == "__main__":
    main()
