"""kernel-ladder compare"""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from kernel_ladder.errors import InputError
from kernel_ladder.report.comparison import DEFAULT_THRESHOLD, Change, cautions, changes_table, compare_runs
from kernel_ladder.report.runs import load_run
from kernel_ladder.report.text import first_few, markdown_text, print_table


def command(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="A results folder, or one record.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The same, after the change.")],
    threshold: Annotated[
        str, typer.Option(metavar="SHARE", help="The slowdown that is a regression, as 5% or 0.05.")
    ] = f"{DEFAULT_THRESHOLD:.0%}",
    drift: Annotated[
        str | None, typer.Option(metavar="SHARE", help="How far an unchanged kernel's time moves between runs.")
    ] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")] = False,
) -> None:
    """Say which results became faster or slower. The exit status is 1 if any regressed, and 3 if that is unknown."""
    limit = _share("--threshold", threshold)
    changes = compare_runs(load_run(old), load_run(new), None if drift is None else _share("--drift", drift))
    if not any(change.old and change.new for change in changes):
        raise InputError(f"{old} and {new} have no case of any variant in common")
    table = changes_table(changes, limit)
    regressions = sum(change.is_regression(limit) for change in changes)
    counts = ", ".join(f"{count} {verdict}" for verdict, count in Counter(c.verdict for c in changes).most_common())
    closing = f"{counts}. Regressions past {100 * limit:g}%: {regressions}."
    doubt = _doubt(changes)
    if doubt and not regressions:
        closing += f" Inconclusive: {doubt}."
    if markdown:
        warnings = "".join(f"- Warning: {markdown_text(line)}\n" for line in cautions(changes))
        print("\n".join(part for part in (table.markdown(), warnings, closing) if part))
    else:
        print_table(table)
        for line in cautions(changes):
            print(f"warning: {line}", file=sys.stderr)
        print(closing)
    raise typer.Exit(1 if regressions else 3 if doubt else 0)


def _doubt(changes: list[Change]) -> str:
    if labels := [change.label for change in changes if change.is_inconclusive]:
        return f"timed in OLD, but with no verdict now: {first_few(labels, 3)}"
    return "" if any(change.is_decided for change in changes) else "no result was timed on both sides"


def _share(option: str, text: str) -> float:
    in_percent = text.strip().endswith("%")
    try:
        number = float(text.strip().removesuffix("%"))
    except ValueError:
        number = -1
    # A bare 5 could mean 5% or 500%, and the second would let every regression pass.
    if not 0 <= number < (1e6 if in_percent else 1):
        raise InputError(f"{option} must be a percentage such as 5%, or a fraction below 1 such as 0.05, not {text!r}")
    return number / 100 if in_percent else number
