"""A new assignment's manifest, and the files in its starter that follow from the manifest."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import tomlkit

from kernel_ladder.backends import BACKENDS
from kernel_ladder.config import Config
from kernel_ladder.files import write_text
from kernel_ladder.grading.advice import OWN_CHECK, bench_target
from kernel_ladder.grading.assignment import (
    PUBLIC_FILE,
    Assignment,
    Correct,
    Faster,
    Manual,
    Part,
    Ranking,
    Sanitizer,
    is_shipped,
    public_parameters,
    public_workload,
    rival_of,
)
from kernel_ladder.grading.default_cases import cases_for_assignment
from kernel_ladder.grading.outputs import Outputs
from kernel_ladder.grading.ranking import scoring_rule
from kernel_ladder.grading.rules import LIBRARY_BACKENDS
from kernel_ladder.paths import is_library
from kernel_ladder.report.markup import render
from kernel_ladder.report.rows import BASELINE
from kernel_ladder.report.text import settings_text
from kernel_ladder.variant.finding import list_variants, read_variant
from kernel_ladder.variant.spec import source_files
from kernel_ladder.workload import as_plain
from kernel_ladder.workload.cases import list_cases
from kernel_ladder.workload.ladders import Ladder
from kernel_ladder.workload.oracle import Oracle

WORKFLOW = ".github/workflows/check.yml"


def new_manifest(config: Config, ladder: Ladder, backend: str, precision: str, folder: Path) -> str:
    variants, (case, hidden) = list_variants(config, ladder), cases_for_assignment(config, ladder, backend)
    # A GPU's case may be too large for `cpu`, so its mark is for beating the back end's own lowest rung.
    lowest = [spec for spec in variants if spec.backend == backend and not spec.peer]
    rival = (lowest or [spec for spec in variants if spec.name == BASELINE or spec.peer])[0]
    return render(
        "assignment.toml.jinja",
        title=_value(folder.resolve().name),
        workload=_value(public_workload(ladder)),
        precision=precision,
        bans=backend not in LIBRARY_BACKENDS,
        has_sanitizer=backend in ("c", "cuda"),
        case=_value(case.family),
        public=_toml({"public": {case.family: case.parameters}}),
        hidden=_toml({"hidden": {"other": hidden.parameters}}),
        rival=_value(rival.name),
    )


def copy_ladder(outputs: Outputs, config: Config, ladder: Ladder) -> list[Path]:
    """A user's own ladder goes into the assignment's folder, so that the assignment is whole wherever it goes.

    Returns the files in its folder that its own first case reads, as paths from there.
    """
    if is_shipped(ladder) or not ladder.path:
        return []
    oracle, home = Oracle(list_cases(config, ladder)[0], config, stores=False), ladder.path.parent
    for part in oracle.check_shapes()[:1] or [oracle]:
        part.expected(0)
    read = (Path(name) for name in ladder.reads if not is_library(name))
    data = [path for path in read if path.is_relative_to(home) and path.is_file()]
    if not home.is_relative_to(outputs.folder.resolve()):
        variants = [path for spec in list_variants(config, ladder) for path in source_files(spec)]
        _copy_files(outputs, ladder, [*ladder.code_files, *data, *variants], Path())
    return [path.relative_to(home) for path in data]


def write_handout(outputs: Outputs, assignment: Assignment, data: Iterable[Path] = ()) -> None:
    """Nothing here is made from a hidden case. `data` is what `copy_ladder` returned."""
    rules, folder = assignment.rules, outputs.folder.resolve()
    assert rules.starter is not None
    starter = Path(os.path.relpath(rules.starter, folder))
    read = [rules.ladder.path.parent / name for name in data if rules.ladder.path]
    _copy_files(outputs, rules.ladder, [*rules.ladder.code_files, *read], starter)
    cases = {case.name: public_parameters(assignment, case) for case in assignment.public}
    for case in assignment.public:
        for key, name in cases[case.name].items():
            if isinstance(name, str) and name != str(own := as_plain(case.parameters)[key]) and Path(own).is_file():
                outputs.write(str(starter / name), Path(own).read_bytes())
    for name in outputs.generated_names(f"{starter}/cases") - outputs.names:  # Its case may be a hidden one by now.
        outputs.move_aside(name)
    public = {
        "title": assignment.title,
        "workload": public_workload(rules.ladder),
        "precision": rules.precision,
        "starter": ".",
        "hand_in": rules.hand_in,
        "ban_libraries": rules.ban_libraries,
        "allow_declines": rules.allow_declines,
        "limits": rules.limits.model_dump(),
        "public": cases,
        "marks": [part.model_dump() for part in _public_parts(assignment)],
    }
    outputs.write(f"{starter}/{PUBLIC_FILE}", "# The public cases, and the marks that they decide.\n" + _toml(public))

    backend = read_variant(rules.starter, rules.ladder).backend
    values = {
        "assignment": assignment,
        "cases": {name: settings_text(parameters) for name, parameters in cases.items()},
        "marks": [(part, _described(part, assignment)) for part in assignment.parts],
        "own_check": OWN_CHECK,
        "target": bench_target(assignment, assignment.public[0]),
        "backend": backend,
        "needs_gpu": BACKENDS[backend].gpu == "needed" and backend != "cuda",
        "extra": {"cuda": "nvcc", "torch": "torch", "cupy": "cupy", "jax": "jax"}.get(backend),
    }
    outputs.write(f"{starter}/README.md", render("starter.md.jinja", **values))
    outputs.write(f"{starter}/{WORKFLOW}", render("check.yml.jinja", **values))
    if not (rules.starter / ".gitignore").exists():
        write_text(rules.starter / ".gitignore", "results/\ngrades/\n")


def _public_parts(assignment: Assignment) -> list[Part]:
    public, ladder = [case.name for case in assignment.public], assignment.rules.ladder
    parts: list[Part] = []
    for part in assignment.parts:
        if isinstance(part, Correct) and (cases := [case for case in part.cases if case in public]):
            parts.append(Correct(name=part.name, points=part.points * len(cases) / len(part.cases), cases=cases))
        elif isinstance(part, Sanitizer) or (isinstance(part, Faster) and part.case in public and is_shipped(ladder)):
            parts.append(part)
    return parts or [Correct(name="Correct", points=0)]


def _described(part: Part, assignment: Assignment) -> str:
    if isinstance(part, Correct):
        return f"Shared equally among: {', '.join(map(assignment.label, part.cases))}."
    if isinstance(part, Faster):
        clock = "kernel time" if part.clock == "kernel" else "kernel time plus transfers"
        return f"Over {part.factor:g}× the speed of `{rival_of(part)}` on {assignment.label(part.case)}, by {clock}."
    if isinstance(part, Ranking):
        return f"Your place on {assignment.label(part.case)}. {scoring_rule(part)}"
    return "Marked by your instructor." if isinstance(part, Manual) else "No finding from the sanitizer."


def _copy_files(outputs: Outputs, ladder: Ladder, files: Iterable[Path], under: Path) -> None:
    if ladder.path and not is_shipped(ladder):
        for file in dict.fromkeys(file for file in files if file.is_relative_to(ladder.path.parent)):
            outputs.write(str(under / ladder.name / file.relative_to(ladder.path.parent)), file.read_bytes())


def _for_toml(value: Any) -> Any:
    """TOML has no null: a field that is left to the workload is left out, and in a list it is `auto`."""
    if isinstance(value, Mapping):
        return {key: _for_toml(item) for key, item in value.items() if item is not None}
    return ["auto" if item is None else _for_toml(item) for item in value] if isinstance(value, list) else value


def _toml(table: Mapping[str, Any]) -> str:
    return tomlkit.dumps(_for_toml(as_plain(table)))


def _value(value: Any) -> str:
    return str(tomlkit.item(_for_toml(value)).as_string())
