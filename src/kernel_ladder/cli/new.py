"""kernel-ladder new"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from kernel_ladder.backends import BACKENDS, FILE_BACKENDS, PYTHON_BACKENDS
from kernel_ladder.cli import options
from kernel_ladder.config import Config
from kernel_ladder.errors import InputError, choose
from kernel_ladder.files import write_text
from kernel_ladder.variant.finding import find_variant, list_variants
from kernel_ladder.variant.spec import MANIFEST, VariantSpec, source_files
from kernel_ladder.variant.starter import copied_file, starter_files, starter_keys, starter_source, with_keys
from kernel_ladder.workload.cases import find_case
from kernel_ladder.workload.ladders import Ladder, find_ladder
from kernel_ladder.workload.oracle import Oracle

STARTER_BACKENDS = ("cuda", "c", "opencl", *PYTHON_BACKENDS)
PATH_HELP = "The new folder, or a .c, .cpp, .cu or .py file. Its name is the variant's."


def command(
    workload: options.WorkloadName,
    folder: Annotated[Path, typer.Argument(metavar="PATH", help=PATH_HELP)],
    backend: Annotated[
        str | None, typer.Option(help="cuda (the default), c, opencl, numpy, torch, cupy or jax.")
    ] = None,
    rung: Annotated[str | None, typer.Option("--from", metavar="RUNG", help="Start from this variant.")] = None,
    changes: options.ConfigChanges = None,
    configfile: options.ConfigFile = None,
) -> None:
    """Write a variant of your own: a copy of a rung, which already passes, or a `solve` to fill in."""
    config = options.command_config(changes, configfile, workload)
    ladder, path = find_ladder(config, workload), folder.expanduser()
    backend = backend and choose("back end", backend, STARTER_BACKENDS)
    suffix = path.suffix if path.suffix in FILE_BACKENDS and not path.is_dir() else ""
    model = _model(config, ladder, backend, rung, copies=not suffix)
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} exists already; choose another name")
    if suffix:
        files = {path.name: _copy(model, suffix) if model else starter_file(config, ladder, suffix, backend)}
    else:
        files = starter_files(model) if model else _starter_folder(config, ladder, backend or STARTER_BACKENDS[0])
    for name, text in files.items():
        write_text(path if suffix else path / name, text)
    place = str(path) if path.is_absolute() else f"./{path}"
    listed = "" if suffix else f": {', '.join(files)}"
    if model:
        print(f"Copied {ladder.name}'s {model.name} ({model.backend}) to {place}{listed}")
    else:
        print(f"Wrote a `solve` for {ladder.name}, for you to fill in, to {place}{listed}")
    settings = [
        *(f"--config={change}" for change in changes or ()),
        *([f"--configfile={configfile}"] * bool(configfile)),
    ]
    print(f"Check and time it with: {shlex.join(['kernel-ladder', 'bench', workload, place, *settings])}")


def starter_file(config: Config, ladder: Ladder, suffix: str, backend: str | None = None) -> str:
    """A whole one-file variant whose `solve` has the workload's parameters, and does nothing yet."""
    if backend not in (None, *FILE_BACKENDS[suffix]):
        raise InputError(f"the back end of a {suffix} file is {' or '.join(FILE_BACKENDS[suffix])}, not {backend}")
    keys = starter_keys(ladder.name, backend or FILE_BACKENDS[suffix][0])
    return with_keys(keys, _starter_code(config, ladder, suffix), suffix)


def _starter_code(config: Config, ladder: Ladder, suffix: str) -> str:
    whole = Oracle(find_case(config, ladder), config)
    # A small shape's answer is found at once.
    oracle = max(whole.check_shapes() or [whole], key=lambda part: len(set(map(str, part.shape.values()))))
    return starter_source(suffix, oracle.input_layout, oracle.outputs, oracle.shape)


def _starter_folder(config: Config, ladder: Ladder, backend: str) -> dict[str, str]:
    source = BACKENDS[backend].source or "host.py"
    if Path(source).suffix not in FILE_BACKENDS:
        raise InputError(f"{ladder.name} has no {backend} variant to start from")
    keys = "".join(f"{line}\n" for line in starter_keys(ladder.name, backend))
    if source == "host.py":
        source, keys = "solve.py", f'{keys}source = "solve.py"\n'
    return {MANIFEST: keys, source: _starter_code(config, ladder, Path(source).suffix)}


def _copy(model: VariantSpec, suffix: str) -> str:
    if source_files(model) != [model.path] or model.path.suffix != suffix:
        raise InputError(f"{model.name} is not one {suffix} file; name a folder to copy it into")
    return copied_file(model)


def _model(config: Config, ladder: Ladder, backend: str | None, rung: str | None, copies: bool) -> VariantSpec | None:
    if rung:
        spec = find_variant(config, ladder, rung)
        if backend not in (None, spec.backend):
            raise InputError(f"{spec.name} is written for {spec.backend}, not {backend}; leave out --backend")
        return spec
    rungs = (spec for spec in list_variants(config, ladder) if not spec.function) if copies else ()
    return next((spec for spec in rungs if spec.backend == (backend or STARTER_BACKENDS[0])), None)
