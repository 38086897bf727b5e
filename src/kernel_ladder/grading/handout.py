"""A new assignment's folder, and the files in its starter that follow from the manifest."""

import shlex
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from secrets import randbelow
from typing import Any

import tomlkit

from kernel_ladder.backends import BACKENDS
from kernel_ladder.config import Config
from kernel_ladder.errors import InputError
from kernel_ladder.files import write_text
from kernel_ladder.grading.assignment import Assignment, Correct, Faster, Manual, Part, Ranking, Sanitizer, rival_of
from kernel_ladder.grading.course import fitting_case
from kernel_ladder.grading.ranking import scoring_rule
from kernel_ladder.grading.rules import LIBRARY_BACKENDS
from kernel_ladder.paths import KERNELS
from kernel_ladder.report.markup import render
from kernel_ladder.report.rows import BASELINE
from kernel_ladder.report.text import settings_text
from kernel_ladder.variant.finding import list_variants, read_variant
from kernel_ladder.variant.spec import source_files
from kernel_ladder.workload import as_plain
from kernel_ladder.workload.cases import Case, list_cases
from kernel_ladder.workload.ladders import Ladder
from kernel_ladder.workload.oracle import Oracle
from kernel_ladder.workload.sizes import LARGEST_SETTING

PUBLIC_FILE = "public.toml"
WORKFLOW = ".github/workflows/check.yml"


def new_manifest(config: Config, ladder: Ladder, backend: str, precision: str, folder: Path) -> str:
    """A user's own ladder is copied into `folder`, so that the assignment is whole wherever it goes."""
    variants = list_variants(config, ladder)
    baseline = next((spec for spec in variants if spec.name == BASELINE), None)
    case = list_cases(config, ladder)[0]
    if baseline and BACKENDS[backend].gpu != "needed":
        try:
            case = fitting_case(config, ladder, baseline)
        except InputError:
            case = _resized(case, config, lambda size: max(size // 4, LARGEST_SETTING + 1))
    # A GPU's case may be too large for `cpu`, so its mark is for beating the back end's own lowest rung.
    lowest = [spec for spec in variants if spec.backend == backend and not spec.peer]
    rival = (lowest or [spec for spec in variants if spec.name == BASELINE or spec.peer])[0]
    own = [path for spec in variants for path in source_files(spec)]
    return render(
        "assignment.toml.jinja",
        title=_value(folder.resolve().name),
        workload=_value(_copy_ladder(ladder, [*ladder.code_files, *own], folder)),
        precision=precision,
        bans=backend not in LIBRARY_BACKENDS,
        has_sanitizer=backend in ("c", "cuda"),
        case=_value(case.family),
        public=_toml({"public": {case.family: case.parameters}}),
        hidden=_toml({"hidden": {"other": _resized(case, config, _other_size).parameters}}),
        rival=_value(rival.name),
    )


def write_handout(assignment: Assignment) -> None:
    """Nothing here is made from a hidden case."""
    rules, starter = assignment.rules, assignment.rules.starter
    assert starter is not None
    workload = _copy_ladder(rules.ladder, rules.ladder.code_files, starter)
    cases = {case.name: _with_files_in(starter, case, assignment) for case in assignment.public}
    public = {
        "title": assignment.title,
        "workload": workload,
        "precision": rules.precision,
        "starter": ".",
        "hand_in": rules.hand_in,
        "ban_libraries": rules.ban_libraries,
        "allow_declines": rules.allow_declines,
        "limits": rules.limits.model_dump(),
        "public": cases,
        "marks": [part.model_dump() for part in _public_parts(assignment)],
    }
    write_text(starter / PUBLIC_FILE, "# The public cases, and the marks that they decide.\n" + _toml(public))

    first = next(iter(cases.values()))
    settings = [f"--set={key}={value if isinstance(value, str) else _value(value)}" for key, value in first.items()]
    backend = read_variant(starter, rules.ladder).backend
    values = {
        "assignment": assignment,
        "cases": {name: settings_text(parameters) for name, parameters in cases.items()},
        "marks": [(part, _described(part, assignment)) for part in assignment.parts],
        "target": shlex.join([workload, ".", *settings]),
        "backend": backend,
        "needs_gpu": (BACKENDS[backend].gpu == "needed"),
        "extra": {"cuda": "cuda", "torch": "torch", "cupy": "cupy", "jax": "jax"}.get(backend),
    }
    write_text(starter / "README.md", render("starter.md.jinja", **values))
    write_text(starter / WORKFLOW, render("check.yml.jinja", **values))
    if not (starter / ".gitignore").exists():
        write_text(starter / ".gitignore", "results/\ngrades/\n")


def _public_parts(assignment: Assignment) -> list[Part]:
    public, ladder = [case.name for case in assignment.public], assignment.rules.ladder
    parts: list[Part] = []
    for part in assignment.parts:
        if isinstance(part, Correct) and (cases := [case for case in part.cases if case in public]):
            parts.append(Correct(name=part.name, points=part.points * len(cases) / len(part.cases), cases=cases))
        elif isinstance(part, Sanitizer) or (isinstance(part, Faster) and part.case in public and _is_shipped(ladder)):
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


def _is_shipped(ladder: Ladder) -> bool:
    return bool(ladder.path and ladder.path.is_relative_to(KERNELS))


def _copy_ladder(ladder: Ladder, files: Iterable[Path], folder: Path) -> str:
    """Returns what a manifest in `folder` calls the workload."""
    if _is_shipped(ladder) or ladder.path is None:
        return ladder.name
    home = ladder.path.parent
    for file in (file for file in files if file.is_relative_to(home)):
        _copy(file, folder / ladder.name / file.relative_to(home))
    return f"{ladder.name}/{ladder.path.name}"


def _with_files_in(starter: Path, case: Case, assignment: Assignment) -> dict[str, Any]:
    """The case's parameters, with each of the assignment's files that they name copied into the starter."""
    parameters = {key: value for key, value in as_plain(case.parameters).items() if value is not None}
    for key, value in parameters.items():
        if isinstance(value, str) and assignment.folder in Path(value).parents and Path(value).is_file():
            parameters[key] = f"cases/{Path(value).relative_to(assignment.folder or '')}"
            _copy(Path(value), starter / parameters[key])
    return parameters


def _copy(file: Path, target: Path) -> None:
    if file.resolve() != target.resolve():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)


def _other_size(size: int) -> int:
    """By chance, since anyone can read a formula here."""
    return size - 1 - randbelow(size // 4)


def _resized(case: Case, config: Config, change: Callable[[int], int]) -> Case:
    """With each size changed that the workload lets change."""

    def changed(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(changed, value))
        return change(value) if type(value) is int and value > LARGEST_SETTING else value

    found = Oracle(case, config).shape  # It has the sizes that the case leaves to its data.
    for name, given in case.parameters.items():
        value = found.get(name) if given is None else given
        if (other := changed(value)) != value:
            with suppress(InputError):
                case = Oracle(case.changed({name: other}), config).case
    return case


def _for_toml(value: Any) -> Any:
    """TOML has no null: a field that is left to the workload is left out, and in a list it is `auto`."""
    if isinstance(value, Mapping):
        return {key: _for_toml(item) for key, item in value.items() if item is not None}
    return ["auto" if item is None else _for_toml(item) for item in value] if isinstance(value, list) else value


def _toml(table: Mapping[str, Any]) -> str:
    return tomlkit.dumps(_for_toml(as_plain(table)))


def _value(value: Any) -> str:
    return str(tomlkit.item(_for_toml(value)).as_string())
