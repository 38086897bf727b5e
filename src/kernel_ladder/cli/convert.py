"""kernel-ladder convert"""

from pathlib import Path
from typing import Annotated

import typer

from kernel_ladder.cli import options
from kernel_ladder.errors import InputError
from kernel_ladder.formats.conv_files import write_coo, write_dense
from kernel_ladder.workload.oracle import Oracle

WRITERS = {".txt": write_dense, ".coo": write_coo}


def command(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Gets input and filters, each as .txt and .coo.")],
    case_name: options.CaseName = None,
    settings: options.Settings = None,
    changes: options.ConfigChanges = None,
    configfile: options.ConfigFile = None,
) -> None:
    """Write a conv case, generated or read from files, as dense text and COO."""
    config = options.command_config(changes, configfile)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    paths = [folder / f"{name}{suffix}" for name in ("input", "filters") for suffix in WRITERS]
    if taken := [path for path in paths if path.exists()]:
        raise InputError(f"{taken[0]} exists already; remove it, or name another folder")
    arrays = Oracle(options.command_case(config, "conv", case_name, settings), config).inputs(0)
    for path in paths:
        WRITERS[path.suffix](path, arrays[path.stem])
        print(path)
