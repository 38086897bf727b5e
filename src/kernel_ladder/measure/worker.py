"""The parent's handle on a worker process: start it, ask it things within its limits, and end all that it started."""

import json
import os
import pickle
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from time import monotonic, perf_counter
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, get_args

from kernel_ladder.arrays import Arrays
from kernel_ladder.backends.cpu import thread_count
from kernel_ladder.config import CachePart, Config
from kernel_ladder.errors import CAUSES, InputError, LadderError, MachineError, VariantError, error_for
from kernel_ladder.files import content_key, is_disk_full
from kernel_ladder.measure.channel import WATCH_INTERVAL_S, Channel, pickled_variant
from kernel_ladder.measure.executor import Digests, Executor, Opened
from kernel_ladder.measure.machine import ProcessFamily
from kernel_ladder.measure.sandbox import Sandbox
from kernel_ladder.paths import is_library
from kernel_ladder.reads import WRITTEN, Reads, fingerprint
from kernel_ladder.variant.spec import VariantSpec

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "GOTO_NUM_THREADS")
KEPT_PRINTED_BYTES, MOST_PRINTED_BYTES = 1 << 16, 64 << 20
# How faulthandler begins a worker's last stack. Only the variant's own line in it is shown.
CRASH_DUMP = "Fatal Python error: "
EXIT_PATIENCE_S = 10
# Time spent waiting for a core does not count against a limit, until the whole is this many times the limit.
MOST_STRETCH = 8

Arguments = ParamSpec("Arguments")
Reply = TypeVar("Reply")


