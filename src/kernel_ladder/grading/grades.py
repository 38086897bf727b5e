"""What a submission did on its cases, the secret seed, and the reader of earlier releases' grades."""

import json
import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from kernel_ladder.backends.cpu import cpu_name
from kernel_ladder.backends.cuda.cards import inventory
from kernel_ladder.config import Config
from kernel_ladder.errors import InputError
from kernel_ladder.files import content_key, file_sha256, write_text
from kernel_ladder.grading.assignment import Assignment, is_shipped
from kernel_ladder.measure.record import Result
from kernel_ladder.measure.statistics import Timing
from kernel_ladder.measure.verdict import pooled
from kernel_ladder.workload import as_plain, files_read
from kernel_ladder.workload.oracle import Oracle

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
# The hashes of the shipped workloads' files as they were, which the keys of format 2 hold.
FORMAT_2_WORKLOADS = Path(__file__).with_name("format_2_workloads.json")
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


def kept_seed(private: Path, chosen: int | None) -> int:
    """The chosen seed, or else the last run's, or else a new secret one."""
    private.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = private / "seed.txt"
    if chosen is None and path.exists():
        text = path.read_text(encoding="utf-8-sig", errors="replace").strip()
        if not text.isdecimal():
            raise InputError(f"{path} must hold a whole number; delete it to grade everything with a new seed")
        return int(text)
    seed = secrets.randbits(63) if chosen is None else chosen
    write_text(path, f"{seed}\n")
    return seed


class OlderGrades:
    """Grades of formats 1 and 2, each under a key of its own kind. Their files are only read."""

    def __init__(
        self, private: Path, assignment: Assignment, config: Config, oracles: Mapping[str, Oracle], sandboxed: bool
    ) -> None:
        self._private, self._assignment, self._config = private, assignment, config
        self._oracles, self._sandboxed = oracles, sandboxed

    def find(self, name: str, files: Mapping[str, str] | None = None) -> Grade | None:
        """With the hashes of its `files`, only a grade that was made from those under the same rules."""
        path = self._private / f"{content_key(name)[:24]}.json"
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            stored = json.loads(path.read_bytes())
            if files is None or (stored["key"] in self._keys(files) and not self._has_newer_data(path)):
                case = self._assignment.public[0].name
                return _GRADE.validate_python(stored) if "format_version" in stored else _from_version_1(stored, case)
        return None

    def interleaved(self, names: list[str], case: str, rival: str | None) -> list[Result]:
        """What timing these together gave, over all of its rounds."""
        results: list[Result] = []
        for attempt in count():
            if not (stored := self.find(f"/interleaved/{content_key(case, names, rival, attempt)}")):
                break
            again = list(stored.results.values())
            if not all(result.kernel for result in again):
                return []
            results = list(map(pooled, results, again)) if results else again
        return results

    def _keys(self, files: Mapping[str, str]) -> list[str]:
        rules, case, limits = self._assignment.rules, self._assignment.public[0], self._assignment.rules.limits
        measuring = [self._config[key] for key in ("seed", "time_budget_s", "target_interval", "cpu_threads")]
        machine = cpu_name(), inventory(), self._config.opencl_devices
        code = [file_sha256(path) for path in rules.ladder.code_files]
        if is_shipped(rules.ladder):
            code = json.loads(FORMAT_2_WORKLOADS.read_bytes()).get(rules.ladder.name)
        version_2 = content_key(
            ("0.2.0", measuring, machine, self._sandboxed),
            (rules.precision, limits.model_dump(), rules.ban_libraries, rules.allow_declines),
            [(name, oracle.key, self._assignment.is_hidden(name)) for name, oracle in self._oracles.items()],
            code,
        )
        stated = {
            "case": {key: getattr(case, key) for key in ("workload", "name", "parameters", "sweep")},
            **{"time_limit_s": limits.time_s, "memory_limit_mb": limits.memory_mb, "size_limit_mb": limits.size_mb},
            **{"precision": rules.precision, "ban_libraries": rules.ban_libraries, "sandboxed": self._sandboxed},
        }
        version_1 = content_key("0.1.0", stated, measuring, machine, self._oracles[case.name].data_sha256)
        return [content_key(terms, files) for terms in ([version_2] if rules.starter else [version_2, version_1])]

    def _has_newer_data(self, grade: Path) -> bool:
        """Those keys left out the files that a case names."""
        named = (path for oracle in self._oracles.values() for path in files_read(oracle.workload))
        return any(path.stat().st_mtime > grade.stat().st_mtime for path in named)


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
