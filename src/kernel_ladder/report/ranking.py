"""Where a user's variant lands on the ladder, as a table under its result."""

import json
import os
import shlex
from dataclasses import replace
from pathlib import Path

from kernel_ladder.config import load_config
from kernel_ladder.errors import InputError
from kernel_ladder.measure.record import Record
from kernel_ladder.report.rows import (
    FLAG,
    FLAG_NOTE,
    OLDER_RULE,
    REFERENCE_RUN,
    Row,
    load_records,
    make_rows,
    time_cell,
)
from kernel_ladder.report.text import TextTable, print_table, times
from kernel_ladder.workload import as_plain
from kernel_ladder.workload.cases import list_cases
from kernel_ladder.workload.ladders import Ladder, list_ladders

LOCAL_RUN = Path("results")
HEADINGS = ("variant", "precision", "device", "kernel time", "yours is")


def print_ranking(record: Record, ladder: Ladder) -> None:
    """Set the record against the same job in this folder's results, or else in the published ones."""
    own = next((row for row in make_rows([record]) if row.is_timed), None)
    if own is None:
        return
    local = _rivals(own, LOCAL_RUN)
    if local:
        _print_ladder(own, local, f"On the ladder, from {LOCAL_RUN}/:")
    elif published := _rivals(own, REFERENCE_RUN):
        _print_ladder(own, published, f"On the ladder, from the PUBLISHED {REFERENCE_RUN.name} run, not this machine:")
    if not local or not own.best_peer:
        print(_how_to_measure(own, ladder))


def _rivals(own: Row, run: Path) -> list[Row]:
    """The run's rows of the same job. This also sets `own.best_peer`."""
    try:
        records = load_records(sorted((run / own.workload).glob("[!.]*.json")))
    except InputError as error:
        print(f"Left out of the comparison: {error}")
        return []
    alone = replace(own.record, results=[own.result])
    # The pipeline may have run an earlier form of this very variant.
    rows = make_rows([alone, *(other for other in records if (other.variant, other.rung) != (own.name, alone.rung))])
    own.best_peer = rows[0].best_peer
    return [row for row in rows[1:] if row.is_timed and row.job == own.job]


def _print_ladder(own: Row, rivals: list[Row], title: str) -> None:
    print(f"\n{title}")
    cells = [
        (
            f"{row.name}{' (peer)' if row.record.peer else ''}",
            row.precision,
            row.result.device,
            time_cell(row),
            "<- here" if row is own else _verdict(own, row),
        )
        for row in sorted([own, *rivals], key=lambda row: -row.ms)
    ]
    print_table(TextTable(HEADINGS, ("kernel time",), cells))
    if peer := own.best_peer:
        print(f"Against {peer.name}, the best peer of this precision and device: {_verdict(own, peer)}.")
    if any(row.result.flags for row in [own, *rivals]):
        print(FLAG_NOTE)
    if any(row.result.older_rule for row in rivals):
        print(OLDER_RULE)


def _verdict(own: Row, other: Row) -> str:
    speedup = own.speedup_over(other)
    factor = times(max(speedup.value, 1 / speedup.value))
    text = {"tie": "a tie", "no evidence": "no evidence"}.get(speedup.verdict, f"{factor} {speedup.verdict}")
    return text + (f" {FLAG}" if speedup.flags else "")


def _how_to_measure(own: Row, ladder: Ladder) -> str:
    case, config = own.result.case, load_config()
    family = own.result.sweep["name"] if own.result.sweep else case  # The config names no single point.
    settings = [f"cases={family}"]
    if ladder.path and ladder.name not in list_ladders(config):
        settings.append(f"kernel_dirs={os.path.relpath(ladder.folder or ladder.path)}")
    usual = next((known.parameters for known in list_cases(config, ladder) if known.name == case), {})
    if changed := {key: value for key, value in own.result.parameters.items() if value != usual.get(key)}:
        settings.append(f"parameters={json.dumps({ladder.name: {family: as_plain(changed)}})}")
    command = shlex.join(["kernel-ladder", "run", ladder.name, "--config", *settings])
    return f"To set it against the ladder and its peers on this machine, first run:\n  {command}"
