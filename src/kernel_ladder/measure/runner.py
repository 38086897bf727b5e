"""Running one variant on its cases, in a worker of its own, and making the record. Failures are values here."""

import platform
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from kernel_ladder import __version__
from kernel_ladder.backends import backend_module, device_keys
from kernel_ladder.backends.toolchain import package_versions
from kernel_ladder.errors import Unsupported, VariantError, WrongResult
from kernel_ladder.measure.isolation import OtherLoad, machine_to_itself
from kernel_ladder.measure.record import Record, Result, Status
from kernel_ladder.measure.results import fill_in
from kernel_ladder.measure.sampling import measure
from kernel_ladder.measure.trial import Trial, check_probes
from kernel_ladder.measure.worker import Worker
from kernel_ladder.spec.backend_table import BACKENDS
from kernel_ladder.spec.cases import Case
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.host import Arrays
from kernel_ladder.spec.sources import display_name, read_source, source_hash
from kernel_ladder.spec.variants import VariantSpec
from kernel_ladder.workloads import Problem

OVER_BUDGET = "over its time budget"
STATUSES: dict[type, Status] = {Unsupported: "skipped", WrongResult: "incorrect", VariantError: "failed"}


@dataclass(frozen=True)
class Options:
    ceilings: bool = False  # also measure the device's ceilings
    locks: bool = True  # False for a run that is known to time nothing, and so need not wait for the machine
    defines: dict[str, Any] = field(default_factory=dict)  # on top of the variant's own and the tuned ones
    launcher: Sequence[str] = ()  # a command that the worker runs under
    make_problem: Callable[[Case, Config], Problem] = Case.problem  # so that many runs can share references
    make_worker: Callable[[VariantSpec, Config, Sequence[str]], Worker] = Worker  # may give one that is waiting
    on_outputs: Callable[[Arrays], None] | None = None  # gets each case's checked result
    on_printed: Callable[[str], None] | None = None  # gets what each worker printed


def run_variant(spec: VariantSpec, cases: Sequence[Case], config: Config, options: Options | None = None) -> Record:
    """Raises only `InputError`, for a case or a file that is bad whatever the variant."""
    record, options = new_record(spec, config), options or Options()
    keys = device_keys(spec.backend, config)
    with machine_to_itself(config) if options.locks else nullcontext():
        for key in keys:
            _DeviceRun(spec, config, options, key, record).run(cases)
    return record


def new_record(spec: VariantSpec, config: Config) -> Record:
    shown = [path for path in (spec.source, spec.host_file) if path]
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
        sources={display_name(spec, path): read_source(path) for path in shown},
        environment={
            "kernel_ladder": __version__,
            "python": platform.python_version(),
            "system": f"{platform.system()} {platform.machine()}",
            **package_versions("numpy"),
        },
        config={key: value for key, value in config.items() if not isinstance(value, dict)},
    )


class _DeviceRun:
    """The cases on one device. They share a worker until one of them fails, which may have broken it."""

    def __init__(self, spec: VariantSpec, config: Config, options: Options, key: str | None, record: Record) -> None:
        self.spec, self.config, self.options, self.key, self.record = spec, config, options, key, record
        self.worker: Worker | None = None
        self.device = ""
        self.start_error: Exception | None = None
        self.passed_probes: dict[str, float] = {}

    def run(self, cases: Sequence[Case]) -> None:
        try:
            for case in cases:
                self.record.results.append(self._result(case))
        except BaseException:
            self._close(patient=False)
            raise
        self._close()

    def _result(self, case: Case) -> Result:
        result = Result(case.name, case.parameters, sweep=case.sweep)
        try:
            self._measure(*self._worker_and_problem(case), result)
        except (Unsupported, WrongResult, VariantError) as error:
            result = Result(case.name, case.parameters, STATUSES[type(error)], str(error), case.sweep)
            if result.status != "skipped":
                self._close()
            elif self.config["require_gpu"] and BACKENDS[self.spec.backend].needs_gpu and self._lacks_gpu():
                result.status, result.reason = "failed", f"require_gpu is set, but {error}"
        result.device = self.device
        return result

    def _lacks_gpu(self) -> bool:
        """A missing extra, or a shape that a kernel declines, is a skip even under `require_gpu`."""
        if self.device:
            return False
        try:
            backend_module("cuda").require_gpu()
        except Unsupported:
            return True
        return self.spec.backend == "cuda"

    def _worker_and_problem(self, case: Case) -> tuple[Worker, Problem]:
        if self.start_error:
            raise self.start_error
        if self.worker:
            return self.worker, self.options.make_problem(case, self.config)
        try:
            if BACKENDS[self.spec.backend].needs_gpu:  # No worker is needed to find that there is none.
                backend_module("cuda").require_gpu()
            self.worker = self.options.make_worker(self.spec, self.config, self.options.launcher)
            # The problem is made while the worker starts, and is ready before `build` measures anything.
            with ThreadPoolExecutor(1) as beside:
                problem = beside.submit(self._problem_with_inputs, case)
                self.device = self.worker.open(self.key, self.options.defines)["name"]
            built = self.worker.ask("build", ceilings=self.options.ceilings)
        except (Unsupported, VariantError) as error:
            self.start_error = error
            raise
        self.device = built["name"]
        self.record.devices.setdefault(self.device, built["facts"])
        return self.worker, problem.result()

    def _problem_with_inputs(self, case: Case) -> Problem:
        problem = self.options.make_problem(case, self.config)
        problem.inputs(0)
        return problem

    def _measure(self, worker: Worker, problem: Problem, result: Result) -> None:
        facts = self.record.devices[self.device]
        self._refuse_if_too_slow(problem, facts)
        probe_error = check_probes(worker, problem, self.passed_probes)
        trial = Trial(worker, problem)
        for draw in problem.solved_draws:  # Now, so that its threads are not at work beside the timed ones.
            problem.reference(draw)
        load = OtherLoad(worker.pid)
        measurement = measure(trial, self.config)
        measurement.conditions["other_cpu_cores"] = load.cores()
        result.error = max(probe_error, trial.error)
        fill_in(result, trial, measurement, facts)
        if self.options.on_outputs:
            self.options.on_outputs(measurement.outputs)

    def _refuse_if_too_slow(self, problem: Problem, facts: dict[str, Any]) -> None:
        """A variant's `nominal_gflops` is its rate on one CPU thread. It decides a skip and is never reported."""
        rate = self.spec.nominal_gflops
        if rate is None or facts["kind"] not in ("cpu", "emulator"):
            return
        budget_s = self.config["pass_budget_s"]
        if problem.dense_flops > rate * 1e9 * facts.get("threads", 1) * budget_s:
            raise Unsupported(
                f"{OVER_BUDGET}: {problem.dense_flops / 1e9:.3g} GFLOP is too much for {budget_s:g} s a pass; "
                "raise pass_budget_s to run it"
            )

    def _close(self, patient: bool = True) -> None:
        if self.worker is not None:
            self.worker.close(patient)
            if self.options.on_printed:
                self.options.on_printed(self.worker.printed)
            self.worker = None
