"""Several runs together: machines side by side, and one machine over time."""

from collections.abc import Sequence
from dataclasses import dataclass

from kernel_ladder.report.comparison import change_between, changed_parameters
from kernel_ladder.report.findings import overview
from kernel_ladder.report.rows import Row, grouped
from kernel_ladder.report.runs import Run
from kernel_ladder.report.tables import case_label, time_cell
from kernel_ladder.report.text_table import Cell, TextTable
from kernel_ladder.report.units import MISSING, duration, sizes_text
from kernel_ladder.spec.ladders import ladder_order

OLDER = " (older rule)"


@dataclass(frozen=True)
class History:
    machine: str
    tables: dict[str, TextTable]  # by workload


def machines_table(runs: Sequence[Run]) -> TextTable:
    """The best variant of each case that several runs timed with the same parameters and data."""
    best = [
        (place, found.precision, found.own) for place, run in enumerate(runs) for found in overview(run) if found.own
    ]
    best.sort(key=lambda entry: ladder_order(entry[2].workload))
    lines = []
    for entries in grouped(best, lambda entry: (entry[2].work, entry[1])).values():
        cells = {place: f"{time_cell(row)} ({row.name})" for place, _, row in entries}
        _, precision, first = entries[0]
        if len(cells) > 1:
            times = [cells.get(place, MISSING) for place in range(len(runs))]
            lines.append([f"{first.workload} {case_label(first)}", precision, *times, _sizes(first)])
    return TextTable(("Case", "Precision", *map(_heading, runs), "Sizes"), (), lines)


def by_machine(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """Oldest first. Records hold no host name, so a machine is known by its GPUs, or without any by its CPU."""

    def machine(run: Run) -> str:
        timed = [row for row in run.all_rows if row.is_timed]
        devices = {row.result.device for row in timed if row.kind != "cpu"} or set(run.hardware[:1])
        return ", ".join(sorted(devices))

    return grouped(sorted(runs, key=lambda run: run.created), machine)


def histories(runs: Sequence[Run]) -> list[History]:
    found = (History(machine, _history_tables(own)) for machine, own in by_machine(runs).items() if machine)
    return [history for history in found if history.tables]


def _history_tables(runs: Sequence[Run]) -> dict[str, TextTable]:
    """A line for each result. One whose parameters or device changed starts a new line."""
    lines: dict[tuple[str, str, str, str], list[dict[int, Row]]] = {}
    for place, run in enumerate(runs):
        for row in (row for row in run.distinct_rows if row.result.status != "skipped"):
            alike = lines.setdefault((row.workload, row.result.case, row.name, row.result.device), [])
            line = next((line for line in alike if not changed_parameters(line[max(line)], row)), None)
            if line is None:
                alike.append(line := {})
            line[place] = row
    headings = [f"{_heading(run)}, {run.date}" for run in runs]
    tables = {}
    for workload, keys in grouped(sorted(lines, key=lambda key: ladder_order(key[0])), lambda key: key[0]).items():
        own = [line for key in keys for line in lines[key]]
        if any(len(line) > 1 for line in own):
            rows = [_history_cells(line, len(runs)) for line in own]
            tables[workload] = TextTable(("Result", *headings, "Sizes"), headings, rows)
    return tables


def _history_cells(line: dict[int, Row], count: int) -> list[str]:
    cells, last = [], None
    for row in map(line.get, range(count)):
        if row is None or not row.ok:
            cells.append(Cell(row.result.status, "failed") if row else Cell(MISSING))
            continue
        word = change_between(last, row).verdict if last else ""
        cells.append(Cell(f"{word}: {_compared_time(row)}" if word else _compared_time(row), word.replace(" ", "-")))
        last = row
    newest = line[max(line)]
    return [f"{newest.name}, {case_label(newest)}", *cells, _sizes(newest)]


def _compared_time(row: Row) -> str:
    """A verdict against today's rule allows for the preparation that the older one left out."""
    left_out = row.result.preparation if row.result.older_rule else None
    return time_cell(row) + (f" + {duration(left_out.median_ms)} to prepare" if left_out else "")


def _heading(run: Run) -> str:
    return run.label + (OLDER if run.uses_older_rule else "")


def _sizes(row: Row) -> Cell:
    return Cell(sizes_text(row.result), "text")