class Worker:
    """`sandbox` confines a variant that is not trusted. `tool` is a profiler or a sanitizer that it runs under."""

    def __init__(
        self, spec: VariantSpec, config: Config, sandbox: Sandbox | None = None, tool: Sequence[str] = ()
    ) -> None:
        assert spec.trusted or sandbox, "a stranger's code needs a sandbox"
        self.spec, self._config, self._tool = spec, config, tool
        self._cell = sandbox.cell_for(spec) if sandbox and not spec.trusted else None
        self._its_config = replace(config, cache_dir=str(self._cell.folder)) if self._cell else config
        self.takes_turns = False  # paused between requests, so that it cannot slow a rival's samples
        self.is_open = False
        self.round_trip_ms = 0.0  # of the last request, by the parent's clock
        self.printed = ""  # the end of the worker's output, once it is closed
        self._tail, self._printed_bytes, self._is_closed = b"", 0, False
        self._sealed_reads: Reads | None = None
        self._reads_file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115

        link, far_end = socket.socketpair()
        self._channel = Channel(link, self._watch)
        with far_end:
            descriptors = far_end.fileno(), self._reads_file.fileno()
            launcher = [*(self._cell.launcher() if self._cell else ()), *tool]
            self._process = subprocess.Popen(
                [*launcher, sys.executable, "-P", "-m", "kernel_ladder.measure.serve", *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=descriptors,
                env=self._environment(),
                start_new_session=True,
            )
        self._family = ProcessFamily(self._process.pid)
        self._asked_at = self._watched_at = monotonic()
        self.restart_clock()
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()

    def prefetch(self) -> None:
        """Import its libraries and compile, with no device. None of the variant's code has run by the end of it."""
        self.ask(Executor.prefetch, pickled_variant(self.spec), self._its_config.for_worker())
        if self._cell:
            self._cell.keep_builds()
            self._sealed_reads = self.reads  # From here on it could claim to have read anything.

    def open(self, spec: VariantSpec | None = None) -> Opened:
        """`spec` is the variant in the precision of its case, which a waiting worker did not know yet."""
        self.spec = spec or self.spec
        if self._cell and self._sealed_reads is None:
            self.prefetch()
        opened = self.ask(Executor.open, pickled_variant(self.spec), self._its_config.for_worker())
        self.is_open = True
        return opened

    def build(self, defines: Mapping[str, Any], ceilings: bool = False) -> dict[str, Any]:
        """Returns the device's facts."""
        if self._cell:
            self._cell.note_own_libraries(self._family)
        return self.ask(Executor.build, dict(defines), ceilings)

    def ask(
        self,
        request: Callable[Concatenate[Executor, Arguments], Reply],
        *arguments: Arguments.args,
        **named: Arguments.kwargs,
    ) -> Reply:
        """Call a method of the worker's `Executor`. Its errors, its death and its silence are raised here."""
        return self._exchange(request, arguments, named, 0)[0]

    def fetch(self, from_device: bool, max_bytes: int) -> tuple[Digests, Arrays]:
        return self._exchange(Executor.fetch, (from_device,), {}, max_bytes)

    @property
    def reads(self) -> Reads:
        """All that it has read, even if it then crashed, apart from the harness's own files in the cache."""
        if self._sealed_reads is not None:
            return self._sealed_reads
        file = self._reads_file.fileno()
        listed = dict(map(json.loads, os.pread(file, os.fstat(file).st_size, 0).split(b"\n")[:-1]))
        # A submission's own files lie in another folder each time, so its key holds their content instead.
        own = [self._cell.folder, self.spec.folder] if self._cell else map(self._config.cache, get_args(CachePart))
        left_out = tuple(f"{folder}/" for folder in own)
        return {
            name: fingerprint(name) if name.startswith("$") and found != WRITTEN else found  # as the user set it
            for name, found in listed.items()
            if not name.startswith(left_out)
        }

    def restart_clock(self) -> None:
        """A submission's time limit is for one case, and any other variant's for one request."""
        self._spent_s, self._starved_s = 0.0, self._family.starved_s()

    def enforce_limits(self) -> None:
        if self._cell and (breach := self._cell.breach(self._family, with_libraries=True)):
            raise VariantError(breach, "over_limit")

    def keep_to(self, core: int) -> None:
        self._family.keep_to(core)

    def close(self, patient: bool = True) -> None:
        """Returns when all that it started has gone, so that nothing of it runs beside the next variant."""
        if self._is_closed:
            return
        self._is_closed, self._sealed_reads = True, self.reads
        self._reads_file.close()
        self._channel.close()
        if patient and self._tool:  # A profiler writes its report after the worker ends.
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(EXIT_PATIENCE_S if self._cell else self._config.time_limit_s)
        self._kill()
        self.printed = self._output_tail().partition(CRASH_DUMP)[0]
        if self._cell:
            shutil.rmtree(self._cell.folder, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: object) -> None:
        self.close(patient=error is None or isinstance(error, LadderError))

    def _environment(self) -> dict[str, str]:
        caches, threads = self._its_config.cache("libraries"), thread_count(self._config) if self.spec.parallel else 1
        return {
            "TORCHINDUCTOR_CACHE_DIR": str(caches / "torch"),
            # Each file has its own, since load_inline keys a build by its name alone, and many files share names.
            "TORCH_EXTENSIONS_DIR": str(caches / "extensions" / content_key(self.spec.path)[:16]),
            **os.environ,
            **dict.fromkeys(THREAD_VARIABLES, str(threads)),
        }

    def _exchange(
        self, request: Callable[..., Any], arguments: tuple[Any, ...], named: dict[str, Any], max_bytes: int
    ) -> tuple[Any, Arrays]:
        if not self._cell:
            self.restart_clock()
        self._asked_at = monotonic()
        self._watch()
        if self.takes_turns:
            self._family.signal(signal.SIGCONT)
        arrays, started = named.pop("arrays", None), perf_counter()
        try:
            self._channel.send(pickle.dumps((request.__name__, arguments, named, arrays is not None)), arrays)
            header, returned = self._channel.receive(max_bytes)
            self.round_trip_ms = (perf_counter() - started) * 1e3
            cause, reply = json.loads(header)
            if cause:
                raise self._error(cause, str(reply)[:4000])
            reply = _reply_type(request).validate_python(reply)
        except (EOFError, ConnectionError):
            raise self._cause_of_death() from None
        except (ValueError, TypeError, AttributeError, RecursionError):  # Its text may hold a hidden case's values.
            raise VariantError(f"the worker's answer to `{request.__name__}` cannot be true", "crash") from None
        finally:
            self._spent_s += monotonic() - self._asked_at
        if self.takes_turns:
            self._family.signal(signal.SIGSTOP)
        return reply, returned

    def _error(self, cause: Any, message: str) -> LadderError:
        """A stranger's code may claim anything, and must not stop a whole class with it."""
        if cause in CAUSES:
            return error_for(cause, message)
        if self._cell and self._sealed_reads is not None and not is_disk_full(self._cell.folder):
            return VariantError(message)
        return InputError(message) if cause == "input" else MachineError(message)

    def _watch(self) -> None:
        """Called before each request, and again and again while its answer is awaited."""
        now = monotonic()
        if now - self._watched_at < WATCH_INTERVAL_S:
            return
        self._watched_at, waited_s = now, self._spent_s + now - self._asked_at
        limit_s = self._cell.sandbox.time_s if self._cell else self._config.time_limit_s
        error = None
        if self._cell and (breach := self._cell.breach(self._family)):
            error = VariantError(breach, "over_limit")
        elif waited_s > limit_s:
            self._family.look()
            if waited_s - (self._family.starved_s() - self._starved_s) > limit_s:
                hung = f"hung: no answer within the time limit of {limit_s:g} s (time_limit_s)"
                error = VariantError(f"over the time limit of {limit_s:g} s" if self._cell else hung, "time_limit")
            elif waited_s > MOST_STRETCH * limit_s:
                error = VariantError(f"stopped after {waited_s:.0f} s, as the machine was too busy to run it", "killed")
        if error:
            self._kill()
            raise error

    def _kill(self) -> None:
        self._family.end(EXIT_PATIENCE_S)
        self._process.wait()

    def _read_output(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as output:
            while self._printed_bytes <= MOST_PRINTED_BYTES and (part := os.read(output.fileno(), KEPT_PRINTED_BYTES)):
                self._tail = (self._tail + part)[-KEPT_PRINTED_BYTES:]
                self._printed_bytes += len(part)
            if self._printed_bytes > MOST_PRINTED_BYTES:
                self._family.signal(signal.SIGKILL)

    def _output_tail(self) -> str:
        self._reader.join(1)  # A process that left the worker's family may still hold the pipe.
        return self._tail.decode(errors="replace")

    def _cause_of_death(self) -> VariantError:
        try:
            status = self._process.wait(5)
        except subprocess.TimeoutExpired:
            self._kill()
            return VariantError("it closed the worker's connection", "crash")
        self._kill()
        if self._printed_bytes > MOST_PRINTED_BYTES:
            return VariantError(
                f"prints without end: it was stopped after {MOST_PRINTED_BYTES >> 20} MB of output", "crash"
            )
        number = -status if status < 0 else status - 128  # A launcher passes a signal on as 128 + its number.
        if number == signal.SIGKILL:
            return VariantError("killed by the system (signal 9), most often for lack of memory", "killed")
        if number in signal.valid_signals():
            frames = re.findall(r'File "(.+)", line (\d+) in', self._output_tail().partition(CRASH_DUMP)[2])
            own = (f", called from {Path(file).name}, line {line}" for file, line in frames if not is_library(file))
            return VariantError(f"crashed: {signal.strsignal(number)} (signal {number}){next(own, '')}", "crash")
        last_lines = self._output_tail().strip().splitlines()[-1:]
        return VariantError(": ".join([f"the worker ended with exit status {status}", *last_lines]))


@cache
def _reply_type(request: Callable[..., Any]) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(request.__annotations__["return"])
