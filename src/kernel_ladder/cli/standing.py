"""Where a user's variant lands on the ladder, as a table under its result."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

from kernel_ladder.errors import InputError
from kernel_ladder.measure.record import Record
from kernel_ladder.report.rows import Row, make_rows
from kernel_ladder.report.runs import REFERENCE_RUN, load_records
from kernel_ladder.report.tables import TextTable
from kernel_ladder.report.terminal import print_table
from kernel_ladder.report.units import duration, times
from kernel_ladder.spec.cases import list_cases
from kernel_ladder.spec.config import load_config

LOCAL_RUN = Path("results")
HEADINGS = ("variant", "precision", "device", "compute", "yours is")


def print_standing(record: Record) -> None:
    """Set the record against the same job in this folder's results, or else in the published ones."""
    own = next((row for row in make_rows([record]) if row.is_ranked), None)
    if own is None:
        return
    local = _rivals(own, LOCAL_RUN)
    if local:
        _print_ladder(own, local, f"On the ladder, from {LOCAL_RUN}/:")
    elif published := _rivals(own, REFERENCE_RUN):
        _print_ladder(own, published, f"On the ladder, from the PUBLISHED {REFERENCE_RUN.name} run, not this machine:")
    if not local or not own.best_peer:
        print(_how_to_measure(own))


def _rivals(own: Row, run: Path) -> list[Row]:
    """The run's rows of the same job. This also sets `own.best_peer`."""
    try:
        records = load_records(sorted((run / own.record.workload).glob("[!.]*.json")))
    except InputError as error:
        print(f"Left out of the comparison: {error}")
        return []
    alone = replace(own.record, results=[own.result])
    # The pipeline may have run an earlier form of this very variant.
    rows = make_rows([alone, *(other for other in records if (other.variant, other.rung) != (own.name, alone.rung))])
    own.best_peer = rows[0].best_peer
    return [row for row in rows[1:] if row.is_ranked and row.job == own.job]


def _print_ladder(own: Row, rivals: list[Row], title: str) -> None:
    print(f"\n{title}")
    cells = [
        (
            f"{row.name}{' (peer)' if row.record.peer else ''}",
            row.record.precision,
            row.result.device,
            duration(row.ms),
            "<- here" if row is own else _verdict(own, row),
        )
        for row in sorted([own, *rivals], key=lambda row: -row.ms)
    ]
    print_table(TextTable(HEADINGS, ("compute",), cells))
    if peer := own.best_peer:
        print(f"Against {peer.name}, the best peer of this precision and device: {_verdict(own, peer)}.")


def _verdict(own: Row, other: Row) -> str:
    if own.compute.ties_with(other.compute):
        return "a tie"
    return f"{times(other.ms / own.ms)} faster" if own.ms < other.ms else f"{times(own.ms / other.ms)} slower"


def _how_to_measure(own: Row) -> str:
    workload, case, parameters = own.record.workload, own.result.case, own.result.parameters
    settings = [f"cases={case}"]
    usual = next((known.parameters for known in list_cases(load_config(), workload) if known.name == case), {})
    if changed := {key: value for key, value in parameters.items() if value != usual.get(key)}:
        settings.append(f"parameters={json.dumps({workload: {case: changed}})}")
    command = shlex.join(["kernel-ladder", "run", workload, "--config", *settings])
    return f"To set it against the ladder and its peers on this machine, first run:\n  {command}"
