"""The parent's handle on a worker process: start it, ask it things within a time limit, and end it."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from time import perf_counter
from types import TracebackType
from typing import Any, Self

from kernel_ladder.backends.cpu import thread_count
from kernel_ladder.errors import InputError, LadderError, Unsupported, VariantError, WrongResult
from kernel_ladder.measure.channel import receive, send
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.host import Arrays
from kernel_ladder.spec.variants import VariantSpec

ERRORS: dict[str, type[LadderError]] = {kind.__name__: kind for kind in (Unsupported, WrongResult, InputError)}
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "GOTO_NUM_THREADS")
# All that a worker learns of the config. The seed, above all, stays with the parent.
WORKER_KEYS = (
    "cache_dir",
    "tuning_dir",
    "guard_bytes",
    "cpu_threads",
    "opencl_devices",
    "openacc_builds",
    "fpga_board",
    "fpga_binary",
)
SOCKET_BUFFER_BYTES = 4 << 20


class Worker:
    """`launcher` is a command that the worker runs under, such as a profiler or a sandbox."""

    def __init__(self, spec: VariantSpec, config: Config, launcher: Sequence[str] = ()) -> None:
        self.spec, self._config, self._launched = spec, config, bool(launcher)
        self._link, far_end = socket.socketpair()
        for end in (self._link, far_end):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SOCKET_BUFFER_BYTES)
        self._link.settimeout(config["time_limit_s"])
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the worker)
        threads = thread_count(config) if spec.parallel else 1
        environment = {
            "TORCHINDUCTOR_CACHE_DIR": str(Path(config["cache_dir"]).resolve() / "torch"),
            **os.environ,
            **dict.fromkeys(THREAD_VARIABLES, str(threads)),
        }
        with far_end:
            self._process = subprocess.Popen(
                [*launcher, sys.executable, "-P", "-m", "kernel_ladder.measure.serve", str(far_end.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[far_end.fileno()],
                env=environment,
                start_new_session=True,
            )
        self.pid = self._process.pid
        self.round_trip_ms = 0.0  # of the last request, by the parent's clock
        self.printed = ""  # the end of the worker's output, once it is closed

    def open(self, key: str | None = None, defines: dict[str, Any] | None = None) -> dict[str, Any]:
        config = {name: self._config[name] for name in WORKER_KEYS}
        spec = self.spec
        return self.ask(
            "open",
            folder=str(spec.folder),
            workload=spec.workload,
            defines=defines or {},
            config=config,
            key=key,
        )

    def ask(self, request: str, arrays: Arrays | None = None, **arguments: Any) -> dict[str, Any]:
        return self.exchange(request, arrays, 0, **arguments)[0]

    def exchange(
        self, request: str, arrays: Arrays | None, max_bytes: float, **arguments: Any
    ) -> tuple[dict[str, Any], Arrays]:
        """Call a method of the worker's `Executor`. Its errors, its death and its silence are raised here."""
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
        if "error" in reply:
            raise ERRORS.get(reply["error"], VariantError)(str(reply.get("message"))[:4000])
        return reply, returned

    def close(self, patient: bool = True) -> None:
        if self._log.closed:
            return
        self._link.close()
        if patient and self._launched:  # A profiler writes its report after the worker ends.
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(self._config["time_limit_s"])
        self._kill()
        self.printed = self._output_tail()
        self._log.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close(patient=error is None or isinstance(error, LadderError))

    def _kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._process.wait()

    def _output_tail(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - (1 << 16)))
        return self._log.read().decode(errors="replace")

    def _cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._kill()
        status = self._process.returncode
        number = -status if status < 0 else status - 128  # A launcher passes a signal on as 128 + its number.
        if number in signal.valid_signals():
            return f"crashed: {signal.strsignal(number)} (signal {number})"
        last_lines = self._output_tail().strip().splitlines()[-1:]
        return ": ".join([f"the worker ended with exit status {status}", *last_lines])
