"""Running the submissions. A few workers start and compile side by side; then each has the machine in turn."""

import shutil
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

from kernel_ladder import __version__
from kernel_ladder.backends.cpu import cpu_name
from kernel_ladder.backends.cuda import nvml
from kernel_ladder.errors import LadderError, MachineError
from kernel_ladder.files import content_key, file_sha256
from kernel_ladder.grading import sandbox
from kernel_ladder.grading.assignment import Assignment
from kernel_ladder.grading.confined import ConfinedWorker, on_one_core
from kernel_ladder.grading.grades import Grade, GradeStore
from kernel_ladder.grading.intake import Entry, failure, tidy
from kernel_ladder.grading.sanitizers import sanitize
from kernel_ladder.measure.isolation import machine_to_itself
from kernel_ladder.measure.profiling import MissingTool
from kernel_ladder.measure.record import Result
from kernel_ladder.measure.runner import Options, run_rivals, run_variant
from kernel_ladder.measure.task import Task
from kernel_ladder.measure.worker import Worker
from kernel_ladder.spec.cases import Case
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.sources import source_hash
from kernel_ladder.spec.variants import VariantSpec

ABSURD_MS = 1e12


class Judge:
    """The store's names that start with a slash are its own, since no file has such a name."""

    def __init__(
        self, assignment: Assignment, config: Config, store: GradeStore, jobs: int, unseen: Sequence[Path] | None
    ) -> None:
        """`unseen` is what the sandbox must hide, or None for no sandbox."""
        self._assignment, self._rules, self._store, self._jobs = assignment, assignment.rules, store, jobs
        self._unseen, self._numbers = unseen, count()
        # No reference may lie on a disk, and a grade is for one device.
        self._config = {**config, "cache_references": False, "opencl_devices": config["opencl_devices"][:1]}
        self._tasks = {name: Task(case, self._config) for name, case in assignment.cases.items()}
        self._measuring = [config[key] for key in ("seed", "time_budget_s", "target_interval", "cpu_threads")]
        self._machine = cpu_name(), nvml.inventory(), self._config["opencl_devices"]
        rules = self._rules
        self._terms = content_key(
            (__version__, self._measuring, self._machine, unseen is not None),
            (rules.precision, rules.limits.model_dump(), rules.ban_libraries, rules.allow_declines),
            [(name, task.key, assignment.is_hidden(name)) for name, task in self._tasks.items()],
            [file_sha256(path) for path in rules.ladder.source_files()],
        )

    def grade(self, entries: Sequence[Entry]) -> Iterator[tuple[Grade, bool]]:
        """Each submission's grade as soon as it is kept, and whether an earlier run made it."""
        group: list[Entry] = []
        for entry in entries:
            keys = self._key(entry), self._version_1_key(entry)
            known = self._store.find(entry.name, keys, self._assignment.public[0].name)
            if known and known.is_final:
                yield known, True
            else:
                group.append(entry)
            if len(group) == self._jobs or (group and entry is entries[-1]):
                yield from ((grade, False) for grade in self._run_group(group))
                group = []

    def sanitize(self, entry: Entry, grade: Grade) -> None:
        """On a public case's shapes, so that the finding can be shown."""
        if grade.sanitizer is None:
            task = self._tasks[self._assignment.public[0].name]
            try:
                with machine_to_itself(self._config):
                    grade.sanitizer = tidy(sanitize(entry.spec, task, partial(self._start, entry)), entry.place)
            except MissingTool as error:
                print(f"No sanitizer mark for {tidy(entry.name, entry.place)}: {error}", file=sys.stderr)
            self._store.keep(grade, self._key(entry))

    def time_variant(self, spec: VariantSpec, case: str) -> Result:
        """One of the ladder's own, which is trusted."""
        name, key = f"/{spec.name}/{case}", content_key(self._terms, source_hash(spec))
        known = self._store.find(name, [key])
        if not (known and known.status == "pass" and known.is_final):
            record = run_variant(spec, [self._tasks[case].case], self._config, Options(make_task=self._task))
            self._store.keep(known := Grade.of(name, [record.worst]), key)
        return known.results[case]

    def ceilings(self, entry: Entry, kind: str) -> dict[str, float]:
        """Of the submission's kind of device, measured by a worker that has no code of the student's."""
        is_gpu, is_parallel = kind == "gpu", entry.spec.parallel
        name = f"/ceilings/{is_gpu}/{is_parallel}"
        if not (known := self._store.find(name, [self._terms])):
            backend = "cuda" if is_gpu else "numpy"
            spec = VariantSpec(entry.spec.workload, "ceilings", entry.place, backend, "fp32", parallel=is_parallel)
            try:
                with machine_to_itself(self._config), Worker(spec, self._config) as worker:
                    worker.open()
                    known = Grade(name, "pass", facts=worker.ask("build", ceilings=True)["facts"]["ceilings"])
            except LadderError:
                return {}
            self._store.keep(known, self._terms)
        return known.facts

    def interleave(self, entries: Sequence[Entry], case: str, rival: VariantSpec | None, attempt: int) -> list[Result]:
        """New results for the entries and then the rival, with their samples taken in turn; or none."""
        name = f"/interleaved/{content_key(case, [entry.name for entry in entries], rival and rival.name, attempt)}"
        key = content_key(list(map(self._key, entries)), rival and source_hash(rival))
        if known := self._store.find(name, [key]):
            return list(known.results.values())
        with machine_to_itself(self._config), ThreadPoolExecutor(len(entries)) as pool, ExitStack() as stack:
            workers = [stack.enter_context(self._start(entry, entry.spec)) for entry in entries]
            if any(list(pool.map(self._warm_up, entries, workers))):
                return []
            for worker in workers:
                worker.takes_turns = True
            options = [Options(locks=False, make_task=self._task, make_worker=partial(_given, one)) for one in workers]
            specs = [_without_source(entry.spec) for entry in entries]
            if rival:
                specs, options = [*specs, rival], [*options, Options(make_task=self._task)]
            if not any(spec.parallel for spec in specs) and all(one.open()["kind"] == "cpu" for one in workers):
                stack.enter_context(on_one_core(workers))
            try:
                results = [record.worst for record in run_rivals(specs, self._tasks[case].case, self._config, options)]
            except Exception:  # A worker that runs a stranger's code may answer anything.
                return []
        for index, (entry, worker) in enumerate(zip(entries, workers, strict=True)):
            results[index] = self._vetted(results[index], entry, worker)
        if not any(result.disturbed for result in results):
            self._store.keep(Grade(name, "pass", results={str(index): one for index, one in enumerate(results)}), key)
        return results

    def _task(self, case: Case, config: Config) -> Task:
        return self._tasks[case.name]

    def _key(self, entry: Entry) -> str:
        return content_key(self._terms, entry.files)

    def _version_1_key(self, entry: Entry) -> str:
        """So that a course that was begun with the first release keeps its grades."""
        rules, case, limits = self._rules, self._assignment.public[0], self._rules.limits
        stated = {
            "case": {key: getattr(case, key) for key in ("workload", "name", "parameters", "sweep")},
            **{"time_limit_s": limits.time_s, "memory_limit_mb": limits.memory_mb, "size_limit_mb": limits.size_mb},
            **{"precision": rules.precision, "ban_libraries": rules.ban_libraries},
            "sandboxed": self._unseen is not None,
        }
        terms = content_key("0.1.0", stated, self._measuring, self._machine, self._tasks[case.name].data_sha256)
        return "" if rules.starter else content_key(terms, entry.files)

    def _run_group(self, group: list[Entry]) -> Iterator[Grade]:
        # On an interruption the workers end first, which frees the threads that wait for them.
        with machine_to_itself(self._config), ThreadPoolExecutor(len(group)) as pool, ExitStack() as stack:
            # Started by this thread, because a worker dies with the thread that started it.
            workers = [stack.enter_context(self._start(entry, entry.spec)) for entry in group]
            errors = list(pool.map(self._warm_up, group, workers))
            waiting = [worker for worker, error in zip(workers, errors, strict=True) if error is None]
            for task in self._tasks.values() if waiting else ():
                task.prove(self._rules.precision)  # A fault of the workload's stops here, and is no student's.
            for entry, worker, error in zip(group, workers, errors, strict=True):
                if error is None:
                    waiting.remove(worker)
                    grade = self._run(entry, worker, sum(other.open()["kind"] == "gpu" for other in waiting))
                else:
                    grade = failure(entry.name, error, entry.place)
                worker.close()
                for scratch in entry.place.glob("scratch*"):
                    shutil.rmtree(scratch, ignore_errors=True)
                self._store.keep(grade, self._key(entry))
                yield grade

    def _start(self, entry: Entry, spec: VariantSpec, tool: Sequence[str] = ()) -> ConfinedWorker:
        """Each worker has a new scratch folder, so that none can learn what an earlier one saw."""
        scratch = entry.place / f"scratch{next(self._numbers)}"
        (entry.place / "built").mkdir(exist_ok=True)
        shutil.copytree(entry.place / "built", scratch / "build")
        config = {**self._config, "cache_dir": str(scratch), "tuning_dir": str(scratch)}
        if tool:  # Guard bytes would make a small overrun a legal access.
            config["guard_bytes"] = 0
        launcher = sandbox.launcher(entry.place / "code", scratch, self._unseen or (), self._unseen is not None)
        return ConfinedWorker(spec, config, [*launcher, *tool], self._rules, scratch)

    def _warm_up(self, entry: Entry, worker: ConfinedWorker) -> LadderError | None:
        """Open the device and compile. None of the submission's code has run yet, so the build can be kept."""
        try:
            worker.open()
            worker.ask("compile")
            worker.pause()
            shutil.copytree(worker.scratch / "build", entry.place / "built", dirs_exist_ok=True)
        except MachineError:
            raise
        except LadderError as error:
            worker.close()
            return error
        return None

    def _run(self, entry: Entry, first: ConfinedWorker, idle_neighbours: int) -> Grade:
        workers: list[ConfinedWorker] = []

        def make_worker(*_: object) -> ConfinedWorker:
            """A failure ends a worker, and the next case gets another."""
            workers.append(self._start(entry, entry.spec) if workers else first)
            workers[-1].idle_neighbours = idle_neighbours
            return workers[-1]

        def make_task(case: Case, config: Config) -> Task:
            workers[-1].restart_clock()
            return self._task(case, config)

        first.resume()
        options = Options(locks=False, make_task=make_task, make_worker=make_worker)
        try:
            cases = list(self._assignment.cases.values())
            record = run_variant(_without_source(entry.spec), cases, self._config, options)
            return Grade.of(entry.name, [self._vetted(result, entry, first) for result in record.results])
        except Exception as error:  # A worker that runs a stranger's code may answer anything, hidden values too.
            if self._assignment.hidden:
                return Grade(entry.name, "fail", f"its answers cannot be read ({type(error).__name__})")
            return failure(entry.name, error, entry.place)

    def _vetted(self, result: Result, entry: Entry, worker: ConfinedWorker) -> Result:
        device = worker.open()  # as it was before the submission's code ran
        result.device, result.device_kind, result.conditions, result.timeline = device["name"], device["kind"], {}, []
        result.reason, result.disturbed = tidy(result.reason, entry.place), tidy(result.disturbed, entry.place)
        result.flags, result.declined = (
            [tidy(one, entry.place) for one in own] for own in (result.flags, result.declined)
        )
        kernel, total, reason = result.kernel, result.with_transfers, ""
        if kernel and total and not 0 < kernel.low_ms <= total.high_ms < ABSURD_MS:
            reason = "its clock's readings cannot be true"
        elif result.declined and not self._rules.allow_declines:
            reason = f"it must take every shape, and declined {'; '.join(result.declined)}"
        elif result.status == "skipped" and self._rules.starter:
            reason = f"it declined the case: {result.reason}"
        return Result(result.case, result.parameters, "failed", reason, device=result.device) if reason else result


def _given(worker: ConfinedWorker, *_: object) -> ConfinedWorker:
    return worker


def _without_source(spec: VariantSpec) -> VariantSpec:
    """For the record, which would run the preprocessor on the source here, outside the sandbox."""
    return replace(spec, source=None)
