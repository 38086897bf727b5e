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
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from time import monotonic, perf_counter
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, get_args

from kernel_ladder.arrays import Arrays
from kernel_ladder.backends import EMULATOR, device_variables, warm_imports
from kernel_ladder.backends.cpu import thread_count
from kernel_ladder.config import CachePart, Config
from kernel_ladder.errors import CAUSES, InputError, LadderError, MachineError, VariantError, error_for
from kernel_ladder.files import content_key, is_disk_full
from kernel_ladder.locks import waiting
from kernel_ladder.measure.channel import WATCH_INTERVAL_S, Channel, pickled_variant
from kernel_ladder.measure.executor import Digests, Executor, Opened
from kernel_ladder.measure.forks import SERVE, Forked, server_pids
from kernel_ladder.measure.machine import ProcessFamily
from kernel_ladder.measure.sandbox import Sandbox
from kernel_ladder.measure.turns import Turns
from kernel_ladder.paths import bytecode_variables, is_library
from kernel_ladder.reads import WRITTEN, Reads, fingerprint
from kernel_ladder.variant.spec import VariantSpec

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "GOTO_NUM_THREADS")
# Left to adapt these, glibc returns a call's temporaries to the system in some processes and not in others. The next
# call then pays for fresh pages, which can triple its time.
KEPT_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(128 << 20)}
KEPT_PRINTED_BYTES, MOST_PRINTED_BYTES = 1 << 16, 64 << 20
# How faulthandler begins a worker's last stack. Only the variant's own line in it is shown.
CRASH_DUMP = "Fatal Python error: "
EXIT_PATIENCE_S = 10
# Time spent waiting for a core does not count against a limit, until the whole is this many times the limit.
MOST_STRETCH = 8
FAULT_FACTS = {"kind": str, "file": str, "line": int, "output": str}  # all that a worker may say of a fault

Arguments = ParamSpec("Arguments")
Reply = TypeVar("Reply")
_cold_pids: set[int] = set()


