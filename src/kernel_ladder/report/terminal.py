"""The short table that ends a run."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from textwrap import shorten

from rich import box
from rich.console import Console
from rich.table import Table

from kernel_ladder.report.findings import against_peers, notices
from kernel_ladder.report.rows import Row, make_rows
from kernel_ladder.report.runs import load_records
from kernel_ladder.report.suites import suites_table
from kernel_ladder.report.tables import FLAG, findings_table
from kernel_ladder.report.text_table import TextTable
from kernel_ladder.report.units import first_few

NAMES_SHOWN = 4
REASON_CHARACTERS = 300


def print_outcome(record_paths: Iterable[Path | str], page: Path) -> int:
    """Print the best kernel times, the failures and the skips. Returns how many variants failed or were wrong."""
    records = load_records(map(Path, record_paths))
    rows = make_rows(records)
    print_table(findings_table(against_peers(rows), whole_names=True, sizes=False))
    for line in _trouble(rows):
        print(line)
    print_table(suites_table(rows))
    counts = Counter(record.status for record in records)
    print(f"Variants: {', '.join(f'{count} {status}' for status, count in counts.most_common())}. Report: {page}")
    return sum(record.is_failure for record in records)


def print_table(text: TextTable) -> None:
    if not text.rows:
        return
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    for heading in text.headings:
        table.add_column(heading, justify="right" if heading in text.numeric else "left")
    for cells in text.rows:
        table.add_row(*cells)
    # Wide enough that no cell is ever cut short, whatever the terminal.
    Console(markup=False, emoji=False, highlight=False, width=1000).print(table)


def _trouble(rows: Sequence[Row]) -> list[str]:
    lines = []
    for notice in notices(rows):
        if notice.status not in ("flagged", "declined"):
            places = first_few(notice.places, NAMES_SHOWN)
            lines.append(f"{notice.status}: {places}: {shorten(notice.text, REASON_CHARACTERS, placeholder=' …')}")
    if declining := list(dict.fromkeys(f"{row.workload}/{row.name}" for row in rows if row.result.declined)):
        lines.append(f"declined some check shapes: {first_few(declining, NAMES_SHOWN)}")
    if causes := Counter(cause for row in rows for cause in row.flag_causes):
        lines.append(
            f"flagged results ({FLAG}): {', '.join(f'{count} for {cause}' for cause, count in causes.items())}"
        )
    return lines
