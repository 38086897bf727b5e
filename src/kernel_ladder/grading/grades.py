"""What a submission did on its cases, and the private folder that keeps the seed and the grades between runs."""

import json
import secrets
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from kernel_ladder.errors import InputError
from kernel_ladder.files import content_key, write_text
from kernel_ladder.grading.assignment import Assignment
from kernel_ladder.measure.record import Result
from kernel_ladder.measure.statistics import Timing

FORMAT_VERSION = 2
WITHHELD = {
    "ok": "",
    "incorrect": "wrong result",
    "failed": "no result: it did not build, crashed, declined a shape or passed a limit",
    "skipped": "not run",
}
DISTURBED = "the machine was busy"


@dataclass
class Grade:
    """`not run` means that this machine could not run it. One that never started has a `reason` and no results."""

    name: str
    status: Literal["pass", "fail", "not run"]
    reason: str = ""
    results: dict[str, Result] = field(default_factory=dict)  # by case
    sanitizer: str | None = None  # "clean" or a finding; None if none has run
    facts: dict[str, Any] = field(default_factory=dict)  # for the grader's own entries, such as a device's ceilings

    @classmethod
    def of(cls, name: str, results: list[Result]) -> "Grade":
        by_case = {result.case: result for result in results}
        if wrong := [result for result in results if result.status in ("incorrect", "failed")]:
            return cls(name, "fail", wrong[0].reason, by_case)
        skipped = [result for result in results if result.status == "skipped"]
        return cls(name, "not run", skipped[0].reason, by_case) if skipped else cls(name, "pass", "", by_case)

    @property
    def is_final(self) -> bool:
        """What kept it from running, or disturbed its time, may be gone by the next run."""
        is_disturbed = any(result.disturbed for result in self.results.values())
        return self.status == "fail" or (self.status == "pass" and not is_disturbed)


def for_students(grade: Grade, assignment: Assignment) -> Grade:
    """Pages are made from this alone."""
    if not grade.results:
        return grade
    shown = Grade.of(grade.name, [shown_result(result, assignment) for result in grade.results.values()])
    wrong = next((result for result in shown.results.values() if result.reason == shown.reason), None)
    if wrong and shown.reason and len(assignment.cases) > 1:
        shown.reason = f"{assignment.label(wrong.case)}: {shown.reason}"
    return replace(shown, sanitizer=grade.sanitizer)


def shown_result(result: Result, assignment: Assignment) -> Result:
    """Of a hidden case, only the status and the times: any text may hold its shape, or be the submission's own."""
    if not assignment.is_hidden(result.case):
        return result
    shown = Result(result.case, {}, result.status, WITHHELD[result.status], device=result.device)
    shown.kernel, shown.transfer, shown.preparation = result.kernel, result.transfer, result.preparation
    shown.device_kind, shown.interleaved = result.device_kind, result.interleaved
    shown.disturbed, shown.process_medians_ms = result.disturbed and DISTURBED, result.process_medians_ms
    return shown


class GradeStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def seed(self, chosen: int | None) -> int:
        """The chosen seed, or else the last run's, or else a new secret one."""
        path = self.folder / "seed.txt"
        if chosen is None and path.exists():
            text = path.read_text(encoding="utf-8-sig", errors="replace").strip()
            if not text.isdecimal():
                raise InputError(f"{path} must hold a whole number; delete it to grade everything with a new seed")
            return int(text)
        seed = secrets.randbits(63) if chosen is None else chosen
        write_text(path, f"{seed}\n")
        return seed

    def find(self, name: str, keys: Collection[str], case: str = "") -> Grade | None:
        """The grade that was made for this name from the same files under the same rules.

        A version 1 grade does not name its one case, which is then `case`.
        """
        try:
            stored = json.loads(self._path(name).read_bytes())
            if stored["key"] in keys:
                return _GRADE.validate_python(stored) if "format_version" in stored else _from_version_1(stored, case)
        except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            pass
        return None

    def keep(self, grade: Grade, key: str) -> None:
        stored = {"format_version": FORMAT_VERSION, "key": key, **asdict(grade)}
        write_text(self._path(grade.name), json.dumps(stored, default=str) + "\n")

    def _path(self, name: str) -> Path:
        return self.folder / f"{content_key(name)[:24]}.json"


_GRADE = TypeAdapter(Grade)


def _from_version_1(stored: dict[str, Any], case: str) -> Grade:
    """Its rank counted compute and preparation, which were timed apart."""
    result = Result(case, {}, "failed", stored["reason"], device=stored["device"], flags=stored["notes"])
    if stored["status"] == "pass":
        compute, preparation, transfer = (Timing(**stored[clock]) for clock in ("compute", "preparation", "transfer"))
        samples = [ms + preparation.median_ms for ms in compute.samples_ms]
        result.status, result.compute, result.preparation, result.transfer = "ok", compute, preparation, transfer
        result.kernel = replace(compute + preparation, samples_ms=samples)
        result.disturbed = next((note.partition(": ")[2] for note in result.flags if note.startswith("contention")), "")
    return Grade.of(stored["name"], [result])
