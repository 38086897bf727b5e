"""Running the submissions through the engine. A few start and compile side by side; then each has the machine."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kernel_ladder.backends import machine_key
from kernel_ladder.backends.c_sanitizers import UNDEFINED
from kernel_ladder.backends.cuda.emulated import host_library
from kernel_ladder.backends.sanitizers import SANITIZERS, sanitizers_for
from kernel_ladder.config import Config
from kernel_ladder.errors import NoResult, Unsupported
from kernel_ladder.files import is_disk_full
from kernel_ladder.grading.assignment import Assignment
from kernel_ladder.grading.grades import Grade
from kernel_ladder.grading.intake import Entry, tidy
from kernel_ladder.grading.older_grades import OlderGrades
from kernel_ladder.measure.candidate import Policy
from kernel_ladder.measure.emulation import fits_emulator
from kernel_ladder.measure.engine import Engine
from kernel_ladder.measure.forks import retire_servers
from kernel_ladder.measure.record import Result
from kernel_ladder.measure.sandbox import Sandbox
from kernel_ladder.measure.sanitizing import RAN
from kernel_ladder.profile import CLEAN
from kernel_ladder.store import Store
from kernel_ladder.variant.spec import VariantSpec

LONGER = 4  # times the time budget, and so the time limit, for a second look at a noisy time


class Judge:
    def __init__(self, assignment: Assignment, config: Config, private: Path, sandbox: Sandbox) -> None:
        self._assignment, self._rules, self._private = assignment, assignment.rules, private
        self._cases, self._sandbox = assignment.cases, sandbox
        self._config = replace(config, opencl_devices=config.opencl_devices[:1])  # One device for a grade
        self._engine = Engine(self._config, Policy(results=private / "results", sandbox=sandbox))
        self._longer = Engine(
            replace(self._config, time_budget_s=LONGER * config.time_budget_s),
            replace(self._engine.policy, sandbox=replace(sandbox, time_s=LONGER * sandbox.time_s)),
        )
        self._longer.oracles = self._engine.oracles
        oracles = {name: self._engine.oracle(case) for name, case in self._cases.items()}
        self._older = OlderGrades(private, assignment, self._config, oracles, sandbox.hidden is not None)
        self.from_older_release: set[str] = set()  # names of submissions

    def grade(self, entries: Sequence[Entry]) -> Iterator[tuple[Grade, bool]]:
        """Each submission's grade as soon as it is kept, and whether an earlier run made it."""
        waiting: dict[str, list[Entry]] = {}  # Those with the very same files are run once.
        for entry in entries:
            if known := self._stored(entry):
                yield known, True
            else:
                waiting.setdefault(entry.spec.name, []).append(entry)
        if not waiting:
            return
        if any(same[0].spec.backend == "cuda" for same in waiting.values()) and self._config.emulate is not False:
            with suppress(Unsupported):  # The emulator's runtime is built once, and each worker starts with a copy.
                host_library(replace(self._config, cache_dir=str(self._sandbox.scratch)))
        cases = list(self._cases.values())
        measured = self._engine.side_by_side(
            lambda same: self._engine.measure([same[0].spec], cases), waiting.values(), cases
        )
        for same, [record] in measured:
            results = [self._vetted(result, same[0]) for result in record.results]
            yield from ((Grade.of(entry.name, results), False) for entry in same)

    def sanitized(self, entry: Entry, grade: Grade) -> str | None:
        """For one that passed: CLEAN, or the undefined behaviour that a public case showed. None if no tool can run."""
        if grade.sanitizer:
            return grade.sanitizer
        public = [grade.results[case.name] for case in self._assignment.public]
        checks, flags = public[0].checks, [flag for result in public for flag in result.flags]
        if RAN not in map(checks.get, SANITIZERS):  # Its result is kept, so the engine would not try again.
            plan = sanitizers_for(entry.spec, self._config)
            found = self._engine.findings(entry.spec, self._assignment.public[0], *plan)
            if found.reason or RAN not in found.checks.values():
                return tidy(found.reason, entry.place) or None
            flags = [tidy(flag, entry.place) for flag in found.flags]
        return next((flag for flag in flags if flag.startswith(UNDEFINED)), CLEAN)

    def time_variant(self, spec: VariantSpec, case: str) -> Result:
        """One of the ladder's own, which is trusted."""
        older = self._older.find(f"/{spec.name}/{case}") if self.from_older_release else None
        if older and older.status == "pass" and older.is_final:
            return older.results[case]
        return self._beside_rivals([], [spec], case)[0]

    def ceilings(self, entry: Entry, kind: str) -> dict[str, float]:
        """Of the submission's kind of device, measured by a worker that has no code of the student's."""
        backend, store = "cuda" if kind == "gpu" else "numpy", Store(self._private / "ceilings")
        asked = machine_key(backend, self._config), entry.spec.parallel
        if not (known := store.get(asked)):
            try:
                facts = self._engine.describe_device(backend, parallel=entry.spec.parallel)[1]
            except NoResult:
                return {}
            retire_servers()
            known = store.put(asked, {}, facts["ceilings"])
        return dict(known.value)

    def interleave(
        self, entries: Sequence[Entry], case: str, rival: VariantSpec | None, factor: float, is_longer: bool
    ) -> list[Result]:
        """New results for the entries, and then for the rival that they must beat by `factor`."""
        names = [entry.name for entry in entries]
        if self.from_older_release >= set(names) and (
            older := self._older.interleaved(names, case, rival.name if rival else None)
        ):
            return older
        results = self._beside_rivals(entries, [rival] if rival else [], case, factor, is_longer)
        return [*map(self._vetted, results, entries), *results[len(entries) :]]

    def _beside_rivals(
        self,
        entries: Sequence[Entry],
        rivals: Sequence[VariantSpec],
        case: str,
        factor: float = 1,
        is_longer: bool = False,
    ) -> list[Result]:
        """A rival only sets a time, so like a peer it gets no sanitizer."""
        specs, peers = [entry.spec for entry in entries], [replace(spec, peer=True) for spec in rivals]
        engine = self._longer if is_longer else self._engine
        records = engine.measure(specs or peers, [self._cases[case]], peers if specs else (), factor)
        retire_servers()  # Gradescope's container has little memory.
        return [record.worst for record in records]

    def _stored(self, entry: Entry) -> Grade | None:
        records = [self._engine.stored(entry.spec, case) for case in self._cases.values()]
        results = [self._vetted(record.worst, entry) for record in records if record]
        if len(results) == len(records):
            return Grade.of(entry.name, results)
        older = None if results else self._older.find(entry.name, entry.files)
        if not (older and older.is_final):
            return None
        self.from_older_release.add(entry.name)
        return older

    def _vetted(self, result: Result, entry: Entry) -> Result:
        """Held to the assignment's rules on declining, and with its texts fit to show."""
        result = replace(result, conditions={}, timeline=[])
        result.reason, result.disturbed = tidy(result.reason, entry.place), tidy(result.disturbed, entry.place)
        result.flags, result.declined = (
            [tidy(one, entry.place) for one in own] for own in (result.flags, result.declined)
        )
        reason = ""
        if result.declined and not self._rules.allow_declines:
            reason = f"it must take every shape, and declined {'; '.join(result.declined)}"
        elif result.cause == "declined" and self._rules.starter:
            reason = f"it declined the case: {result.reason}"
        elif result.cause == "killed":
            return replace(result, status="skipped")
        elif result.device_kind == "emulator" and (unfinished := self._why_unfinished(result)):
            reason = f"endless, or too slow to emulate: {unfinished}"
            return replace(result, status="skipped", cause="over_budget", reason=reason)
        elif result.cause in ("build", "error") and is_disk_full(self._sandbox.scratch):
            return replace(result, status="skipped", cause="", reason=f"the disk is nearly full: {result.reason}")
        if reason:
            return Result(result.case, result.parameters, "failed", reason, device=result.device, cause="declined")
        return result

    def _why_unfinished(self, emulated: Result) -> str:
        """The time limit is meant for a GPU, so going over it on the emulator is neither a failure nor a pass."""
        if emulated.cause == "time_limit":
            return emulated.reason
        is_left_out = emulated.status == "checked" and emulated.checks["case"] != RAN
        is_cut_short = is_left_out and fits_emulator(self._engine.oracle(self._cases[emulated.case]))
        return emulated.checks["case"] if is_cut_short else ""
