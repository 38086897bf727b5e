"""kernel-ladder new"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from kernel_ladder.cli import options
from kernel_ladder.errors import InputError, choose
from kernel_ladder.files import write_text
from kernel_ladder.spec.cases import workload_names
from kernel_ladder.spec.config import Config, load_config
from kernel_ladder.spec.scaffold import starter_files
from kernel_ladder.spec.variants import VariantSpec, find_variant, list_variants

STARTER_BACKENDS = ("cuda", "c", "opencl")


def command(
    workload: options.WorkloadName,
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="The new folder; its name is the variant's.")],
    backend: Annotated[str | None, typer.Option(help="cuda (the default), c or opencl.")] = None,
    rung: Annotated[str | None, typer.Option("--from", metavar="RUNG", help="Start from this variant.")] = None,
) -> None:
    """Write a variant folder of your own that already passes."""
    config = load_config()
    workload = choose("workload", workload, workload_names(config))
    spec = _model(config, workload, backend and choose("back end", backend, STARTER_BACKENDS), rung)
    folder = folder.expanduser()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists already; choose another name")
    files = starter_files(spec)
    for name, text in files.items():
        write_text(folder / name, text)
    place = str(folder) if folder.is_absolute() else f"./{folder}"
    print(f"Copied {workload}'s {spec.name} ({spec.backend}) to {place}: {', '.join(files)}")
    print(f"Check and time it with: kernel-ladder bench {workload} {shlex.quote(place)}")


def _model(config: Config, workload: str, backend: str | None, rung: str | None) -> VariantSpec:
    if rung:
        spec = find_variant(config, workload, rung)
        if backend not in (None, spec.backend):
            raise InputError(f"{spec.name} is written for {spec.backend}, not {backend}; leave out --backend")
        return spec
    backend = backend or STARTER_BACKENDS[0]
    for spec in list_variants(config, workload):
        if spec.backend == backend:
            return spec
    raise InputError(f"{workload} has no {backend} variant to start from")
