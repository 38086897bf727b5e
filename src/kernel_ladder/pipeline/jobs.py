"""The work of the rules. Standard output is a job's log, and standard error is the user's terminal.

Each job gets the config, and the `place` of its request.
"""

import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import replace
from fcntl import LOCK_EX, LOCK_SH, flock
from io import StringIO
from pathlib import Path
from time import monotonic

from kernel_ladder.data import arrays_path
from kernel_ladder.errors import LadderError, Unsupported
from kernel_ladder.files import atomic_path, file_sha256, write_text
from kernel_ladder.measure.building import build_ahead
from kernel_ladder.measure.head_start import HeadStart
from kernel_ladder.measure.isolation import machine_to_itself
from kernel_ladder.measure.record import Record, Result
from kernel_ladder.measure.runner import Options, over_budget, run_variant
from kernel_ladder.measure.task import Task
from kernel_ladder.pipeline import keys, store
from kernel_ladder.pipeline.selection import Benchmark, Selection
from kernel_ladder.spec.backend_table import BACKENDS
from kernel_ladder.spec.cases import Case, list_cases, selected_cases
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import find_variant

USERS_OUTPUT = 3  # the descriptor on which the rule `verdict` passes Snakemake's standard output
EDITED = "its files changed while it was being timed; run again"


class _Work:
    """A benchmark as its job finds it. The keys are taken here, since files may have changed since the plan."""

    def __init__(self, config: Config, names: Sequence[str], again: bool = False) -> None:
        self.config, self._names, self._again = config, names, again
        self.look()

    def look(self) -> None:
        (section, workload, address, name), config = self._names, self.config
        self.job = Benchmark(section, replace(find_variant(_by_path(config), workload, address), name=name))
        cases = list_cases(_by_path(config), workload, section)
        self._selected = selected_cases(config, cases)
        self._change_times = keys.change_times(self.job.spec, self._selected, config)
        self.machine = keys.machine_key(self.job.spec.backend, config)
        case_keys = keys.case_keys(cases, config, check_dataset=lambda name: None)  # The arrays are made by now.
        self.keys = keys.result_keys(self.job.spec, case_keys, self.machine, config)
        self.entries = store.load(self.job, self.keys)
        self.due = self._selected if self._again else store.due(self._selected, self.entries)

    @property
    def is_edited(self) -> bool:
        return keys.change_times(self.job.spec, self._selected, self.config) != self._change_times

    def time(self, options: Options) -> None:
        """Store the results of the cases that are due."""
        options = replace(
            options,
            ceilings=True,
            locks=False,
            skips_refused=bool(self.due[0].ladder.suite),
            on_printed=lambda printed: print(printed, end=""),
        )
        timed = run_variant(self.job.spec, self.due, _with_arrays(self.config, self.due), options)
        if self.is_edited or keys.is_harness_edited():  # No key is true of these results.
            results = [Result(case.name, case.parameters, "failed", EDITED, case.sweep) for case in self.due]
            self.entries |= store.split(replace(timed, results=results))
            return
        for case, entry in store.split(timed).items():
            path = store.entry_path(self.job, self.keys[case])
            if case not in self.entries and path.exists():
                print(f"{path} was damaged, so {case} was timed again", file=sys.stderr)
            entry.save(path)
            self.entries[case] = entry


def reference(config: Config, place: str, section: str, workload: str, case_name: str, *variants: str) -> None:
    """Refuse a bad case before anything is timed, and store the answers that the variants are checked against."""
    case = next(case for case in list_cases(_by_path(config), workload, section) if case.name == case_name)
    config = _with_arrays(config, [case])
    with suppress(Unsupported), _turn(LOCK_SH, place):  # Each variant's record will give the reason.
        task = Task(case, config)
        print(task.describe())
        users = [find_variant(_by_path(config), workload, variant) for variant in variants]
        precisions = {spec.for_case(case).precision for spec in users if not over_budget(spec, task, config)}
        if users and not precisions:
            print("not computed: this case is over the time budget of every variant that would use it")
        for precision in sorted(precisions) if users else [None]:
            task.prepare(precision)


def build(config: Config, place: str, workers: str, *names: str) -> None:
    work = _Work(config, names)
    if work.due:
        cases = [case for case in work.due if not case.ladder.suite]  # as for references
        with _turn(LOCK_SH, place):
            print(build_ahead(work.job.spec, cases, _with_arrays(config, cases), int(workers)))


