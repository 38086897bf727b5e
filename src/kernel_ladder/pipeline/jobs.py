"""The work of the rules. Each job takes its orders from the plan. Standard output is its log."""

import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from time import monotonic, time
from typing import Any

from kernel_ladder.errors import LadderError, Unsupported
from kernel_ladder.measure.building import build_ahead
from kernel_ladder.measure.record import Record
from kernel_ladder.measure.runner import Options, run_variant
from kernel_ladder.pipeline.ledger import Ledger, copy_path, record_path
from kernel_ladder.pipeline.machine import detect_node, lacks_gpu, machine_key
from kernel_ladder.spec.backend_table import BACKENDS
from kernel_ladder.spec.cases import Case, list_cases
from kernel_ladder.spec.variants import read_variant

Orders = dict[str, Any]


def build(orders: Orders, name: str) -> None:
    job = orders["benchmarks"][name]
    spec = read_variant(Path(job["folder"]), job["workload"])
    cases = [case for case in list_cases(orders["config"], spec.workload, job["section"]) if case.name in job["due"]]
    print(build_ahead(spec, cases, orders["config"]))


def reference(orders: Orders, case_id: str) -> None:
    """Refuse a bad case before anything is timed, and store the answers that every variant is checked against."""
    workload, parameters = orders["cases"][case_id]
    with suppress(Unsupported):  # Each variant's record will give the reason.
        problem = Case(workload, case_id, {}).changed(parameters).problem(orders["config"])
        print(problem.describe())
        for part in (*problem.probes(), problem):
            for draw in part.solved_draws if part.is_slow_to_solve else ():
                part.reference(draw)


def benchmark(orders: Orders, name: str) -> None:
    """Time the cases that are due, and write a record of them and of those that still hold."""
    job, config = orders["benchmarks"][name], orders["config"]
    spec = read_variant(Path(job["folder"]), job["workload"])
    ledger, machine = Ledger.load(name), machine_key(spec.backend, config)
    kept = {
        case: key
        for case, key in job["keys"].items()
        if ledger.machine == machine and ledger.keys.get(case) == key and case not in job["due"]
    }
    cases = list_cases(config, spec.workload, job["section"])
    due = [case for case in cases if case.name in job["selected"] and case.name not in kept]
    old_copy = copy_path(name, ledger.attempt)
    earlier = Record.load(old_copy) if kept else None
    replace(ledger, unfinished=True).save(name)

    begun = monotonic()
    is_skipped = BACKENDS[spec.backend].needs_gpu and lacks_gpu()
    options = Options(ceilings=True, locks=not is_skipped, on_printed=lambda printed: print(printed, end=""))
    record = run_variant(spec, due, config, options)
    if earlier:
        order = [case.name for case in cases]
        results = [*record.results, *(result for result in earlier.results if result.case in kept)]
        record = replace(
            record if due else earlier,
            devices=earlier.devices | record.devices,
            results=sorted(results, key=lambda result: order.index(result.case)),
        )

    failed = sorted({result.case for result in record.results if result.status in ("failed", "incorrect")})
    keys = kept | {case.name: job["keys"][case.name] for case in due}
    record.save(copy_path(name, job["attempt"]))
    Ledger(job["attempt"], machine, time(), keys, failed, is_skipped).save(name)
    record.save(record_path(name))
    if job["attempt"] != ledger.attempt:
        old_copy.unlink(missing_ok=True)
    for result in record.results:
        print(f"{result.case}: {result.status} {result.reason}")
    if not is_skipped:
        print(f"{name}: {record.status} ({monotonic() - begun:.1f} s)", file=sys.stderr)


def detect(orders: Orders, kind: str) -> None:
    detect_node(kind, orders["config"])


def verdict(orders: Orders, page: str) -> None:
    from kernel_ladder.report.terminal import print_outcome

    if failures := print_outcome(orders["records"], Path(page)):
        raise LadderError(f"{failures} of {len(orders['records'])} variants failed or gave a wrong result")
