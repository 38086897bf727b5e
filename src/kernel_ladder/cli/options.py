"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from kernel_ladder.errors import choose
from kernel_ladder.spec.cases import Case, find_case, workload_names
from kernel_ladder.spec.config import Config, load_config, read_config_file, split_assignments

WorkloadName = Annotated[str, typer.Argument(metavar="WORKLOAD", help="mlp, normalize, gemm, cnn or conv.")]
VariantName = Annotated[str, typer.Argument(metavar="VARIANT", help="A variant's name, or its folder.")]
CaseName = Annotated[str | None, typer.Option("--case", help="The case; by default the workload's first.")]
Settings = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a case parameter.")]
ConfigChanges = Annotated[list[str] | None, typer.Option("--config", metavar="KEY=VALUE", help="Change a config key.")]
ConfigFile = Annotated[Path | None, typer.Option("--configfile", help="A YAML file of config changes.")]


def command_config(changes: list[str] | None, file: Path | None) -> dict[str, Any]:
    return load_config(read_config_file(file) if file else {}, split_assignments(changes or []))


def command_case(config: Config, workload: str, name: str | None, settings: list[str] | None) -> Case:
    workload = choose("workload", workload, workload_names(config))
    return find_case(config, workload, name).changed(split_assignments(settings or []))
