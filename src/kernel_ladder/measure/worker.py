"""The parent's handle on a worker process: start it, ask it things within a time limit, and end it."""

import os
import re
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from time import perf_counter
from types import TracebackType
from typing import Any, Self

from kernel_ladder.backends.cpu import thread_count
from kernel_ladder.errors import InputError, LadderError, MachineError, Unsupported, VariantError, WrongResult
from kernel_ladder.files import content_key
from kernel_ladder.measure.channel import receive, send
from kernel_ladder.measure.parcel import wrap
from kernel_ladder.spec.blame import is_library
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.host import Arrays
from kernel_ladder.spec.variants import VariantSpec

ERRORS: dict[str, type[LadderError]] = {
    kind.__name__: kind for kind in (Unsupported, WrongResult, InputError, MachineError)
}
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "GOTO_NUM_THREADS")
# All that a worker learns of the config. The seed, above all, stays with the parent.
WORKER_KEYS = (
    "cache_dir",
    "tuning_dir",
    "guard_bytes",
    "cpu_threads",
    "build_capability",
    "opencl_devices",
    "openacc_builds",
    "fpga_board",
    "fpga_binary",
)
SOCKET_BUFFER_BYTES = 4 << 20
KEPT_PRINTED_BYTES, MOST_PRINTED_BYTES = 1 << 16, 64 << 20
# How faulthandler begins a worker's last stack. Only the variant's own line in it is shown.
CRASH_DUMP = "Fatal Python error: "


class Worker:
    """`launcher` is a command that the worker runs under, such as a profiler or a sandbox."""

    def __init__(self, spec: VariantSpec, config: Config, launcher: Sequence[str] = ()) -> None:
        self.spec, self._config, self._launched = spec, config, bool(launcher)
        self._parcel, self._its_config = wrap(spec), {name: config[name] for name in WORKER_KEYS}
        self._link, far_end = socket.socketpair()
        for end in (self._link, far_end):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SOCKET_BUFFER_BYTES)
        self._link.settimeout(config["time_limit_s"])
        threads = thread_count(config) if spec.parallel else 1
        environment = {
            "TORCHINDUCTOR_CACHE_DIR": str(Path(config["cache_dir"]).resolve() / "torch"),
            # Each file has its own, since load_inline keys a build by its name alone, and many files share names.
            "TORCH_EXTENSIONS_DIR": str(
                Path(config["cache_dir"]).resolve() / "extensions" / content_key(spec.path)[:16]
            ),
            **os.environ,
            **dict.fromkeys(THREAD_VARIABLES, str(threads)),
        }
        with far_end:
            self._process = subprocess.Popen(
                [*launcher, sys.executable, "-P", "-m", "kernel_ladder.measure.serve", str(far_end.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[far_end.fileno()],
                env=environment,
                start_new_session=True,
            )
        self.pid = self._process.pid
        self.takes_turns = False  # paused between requests, so that it cannot slow a rival's samples
        self.round_trip_ms = 0.0  # of the last request, by the parent's clock
        self.printed = ""  # the end of the worker's output, once it is closed
        self._tail, self.printed_bytes, self._is_closed = b"", 0, False
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()

    def import_libraries(self) -> None:
        self.ask("import_libraries", backend=self.spec.backend, config=self._its_config)

    def open(self, key: str | None = None, defines: dict[str, Any] | None = None) -> dict[str, Any]:
        return self.ask("open", {"spec": self._parcel}, defines=defines or {}, config=self._its_config, key=key)

    def ask(self, request: str, arrays: Arrays | None = None, **arguments: Any) -> dict[str, Any]:
        return self.exchange(request, arrays, 0, **arguments)[0]

    def exchange(
        self, request: str, arrays: Arrays | None, max_bytes: float, **arguments: Any
    ) -> tuple[dict[str, Any], Arrays]:
        """Call a method of the worker's `Executor`. Its errors, its death and its silence are raised here."""
        if self.takes_turns:
            self._signal_all(signal.SIGCONT)
        started = perf_counter()
        try:
            send(self._link, {"request": request, **arguments}, arrays)
            reply, returned = receive(self._link, max_bytes)
        except TimeoutError:
            self._kill()
            limit = self._config["time_limit_s"]
            raise VariantError(f"hung: no answer within the time limit of {limit:g} s (time_limit_s)") from None
        except (EOFError, ConnectionError):
            raise VariantError(self._cause_of_death()) from None
        except (ValueError, TypeError, AttributeError) as error:
            raise VariantError(f"the worker's answer cannot be read: {error}") from None
        self.round_trip_ms = (perf_counter() - started) * 1e3
        if self.takes_turns:
            self._signal_all(signal.SIGSTOP)
        if "error" in reply:
            raise ERRORS.get(reply["error"], VariantError)(str(reply.get("message"))[:4000])
        return reply, returned

    def close(self, patient: bool = True) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        self._link.close()
        if patient and self._launched:  # A profiler writes its report after the worker ends.
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(self._config["time_limit_s"])
        self._kill()
        self.printed = self._output_tail().partition(CRASH_DUMP)[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close(patient=error is None or isinstance(error, LadderError))

    def _signal_all(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    def _kill(self) -> None:
        self._signal_all(signal.SIGKILL)
        self._process.wait()

    def _read_output(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as output:
            while self.printed_bytes <= MOST_PRINTED_BYTES and (part := os.read(output.fileno(), KEPT_PRINTED_BYTES)):
                self._tail = (self._tail + part)[-KEPT_PRINTED_BYTES:]
                self.printed_bytes += len(part)
            if self.printed_bytes > MOST_PRINTED_BYTES:
                self._signal_all(signal.SIGKILL)

    def _output_tail(self) -> str:
        self._reader.join(1)  # A process that left the worker's group may still hold the pipe.
        return self._tail.decode(errors="replace")

    def _cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._kill()
        if self.printed_bytes > MOST_PRINTED_BYTES:
            return f"prints without end: it was stopped after {MOST_PRINTED_BYTES >> 20} MB of output"
        status = self._process.returncode
        number = -status if status < 0 else status - 128  # A launcher passes a signal on as 128 + its number.
        if number in signal.valid_signals():
            frames = re.findall(r'File "(.+)", line (\d+) in', self._output_tail().partition(CRASH_DUMP)[2])
            own = (f", called from {Path(file).name}, line {line}" for file, line in frames if not is_library(file))
            return f"crashed: {signal.strsignal(number)} (signal {number}){next(own, '')}"
        last_lines = self._output_tail().strip().splitlines()[-1:]
        return ": ".join([f"the worker ended with exit status {status}", *last_lines])
