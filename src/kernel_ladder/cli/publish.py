"""kernel-ladder publish"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from kernel_ladder.errors import InputError
from kernel_ladder.report.findings import tally
from kernel_ladder.report.publishing import build_site, changed_since, check_run_name, publish_run
from kernel_ladder.report.rows import PUBLISHED
from kernel_ladder.report.runs import PARTS, load_run

ONLY = f"A workload, or one of {', '.join(PARTS)}; may be repeated. The rest of the published run stays."


def command(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="The run's name. Without it, only the site is built.")
    ] = None,
    results: Annotated[Path, typer.Option("--from", metavar="FOLDER", help="The run to save.")] = Path("results"),
    only: Annotated[list[str] | None, typer.Option(metavar="PART", help=ONLY)] = None,
    site: Annotated[bool, typer.Option(help="Build the site afterwards.")] = True,
) -> None:
    """Save a run under results/published/NAME, without local paths, and build the site of all such runs."""
    if name is not None:
        check_run_name(name)
        run = load_run(results).only(only or [])
        if changed := changed_since(run):
            print(f"warning: changed since they were timed: {', '.join(changed)}", file=sys.stderr)
        if earlier := publish_run(run, name, merges=bool(only)):
            print(f"The run that had this name is now in {earlier}")
        print(f"Published {PUBLISHED / name}. {tally(run.all_rows)}")
    elif only or not site:
        raise InputError("--only and --no-site need the NAME to publish under")
    if site:
        print(f"Site: {build_site()}")
