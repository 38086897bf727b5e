"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer
import yaml

from kernel_ladder.cases import Case, find_case, workload_names
from kernel_ladder.config import Config, load_config, split_assignments
from kernel_ladder.errors import InputError, choose

WorkloadName = Annotated[str, typer.Argument(metavar="WORKLOAD", help="mlp, normalize, gemm, cnn or conv.")]
VariantName = Annotated[str, typer.Argument(metavar="VARIANT", help="A variant's name, or its folder.")]
CaseName = Annotated[str | None, typer.Option("--case", help="The case; by default the workload's first.")]
Settings = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a case parameter.")]
ConfigChanges = Annotated[list[str] | None, typer.Option("--config", metavar="KEY=VALUE", help="Change a config key.")]
ConfigFile = Annotated[Path | None, typer.Option("--configfile", help="A YAML file of config changes.")]


def command_config(changes: list[str] | None, file: Path | None) -> dict[str, Any]:
    try:
        from_file = yaml.safe_load(file.read_bytes()) if file else None
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"{file}: {error}") from None
    return load_config(from_file or {}, split_assignments(changes or []))


def command_case(config: Config, workload: str, name: str | None, settings: list[str] | None) -> Case:
    workload = choose("workload", workload, workload_names(config))
    return find_case(config, workload, name).changed(split_assignments(settings or []))
