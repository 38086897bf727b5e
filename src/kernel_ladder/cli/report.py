"""kernel-ladder report"""

from pathlib import Path
from typing import Annotated

import typer

from kernel_ladder.report.runs import load_runs, with_reference


def command(
    folders: Annotated[
        list[Path] | None, typer.Argument(metavar="[FOLDER]...", help="Results folders; by default results.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where the page and its plots go.")] = Path(
        "results/report"
    ),
) -> None:
    """Build the report from records alone, with several machines side by side."""
    from kernel_ladder.report.page import write_report

    runs = load_runs(folders or [Path("results")])
    print(f"Report: {write_report(runs if folders else with_reference(runs[0]), out)}")
