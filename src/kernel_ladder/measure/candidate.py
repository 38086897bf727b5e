"""One variant on its way from its source to a record, and the policy that it is measured under."""

import math
import platform
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from kernel_ladder import __version__
from kernel_ladder.arrays import Arrays, Layout
from kernel_ladder.backends import BACKENDS, EMULATOR, missing_gpu
from kernel_ladder.backends.cpu import thread_count
from kernel_ladder.backends.cuda.nvcc import nvcc_version, report_without_gpu
from kernel_ladder.config import Config
from kernel_ladder.errors import CAUSES, InputError, NoResult, Unsupported
from kernel_ladder.locks import waiting
from kernel_ladder.measure.checks import Checker, WrongOutputs, check_once, check_small_shapes, note_error
from kernel_ladder.measure.emulation import check_emulated
from kernel_ladder.measure.executor import Executor, Opened
from kernel_ladder.measure.record import Record, Result
from kernel_ladder.measure.sampling import Sampler
from kernel_ladder.measure.sandbox import Sandbox
from kernel_ladder.measure.sanitizing import Sanitizing, as_on_first_gpu
from kernel_ladder.measure.turns import Turns
from kernel_ladder.measure.worker import Worker
from kernel_ladder.problems import own_verdicts
from kernel_ladder.reads import Reads, merge, unwatched, watching
from kernel_ladder.variant.spec import VariantSpec, source_hash, source_texts
from kernel_ladder.variant.tuning import tuned
from kernel_ladder.workload.cases import Case
from kernel_ladder.workload.oracle import Oracle

if TYPE_CHECKING:
    from kernel_ladder.measure.engine import Engine

COPIES = 3  # of a case's arrays, at most, that a worker's memory holds


@dataclass(frozen=True)
class Policy:
    """All that differs between callers."""

    timed: bool = True  # False to check only: an `ok` result then has no times
    force: bool = False  # to forget what is stored, even a wrong result
    results: Path | None = None  # a folder that keeps every result, for a caller that must not measure twice
    batch: str = ""  # the part of that folder which new results go to
    sandbox: Sandbox | None = None  # for the variants that are not trusted, in place of the config's
    ceilings: bool = False  # also measure the device's ceilings
    staged: bool = False  # Datasets come from the pipeline's arrays, and a case's memory is freed once it is done.
    compiles_without_gpu: bool = False  # so that a CUDA variant's mistakes show on any machine with nvcc
    on_outputs: Callable[[VariantSpec, Arrays, Arrays], None] | None = None  # gets the expected ones beside wrong ones
    on_printed: Callable[[str], None] | None = None  # gets what each worker printed


