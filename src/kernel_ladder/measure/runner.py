"""Running variants on their cases, each in a worker of its own, and making the records. Failures are values here."""

import platform
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import groupby
from secrets import token_hex
from typing import Any, Self

from kernel_ladder import __version__
from kernel_ladder.backends import device_keys
from kernel_ladder.backends.cpu import thread_count
from kernel_ladder.backends.cuda import compiler, require_gpu
from kernel_ladder.backends.toolchain import package_versions
from kernel_ladder.errors import BROKEN_COMPILER, InputError, LadderError, Unsupported, VariantError, WrongResult
from kernel_ladder.measure.isolation import machine_to_itself
from kernel_ladder.measure.record import Record, Result, Status
from kernel_ladder.measure.results import fill_in
from kernel_ladder.measure.sampling import Measurement, measure
from kernel_ladder.measure.task import Task
from kernel_ladder.measure.trial import Trial, WrongOutputs, check_once, check_small_shapes
from kernel_ladder.measure.worker import Worker
from kernel_ladder.spec.backend_table import BACKENDS
from kernel_ladder.spec.cases import Case
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.host import Arrays
from kernel_ladder.spec.sources import source_hash, source_texts
from kernel_ladder.spec.variants import VariantSpec

STATUSES: dict[type[LadderError], Status] = {Unsupported: "skipped", WrongResult: "incorrect", VariantError: "failed"}


@dataclass(frozen=True)
class Options:
    ceilings: bool = False  # also measure the device's ceilings
    times: bool = True  # False to check only: an `ok` result then has no times, and is not to be stored
    locks: bool = True  # False for a run that is known to time nothing, and so need not wait for the machine
    compiles_without_gpu: bool = False  # so that a CUDA variant's mistakes show on any machine with nvcc
    skips_refused: bool = False  # for one of many workloads, whose own faults must not stop the others
    defines: dict[str, Any] = field(default_factory=dict)  # on top of the variant's own and the tuned ones
    device_key: str | None = None  # for `run_rivals`, in place of the back end's first device
    launcher: Sequence[str] = ()  # a command that the worker runs under
    make_task: Callable[[Case, Config], Task] = Task  # so that many runs can share references
    make_worker: Callable[[VariantSpec, Config, Sequence[str]], Worker] = Worker  # may give one that is waiting
    on_outputs: Callable[[Arrays], None] | None = None  # gets each case's checked result
    on_wrong: Callable[[Arrays, Arrays], None] | None = None  # gets a wrong result, and the expected one
    on_printed: Callable[[str], None] | None = None  # gets what each worker printed


def run_variant(spec: VariantSpec, cases: Sequence[Case], config: Config, options: Options | None = None) -> Record:
    """Raises only `InputError`, for a case or a file that is bad whatever the variant, and `MachineError`."""
    record, options = new_record(spec.for_case(cases[0]), config), options or Options()
    keys = device_keys(spec.backend, config)
    with machine_to_itself(config) if options.locks and options.times else nullcontext():
        for key in keys:
            for own, alike in groupby(cases, spec.for_case):
                with _Entrant(own, config, options, key, record) as entrant:
                    for case in alike:
                        _run_case([entrant], case, config)
    return record


def run_rivals(
    specs: Sequence[VariantSpec],
    case: Case,
    config: Config,
    options: Options | Sequence[Options] | None = None,
    first_decides: bool = False,
) -> list[Record]:
    """Time several variants with their samples interleaved.

    `options` may differ for each. All their workers are alive at once, so keep the field small.
    With `first_decides`, only the first's record is made if it fails its small shapes or cannot run.
    """
    each = list(options) if isinstance(options, Sequence) else [options or Options()] * len(specs)
    specs = [spec.for_case(case) for spec in specs]
    records = [new_record(spec, config) for spec in specs]
    with machine_to_itself(config) if each[0].locks else nullcontext(), ExitStack() as stack:
        entrants = [
            stack.enter_context(
                _Entrant(spec, config, own, own.device_key or device_keys(spec.backend, config)[0], record)
            )
            for spec, own, record in zip(specs, each, records, strict=True)
        ]
        _run_case(entrants, case, config, first_decides)
    return [record for record in records if record.results]


