"""What a submission did on its cases, and how much of that a student may be told."""

from dataclasses import dataclass, field
from typing import Literal

from kernel_ladder.grading.assignment import Assignment
from kernel_ladder.measure.record import Result
from kernel_ladder.workload import as_plain

# All that a student is told of a hidden case, by its cause. An earlier release's result has only its status.
WITHHELD = {
    "wrong_answer": "wrong result",
    "wrong_time": "its time cannot be trusted, as when work is left running or an answer is kept",
    "sanitizer": "a race or a bad access to memory",
    "build": "did not compile",
    "error": "stopped with an error",
    "crash": "crashed",
    "time_limit": "over the time limit",
    "over_limit": "broke a rule on memory, files, processes or libraries",
    "declined": "declined a shape",
    "over_budget": "not run: endless, or too slow to emulate",
    "killed": "not run: the machine was short of memory or too busy",
    "checked": "right on the emulator, which takes smaller shapes in place of a large case; not timed",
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
    sanitizer: str | None = None  # in an older grade: "clean" or a finding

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
    return shown


def shown_result(result: Result, assignment: Assignment) -> Result:
    """Of a hidden case, only the cause and the times: any text may hold its shape, or be the submission's own."""
    if not assignment.is_hidden(result.case):
        return result
    reason = WITHHELD.get(result.cause) or WITHHELD.get(result.status, "")
    if (where := shown_by(result)) and result.status != "skipped":
        reason += f", on {where}"
    shown = Result(result.case, {}, result.status, reason, device=result.device, cause=result.cause)
    shown.kernel, shown.transfer, shown.preparation = result.kernel, result.transfer, result.preparation
    shown.device_kind, shown.interleaved = result.device_kind, result.interleaved
    shown.disturbed, shown.process_medians_ms = result.disturbed and DISTURBED, result.process_medians_ms
    return shown


def shown_by(result: Result) -> str:
    """What a fault showed on, if not on the case itself. The words hold no size and no value."""
    fault = result.fault or {}
    shape = "a check shape" if fault.get("sizes") and as_plain(fault["sizes"]) != as_plain(result.sizes) else ""
    return " with ".join(filter(None, [shape, "stress inputs" if fault.get("inputs", "plain") != "plain" else ""]))
