"""Gradescope's side of an assignment: results.json, and the autograder's zip file."""

import json
import shlex
import tomllib
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from kernel_ladder.files import atomic_path, write_text
from kernel_ladder.grading.archives import matters
from kernel_ladder.grading.assignment import ASSIGNMENT_FILE, Assignment
from kernel_ladder.grading.marks import Mark, Sheet
from kernel_ladder.grading.ranking import median_ms
from kernel_ladder.measure.verdict import is_evidence
from kernel_ladder.paths import PACKAGE, ROOT
from kernel_ladder.workload import stated

# The base image's Python may be too old, so uv fetches one.
SETUP = """\
#!/usr/bin/env bash
set -euo pipefail
apt-get update
apt-get install -y build-essential python3-venv
python3 -m venv /autograder/uv
/autograder/uv/bin/pip install uv
/autograder/uv/bin/uv venv --python 3.12 /autograder/venv
/autograder/uv/bin/uv pip install --python /autograder/venv -r /autograder/source/requirements.txt {extras}
"""
RUN = """\
#!/usr/bin/env bash
cd "$(dirname "$0")"
# The container sees its neighbours' load, and would otherwise never give a mark for speed.
PYTHONPATH=$PWD/source venv/bin/python -m kernel_ladder grade source/assignment submission --one \\
    --gradescope results/results.json --no-sandbox --config tolerated_load=4096
test -s results/results.json
"""


def write_results(path: Path, sheet: Sheet, assignment: Assignment) -> None:
    """What tells of a hidden case is shown once the grades are published."""
    results: dict[str, Any] = {
        "score": sheet.so_far,
        "output": "\n".join([*sheet.notes, *sheet.advice]),
        "output_format": "text",
        "test_output_format": "text",
        "test_name_format": "text",
        "visibility": "visible",
        "stdout_visibility": "hidden",
        "tests": list(map(_test, sheet.marks)),
        "leaderboard": [],
    }
    for part in assignment.rankings if sheet.grade.status == "pass" else ():
        if is_evidence(result := sheet.grade.results[part.case]):
            results["leaderboard"].append(
                {"name": f"{part.name} (ms)", "value": median_ms(result, part), "order": "asc"}
            )
    write_text(path, json.dumps(results, indent=1) + "\n")


def write_autograder(path: Path, assignment: Assignment, extras: list[str]) -> None:
    """It carries this very kernel-ladder, so that the marks there are the marks here."""
    scripts = {"setup.sh": SETUP.format(extras=shlex.join(extras)), "run_autograder": RUN}
    with atomic_path(path) as partial, ZipFile(partial, "w", ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, text in scripts.items():
            script = ZipInfo(name)
            script.external_attr = 0o100755 << 16
            archive.writestr(script, text)
        archive.writestr("requirements.txt", "".join(f"{line}\n" for line in _requirements()))
        for name, file in dict(_contents(assignment)).items():
            archive.write(file, name)


def _requirements() -> list[str]:
    """A checkout need not be installed, and an installed package has no pyproject.toml."""
    if (project := ROOT / "pyproject.toml").is_file():
        return list(tomllib.loads(project.read_text(encoding="utf-8"))["project"]["dependencies"])
    return [line for line in metadata.requires("kernel-ladder") or () if "extra ==" not in line]


def _contents(assignment: Assignment) -> Iterator[tuple[str, Path]]:
    folder, rules, cases = assignment.folder, assignment.rules, assignment.cases.values()
    assert folder is not None
    assert rules.starter is not None
    yield from ((f"kernel_ladder/{file.relative_to(PACKAGE)}", file) for file in _files(PACKAGE, "bundle"))
    has_data = any(stated(case.instance(), "datasets") for case in cases)
    for part in ("kernels", "config", *["data"] * has_data):
        yield from ((f"kernel_ladder/bundle/{file.relative_to(ROOT)}", file) for file in _files(ROOT / part))
    # Not the whole folder, which may hold the class's work and marks.
    places = [folder / ASSIGNMENT_FILE, rules.starter, rules.ladder.folder, *rules.ladder.code_files]
    places += [Path(value) for case in cases for value in case.parameters.values() if isinstance(value, str | Path)]
    for place in (place for place in places if place and folder in place.parents):
        yield from ((f"assignment/{file.relative_to(folder)}", file) for file in _files(place))


def _files(place: Path, but: str = "") -> Iterator[Path]:
    if place.is_file():
        yield place
    for path in sorted(place.glob("*")):
        if matters(path.name) and path.name != but:
            yield from _files(path)


def _test(mark: Mark) -> dict[str, Any]:
    return {
        "name": mark.title,
        "score": round(mark.earned or 0, 2),
        "max_score": round(mark.points, 2),
        "status": "passed" if mark.earned == mark.points else "failed",
        "output": mark.why,
        "visibility": "after_published" if mark.is_secret else "visible",
    }
