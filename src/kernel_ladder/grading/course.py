"""One whole grading: take the submissions in, run them, mark them and advise on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from kernel_ladder.config import Config
from kernel_ladder.grading.advice import Adviser, remedy
from kernel_ladder.grading.assignment import Assignment, Manual, is_shipped
from kernel_ladder.grading.copies import code_key, copy_flags
from kernel_ladder.grading.grades import Grade
from kernel_ladder.grading.grades_folder import claim, kept_seed
from kernel_ladder.grading.intake import Entry, enter
from kernel_ladder.grading.judge import Judge
from kernel_ladder.grading.manual import read_manual
from kernel_ladder.grading.marks import Marker, Sheet
from kernel_ladder.grading.rules import rung_files, why_banned
from kernel_ladder.grading.submissions import Submission
from kernel_ladder.measure.record import Result
from kernel_ladder.measure.sandbox import Sandbox
from kernel_ladder.measure.verdict import is_evidence
from kernel_ladder.paths import ROOT
from kernel_ladder.report.rows import BASELINE
from kernel_ladder.variant.finding import list_variants, read_variant
from kernel_ladder.workload.oracle import Oracle


@dataclass(frozen=True)
class GradingRun:
    """Where and how one grading runs, which has no bearing on what earns a mark."""

    output: Path
    scratch: Path
    seed: int | None
    most_rivals: int
    sandboxed: bool
    user: str | None  # whom submissions run as, in place of bubblewrap
    is_class: bool
    on_grade: Callable[[Grade, bool], None]  # also told whether an earlier run made it
    results_file: Path | None = None  # Gradescope's


@dataclass(frozen=True)
class GradedClass:
    assignment: Assignment
    sheets: list[Sheet]
    copies: dict[str, str]  # by submission; these name other students, so they are for the instructor
    baselines: dict[str, Result]  # the `cpu` variant's, by ranked case
    sandboxed: bool
    from_older_release: int = 0  # how many of the grades


def grade_all(
    assignment: Assignment, submissions: Sequence[Submission], config: Config, run: GradingRun
) -> GradedClass:
    rules = assignment.rules
    parts = [part for part in assignment.parts if isinstance(part, Manual) and run.is_class]
    manual = {part.name: read_manual(assignment.folder or Path(), part, submissions) for part in parts}
    variants = [spec for spec in list_variants(config, rules.ladder) if spec.folder != rules.starter]
    solutions = rung_files(rules, variants)
    entered = [
        enter(one.name, one.path, run.scratch / str(number), rules, config, solutions)
        for number, one in enumerate(submissions)
    ]
    entries = {one.name: one for one in entered if isinstance(one, Entry)}
    by_name = {spec.name.casefold(): spec for spec in variants}
    for case in assignment.cases.values():
        Oracle(case, config)  # A bad case is refused before anything is written.

    private = run.output / "private"
    config = replace(config, seed=kept_seed(private, run.seed))
    claim(run.output, assignment)
    places = [run.scratch, run.output, Path(config.cache_dir), *secret_places(assignment, config)]
    places += {one.path.parent if run.is_class else one.path for one in submissions if one.path}
    places += [run.results_file.parent] if run.results_file and run.user else []
    unseen = [path.absolute() for path in places] if run.sandboxed else None
    limits, ban = rules.limits, rules.ban_libraries
    sandbox = Sandbox(run.scratch, unseen, limits.time_s, limits.memory_mb, ban, partial(why_banned, ban=ban), run.user)
    if sandbox.user:
        sandbox.admit_user()
    judge = Judge(assignment, config, private, sandbox)
    grades = {one.name: one for one in entered if isinstance(one, Grade)}
    for grade in grades.values():
        run.on_grade(grade, False)
    for grade, is_earlier in judge.grade(list(entries.values())):
        grades[grade.name] = grade
        run.on_grade(grade, is_earlier)

    marker = Marker(assignment, judge, by_name, entries, grades, manual, run.most_rivals, run.is_class)
    sheets, adviser = marker.sheets(submissions), Adviser(assignment, judge, variants)
    known = [(f"the {spec.name} variant", spec) for spec in variants]
    # A student who grades their own folder has no other copy of the starter.
    if rules.starter and rules.starter not in (one.path.resolve() for one in submissions if one.path):
        known.append(("the starter", read_variant(rules.starter, rules.ladder)))
    keys = {name: code_key(entry.spec) for name, entry in entries.items()}
    flags = copy_flags(keys, known, named=False)
    for sheet in sheets:
        name, results = sheet.grade.name, sheet.grade.results
        sheet.notes += [flags[name]] if name in flags else []
        sheet.notes += dict.fromkeys(f"declined: {shape}" for one in results.values() for shape in one.declined)
        sheet.remedy = remedy(assignment, sheet.grade) if sheet.grade.status == "fail" else None
        sheet.advice = adviser.advise(entries[name], results) if name in entries else []
    ranked = {part.case for part in assignment.rankings if any(part.name in sheet.places for sheet in sheets)}
    baselines = {case: judge.time_variant(by_name[BASELINE], case) for case in ranked if BASELINE in by_name}
    baselines = {case: result for case, result in baselines.items() if is_evidence(result)}
    copies = copy_flags(keys, known, named=True)
    return GradedClass(assignment, sheets, copies, baselines, run.sandboxed, len(judge.from_older_release))


def secret_places(assignment: Assignment, config: Config) -> list[Path]:
    """The hidden cases, and wherever a solution lies. Published records hold the rungs' sources too."""
    ladder = assignment.rules.ladder
    places = [ROOT / name for name in ("results", "examples", "tests", ".git")]
    places += [assignment.folder] if assignment.folder else []
    places += [ladder.folder or ladder.path] if ladder.path and not is_shipped(ladder) else []
    places += [path for case in assignment.hidden for path in case.array_files.values()]
    return [*places, *sorted(rung_files(assignment.rules, list_variants(config, ladder)))]
