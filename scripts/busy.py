"""Other work for every core, for the benchmarks that need a busy machine."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def busy_cores() -> Iterator[None]:
    """A shell starts each loop and leaves, since the harness takes its own children for part of the measurement."""
    with ExitStack() as stack:
        for _ in range(os.cpu_count() or 1):
            command = ["sh", "-c", '"$0" -c "while True: pass" >/dev/null & echo $!', sys.executable]
            loop = int(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
            stack.callback(os.kill, loop, signal.SIGKILL)
        yield