class Worker:
    """`sandbox` confines a variant that is not trusted. `tool` is a profiler or a sanitizer that it runs under.

    With either it starts cold, and dies with the thread that made it. Any other is forked from a warm server.
    """

    def __init__(
        self,
        spec: VariantSpec,
        config: Config,
        sandbox: Sandbox | None = None,
        tool: Sequence[str] = (),
        turns: Turns | None = None,
    ) -> None:
        assert spec.trusted or sandbox, "a stranger's code needs a sandbox"
        if turns and tool:  # It cannot be paused, so it starts only when it may use the GPU.
            turns.use_gpu()
        self.spec, self._config, self._tool, self._turns = spec, config, tool, turns
        self._cell = sandbox.cell_for(spec) if sandbox and not spec.trusted else None
        self._limit_mb = sandbox.memory_mb if sandbox else 0
        self._its_config = replace(config, cache_dir=str(self._cell.folder)) if self._cell else config
        self.takes_turns = False  # paused between requests, so that it cannot slow a rival's samples
        self.is_open = False
        self.round_trip_ms = 0.0  # of the last request, by the parent's clock
        self.printed = ""  # the end of the worker's output, once it is closed
        self._tail, self._printed_bytes, self._is_closed = b"", 0, False
        self._sealed_reads: Reads | None = None
        self._reads_file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115

        self._paused_at: float | None = None
        self._request: Callable[..., Any] | None = None  # that it is working on
        self._context: ExitStack | None = None  # while it has one on a GPU
        self._asked_at = self._watched_at = monotonic()
        self._spent_s = self._used_s = 0.0

        (link, far_end), (output, printing) = socket.socketpair(), os.pipe()
        self._channel = Channel(link, self._watch)
        with far_end, os.fdopen(printing, "wb"):
            self._process = self._start(printing, far_end.fileno(), self._reads_file.fileno())
        self._reader = threading.Thread(target=self._read_output, args=(output,), daemon=True)
        self._reader.start()
        if turns:
            turns.workers.add(self)

    def prefetch(self, wakes_device: bool = False) -> None:
        """Import its libraries and compile. None of the variant's code has run by the end of it."""
        if wakes_device:
            self._count_context()
        self.ask(Executor.prefetch, pickled_variant(self.spec), self._its_config.for_worker(), wakes_device)
        if self._cell:
            self._cell.keep_builds()
            self._sealed_reads = self.reads  # From here on it could claim to have read anything.

    def open(self) -> Opened:
        if self._cell and self._sealed_reads is None:
            self.prefetch()
        opened = self.ask(Executor.open, pickled_variant(self.spec), self._its_config.for_worker())
        self.is_open = True
        if opened.kind == "gpu":
            self._count_context()
        return opened

    def build(self, defines: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the device's facts."""
        if self._cell:
            self._cell.note_own_libraries(self._family)
        return self.ask(Executor.build, dict(defines))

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
        lines = os.pread(file, os.fstat(file).st_size, 0).split(b"\n")[:-1]
        listed = dict(json.loads(b"[%s]" % b",".join(lines)))
        # A submission's own files lie in another folder each time, so its key holds their content instead.
        own = [self._cell.folder, self.spec.folder] if self._cell else map(self._config.cache, get_args(CachePart))
        left_out = tuple(f"{folder}/" for folder in own)
        return {
            name: fingerprint(name) if name.startswith("$") and found != WRITTEN else found  # as the user set it
            for name, found in listed.items()
            if not name.startswith(left_out)
        }

    @property
    def time_limit_s(self) -> float:
        return self._cell.sandbox.time_s if self._cell else self._config.time_limit_s

    def restart_clock(self) -> None:
        """A submission's time limit is for one case, and any other variant's for one request."""
        self._spent_s = self._used_s = 0.0
        if self._cell:  # Any other's clock restarts too often for this, and is off by at most one interval.
            self._family.time_used_s(0)

    def enforce_limits(self) -> None:
        if self._cell and (breach := self._cell.breach(self._family, is_last=True)):
            raise VariantError(breach, "over_limit")

    def keep_to(self, core: int) -> None:
        self._family.keep_to(core)

    def allow_bytes(self, count: float) -> None:
        """On top of the sandbox's limit on memory."""
        if self._cell:
            self._cell.sandbox = replace(self._cell.sandbox, memory_mb=self._limit_mb + count / 1e6)

    @property
    def may_be_on_gpu(self) -> bool:
        """Not so between requests, or while a variant that is trusted waits for a compiler. A tool always may be."""
        if self._tool or self.spec.device == EMULATOR:
            return bool(self._tool)
        if self._request is None or (self._request is Executor.prefetch and not self._context):
            return False
        is_setting_up = self._request in (Executor.build, Executor.setup) and not self._cell
        return not (is_setting_up and len(self._family.look()) > 1)

    def pause(self, with_compilers: bool = True) -> bool:
        """Until its next request. Returns whether it was running."""
        was_running = self._paused_at is None and not self._tool
        if was_running:
            self._paused_at = monotonic()
            self._family.signal(signal.SIGSTOP, with_children=with_compilers or bool(self._cell))
        return was_running

    def resume(self) -> None:
        if self._paused_at is not None:
            self._asked_at += monotonic() - self._paused_at
            self._paused_at = None
            self._family.signal(signal.SIGCONT)

    def kill(self) -> None:
        """From any thread. Whoever made it must still close it."""
        self._family.look()
        self._family.signal(signal.SIGKILL)

    def close(self, patient: bool = True) -> None:
        """Returns when all that it started has gone, so that nothing of it runs beside the next variant."""
        if self._is_closed:
            return
        if self._turns and self._context and patient and not self._tool:  # A tool holds the GPU's lock already.
            self.pause()
            self._turns.before_closing_context()
        self._is_closed, self._sealed_reads = True, self.reads
        self._reads_file.close()
        self._channel.close()
        if self._turns:
            self._turns.workers.discard(self)
        with waiting():
            if patient and self._tool:  # A profiler writes its report after the worker ends.
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(EXIT_PATIENCE_S if self._cell else self._config.time_limit_s)
            self._kill()
            self.printed = self._output_tail().partition(CRASH_DUMP)[0]
        if self._context:
            self._context.close()
        _cold_pids.discard(self._process.pid)
        if isinstance(self._process, Forked):
            self._process.release()
        if self._cell:
            shutil.rmtree(self._cell.folder, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: object) -> None:
        self.close(patient=error is None or isinstance(error, LadderError))

    @cached_property
    def _family(self) -> ProcessFamily:
        return ProcessFamily(self._process.pid)

    def _count_context(self) -> None:
        if self._turns and not self._context:
            self._context = ExitStack()
            self._context.enter_context(self._turns.context())

    def _start(self, output: int, *files: int) -> Forked | subprocess.Popen[bytes]:
        caches, threads = self._its_config.cache("libraries"), thread_count(self._config) if self.spec.parallel else 1
        environment = {
            "TORCHINDUCTOR_CACHE_DIR": str(caches / "torch"),
            **KEPT_MEMORY,
            **os.environ,
            **({} if self._cell else bytecode_variables()),
            **dict.fromkeys(THREAD_VARIABLES, str(threads)),
        }
        # Each file has its own, since load_inline keys a build by its name alone, and many files share names.
        extensions = str(caches / "extensions" / content_key(self.spec.path)[:16])
        own = {"TORCH_EXTENSIONS_DIR": environment.get("TORCH_EXTENSIONS_DIR", extensions)}
        if self._turns and self._turns.gpu:
            own["CUDA_VISIBLE_DEVICES"] = "" if self.spec.device == EMULATOR else self._turns.gpu.visible
        variables = device_variables(self.spec)
        if not (self._cell or self._tool) and sys.platform == "linux":
            return Forked(warm_imports(self.spec), environment | variables, own, [output, *files])
        setting = ["env", *(f"{name}={value}" for name, value in variables.items())] if variables else []
        launcher = [*(self._cell.launcher() if self._cell else ()), *setting, *self._tool]
        process = subprocess.Popen(
            [*launcher, *SERVE, *map(str, files)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=files,
            env=environment | own,
            start_new_session=True,
        )
        _cold_pids.add(process.pid)
        return process

    def _exchange(
        self, request: Callable[..., Any], arguments: tuple[Any, ...], named: dict[str, Any], max_bytes: int
    ) -> tuple[Any, Arrays]:
        if self._turns:
            self._turns.before_request(uses_gpu=request is not Executor.load)
        self._request = request
        try:
            with waiting():
                return self._round_trip(request, arguments, named, max_bytes)
        finally:
            self._request = None
            if self._turns:
                self._turns.after_request()

    def _round_trip(
        self, request: Callable[..., Any], arguments: tuple[Any, ...], named: dict[str, Any], max_bytes: int
    ) -> tuple[Any, Arrays]:
        self.resume()
        if not self._cell:
            self.restart_clock()
        self._asked_at = monotonic()
        self._watch()
        arrays, started = named.pop("arrays", None), perf_counter()
        try:
            self._channel.send(pickle.dumps((request.__name__, arguments, named, arrays is not None)), arrays)
            header, returned = self._channel.receive(max_bytes)
            self.round_trip_ms = (perf_counter() - started) * 1e3
            cause, reply = json.loads(header)
            if cause:
                raise self._error(cause, *reply)
            reply = _reply_type(request).validate_python(reply)
        except (EOFError, ConnectionError):
            raise self._cause_of_death() from None
        except (ValueError, TypeError, AttributeError, RecursionError):  # Its text may hold a hidden case's values.
            raise VariantError(f"the worker's answer to `{request.__name__}` cannot be true", "crash") from None
        finally:
            self._spent_s += monotonic() - self._asked_at
        if self.takes_turns:
            self.pause()
        return reply, returned

    def _error(self, cause: Any, said: Any, fault: Any) -> LadderError:
        """A stranger's code may claim anything, and must not stop a whole class with it."""
        message = str(said)[:4000]
        if cause in CAUSES:
            facts = {name: value for name, value in fault.items() if type(value) is FAULT_FACTS.get(name)}
            return error_for(cause, message).at(**facts)
        if self._cell and self._sealed_reads is not None and not is_disk_full(self._cell.folder):
            return VariantError(message)
        return InputError(message) if cause == "input" else MachineError(message)

    def _watch(self) -> None:
        """Called before each request, and again and again while its answer is awaited."""
        if self._turns and monotonic() - self._asked_at > WATCH_INTERVAL_S:
            self._turns.step_aside()
        limit_s = self.time_limit_s
        now, interval_s = monotonic(), WATCH_INTERVAL_S if self._cell else max(WATCH_INTERVAL_S, limit_s / 50)
        if now - self._watched_at < interval_s or self._paused_at:
            return
        # A longer gap means that this process was held up, and the answer may have come long ago.
        used_s = self._family.time_used_s(min(now - max(self._watched_at, self._asked_at), 2 * interval_s))
        self._used_s += used_s * (self._turns.gpu_share if self._turns else 1)
        self._watched_at, waited_s = now, self._spent_s + now - self._asked_at
        error = None
        if self._cell and (breach := self._cell.breach(self._family)):
            error = VariantError(breach, "over_limit")
        elif self._used_s > limit_s:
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

    def _read_output(self, pipe: int) -> None:
        with open(pipe, "rb") as output:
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


def worker_pids() -> list[int]:
    """Every worker of this process is one of these, or was started by one."""
    return [*server_pids(), *_cold_pids]


@cache
def _reply_type(request: Callable[..., Any]) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(request.__annotations__["return"])
