"""Running the submissions. A few workers start and compile side by side; then each has the machine in turn."""

import shutil
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from kernel_ladder import __version__
from kernel_ladder.backends.cpu import cpu_name
from kernel_ladder.backends.cuda import nvml
from kernel_ladder.errors import LadderError, Unsupported, WrongResult
from kernel_ladder.files import content_key, file_sha256, scratch_folder
from kernel_ladder.grading import sandbox
from kernel_ladder.grading.confined import ConfinedWorker
from kernel_ladder.grading.grades import Grade, GradeBook
from kernel_ladder.grading.rules import Rules, admit
from kernel_ladder.grading.submissions import unpack
from kernel_ladder.measure.isolation import machine_to_itself
from kernel_ladder.measure.runner import Options, run_variant
from kernel_ladder.measure.task import Task
from kernel_ladder.report.rows import BASELINE
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec, find_variant

ABSURD_MS = 1e12
BASELINE_NAME = "/cpu"  # No file has this name, so no submission has.


@dataclass
class _Entry:
    name: str
    key: str
    spec: VariantSpec
    place: Path  # holds `code` and `scratch`


class Judge:
    def __init__(self, rules: Rules, config: Config, book: GradeBook, jobs: int) -> None:
        self._rules, self._book, self._jobs = rules, book, jobs
        self._lock_config = config
        # The machine's lock is held here, for a whole group. No reference may lie on a disk.
        self._config = {**config, "exclusive": False, "cache_references": False}
        self._config["opencl_devices"] = config["opencl_devices"][:1]  # A grade is for one device.
        self._task = Task(rules.case, self._config)
        measuring = [config[key] for key in ("seed", "time_budget_s", "target_interval", "cpu_threads")]
        machine = cpu_name(), nvml.inventory(), self._config["opencl_devices"]
        self._terms = content_key(__version__, repr(rules), measuring, machine, self._task.data_sha256)

    def baseline(self) -> Grade:
        """The shipped `cpu` variant, which the speed-ups are against."""
        if known := self._book.find(BASELINE_NAME, self._terms):
            return known
        spec = find_variant(self._config, self._rules.case.ladder, BASELINE)
        with machine_to_itself(self._lock_config):
            record = run_variant(spec, [self._rules.case], self._config, Options(make_task=lambda *_: self._task))
        grade = Grade.of(BASELINE_NAME, record.worst)
        self._book.keep(grade, self._terms)
        return grade

    def grade(self, submissions: Mapping[str, Path]) -> Iterator[tuple[Grade, bool]]:
        """Each submission's grade as soon as it is kept, and whether an earlier run made it."""
        with scratch_folder() as root:
            hidden = [root, self._book.folder.parent, *{path.parent for path in submissions.values()}]
            group: list[_Entry] = []
            for number, (name, path) in enumerate(submissions.items()):
                place = root / str(number)
                try:
                    entry = self._enter(name, path, place)
                except Exception as error:  # Whatever one submission's files do to a parser is its own failure.
                    yield _failure(name, error, place), False
                else:
                    if known := self._book.find(name, entry.key):
                        yield known, True
                    else:
                        group.append(entry)
                if len(group) == self._jobs or (group and number == len(submissions) - 1):
                    yield from ((grade, False) for grade in self._run_group(group, hidden))
                    group = []

    def _enter(self, name: str, path: Path, place: Path) -> _Entry:
        # Under a plain name, because nvcc hands paths to a shell.
        folder = unpack(path, place / "unpacked", self._rules.size_limit_mb).rename(place / "code")
        files = {str(file.relative_to(folder)): file_sha256(file) for file in folder.rglob("*") if file.is_file()}
        return _Entry(name, content_key(self._terms, files), admit(folder, self._rules), place)

    def _run_group(self, group: list[_Entry], hidden: list[Path]) -> Iterator[Grade]:
        # On an interruption the workers end first, which frees the threads that wait for them.
        with machine_to_itself(self._lock_config), ThreadPoolExecutor(len(group)) as pool, ExitStack() as stack:
            # Started by this thread, because a worker dies with the thread that started it.
            workers = [stack.enter_context(self._start(entry, hidden)) for entry in group]
            errors = list(pool.map(self._warm_up, group, workers))
            waiting = [worker for worker, error in zip(workers, errors, strict=True) if error is None]
            for entry, worker, error in zip(group, workers, errors, strict=True):
                if error is None:
                    waiting.remove(worker)
                    grade = self._run(entry, worker, waiting)
                else:
                    grade = _failure(entry.name, error, entry.place)
                worker.close()
                shutil.rmtree(entry.place, ignore_errors=True)
                self._book.keep(grade, entry.key)
                yield grade

    def _start(self, entry: _Entry, hidden: list[Path]) -> ConfinedWorker:
        scratch = entry.place / "scratch"
        (scratch / "build").mkdir(parents=True)
        config = {**self._config, "cache_dir": str(scratch), "tuning_dir": str(scratch)}
        launcher = sandbox.launcher(entry.place / "code", scratch, hidden, self._rules.sandboxed)
        return ConfinedWorker(entry.spec, config, launcher, self._rules, scratch)

    def _warm_up(self, entry: _Entry, worker: ConfinedWorker) -> LadderError | None:
        """Open the device and compile. The host side is not imported yet."""
        try:
            worker.open()
            worker.ask("compile")
            worker.pause()
        except LadderError as error:
            worker.close()
            return error
        return None

    def _run(self, entry: _Entry, worker: ConfinedWorker, waiting: list[ConfinedWorker]) -> Grade:
        worker.idle_neighbours = sum(other.open()["kind"] == "gpu" for other in waiting)
        worker.resume()
        options = Options(make_task=lambda *_: self._task, make_worker=lambda *_: worker)
        try:
            result = run_variant(entry.spec, [self._rules.case], self._config, options).worst
            result.reason = _tidy(result.reason, entry.place)
            result.device = worker.open()["name"]  # as it was before the submission's code ran
            result.flags = [_tidy(flag, entry.place) for flag in result.flags]
            grade = Grade.of(entry.name, result)
            if grade.status == "pass" and not 0 < grade.compute.low_ms <= grade.total.high_ms < ABSURD_MS:
                raise WrongResult("its clock's readings cannot be true")
            return grade
        except Exception as error:  # A worker that runs a stranger's code may answer anything.
            return _failure(entry.name, error, entry.place)


def _failure(name: str, error: Exception, place: Path) -> Grade:
    reason = str(error) if isinstance(error, LadderError) else f"{type(error).__name__}: {error}"
    return Grade(name, "not run" if isinstance(error, Unsupported) else "fail", _tidy(reason, place))


def _tidy(reason: str, place: Path) -> str:
    """Without this machine's folders, and without what a terminal would obey or a file could not hold."""
    reason = reason.replace(f"{place}/code/", "").replace(f"{place}/", "")
    return "".join(letter if letter.isprintable() or letter == "\n" else " " for letter in reason)
