"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from kernel_ladder.config import Config, load_config, read_config_file, split_assignments
from kernel_ladder.errors import choose
from kernel_ladder.workload.cases import Case, find_case, list_cases, selected_cases
from kernel_ladder.workload.ladders import ladder_at, list_ladders

WorkloadName = Annotated[str, typer.Argument(metavar="WORKLOAD", help="A name from `kernel-ladder list`, or a path.")]
VariantName = Annotated[str, typer.Argument(metavar="VARIANT", help="A variant's name, or its file or folder.")]
CaseName = Annotated[str | None, typer.Option("--case", help="The case; by default the workload's first.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a parameter, or give an input as .npy.")
]
PrecisionName = Annotated[str | None, typer.Option("--precision", help="The variant's class, such as fp32 or bf16.")]
BackendName = Annotated[str | None, typer.Option("--backend", help="For a .py file: numpy, torch, cupy or jax.")]
ConfigChanges = Annotated[list[str] | None, typer.Option("--config", metavar="KEY=VALUE", help="Change a config key.")]
ConfigFile = Annotated[Path | None, typer.Option("--configfile", help="A YAML file of config changes.")]


def command_config(changes: list[str] | None, file: Path | None, workload: str | None = None) -> Config:
    """`workload` may be a path, whose ladder the config may then speak of."""
    ladder = ladder_at(workload) if workload else None
    given = [read_config_file(file)] if file else []
    return load_config(*given, split_assignments(changes or []), workloads=[ladder.name] if ladder else [])


def command_cases(config: Config, workload: str, name: str | None, settings: list[str] | None) -> list[Case]:
    """The named case; or else this workload's among the config's `cases`; or else its first."""
    cases = [find_case(config, workload, name)]
    if config.cases and not name:
        own = list_cases(config, workload)
        chosen = selected_cases(config, own)
        if not chosen:  # They may be meant for other workloads, but a misspelt name is still a mistake.
            others = (case for ladder in list_ladders(config).values() for case in list_cases(config, ladder))
            choose("case", config.cases[0], {case.family for case in (*own, *others)})
        cases = chosen or cases
    return [case.changed(split_assignments(settings or [])) for case in cases]


def command_case(config: Config, workload: str, name: str | None, settings: list[str] | None) -> Case:
    return command_cases(config, workload, name, settings)[0]
