"""The jobs of workflow/rules/report.smk."""

from collections.abc import Sequence
from pathlib import Path

from kernel_ladder.files import write_text
from kernel_ladder.report.rows import make_rows
from kernel_ladder.report.runs import CURRENT, load_records, load_run, with_reference
from kernel_ladder.report.summary import summary_csv


def summary(output: Path, records: Sequence[Path]) -> None:
    write_text(output, summary_csv(make_rows(load_records(records))))
    write_text(output.with_name(CURRENT), "".join(f"{path.relative_to(output.parent)}\n" for path in records))


def page(output: Path, records: Sequence[Path]) -> None:
    from kernel_ladder.report.page import write_report

    write_report(with_reference(load_run(output.parents[1], records)), output.parent)
