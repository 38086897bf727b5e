"""From what the submissions did to their marks. It asks the judge for the further runs that a part needs."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from kernel_ladder.grading.advice import Remedy
from kernel_ladder.grading.assignment import (
    CLOCKS,
    Assignment,
    Correct,
    Faster,
    Manual,
    Part,
    Ranking,
    Sanitizer,
    Timed,
    rival_of,
)
from kernel_ladder.grading.copies import program_key
from kernel_ladder.grading.grades import Grade, for_students, shown_result
from kernel_ladder.grading.intake import Entry
from kernel_ladder.grading.judge import Judge
from kernel_ladder.grading.ranking import Place, close_groups, is_close, is_loose_tie, median_ms, rank, scoring_rule
from kernel_ladder.grading.submissions import Submission
from kernel_ladder.measure.record import Result
from kernel_ladder.measure.results import stands_against
from kernel_ladder.measure.verdict import Verdict, is_evidence, slowed, verdict
from kernel_ladder.profile import CLEAN
from kernel_ladder.report.text import duration, times
from kernel_ladder.variant.spec import VariantSpec

NO_EVIDENCE = "No mark yet: the machine was busy while this was timed."
NOT_TIMED = "Not run: this machine has no GPU, so it was checked on an emulator and has no time."
UNSTEADY = "unsteady: it gave no time when it was timed again"
NEEDS_ALL = "This needs a right result on every case."


@dataclass(frozen=True)
class Mark:
    """A part, or one case of it. `earned` is None for a mark that cannot be given yet."""

    part: str
    title: str
    points: float
    earned: float | None
    why: str
    is_secret: bool = False  # whether it tells how a hidden case went


@dataclass
class Sheet:
    """All that a submission's own page may show."""

    submission: Submission
    grade: Grade
    marks: list[Mark] = field(default_factory=list)
    places: dict[str, Place] = field(default_factory=dict)  # by the ranking's name
    notes: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    remedy: Remedy | None = None  # for a failure

    def earned(self, part: str | None = None) -> float | None:
        """In all, or for one part. None while any of it is missing."""
        own = [mark.earned for mark in self.marks if part in (None, mark.part)]
        return None if None in own else round(sum(one or 0 for one in own), 2)

    @property
    def so_far(self) -> float:
        return round(sum(mark.earned or 0 for mark in self.marks), 2)

    @property
    def points(self) -> float:
        return round(sum(mark.points for mark in self.marks), 2)


