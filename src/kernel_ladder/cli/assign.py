"""kernel-ladder assign"""

import shlex
from pathlib import Path
from typing import Annotated

import tomlkit
import typer

from kernel_ladder.backends import BACKENDS, PYTHON_BACKENDS
from kernel_ladder.cli import options
from kernel_ladder.cli.new import starter_file
from kernel_ladder.errors import InputError, choose
from kernel_ladder.files import write_text
from kernel_ladder.grading.assignment import ASSIGNMENT_FILE, load_assignment, public_workload, read_manifest
from kernel_ladder.grading.autograder import AUTOGRADER, write_autograder
from kernel_ladder.grading.handout import copy_ladder, new_manifest, write_handout
from kernel_ladder.grading.outputs import writing_to
from kernel_ladder.variant.finding import read_variant
from kernel_ladder.variant.keys import split_keys
from kernel_ladder.variant.spec import MANIFEST
from kernel_ladder.workload.ladders import find_ladder
from kernel_ladder.workload.precision import PRECISIONS

STARTER_BACKENDS = ("cuda", "c", *PYTHON_BACKENDS)


def command(
    workload: options.WorkloadName,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder, or an assignment to bring up to date.")],
    backend: Annotated[str | None, typer.Option(help="cuda (the default), c, numpy, torch, cupy or jax.")] = None,
    precision: options.PrecisionName = None,
    changes: options.ConfigChanges = None,
    configfile: options.ConfigFile = None,
) -> None:
    """Set an assignment: a manifest of cases and marks, a starter for the students, and an autograder."""
    config = options.command_config(changes, configfile, workload)
    ladder, manifest = find_ladder(config, workload), folder / ASSIGNMENT_FILE
    with writing_to(folder) as outputs:
        if is_new := not manifest.exists():
            if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
                raise InputError(f"{folder} exists already, and holds no {ASSIGNMENT_FILE}; choose another name")
            backend = choose("back end", backend or STARTER_BACKENDS[0], STARTER_BACKENDS)
            precision = choose("precision", precision or ladder.precision, PRECISIONS)
            source = Path(BACKENDS[backend].source or "solve.py")
            code = split_keys(starter_file(config, ladder, source.suffix, backend), source.suffix)[1].lstrip("\n")
            keys = {"workload": ladder.name, "backend": backend, "precision": precision, "source": source.name}
            text = new_manifest(config, ladder, backend, precision, folder)
            write_text(folder / "starter" / source, code)
            write_text(folder / "starter" / MANIFEST, tomlkit.dumps(keys))
            write_text(manifest, text)
        is_copied = read_manifest(manifest).workload == public_workload(ladder)
        data = copy_ladder(outputs, config, ladder) if is_copied else []
        assignment = load_assignment(manifest, config)
        rules = assignment.rules
        starter = read_variant(rules.starter or folder, rules.ladder)
        stated = (rules.ladder.name, ladder.name), (starter.backend, backend), (rules.precision, precision)
        for own, asked in stated:
            if asked and asked.casefold() != own:
                raise InputError(
                    f"{folder} is an assignment for {own} already, not {asked}; edit it, or choose another name"
                )
        write_handout(outputs, assignment, data)
        write_autograder(outputs, assignment, config)
    print(f"Wrote {manifest}, which is yours to edit." if is_new else f"Kept {manifest} and the starter's code.")
    print(f"Hand out {folder / starter.folder.name} alone. {folder / AUTOGRADER} is for Gradescope.")
    print(f"After an edit, run this again. To grade: kernel-ladder grade {shlex.quote(str(folder))} SUBMISSIONS")