def over_budget(spec: VariantSpec, task: Task, config: Config, threads: int | None = None) -> bool:
    """Whether the case is too much for a CPU. `nominal_gflops` is one thread's rate, and is never reported."""
    threads = threads or (thread_count(config) if spec.parallel else 1)
    rate = spec.nominal_gflops
    return rate is not None and task.dense_flops > rate * 1e9 * threads * config["pass_budget_s"]


def new_record(spec: VariantSpec, config: Config) -> Record:
    return Record(
        workload=spec.workload,
        variant=spec.name,
        backend=spec.backend,
        precision=spec.precision,
        peer=spec.peer,
        rung=spec.rung,
        idea=spec.idea,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        source_sha256=source_hash(spec),
        sources=source_texts(spec),
        environment={
            "kernel_ladder": __version__,
            "python": platform.python_version(),
            "system": f"{platform.system()} {platform.machine()}",
            **package_versions("numpy"),
        },
        config={key: value for key, value in config.items() if not isinstance(value, dict)},
    )


def _run_case(entrants: Sequence["_Entrant"], case: Case, config: Config, first_decides: bool = False) -> None:
    tasks: list[Task] = []

    def shared_task() -> Task:
        if not tasks:
            tasks.append(entrants[0].options.make_task(case, config))
        return tasks[0]

    first = entrants[0].begin(case, shared_task)
    if first_decides and not first:
        return
    measurements = [first, *(entrant.begin(case, shared_task) for entrant in entrants[1:])]
    if ready := [one for one in measurements if one]:
        measure(ready, config)
    group = token_hex(4) if len(ready) > 1 else ""
    for entrant, measurement in zip(entrants, measurements, strict=True):
        if measurement:
            entrant.finish(measurement, group)


