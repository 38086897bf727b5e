"""kernel-ladder publish"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from kernel_ladder.report import publishing
from kernel_ladder.report.findings import tally
from kernel_ladder.report.runs import PUBLISHED, load_run


def command(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="The machine's name. Without it, only the site is built.")
    ] = None,
    results: Annotated[Path, typer.Option("--from", metavar="FOLDER", help="The run to save.")] = Path("results"),
) -> None:
    """Save a run under results/published/NAME, without names or local paths, and build the site of all such runs."""
    if name is not None:
        publishing.check_name(name)
        run = load_run(results)
        if changed := publishing.outdated(run):
            print(f"warning: changed since they were timed: {', '.join(changed)}", file=sys.stderr)
        if earlier := publishing.publish(run, name):
            print(f"The run that had this name is now in {earlier}")
        print(f"Published {PUBLISHED / name}. {tally(run.all_rows)}")
    print(f"Site: {publishing.build_site()}")
