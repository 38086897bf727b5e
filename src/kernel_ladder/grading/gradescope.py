"""Gradescope's results.json, for one submission."""

import json
import re
from pathlib import Path
from typing import Any

from kernel_ladder.errors import InputError
from kernel_ladder.files import write_text
from kernel_ladder.grading.assignment import ASSIGNMENT_FILE, Assignment, read_manifest
from kernel_ladder.grading.marks import Mark, Sheet
from kernel_ladder.grading.ranking import median_ms
from kernel_ladder.measure.verdict import is_evidence

WORD = re.compile(r"\w+(?:,\d{3})*(?:\.\d+)?")  # or a number
NOT_GRADED = "This was not graded, so its score means nothing. Please tell your instructor. The reason: "


def write_failure(path: Path, reason: str, manifest: Path | None) -> None:
    """The student reads it, so the hidden cases' names and values are left out."""
    try:
        hidden = read_manifest(manifest).hidden if manifest else {}
    except InputError:
        hidden, reason = {}, f"{ASSIGNMENT_FILE} cannot be read."
    secrets = {*hidden, *(word for case in hidden.values() for word in WORD.findall(str([*case.values()])))}
    reason = WORD.sub(lambda word: "…" if word[0].replace(",", "") in secrets else word[0], reason)
    write_text(path, not_graded(reason))


def not_graded(reason: str) -> str:
    results = {"score": 0, "output": NOT_GRADED + reason, "output_format": "text", "stdout_visibility": "hidden"}
    return json.dumps(results, indent=1) + "\n"


def write_results(path: Path, sheet: Sheet, assignment: Assignment) -> None:
    """What tells of a hidden case is shown once the grades are published."""
    lines = [NOT_GRADED + sheet.grade.reason] if sheet.grade.status == "not run" else []
    lines += [*sheet.notes, *(sheet.remedy[:2] if sheet.remedy and not sheet.remedy.is_secret else ()), *sheet.advice]
    results: dict[str, Any] = {
        "score": sheet.so_far,
        "output": "\n".join(filter(None, lines)),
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


def _test(mark: Mark) -> dict[str, Any]:
    """A mark that cannot be given here has no score, so it does not show as failed."""
    test = {"name": mark.title, "output": mark.why, "visibility": "after_published" if mark.is_secret else "visible"}
    if mark.earned is None:
        return test
    status = "passed" if mark.earned == mark.points else "failed"
    return {**test, "score": round(mark.earned, 2), "max_score": round(mark.points, 2), "status": status}