def benchmark(config: Config, place: str, output: str, again: str, helpers: str, *names: str) -> None:
    """Time the selected cases that the store lacks, and write a record of all that it then has."""
    work, how = _Work(config, names, again == "True"), "timed earlier"
    is_skipped = keys.lacks_gpu(work.job.spec)
    if work.due and is_skipped:
        work.time(Options())
    elif work.due:
        how = f"{_time_alone(work, place, int(helpers)):.1f} s"
    job = work.job
    record = store.put_together([work.entries[case] for case in work.keys if case in work.entries])

    earlier = list(store.timed_folder(job).glob("*.json"))
    _account_for_old_record(job, record, earlier)
    if place:
        store.note_machine(job, place, config, work.machine)
    record.save(Path(output))
    for path in earlier:
        path.unlink()
    for result in record.results:
        print(f"{result.case}: {result.status} {result.reason}")
    if not is_skipped:
        print(f"{job.name}: {record.status} ({how})", file=sys.stderr)


def detect(config: Config, place: str, kind: str) -> None:
    backends = [name for name, backend in BACKENDS.items() if backend.needs_gpu == (kind == "gpu")]
    machines = {backend: keys.machine_key(backend, config) for backend in backends}
    for job in Selection(config).benchmarks if place else ():
        if job.spec.backend in machines and store.timed_folder(job).is_dir():
            store.note_machine(job, place, config, machines[job.spec.backend])


def bitstream(config: Config, place: str, workload: str, variant: str, output: str, log: str) -> None:
    from kernel_ladder.backends.fpga import synthesise

    synthesise(find_variant(config, workload, variant), config["fpga_board"] or "", Path(output), Path(log))


def summary(config: Config, place: str, output: str, *records: str) -> None:
    from kernel_ladder.report.rows import load_records, make_rows
    from kernel_ladder.report.runs import CURRENT
    from kernel_ladder.report.summary import summary_csv

    table, paths = Path(output), [*map(Path, records)]
    write_text(table, summary_csv(make_rows(load_records(paths))))
    write_text(table.with_name(CURRENT), "".join(f"{path.relative_to(table.parent)}\n" for path in paths))


def page(config: Config, place: str, output: str, *records: str) -> None:
    from kernel_ladder.report.page import write_report
    from kernel_ladder.report.runs import load_run, with_reference

    folder = Path(output).parent
    write_report(with_reference(load_run(folder.parent, [*map(Path, records)])), folder)


def verdict(config: Config, place: str, page: str, *records: str) -> None:
    from kernel_ladder.report.tables import print_outcome

    with redirect_stdout(StringIO()) as outcome:
        failures = print_outcome(records, Path(page))
    with open(USERS_OUTPUT, "w") as terminal:
        for stream in (terminal, sys.stdout):
            print(outcome.getvalue(), end="", file=stream)
    if failures:
        raise LadderError(f"{failures} of {len(records)} variants failed or gave a wrong result")


def _time_alone(work: _Work, place: str, helpers: int) -> float:
    """Returns the seconds for which it had the machine. An edit, while it waits or times, gets one more try."""
    with HeadStart(work.job.spec, work.config) as early:
        if helpers:
            early.get_ready(work.due, _with_arrays(work.config, work.due), helpers)
        with _turn(LOCK_EX, place), machine_to_itself(work.config):
            begun = monotonic()
            if not work.is_edited:
                work.time(early.options)
            if work.is_edited:
                early.close()
                work.look()
                if work.due:
                    work.time(Options())
    return monotonic() - begun


@contextmanager
def _turn(kind: int, place: str) -> Iterator[None]:
    """Snakemake may start a GPU's next timed job early. Builds and references share this lock, and timing does not.

    filelock's shared lock needs SQLite, which a cluster's file system may not bear.
    """
    if "cluster" in place:
        yield
        return
    with (store.STATE / "turn").open("a+") as lock:
        flock(lock, kind)
        yield


def _by_path(config: Config) -> Config:
    """For finding a workload and a variant that are given by their paths."""
    return {**config, "kernel_dirs": []}


def _with_arrays(config: Config, cases: Sequence[Case]) -> Config:
    names = {name for case in cases for name in keys.dataset_names(case, config)}
    return {**config, "dataset_arrays": {name: str(arrays_path(name)) for name in names}}


def _account_for_old_record(job: Benchmark, record: Record, earlier: Sequence[Path]) -> None:
    """Say what the new record leaves out. Keep a copy of one that did not come from the store."""
    if not job.record.is_file():
        return
    old, digest = store.read(job.record), file_sha256(job.record)
    if old == record:
        return
    if digest not in map(file_sha256, earlier):
        copy = store.STORE / "replaced" / job.id / f"{digest[:12]}.json"
        with atomic_path(copy) as partial:
            shutil.copyfile(job.record, partial)
        fault = "did not come from this folder's store" if old else "was damaged"
        print(f"{job.record} {fault}, and is replaced; a copy is in {copy}", file=sys.stderr)
    elif old and (gone := [case for case in store.split(old) if case not in store.split(record)]):
        why = "timed with other settings or sources; going back to those brings them back"
        print(f"{job.name}: left out {', '.join(gone)}, {why}", file=sys.stderr)
