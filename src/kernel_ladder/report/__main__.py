"""The jobs of workflow/rules/report.smk."""

from pathlib import Path
from typing import Annotated

import typer

from kernel_ladder.files import write_text
from kernel_ladder.report.rows import make_rows
from kernel_ladder.report.runs import CURRENT, load_records, load_run, with_reference
from kernel_ladder.report.summary import summary_csv

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
Records = Annotated[list[Path] | None, typer.Argument()]


@app.command()
def summary(output: Path, records: Records = None) -> None:
    write_text(output, summary_csv(make_rows(load_records(records or []))))
    write_text(output.with_name(CURRENT), "".join(f"{path.relative_to(output.parent)}\n" for path in records or []))


@app.command()
def page(output: Path, records: Records = None) -> None:
    from kernel_ladder.report.page import write_report

    write_report(with_reference(load_run(output.parents[1], records or [])), output.parent)


if __name__ == "__main__":
    app()
