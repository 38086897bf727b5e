"""kernel-ladder bench"""

import sys
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from kernel_ladder.cli import options
from kernel_ladder.cli.printing import print_record
from kernel_ladder.errors import InputError
from kernel_ladder.files import atomic_path
from kernel_ladder.measure.record import Record
from kernel_ladder.measure.runner import OVER_BUDGET, Options, run_variant
from kernel_ladder.paths import KERNELS
from kernel_ladder.spec.cases import Case, list_cases
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec, find_variant


def command(
    workload: options.WorkloadName,
    variant: options.VariantName,
    case_name: options.CaseName = None,
    settings: options.Settings = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the record and nothing else.")] = False,
    save: Annotated[Path | None, typer.Option(metavar="OUT.npz", help="Write the result arrays.")] = None,
    changes: options.ConfigChanges = None,
    configfile: options.ConfigFile = None,
) -> None:
    """Check and time one variant on one case."""
    config = options.command_config(changes, configfile)
    case = options.command_case(config, workload, case_name, settings)
    spec = find_variant(config, case.workload, variant)
    if save and save.is_dir():
        raise InputError(f"--save needs a file's name, and {save} is a folder")
    is_users = not spec.folder.is_relative_to(KERNELS)
    outputs: dict[str, Any] = {}
    record = _run(spec, case, config, outputs)
    # A beginner's C folder is too slow for some first cases, and a skip would teach nothing.
    for other in list_cases(config, case.workload)[1:] if is_users and not (case_name or settings) else ():
        if record.worst.reason.startswith(OVER_BUDGET):
            print(f"Case {record.worst.case} is {OVER_BUDGET}; trying {other.name}.", file=sys.stderr)
            record = _run(spec, other, config, outputs)
    if save and outputs:
        with atomic_path(save) as partial, partial.open("wb") as file:
            np.savez(file, **outputs)
    elif save:
        print(f"{save} was not written: there is no checked result.", file=sys.stderr)
    if as_json:
        print(record.to_json(), end="")
    else:
        print_record(record)
        if is_users and record.status == "ok":
            from kernel_ladder.cli.standing import print_standing

            print_standing(record)
    raise typer.Exit(1 if record.is_failure else 0)


def _run(spec: VariantSpec, case: Case, config: Config, outputs: dict[str, Any]) -> Record:
    problem = case.problem(config)  # Bad input is bad input even where the variant would be skipped.
    chosen = Options(
        make_problem=lambda *_: problem,
        on_outputs=outputs.update,
        on_printed=lambda printed: print(printed, end="", file=sys.stderr),
    )
    return run_variant(spec, [case], config, chosen)
