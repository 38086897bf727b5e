"""The worker process: the parent's requests in, and the answers of its `Executor` out."""

import ctypes
import faulthandler
import json
import os
import pickle
import select
import signal
import socket
import sys
import threading
import traceback
from time import sleep

import numpy as np

from kernel_ladder.backends.device import with_cause
from kernel_ladder.errors import (
    InputError,
    LadderError,
    MachineError,
    NoResult,
    Unsupported,
    is_machines_fault,
    users_line,
)
from kernel_ladder.measure.channel import Channel
from kernel_ladder.measure.executor import Executor
from kernel_ladder.reads import watching

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
LAST_WORDS_S = 2  # for a worker that is well to end by itself


class _ReadsOnFile(dict[str, str]):
    """Each read is written out at once, so that the parent has it even after a crash."""

    def __init__(self, file: int) -> None:
        self._file = file

    def __setitem__(self, name: str, found: str) -> None:
        super().__setitem__(name, found)
        os.write(self._file, f"{json.dumps([name, found])}\n".encode())


def serve(channel: Channel) -> None:
    """Answer the parent's requests until it hangs up, or one fails in a way that may have broken the device."""
    executor = Executor()

    def room(header: bytes, name: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray | None:
        return executor.room_for(name, shape, dtype) if pickle.loads(header)[0] == "load" else None

    while True:
        try:
            header, arrays = channel.receive(room=room)
        except (EOFError, ConnectionError):
            return
        name, arguments, named, has_arrays = pickle.loads(header)
        try:
            reply = getattr(executor, name)(*arguments, **named, **({"arrays": arrays} if has_arrays else {}))
        except BaseException as raised:
            if not isinstance(raised, LadderError) and not users_line(raised) and not is_machines_fault(raised):
                traceback.print_exc()
            error = MachineError(str(raised)) if is_machines_fault(raised) else with_cause(raised)
            cause = (
                error.cause if isinstance(error, NoResult) else "input" if isinstance(error, InputError) else "machine"
            )
            channel.send(json.dumps([cause, [str(error), getattr(error, "fault", {})]], default=str).encode())
            if not isinstance(error, Unsupported):
                return
        else:
            channel.send(
                json.dumps([None, reply], default=str).encode(), executor.outputs() if name == "fetch" else None
            )


def end_with_parent(link: socket.socket) -> None:
    """Under a launcher the parent's death sends no signal, and a hung kernel would keep the GPU."""
    watch = select.poll()
    watch.register(link, select.POLLHUP)
    watch.poll()
    sleep(LAST_WORDS_S)
    os.killpg(0, signal.SIGKILL)


def main(link_file: int, reads_file: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)  # A daemon that it starts stays in its family.
    faulthandler.enable()
    link = socket.socket(fileno=link_file)
    threading.Thread(target=end_with_parent, args=(link,), daemon=True).start()
    with watching(_ReadsOnFile(reads_file)):
        serve(Channel(link))
    sys.stdout.flush()
    sys.stderr.flush()
    # No clean-up: after a fault, every CUDA object that is freed would report the same error again.
    os._exit(0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