class _Entrant:
    """One variant on one device. Its cases share a worker until one of them fails, which may have broken it."""

    def __init__(self, spec: VariantSpec, config: Config, options: Options, key: str | None, record: Record) -> None:
        self.spec, self.config, self.options, self.key, self.record = spec, config, options, key, record
        self.worker: Worker | None = None
        self.device = ""
        self.defines: dict[str, Any] = {}
        self.start_error: LadderError | None = None
        self.small_shapes: dict[str, float | str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *details: object) -> None:
        self._close(patient=kind is None)

    def begin(self, case: Case, make_task: Callable[[], Task]) -> Measurement | None:
        """Add the case's result, and take it as far as the timing. None if nothing is left to do."""
        result = Result(case.name, case.parameters, sweep=case.sweep, unit=case.ladder.kind.unit)
        result.precision = self.spec.precision
        self.record.results.append(result)
        self.record.suite = case.ladder.suite
        try:
            worker, task = self._worker_and_task(make_task)
            facts = self.record.devices[self.device]
            result.device, result.device_kind = self.device, facts["kind"]
            result.sizes, result.data_sha256 = task.shape, task.data_sha256
            self._refuse_if_too_slow(task, facts)
            result.flags = list(task.prove(self.spec.precision))
            result.error, result.declined = check_small_shapes(worker, task, self.small_shapes)
            trial = Trial(worker, task) if self.options.times else check_once(worker, task)
            result.memory_bytes = trial.memory_bytes
            if self.options.times:
                return Measurement(trial, self.config, facts["kind"])
            result.error = max(result.error, trial.error)
        except (Unsupported, WrongResult, VariantError) as error:
            self._give_up(error)
        except InputError as error:
            if not self.options.skips_refused:
                raise
            self._close()
            self._give_up(Unsupported(f"refused: {error}"))
        return None

    def finish(self, measurement: Measurement, group: str) -> None:
        result = self.record.results[-1]
        if not measurement.failure:
            with measurement.own_failures():
                fill_in(result, measurement, self.record.devices[self.device])
        if measurement.failure:
            self._give_up(measurement.failure)
            return
        result.error, result.interleaved = max(result.error or 0, measurement.trial.error), group
        if self.defines != self.record.devices[self.device]["defines"]:
            result.conditions["defines"] = self.defines
        if self.options.on_outputs:
            self.options.on_outputs(measurement.outputs)

    def _give_up(self, error: LadderError) -> None:
        begun = self.record.results.pop()
        status = next(status for kind, status in STATUSES.items() if isinstance(error, kind))
        result = Result(begun.case, begun.parameters, status, str(error), begun.sweep, self.device)
        result.device_kind, result.sizes, result.unit = begun.device_kind, begun.sizes, begun.unit
        result.precision = begun.precision
        self.record.results.append(result)
        if isinstance(error, WrongOutputs) and self.options.on_wrong:
            self.options.on_wrong(error.outputs, error.find_expected())
        if status != "skipped":
            self._close()
        elif self.config["require_gpu"] and BACKENDS[self.spec.backend].needs_gpu and self._lacks_gpu(error):
            result.status, result.reason = "failed", f"require_gpu is set, but {error}"

    def _lacks_gpu(self, error: LadderError) -> bool:
        """A missing extra, or a shape that a kernel declines, is a skip even under `require_gpu`."""
        if str(error).startswith(BROKEN_COMPILER):
            return True
        if self.device:
            return False
        try:
            require_gpu(self.spec.backend)
        except Unsupported:
            return True
        return self.spec.backend == "cuda"

    def _worker_and_task(self, make_task: Callable[[], Task]) -> tuple[Worker, Task]:
        if self.start_error:
            raise self.start_error
        if self.worker and (not self.spec.tune or self.worker.ask("suits", shape=make_task().shape)["suits"]):
            return self.worker, make_task()
        self._close()
        try:
            self._require_device()
            self.worker = self.options.make_worker(self.spec, self.config, self.options.launcher)
            # The task is made while the worker starts, and is ready before `build` measures anything.
            with ThreadPoolExecutor(1) as beside:
                task = beside.submit(self._with_inputs, make_task)
                self.device = self.worker.open(self.key, self.options.defines)["name"]
            shape = None if task.exception() else task.result().shape
            built = self.worker.ask("build", ceilings=self.options.ceilings, shape=shape)
        except (Unsupported, VariantError) as error:
            self.start_error = error
            raise
        self.device, self.defines, self.small_shapes = built["name"], built["facts"]["defines"], {}
        self.record.devices.setdefault(self.device, built["facts"])
        return self.worker, task.result()

    def _require_device(self) -> None:
        """No worker is needed to find that there is no GPU."""
        if not BACKENDS[self.spec.backend].needs_gpu or self.spec.runs_without_gpu:
            return
        try:
            require_gpu(self.spec.backend)
        except Unsupported as absence:
            if self.options.compiles_without_gpu and self.spec.backend == "cuda" and compiler.nvcc_version():
                kernels = compiler.report_without_gpu(self.spec, self.config)
                raise Unsupported(f"compiled, but not run: {absence}\n{kernels}") from None
            raise

    def _with_inputs(self, make_task: Callable[[], Task]) -> Task:
        task = make_task()
        if not over_budget(self.spec, task, self.config):
            task.inputs(0)
        return task

    def _refuse_if_too_slow(self, task: Task, facts: dict[str, Any]) -> None:
        if facts["kind"] in ("cpu", "emulator") and over_budget(self.spec, task, self.config, facts.get("threads", 1)):
            raise Unsupported(
                f"over its time budget: {task.dense_flops / 1e9:.3g} GFLOP is too much for "
                f"{self.config['pass_budget_s']:g} s a pass; raise pass_budget_s to run it"
            )

    def _close(self, patient: bool = True) -> None:
        if self.worker is not None:
            self.worker.close(patient)
            if self.options.on_printed:
                self.options.on_printed(self.worker.printed)
            self.worker = None
