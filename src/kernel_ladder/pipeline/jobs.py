"""The work of the rules. Standard output is a job's log, and standard error is the user's terminal."""

import json
import os
import shutil
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from functools import partial
from io import StringIO
from pathlib import Path
from time import monotonic

from kernel_ladder.backends import can_run, devices_for, machine_key
from kernel_ladder.backends.sanitizers import sanitizers_for
from kernel_ladder.config import Config
from kernel_ladder.errors import InputError, LadderError, NoResult, Unsupported
from kernel_ladder.files import atomic_path, file_sha256, write_text
from kernel_ladder.locks import CORES, Lock
from kernel_ladder.measure.candidate import Policy
from kernel_ladder.measure.engine import Engine
from kernel_ladder.measure.record import Record
from kernel_ladder.measure.results import combined
from kernel_ladder.measure.strangers import confined
from kernel_ladder.pipeline.selection import (
    AGAIN,
    IN_SET,
    RECORD_DIGEST,
    STORE,
    Benchmark,
    Selection,
    asks_for_gpu,
    note_machine,
    read_record,
    stored_records,
)
from kernel_ladder.pipeline.workarounds import leave_cause
from kernel_ladder.variant.finding import find_variant
from kernel_ladder.workload.cases import Case, list_cases, selected_cases

USERS_OUTPUT = 3  # the descriptor on which the rule `verdict` passes Snakemake's standard output


def reference(config: Config, place: str, section: str, workload: str, case_name: str, *variants: str) -> None:
    """Refuse a bad case before anything is timed, and store the answers that the variants are checked against."""
    case = next(case for case in list_cases(_by_path(config), workload, section) if case.name == case_name)
    engine = Engine(_for_preparing(config, place), Policy(staged=True))
    with suppress(Unsupported), engine.turns([], [case]):  # Each variant's record will give the reason.
        print(engine.oracle(case).describe())
        if not engine.prepare([find_variant(_by_path(config), workload, variant) for variant in variants], case):
            print("not computed: this case is over the time budget of every variant that would use it")


def build(config: Config, place: str, workers: str, *names: str) -> None:
    """A failure is left for the timed job to meet again and record."""
    job, cases = _find(config, names)
    engine = Engine(_for_preparing(config, place), Policy(results=job.store, batch="*", staged=True))
    due = [case for case in selected_cases(config, cases) if not engine.stored(job.spec, case)]
    own = [case for case in due if not case.ladder.suite]  # As for references, a set's are left to the timed job.
    try:
        if due and job.spec.trusted:  # A stranger's builds stay in its own sandbox.
            engine.compile(job.spec, own, int(workers))
            if sanitizers_for(job.spec, config)[0] and devices_for(job.spec, config) == [None]:
                engine.sanitize(job.spec, own)
    except (NoResult, InputError) as error:
        print(error)


def benchmark(config: Config, place: str, batch: str, output: str, *names: str) -> None:
    """Time the selected cases that the store lacks, into its folder `batch`, and write a record of all that it has."""
    is_forced = Path(batch).name.endswith(AGAIN) and not (Path(batch) / RECORD_DIGEST).exists()
    begun = monotonic()
    job, record, is_stale = _measure(config, names, Path(batch).name, is_forced)
    if is_stale:  # A file changed meanwhile, so those results are not of the present code.
        job, record, _ = _measure(config, names, Path(batch).name, False)
    _account_for_old_record(job, record)
    if place:
        note_machine(job, place, config, machine_key(job.spec.backend, config))
    record.save(Path(output))
    write_text(Path(batch) / RECORD_DIGEST, file_sha256(Path(output)))
    for result in record.results:
        print(f"{result.case}: {result.status} {result.reason}")
    if can_run(job.spec, config):
        how = f"{monotonic() - begun:.1f} s" if any(Path(batch).glob("*.json")) else "timed earlier"
        print(f"{job.name}: {record.status} ({how})", file=sys.stderr)


def detect(config: Config, place: str, kind: str) -> None:
    for job in Selection(config).benchmarks if place else ():
        if job.store.is_dir() and asks_for_gpu(job.spec, config) == (kind == "gpu"):
            note_machine(job, place, config, machine_key(job.spec.backend, config))


def bitstream(config: Config, place: str, workload: str, variant: str, output: str, log: str) -> None:
    from kernel_ladder.backends.fpga import synthesise

    synthesise(find_variant(config, workload, variant), config.fpga_board or "", Path(output), Path(log))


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


def _find(config: Config, names: Sequence[str]) -> tuple[Benchmark, list[Case]]:
    """As things are now, since files may have changed since the plan."""
    section, workload, address, name, origin = names
    spec = replace(find_variant(_by_path(config), workload, address), name=name, in_set=origin == IN_SET)
    return Benchmark(section, confined(spec, config)), list_cases(_by_path(config), workload, section)


def _measure(config: Config, names: Sequence[str], batch: str, force: bool) -> tuple[Benchmark, Record, bool]:
    """Also says whether anything that the new results depend on has changed since it was read."""
    with Lock(CORES, config.exclusive).held("shared"):
        job, cases = _find(config, names)
        printing = partial(print, end="")
        policy = Policy(force=force, results=job.store, batch=batch, ceilings=True, staged=True, on_printed=printing)
        engine = Engine(config, policy)
        due = [case for case in selected_cases(config, cases) if not engine.stored(job.spec, case)]
    timed = engine.measure([job.spec], due)[0] if due else None
    devices = devices_for(job.spec, config)
    stored = {case.name: stored_records(engine.results, job.spec, case, devices) for case in cases}
    unstored = [case.name for case in due if not stored[case.name]]
    for name in unstored if timed else ():
        assert timed is not None
        stored[name] = [replace(timed, results=[result for result in timed.results if result.case == name])]
    is_stale = bool(unstored)
    return job, combined([record for records in stored.values() for record in records]), is_stale


def _for_preparing(config: Config, place: str) -> Config:
    """On a cluster, Slurm keeps this work away from the timed jobs."""
    return replace(config, exclusive=False) if "cluster" in place else config


def _by_path(config: Config) -> Config:
    """For finding a workload and a variant that are given by their paths."""
    return replace(config, kernel_dirs=[])


def _account_for_old_record(job: Benchmark, record: Record) -> None:
    """Say what the new record leaves out. Keep a copy of one that did not come from the store."""
    if not job.record.is_file():
        return
    old, digest = read_record(job.record), file_sha256(job.record)
    if old == record:
        return
    if digest not in (path.read_text(errors="replace") for path in job.store.glob(f"*/{RECORD_DIGEST}")):
        copy = STORE / "replaced" / job.id / f"{digest[:12]}.json"
        with atomic_path(copy) as partial:
            shutil.copyfile(job.record, partial)
        fault = "did not come from this folder's store" if old else "was damaged"
        print(f"{job.record} {fault}, and is replaced; a copy is in {copy}", file=sys.stderr)
    elif old and (gone := {one.case for one in old.results} - {one.case for one in record.results}):
        why = "timed with other settings or sources; going back to those brings them back"
        print(f"{job.name}: left out {', '.join(sorted(gone))}, {why}", file=sys.stderr)


def main(config: str, place: str, job: str, *arguments: str) -> int:
    os.environ.pop("MPLBACKEND", None)  # A notebook's names a package that this Python may lack.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwinding ends the worker.
    try:
        globals()[job](Config(**json.loads(config)), place, *arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return leave_cause(128 + signal.SIGINT, "interrupted; the same command goes on from here")
    except (LadderError, OSError) as error:
        return leave_cause(getattr(error, "exit_status", 1), str(error))
    return 0
