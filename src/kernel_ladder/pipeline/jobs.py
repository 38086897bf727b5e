"""The work of the rules. Standard output is a job's log, and standard error is the user's terminal."""

import shutil
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from io import StringIO
from pathlib import Path
from time import monotonic

from kernel_ladder.data import arrays_path
from kernel_ladder.errors import LadderError, Unsupported
from kernel_ladder.files import atomic_path, file_sha256
from kernel_ladder.measure.building import build_ahead
from kernel_ladder.measure.record import Record, Result
from kernel_ladder.measure.runner import Options, over_budget, run_variant
from kernel_ladder.measure.task import Task
from kernel_ladder.pipeline import keys, store
from kernel_ladder.pipeline.selection import Benchmark, Selection, selected_cases
from kernel_ladder.spec.backend_table import BACKENDS
from kernel_ladder.spec.cases import Case, list_cases
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import find_variant, list_variants

USERS_OUTPUT = 3  # the descriptor on which the rule `verdict` passes Snakemake's standard output
EDITED = "its files changed while it was being timed; run again"


class _Work:
    """A benchmark as its job finds it. The keys are taken here, since files may have changed since the plan."""

    def __init__(self, config: Config, section: str, workload: str, variant: str, again: bool = False) -> None:
        self.job = Benchmark(section, find_variant(config, workload, variant))
        cases = list_cases(config, workload, section)
        self.selected = selected_cases(config, cases)
        self.change_times = keys.change_times(self.job.spec, self.selected, config)
        self.machine = keys.machine_key(self.job.spec.backend, config)
        case_keys = keys.case_keys(cases, config, check_dataset=lambda name: None)  # The arrays are made by now.
        self.keys = keys.result_keys(self.job.spec, case_keys, self.machine, config)
        self.entries = store.load(self.job, self.keys)
        self.due = self.selected if again else store.due(self.selected, self.entries)


def reference(config: Config, section: str, workload: str, case_name: str, *variants: str) -> None:
    """Refuse a bad case before anything is timed, and store the answers that the variants are checked against."""
    case = next(case for case in list_cases(config, workload, section) if case.name == case_name)
    config = _with_arrays(config, [case])
    with suppress(Unsupported):  # Each variant's record will give the reason.
        task = Task(case, config)
        print(task.describe())
        users = [spec for spec in list_variants(config, workload) if spec.name in variants]
        precisions = {spec.precision for spec in users if not over_budget(spec, task, config)}
        if users and not precisions:
            print("not computed: this case is over the time budget of every variant that would use it")
        for precision in sorted(precisions) if users else [None]:
            task.prepare(precision)


def build(config: Config, section: str, workload: str, variant: str) -> None:
    work = _Work(config, section, workload, variant)
    if work.due:
        print(build_ahead(work.job.spec, work.due, _with_arrays(config, work.due)))


def benchmark(config: Config, section: str, workload: str, variant: str, output: str, place: str, again: str) -> None:
    """Time the selected cases that the store lacks, and write a record of all that it then has."""
    begun, work = monotonic(), _Work(config, section, workload, variant, again == "True")
    job, is_skipped = work.job, keys.lacks_gpu(work.job.spec)
    for case in work.due:
        if case.name not in work.entries and (path := store.entry_path(job, work.keys[case.name])).exists():
            print(f"{path} was damaged, so {case.name} is timed again", file=sys.stderr)
    if work.due:
        options = Options(ceilings=True, locks=not is_skipped, on_printed=lambda printed: print(printed, end=""))
        timed = run_variant(job.spec, work.due, _with_arrays(config, work.due), options)
        if keys.change_times(job.spec, work.selected, config) == work.change_times:
            for case, entry in store.split(timed).items():
                entry.save(store.entry_path(job, work.keys[case]))
        else:  # No key is true of these results.
            results = [Result(case.name, case.parameters, "failed", EDITED, case.sweep) for case in work.due]
            timed = replace(timed, results=results)
        work.entries |= store.split(timed)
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
        how = f"{monotonic() - begun:.1f} s" if work.due else "timed earlier"
        print(f"{job.name}: {record.status} ({how})", file=sys.stderr)


def detect(config: Config, kind: str, place: str) -> None:
    backends = [name for name, backend in BACKENDS.items() if backend.needs_gpu == (kind == "gpu")]
    machines = {backend: keys.machine_key(backend, config) for backend in backends}
    for job in Selection(config).benchmarks if place else ():
        if job.spec.backend in machines and store.timed_folder(job).is_dir():
            store.note_machine(job, place, config, machines[job.spec.backend])


def bitstream(config: Config, workload: str, variant: str, output: str, log: str) -> None:
    from kernel_ladder.backends.fpga import synthesise

    synthesise(find_variant(config, workload, variant), config["fpga_board"] or "", Path(output), Path(log))


def summary(config: Config, output: str, *records: str) -> None:
    from kernel_ladder.report.__main__ import summary

    summary(Path(output), [*map(Path, records)])


def page(config: Config, output: str, *records: str) -> None:
    from kernel_ladder.report.__main__ import page

    page(Path(output), [*map(Path, records)])


def verdict(config: Config, page: str, *records: str) -> None:
    from kernel_ladder.report.terminal import print_outcome

    with redirect_stdout(StringIO()) as outcome:
        failures = print_outcome(records, Path(page))
    with open(USERS_OUTPUT, "w") as terminal:
        for stream in (terminal, sys.stdout):
            print(outcome.getvalue(), end="", file=stream)
    if failures:
        raise LadderError(f"{failures} of {len(records)} variants failed or gave a wrong result")


def _with_arrays(config: Config, cases: Sequence[Case]) -> Config:
    names = {name for case in cases for name in keys.dataset_names(case, config)}
    return {**config, "dataset_arrays": {name: str(arrays_path(name)) for name in names}}


def _account_for_old_record(job: Benchmark, record: Record, earlier: Sequence[Path]) -> None:
    """Say what the new record leaves out. Keep a copy of one that did not come from the store."""
    if not job.record.is_file():
        return
    old, digest = store.read(job.record), file_sha256(job.record)
    if digest not in map(file_sha256, earlier):
        copy = store.STORE / "replaced" / job.id / f"{digest[:12]}.json"
        with atomic_path(copy) as partial:
            shutil.copyfile(job.record, partial)
        fault = "did not come from this folder's store" if old else "was damaged"
        print(f"{job.record} {fault}, and is replaced; a copy is in {copy}", file=sys.stderr)
    elif old and (gone := [case for case in store.split(old) if case not in store.split(record)]):
        why = "timed with other settings or sources; going back to those brings them back"
        print(f"{job.name}: left out {', '.join(gone)}, {why}", file=sys.stderr)
