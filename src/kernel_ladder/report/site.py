"""The static site of all published runs."""

import shutil
from pathlib import Path

from kernel_ladder.errors import InputError
from kernel_ladder.files import write_text
from kernel_ladder.report.machines import by_machine, histories, machines_table
from kernel_ladder.report.markup import render
from kernel_ladder.report.page import write_page
from kernel_ladder.report.runs import PUBLISHED, load_run
from kernel_ladder.report.sections import Sections
from kernel_ladder.report.summary import write_summaries

SITE = Path("results/site")


def build_site() -> Path:
    """A front page, and a report and summaries for each published run. Returns the front page's path."""
    runs = [load_run(folder) for folder in sorted(PUBLISHED.glob("[!.]*/"))]
    if not runs:
        raise InputError(f"{PUBLISHED} holds no run; save one with `kernel-ladder publish NAME`")
    shutil.rmtree(SITE, ignore_errors=True)
    overviews = []
    for run in sorted(runs, key=lambda run: run.created, reverse=True):
        sections = Sections([run])
        write_page(sections, SITE / run.name, on_site=True)
        write_summaries(run, SITE / run.name)
        overviews += sections.overviews
    newest = [own[-1] for own in by_machine(runs).values()]
    front = render(
        "site.html", overviews=overviews, newest=newest, machines=machines_table(newest), histories=histories(runs)
    )
    write_text(SITE / "index.html", front)
    return SITE / "index.html"
