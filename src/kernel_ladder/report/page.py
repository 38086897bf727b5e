"""The report: one HTML page that needs no other file, with its plots also saved beside it."""

from collections.abc import Sequence
from pathlib import Path

from kernel_ladder.files import write_text
from kernel_ladder.report import findings, provenance, tables
from kernel_ladder.report.looks import assign_looks
from kernel_ladder.report.markup import render
from kernel_ladder.report.runs import Run
from kernel_ladder.report.sections import Sections


def write_report(runs: Sequence[Run], folder: Path) -> Path:
    """Write `folder`/index.html and `folder`/plots/, and return the page's path."""
    looks = assign_looks(record for run in runs for record in run.records + run.sweeps)
    sections = Sections(runs, looks)
    sections.gallery.draw()
    page = render(
        "report.html",
        runs=runs,
        looks=looks,
        sections=sections,
        findings=findings,
        provenance=provenance,
        tables=tables,
    )
    sections.gallery.save(folder / "plots")
    write_text(folder / "index.html", page)
    return folder / "index.html"