class Candidate:
    """One variant on one device, on its way from its source to a record. Failures are values here.

    Its cases share a worker until one of them fails, which may have broken it.
    """

    def __init__(self, variant: VariantSpec, engine: "Engine", turns: Turns, sandbox: Sandbox | None) -> None:
        self.variant, self._engine, self._config, self._policy = variant, engine, engine.config, engine.policy
        self._turns, self._sandbox = turns, sandbox
        self.sampler: Sampler | None = None  # from `warm_up` until `finish`
        self.device = Opened("", "cpu")
        self._worker: Worker | None = None
        self._facts: dict[str, Any] = {}
        self._defines: Mapping[str, Any] | None = None  # of the worker's build
        self._start_error: NoResult | None = None
        self._small_shapes: dict[str, Any] = {}
        self._sanitizing = Sanitizing(engine.config, sandbox, turns)
        self._reads: Reads = {}

    @property
    def reads(self) -> Reads:
        """All that its last result depends on."""
        oracle = self._oracle.reads if self._oracle else self._case.ladder.reads
        return merge({}, self._reads, oracle, self._sanitizing.reads, self._worker.reads if self._worker else {})

    def start(self, spec: VariantSpec, meanwhile: Callable[[], object] = lambda: None) -> None:
        """Start a worker and compile, with no need of the device."""
        if absence := missing_gpu(spec):
            compiles = self._policy.compiles_without_gpu and not self._config.require_gpu
            if compiles and spec.trusted and spec.backend == "cuda" and nvcc_version():
                with waiting():
                    absence.reworded(f"compiled, but not run: {absence}\n{report_without_gpu(spec, self._config)}")
            raise absence
        # Where someone waits for this one variant, opening the GPU as it compiles is worth keeping others off it.
        wakes_device = spec.backend == "cuda" and not (self._turns.in_batch or self._policy.staged or spec.device)
        self._turns.enter("compiling" if self._may_use_gpu else None)
        self._turns.work(on_gpu=wakes_device)
        worker = self._worker = Worker(spec, self._config, self._sandbox, turns=self._turns)
        # The pipeline has run the sanitizers in an earlier job.
        build_sanitized = (lambda: None) if self._policy.staged else self._sanitizing.start_early(spec)
        with ThreadPoolExecutor(2) as beside:
            # The defines that were tuned for a device are not known until it is open.
            compiled = beside.submit(unwatched()(lambda: None if spec.tune else worker.prefetch(wakes_device)))
            builds = [compiled, beside.submit(unwatched()(build_sanitized))]
            try:
                meanwhile()
                with waiting():
                    wait(builds)
            except BaseException:
                worker.kill()
                self._sanitizing.kill()
                with waiting():
                    wait(builds)
                raise
        compiled.result()

    def open(self) -> None:
        """Take the device's shared lock, and open the device if this worker has not."""
        assert self._worker is not None
        if self._may_use_gpu:
            self._turns.use_gpu()
        if not self._worker.is_open:
            self.device = self._worker.open()

    def build(self, oracle: Oracle | None) -> Worker:
        """With the defines that were tuned for the oracle's shape, in a new worker if this one has others."""
        assert self._worker is not None
        spec = self._worker.spec
        with watching(self._reads):
            defines = tuned(spec, self.device.name, self._config, oracle.shape if oracle else None).defines
        if self._defines not in (None, defines):
            self.close()
            self.start(spec)
            self.open()
        if self._defines is None:
            self._facts = self._worker.build(defines) | {"kind": self.device.kind}
            self._defines, self._small_shapes = defines, {}
        return self._worker

    def check(self, case: Case) -> bool:
        """All that can run beside others' work. Returns whether it is then to be timed."""
        spec, self._case = self.variant.for_case(case), case
        self._oracle: Oracle | None = None
        self._result = Result(case.name, case.parameters, sweep=case.sweep, unit=case.ladder.kind.unit)
        result = self._result
        result.precision = spec.precision
        with watching(self._reads if spec.trusted else {}):
            self._record = new_record(spec, self._config, case.ladder.suite)
        with self._attempt():
            worker, oracle = self._start(spec, case)
            result.sizes, result.data_sha256 = oracle.shape, oracle.data_sha256
            self._require_fit(spec, oracle)
            if spec.device == EMULATOR:
                if not check_emulated(worker, oracle, result, self._small_shapes, self._config):
                    self.close()
                elif self._solves_problem:
                    own_verdicts().flag_own_objection(result, worker, oracle)
                return False
            worker.allow_bytes(COPIES * array_bytes(oracle))
            built = spec.with_defines(self._defines or {})
            with self._sanitizing.after(built, oracle, result, self._engine.results, self._policy.force):
                check_small_shapes(worker, oracle, result, self._small_shapes)
                if self._sanitizing.takes_any_size(spec) and result.checks["shapes"] != "ran":
                    check_once(worker, oracle)  # The sanitizer takes the case, and would be blamed for a plain mistake.
            if self._solves_problem:
                own_verdicts().flag_own_objection(result, worker, oracle)
            if not self._policy.timed:
                checker = check_once(worker, oracle)
                result.memory_bytes = checker.memory_bytes
                note_error(result, checker.error)
            elif not self._first_call_needs_device:
                self.warm_up()
        return self._policy.timed and self._result.status == "ok"

    def warm_up(self) -> None:
        """Set the case up, and check its first pass."""
        assert self._worker is not None
        assert self._oracle is not None
        with self._attempt():
            checker = Checker(self._worker, self._oracle)
            self._result.memory_bytes = checker.memory_bytes
            sampler = Sampler(checker, self._config, self.device.kind, self._facts)
            sampler.keeps_outputs = bool(self._policy.on_outputs)
            sampler.attempt(Sampler.begin)
            if sampler.failure:
                raise sampler.failure
            self.sampler = sampler

    def take_device(self) -> None:
        """What is left to do before the samples, once it has the device to itself."""
        assert self._worker is not None
        with self._attempt():
            self._facts.update(self._worker.ask(Executor.calibrate).items())
            if self._policy.ceilings and "ceilings" not in self._facts:
                self._facts |= self._worker.ask(Executor.ceilings)
            if not self.sampler:
                self.warm_up()

    def finish(self, group: str) -> Record:
        sampler, self.sampler = self.sampler, None
        if sampler:
            sampler.attempt(lambda one: one.fill_in(self._result))
            sampler.attempt(lambda one: one.checker.worker.enforce_limits())
            if sampler.failure:
                self._give_up(sampler.failure)
            else:
                self._result.interleaved = group
                if self._policy.on_outputs:
                    self._policy.on_outputs(self.variant, sampler.outputs, {})
        if self._solves_problem and self._oracle and self._result.cause in ("wrong_answer", "sanitizer"):
            own_verdicts().add_own_verdict(self._result, self._oracle, self._restart)
            self.close()
        if self.device.name:
            self._result.device, self._result.device_kind = self.device.name, self.device.kind
        devices = {self.device.name: self._facts} if self._facts else {}
        return replace(self._record, devices=devices, results=[self._result])

    def close(self, patient: bool = True) -> None:
        self._sanitizing.close()
        if self._worker is not None:
            self._worker.close(patient)
            merge(self._reads, self._worker.reads)
            if self._policy.on_printed:
                self._policy.on_printed(self._worker.printed)
        self._worker = self._defines = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *details: object) -> None:
        self.close(patient=kind is None)

    def _restart(self) -> Worker:
        worker, oracle = self._start(self.variant.for_case(self._case), self._case)
        worker.allow_bytes(COPIES * array_bytes(oracle))
        return worker

    @property
    def _solves_problem(self) -> bool:
        return bool(self._case.ladder.suite) and not self.variant.peer

    @property
    def _may_use_gpu(self) -> bool:
        may_open = BACKENDS[self.variant.backend].gpu != "never" and self.variant.device != EMULATOR
        return may_open and (not self.device.name or self.device.kind == "gpu")

    @property
    def _first_call_needs_device(self) -> bool:
        """A library chooses among its kernels by timing them then, and threads that spin need their cores."""
        return self.variant.parallel or BACKENDS[self.variant.backend].library != "numpy"

    def _start(self, spec: VariantSpec, case: Case) -> tuple[Worker, Oracle]:
        """The inputs and answers are made while the worker starts and compiles."""

        def prepare() -> None:
            with suppress(NoResult):  # It is met again below, where it stops only this case.
                self._oracle = self._engine.oracle(case)
                if spec.device != EMULATOR:  # which may have no use for the case's own answer
                    self._engine.prepare([spec], case)

        if self._worker and self._worker.spec != spec:
            self.close()
        if self._start_error:
            raise self._start_error
        self._turns.work()
        if self._worker:
            prepare()
        else:
            with self._starting():
                self.start(spec, prepare)
        self._turns.count_this_process()
        if spec.backend == "cuda" and not spec.device and self._oracle and self._turns.has_neighbours:
            # The emulator needs no GPU, so it runs while others are timed.
            built = as_on_first_gpu(spec, self._oracle, self._config)
            self._sanitizing.ahead(built, [self._oracle], self._engine.results, self._policy.force)
        with self._starting():
            self.open()
            worker = self.build(self._oracle)
        worker.restart_clock()
        return worker, self._engine.oracle(case)

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        try:
            yield
        except NoResult as error:
            self._give_up(error)
        except InputError as error:
            if not (self._policy.staged and self._case.ladder.suite):  # One problem of many must not stop the others.
                raise
            self.close()
            self._give_up(Unsupported(f"refused: {error}", "refused"))

    @contextmanager
    def _starting(self) -> Iterator[None]:
        """What stops a variant from starting stops all of its cases."""
        try:
            yield
        except NoResult as error:
            self._start_error = error
            raise

    def _require_fit(self, spec: VariantSpec, oracle: Oracle) -> None:
        is_chosen = (spec.backend == "opencl" and self._config.opencl_devices) or spec.device == EMULATOR
        if (
            self._config.require_gpu
            and BACKENDS[spec.backend].gpu != "never"
            and self.device.kind != "gpu"
            and not is_chosen
        ):
            raise Unsupported("no GPU was found for it, and it would run on the CPU", "no_gpu")
        if self.device.kind in ("cpu", "emulator") and over_budget(
            spec, oracle, self._config, self._facts.get("threads", 1)
        ):
            raise Unsupported(
                f"over its time budget: {oracle.dense_flops / 1e9:.3g} GFLOP is too much for "
                f"{self._config.pass_budget_s:g} s a pass; raise pass_budget_s to run it",
                "over_budget",
            )

    def _give_up(self, error: NoResult) -> None:
        self.sampler = None
        begun, status, reason = self._result, CAUSES[error.cause][0], str(error)
        if isinstance(error, WrongOutputs) and self._policy.on_outputs:
            self._policy.on_outputs(self.variant, error.outputs, error.find_expected())
        if status != "skipped" or error.cause == "out_of_memory" or self.variant.device == EMULATOR:
            self.close()
        # A gate never passes on nothing. Only a peer's library is optional.
        is_lacking = error.cause in ("no_gpu", "broken_compiler") or (
            error.cause == "not_installed" and not self.variant.peer
        )
        is_for_gpu = BACKENDS[self.variant.backend].gpu != "never" or error.cause == "no_gpu"
        if self._config.require_gpu and is_for_gpu and is_lacking:
            status, reason = "failed", f"require_gpu is set, but {error}"
        self._result = Result(begun.case, begun.parameters, status, reason, begun.sweep, cause=error.cause)
        self._result.sizes, self._result.unit, self._result.precision = begun.sizes, begun.unit, begun.precision
        self._result.checks = begun.checks
        if status != "skipped":
            self._result.fault = {"kind": error.cause, "sizes": begun.sizes, "inputs": "plain"} | error.fault


