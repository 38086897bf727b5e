"""kernel-ladder report"""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from kernel_ladder.errors import InputError
from kernel_ladder.report.runs import PARTS, load_runs, with_reference

ONLY = f"A workload, or one of {', '.join(PARTS)}; may be repeated."


def command(
    folders: Annotated[
        list[Path] | None, typer.Argument(metavar="[FOLDER]...", help="Results folders; by default results.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where the page and its plots go.")] = Path(
        "results/report"
    ),
    only: Annotated[list[str] | None, typer.Option(metavar="PART", help=ONLY)] = None,
    pdf: Annotated[bool, typer.Option("--pdf", help="Also write report.pdf, to hand in. Needs the pdf extra.")] = False,
) -> None:
    """Build the report from stored results, with several machines side by side."""
    from kernel_ladder.report.page import write_report

    if pdf and find_spec("reportlab") is None:
        raise InputError("--pdf needs the `pdf` extra; run: pip install 'kernel-ladder[pdf]'")
    runs = [run.only(only or []) for run in load_runs(folders or [Path("results")])]
    if empty := [run.name for run in runs if not run.all_records]:
        raise InputError(f"{empty[0]} has no records of what --only chose")
    for path in write_report(runs if folders else with_reference(runs[0]), out, pdf=pdf):
        print(f"Report: {path}")
