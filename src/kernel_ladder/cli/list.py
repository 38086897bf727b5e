"""kernel-ladder list"""

from typing import Annotated

import typer

from kernel_ladder.cli import options
from kernel_ladder.report.text import TextTable, print_table
from kernel_ladder.variant.finding import list_variants
from kernel_ladder.workload import as_plain
from kernel_ladder.workload.cases import Case, list_cases
from kernel_ladder.workload.ladders import find_ladder, list_ladders


def command(
    workload: Annotated[str | None, typer.Argument(metavar="[WORKLOAD]", help="Show this one in full.")] = None,
    changes: options.ConfigChanges = None,
    configfile: options.ConfigFile = None,
) -> None:
    """Show the workloads, with their cases and variants."""
    config = options.command_config(changes, configfile, workload)
    if workload is None:
        for name, ladder in list_ladders(config).items():
            specs = list_variants(config, ladder)
            print(name)
            print(f"  cases     {', '.join(case.name for case in list_cases(config, ladder))}")
            print(f"  variants  {', '.join(spec.name for spec in specs if not spec.peer) or 'none'}")
            print(f"  peers     {', '.join(spec.name for spec in specs if spec.peer)}")
        return
    ladder = find_ladder(config, workload)
    print_table(
        TextTable(("Case", "Parameters"), (), [(case.name, _spelt(case)) for case in list_cases(config, ladder)])
    )
    print()
    rows = [
        (spec.name + (" (peer)" if spec.peer else ""), spec.backend, spec.precision, spec.idea)
        for spec in list_variants(config, ladder)
    ]
    print_table(TextTable(("Variant", "Back end", "Precision", "Idea"), (), rows))


def _spelt(case: Case) -> str:
    return ", ".join(f"{key}={value}" for key, value in as_plain(case.parameters).items() if value is not None)
