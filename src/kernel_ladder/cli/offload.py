"""kernel-ladder offload"""

from pathlib import Path
from typing import Annotated

import typer

from kernel_ladder.backends.openacc import export_builds
from kernel_ladder.cli import options
from kernel_ladder.variant.finding import list_variants


def command(
    folder: Annotated[Path, typer.Argument(help="Where the builds go. Set openacc_builds to it on the other machine.")],
    changes: options.ConfigChanges = None,
    configfile: options.ConfigFile = None,
) -> None:
    """Build the OpenACC variants for a GPU machine that has no offload compiler."""
    config = options.command_config(changes, configfile)
    specs = [spec for spec in list_variants(config) if spec.backend == "openacc"]
    for path in export_builds(specs, folder.expanduser(), config):
        print(path)
