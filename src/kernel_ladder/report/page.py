"""The report: one HTML page that needs no other file, with its plots also saved beside it."""

from collections.abc import Sequence
from pathlib import Path

from kernel_ladder.files import write_text
from kernel_ladder.report.markup import render
from kernel_ladder.report.runs import Run
from kernel_ladder.report.sections import Sections


def write_report(runs: Sequence[Run], folder: Path, pdf: bool = False) -> list[Path]:
    """Write `folder`/index.html and `folder`/plots/, and perhaps report.pdf. Returns the documents' paths."""
    sections = Sections(runs)
    written = [write_page(sections, folder)]
    if pdf:
        from kernel_ladder.report.pdf import write_pdf

        written.append(write_pdf(sections, folder / "report.pdf"))
    return written


def write_page(sections: Sections, folder: Path, on_site: bool = False) -> Path:
    sections.gallery.draw()
    page = render("report.html", runs=sections.runs, sections=sections, on_site=on_site)
    sections.gallery.save(folder / "plots")
    write_text(folder / "index.html", page)
    return folder / "index.html"