@dataclass
class Marker:
    assignment: Assignment
    judge: Judge
    variants: Mapping[str, VariantSpec]  # the ladder's, by folded name
    entries: Mapping[str, Entry]
    grades: dict[str, Grade]  # One that is wrong when it is timed again becomes a failure.
    manual: Mapping[str, Mapping[str, tuple[float, str]]]  # by part, then by submission
    most_rivals: int
    is_class: bool  # One submission alone gets only the absolute marks.

    def __post_init__(self) -> None:
        self._rivals: dict[tuple[str, str], Result] = {}
        self._unsteady: set[str] = set()
        self._interleaved: dict[tuple[object, ...], list[Result]] = {}
        self._programs = {name: program_key(entry.spec) for name, entry in self.entries.items()}

    def sheets(self, submissions: Sequence[Submission]) -> list[Sheet]:
        """Made again if a further run fails a submission, since that changes the others' ranks."""
        while True:
            self._before = dict(self.grades)
            sheets = self._sheets(submissions)
            if self.grades == self._before:
                return sheets

    def _sheets(self, submissions: Sequence[Submission]) -> list[Sheet]:
        sheets = [Sheet(one, for_students(self.grades[one.name], self.assignment)) for one in submissions]
        for ranking in self.assignment.rankings if self.is_class else ():
            found = self._rank(ranking)
            for sheet in sheets:
                if sheet.grade.name in found:
                    sheet.places[ranking.name] = found[sheet.grade.name]
        parts = [part for part in self.assignment.parts if self.is_class or not isinstance(part, Ranking | Manual)]
        for sheet in sheets:
            sheet.marks = [mark for part in parts for mark in self._marks(part, sheet)]
            if sheet.grade.name in self._unsteady:
                sheet.notes.append(UNSTEADY)
        return sheets

    def _rank(self, part: Ranking) -> dict[str, Place]:
        passed = {name: grade.results[part.case] for name, grade in self._before.items() if grade.status == "pass"}
        timed = {name: passed[name] for name in sorted(passed) if passed[name].kernel}
        floor = self._rival(part.floor, part.case) if part.floor and timed else None
        if floor and not is_evidence(floor):
            return {}
        results = {one: timed[one] for one in (self._original(name, part.case) for name in timed)}
        against = {name: self._against(name, part, part.floor)[0] for name in results if part.floor}
        results = {name: result for name, result in results.items() if against.get(name) != "no evidence"}
        for group in close_groups(results, part, self.most_rivals):
            results |= dict(zip(group, self._interleave(group, part.case), strict=False))
        originals = {name: self._original(name, part.case) for name in timed}
        field = {name: shown_result(results[one], self.assignment) for name, one in originals.items() if one in results}
        return rank(field, part, floor, [name for name, outcome in against.items() if outcome == "faster"])

    def _original(self, name: str, case: str) -> str:
        """The copy whose time stands for all copies of this program, so that noise cannot rank them apart."""
        copies = [other for other, key in self._programs.items() if key == self._programs[name]]
        timed = (one for one in copies if self._before[one].status == "pass")
        return max(timed, key=lambda one: (is_evidence(self._before[one].results[case]), one))

    def _against(self, name: str, part: Timed, variant: str, factor: float = 1) -> tuple[Verdict, float]:
        """Whether it has `factor` times the variant's speed, and the speed that it has. Close ones are interleaved."""
        result, rival = self._before[name].results[part.case], self._rival(variant, part.case)
        is_settled = True
        if is_close(slowed(result, factor), rival, part) and (self.most_rivals > 1 or result.device_kind != "gpu"):
            again = self._interleave([name], part.case, variant, factor)
            if again and is_loose_tie(slowed(again[0], factor), again[1], part):
                again = self._interleave([name], part.case, variant, factor, is_longer=True)
            result, rival = again or (result, rival)
            is_settled = bool(again)
        outcome = verdict(slowed(result, factor), rival, CLOCKS[part.clock])
        if outcome == "no evidence" or (outcome == "tie" and not is_settled):
            return "no evidence", 0
        return outcome, median_ms(rival, part) / median_ms(result, part)

    def _interleave(
        self, names: list[str], case: str, variant: str = "", factor: float = 1, is_longer: bool = False
    ) -> list[Result]:
        """New results for `names`, and last for `variant` if one is given. Empty if any is disturbed or missing."""
        if (asked := (*names, case, variant, factor, is_longer)) not in self._interleaved:
            entries, rival = [self.entries[name] for name in names], self.variants.get(variant.casefold())
            self._interleaved[asked] = self.judge.interleave(entries, case, rival, factor, is_longer)
        results = self._interleaved[asked]
        for name, result in zip(names, results, strict=False):
            if stands_against(result):
                self.grades[name] = Grade.of(name, list({**self.grades[name].results, case: result}.values()))
            elif result.status != "ok":
                self._unsteady.add(name)
        return results if all(map(is_evidence, results)) else []

    def _rival(self, name: str, case: str) -> Result:
        if (name, case) not in self._rivals:
            result = self._rivals[name, case] = self.judge.time_variant(self.variants[name.casefold()], case)
            if not is_evidence(result):
                print(f"{name} has no time to mark against: {result.reason or result.disturbed}", file=sys.stderr)
        return self._rivals[name, case]

    def _marks(self, part: Part, sheet: Sheet) -> Iterator[Mark]:
        grade, is_secret = sheet.grade, bool(self.assignment.hidden)
        if isinstance(part, Correct):
            yield from (self._correct(part, case, grade) for case in part.cases)
            return
        earned: float | None
        if isinstance(part, Manual):
            earned, why = self.manual[part.name].get(grade.name, (None, "Not marked yet."))
        elif isinstance(part, Sanitizer) and (
            found := [one for one in grade.results.values() if one.cause == "sanitizer"]
        ):
            earned, why = 0, found[0].reason
        elif grade.status != "pass":
            earned, why = (0, NEEDS_ALL) if grade.status == "fail" else (None, "Not run.")
        elif isinstance(part, Sanitizer):
            earned, why = self._clean(part, grade.name)
        elif not grade.results[part.case].kernel:
            earned, why = None, NOT_TIMED
        elif isinstance(part, Faster):
            earned, why = self._faster(part, grade.name)
        elif place := sheet.places.get(part.name):
            time = duration(median_ms(place.result, part))
            earned, why = place.points, f"Rank {place.rank}, with {time}. {scoring_rule(part)}"
        else:
            earned, why = None, self._why_untimed(part)
        yield Mark(part.name, part.name, part.points, earned, why, is_secret)

    def _correct(self, part: Correct, case: str, grade: Grade) -> Mark:
        points, result = part.points / len(part.cases), grade.results.get(case)
        status = result.status if result else "failed" if grade.status == "fail" else "skipped"
        earned = points if status in ("ok", "checked") else None if status == "skipped" else 0
        why = (result.reason or "Right.") if result else grade.reason
        title = f"{part.name}: {self.assignment.label(case)}"
        return Mark(part.name, title, points, earned, why, self.assignment.is_hidden(case))

    def _clean(self, part: Sanitizer, name: str) -> tuple[float | None, str]:
        finding = self.judge.sanitized(self.entries[name], self._before[name])
        if finding is None:
            return None, "No mark yet: the sanitizer could not run."
        return (part.points, "Clean.") if finding == CLEAN else (0, finding)

    def _faster(self, part: Faster, name: str) -> tuple[float | None, str]:
        outcome, speed = self._against(self._original(name, part.case), part, part.than, part.factor)
        if outcome == "no evidence":
            return None, self._why_untimed(part)
        label = self.assignment.label(part.case)
        why = f"{times(speed)} the speed of {part.than} on {label}; over {part.factor:g}× is needed."
        doubt = " Its lead is within the noise of the measurement." * (outcome == "tie" and speed > part.factor)
        return part.points * (outcome == "faster"), why + doubt

    def _why_untimed(self, part: Faster | Ranking) -> str:
        if (rival := rival_of(part)) and not self._rival(rival, part.case).kernel:
            return f"No mark yet: {rival} could not be timed."
        return NO_EVIDENCE