def array_bytes(oracle: Oracle) -> int:
    return layout_bytes(oracle.input_layout) + layout_bytes(oracle.outputs)


def layout_bytes(layout: Layout) -> int:
    return sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in layout.values())


def over_budget(spec: VariantSpec, oracle: Oracle, config: Config, threads: int | None = None) -> bool:
    """Whether the case is too much for a CPU. `nominal_gflops` is one thread's rate, and is never reported."""
    threads = threads or (thread_count(config) if spec.parallel else 1)
    rate = spec.nominal_gflops
    return rate is not None and oracle.dense_flops > rate * 1e9 * threads * config.pass_budget_s


def new_record(spec: VariantSpec, config: Config, suite: str = "") -> Record:
    return Record(
        workload=spec.workload,
        variant=spec.name,
        backend=spec.backend,
        precision=spec.precision,
        peer=spec.peer,
        rung=spec.rung,
        idea=spec.idea,
        suite=suite,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        source_sha256=source_hash(spec),
        sources=source_texts(spec),
        environment={
            "kernel_ladder": __version__,
            "python": platform.python_version(),
            "system": f"{platform.system()} {platform.machine()}",
            "numpy": np.__version__,
        },
        config={key: value for key, value in config.items() if not isinstance(value, dict)},
    )


def interactive(**choices: Any) -> Policy:
    """For a person or a program that is waiting for the answer."""
    return Policy(compiles_without_gpu=True, on_printed=lambda text: print(text, end="", file=sys.stderr), **choices)
