"""Reading the grades that releases 0.1 and 0.2 stored, which stand while nothing that they were made from changes."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from kernel_ladder.backends.cpu import cpu_name
from kernel_ladder.backends.cuda.cards import inventory
from kernel_ladder.config import Config
from kernel_ladder.files import content_key, file_sha256
from kernel_ladder.grading.assignment import Assignment, is_shipped
from kernel_ladder.grading.grades import Grade
from kernel_ladder.measure.record import Result
from kernel_ladder.measure.statistics import Timing
from kernel_ladder.measure.verdict import pooled
from kernel_ladder.workload import field_values, files_read
from kernel_ladder.workload.oracle import Oracle

# The keys of format 2 hold the hashes of a shipped workload's files as they were, and none of its later fields.
FORMAT_2_WORKLOADS = Path(__file__).with_name("format_2_workloads.json")
_GRADE = TypeAdapter(Grade)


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
        shipped = json.loads(FORMAT_2_WORKLOADS.read_bytes()) if is_shipped(rules.ladder) else {}
        then = shipped.get(rules.ladder.name, {})
        code = then.get("files") or [file_sha256(path) for path in rules.ladder.code_files]
        cases = {name: _case_key(oracle, then.get("later_fields", {})) for name, oracle in self._oracles.items()}
        version_2 = content_key(
            ("0.2.0", measuring, machine, self._sandboxed),
            (rules.precision, limits.model_dump(), rules.ban_libraries, rules.allow_declines),
            [(name, key, self._assignment.is_hidden(name)) for name, key in cases.items()],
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


def _case_key(oracle: Oracle, later_defaults: Mapping[str, Any]) -> str:
    """As format 2 made it. A case that sets a later field is a new one."""
    values = field_values(oracle.workload)
    unset = {name for name, default in later_defaults.items() if values[name] == default}
    values, shape = ({name: own[name] for name in own if name not in unset} for own in (values, oracle.shape))
    return content_key(type(oracle.workload).__name__, values, shape, oracle.data_sha256)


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
