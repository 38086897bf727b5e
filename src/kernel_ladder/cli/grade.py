"""kernel-ladder grade"""

import math
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from textwrap import indent, shorten
from typing import Annotated

import typer

from kernel_ladder.cli import options
from kernel_ladder.config import Config, load_config
from kernel_ladder.errors import InputError, LadderError, choose, said
from kernel_ladder.files import scratch_folder
from kernel_ladder.grading.advice import OWN_CHECK
from kernel_ladder.grading.assignment import CLOCKS, Assignment, Limits, Ranking, Rules, load_assignment, manifest_at
from kernel_ladder.grading.course import GradedClass, GradingRun, grade_all
from kernel_ladder.grading.default_cases import case_for_class
from kernel_ladder.grading.grades import Grade
from kernel_ladder.grading.grades_folder import grades_folder
from kernel_ladder.grading.gradescope import write_failure, write_results
from kernel_ladder.grading.marks import Sheet
from kernel_ladder.grading.outputs import writing_to
from kernel_ladder.grading.pages import PAGES, write_pages
from kernel_ladder.grading.submissions import Submission, find_submissions, with_teams
from kernel_ladder.measure.sandbox import bubblewrap_absence
from kernel_ladder.report.rows import BASELINE
from kernel_ladder.report.text import duration, first_few, printable
from kernel_ladder.variant.finding import list_variants
from kernel_ladder.workload.cases import Case
from kernel_ladder.workload.precision import PRECISIONS

MOST_RIVALS = 8  # to interleave. Each waiting worker holds some hundred MB of the GPU's memory.
EXIT_STATUSES = {"pass": 0, "fail": 1, "not run": 2}
_plain = partial(typer.Option, rich_help_panel="For a workload; an assignment sets these in its manifest")


def command(
    what: Annotated[str, typer.Argument(metavar="ASSIGNMENT", help="An assignment's folder, or a workload.")],
    folder: Annotated[Path, typer.Argument(metavar="SUBMISSIONS", help="A folder or an archive that holds them.")],
    output: Annotated[
        Path | None, typer.Option("--out", help="The folder to write; by default grades, if it is free.")
    ] = None,
    one: Annotated[bool, typer.Option("--one", help="Grade one submission, and exit 1 if it is wrong.")] = False,
    gradescope: Annotated[Path | None, typer.Option(metavar="FILE", help="With --one, write results.json.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="The inputs' seed; by default a secret one.")] = None,
    jobs: Annotated[int | None, typer.Option(min=1, help="The most submissions to have started at once.")] = None,
    no_sandbox: Annotated[bool, typer.Option("--no-sandbox", help="Do not use bubblewrap.")] = False,
    sandbox_user: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="With --one, as root: the user to run it as if bubblewrap cannot."),
    ] = None,
    changes: options.ConfigChanges = None,
    configfile: options.ConfigFile = None,
    case: Annotated[list[str] | None, _plain(help="The case; by default the first that suits the class.")] = None,
    settings: Annotated[list[str] | None, _plain("--set", metavar="KEY=VALUE", help="Change a parameter.")] = None,
    precision: Annotated[str | None, _plain(help="What every result is held to; by default cpu's.")] = None,
    rank_by: Annotated[str | None, _plain(help="kernel (the default), or total to count transfers too.")] = None,
    score: Annotated[
        tuple[float, float] | None, _plain(metavar="FASTEST SLOWEST", help="Score linearly in time between these.")
    ] = None,
    ban_libraries: Annotated[bool, _plain("--ban-libraries", help="Fail users of vendor libraries.")] = False,
    time_limit: Annotated[float | None, _plain(metavar="SECONDS", help="For one submission; by default 60.")] = None,
    memory_limit: Annotated[float | None, _plain(metavar="MB", help="Of host memory; by default 8000.")] = None,
    size_limit: Annotated[float | None, _plain(metavar="MB", help="Of unpacked files; by default 20.")] = None,
) -> None:
    """Check, time, mark and rank a class's submissions. Run it again to resume."""
    manifest = manifest_at(what)
    if (gradescope or sandbox_user) and not one:
        raise InputError(f"--{'gradescope' if gradescope else 'sandbox-user'} is for one submission, so add --one")
    with _failure_written(gradescope, manifest):
        config = options.command_config(changes, configfile, None if manifest else what)
        config = replace(config, jobs=jobs or config.jobs)
        limits = {"time_s": time_limit, "memory_mb": memory_limit, "size_mb": size_limit}
        given = {key: limit for key, limit in limits.items() if limit is not None}
        if manifest:
            plain: dict[str, object] = {
                "case": case,
                "set": settings,
                "precision": precision,
                "rank-by": rank_by,
                "score": score,
            }
            plain |= {"ban-libraries": ban_libraries, **{f"{key.partition('_')[0]}-limit": True for key in given}}
            if name := next((name for name, value in plain.items() if value), None):
                raise InputError(f"--{name} is for grading a workload; an assignment sets it in {manifest}")
            assignment = load_assignment(manifest, config)
        else:
            if case and len(case) > 1:
                raise InputError("--case is given twice; to grade on several cases, see `kernel-ladder assign`")
            chosen = options.command_case(config, what, case[0] if case else None, settings)
            on_case = partial(_plain_assignment, config, precision, rank_by, score, ban_libraries, given)
            assignment = on_case(chosen)
        if seed is None and config.seed != load_config().seed:
            seed = config.seed

        with scratch_folder() as scratch:
            place = scratch / "grades" if one and not output else grades_folder(assignment, output)
            if place.resolve() == folder.resolve() or place.is_file():
                raise InputError(f"--out needs a folder of its own, and {place} is not one")
            if one and not folder.exists():
                raise InputError(f"{folder}: no such file or folder")
            submissions = (
                [Submission.at(folder)]
                if one
                else with_teams(find_submissions(folder, place, scratch), assignment.teams)
            )
            (sandboxed, user), numbers = _confinement(assignment, folder, no_sandbox, sandbox_user), count(1)
            if one and not output:
                place.mkdir(mode=0o700)

            def show(grade: Grade, is_earlier: bool) -> None:
                if not one:  # A student may be reading, and this reason may speak of a hidden case.
                    print(f"[{next(numbers)}/{len(submissions)}] {_line(grade, is_earlier)}", flush=True)

            if not (manifest or case or settings or config.cases):
                assignment = on_case(case_for_class(config, assignment.rules, submissions, scratch))
            run = GradingRun(
                place, scratch, seed, config.jobs or MOST_RIVALS, sandboxed, user, not one, show, gradescope
            )
            graded = grade_all(assignment, submissions, config, run)
            if not one:
                _finish_class(place, graded)
                return
            if output:
                with writing_to(output) as outputs:
                    write_pages(outputs, graded, is_class=False)
    sheet = graded.sheets[0]
    if gradescope:
        write_results(gradescope, sheet, graded.assignment)
    _print_sheet(sheet, graded.assignment)
    raise typer.Exit(EXIT_STATUSES[sheet.grade.status])


def _confinement(assignment: Assignment, folder: Path, no_sandbox: bool, user: str | None) -> tuple[bool, str | None]:
    """Whether there is a sandbox, and the user who stands in for bubblewrap."""
    if no_sandbox:
        print("No sandbox: submissions can do all that you can.", file=sys.stderr)
        return False, None
    if not (absence := bubblewrap_absence()) or user:
        return True, user if absence else None
    if folder.resolve() == assignment.rules.starter and not assignment.hidden:
        return False, None  # A student is checking their own code.
    raise InputError(f"{absence}; or pass --no-sandbox, and submissions can do all that you can")


@contextmanager
def _failure_written(results: Path | None, manifest: Path | None) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if results:
            write_failure(results, str(error) if isinstance(error, LadderError) else said(error), manifest)
        raise


def _plain_assignment(
    config: Config,
    precision: str | None,
    rank_by: str | None,
    score: tuple[float, float] | None,
    ban_libraries: bool,
    limits: dict[str, float],
    case: Case,
) -> Assignment:
    """One public case, whole variants, and marks for a place alone."""
    clock = choose("--rank-by clock", rank_by or "kernel", CLOCKS)
    for key, limit in limits.items():
        if not 0 < limit < 1e9:
            raise InputError(f"--{key.partition('_')[0]}-limit must be above 0 and below 1e9, not {limit:g}")
    if score and not (all(map(math.isfinite, score)) and score[0] >= score[1]):
        raise InputError("--score takes the fastest's score and then the slowest's, such as: --score 100 60")
    usual = (spec.for_case(case).precision for spec in list_variants(config, case.ladder) if spec.name == BASELINE)
    precision = choose("precision", precision or next(usual, None) or case.precision, PRECISIONS)
    first, last = score or (0, 0)
    part = Ranking.model_construct(name="Speed", points=first, last=last, case=case.name, clock=clock, by="time")
    return Assignment(
        case.workload, Rules(case.ladder, precision, Limits(**limits), ban_libraries), [case], [], [part], {}
    )


def _finish_class(folder: Path, graded: GradedClass) -> None:
    # They need pandas, which the autograder does not install.
    from kernel_ladder.grading.gradebook import write_gradebook
    from kernel_ladder.grading.leaderboard import write_leaderboard

    with writing_to(folder) as outputs:
        write_gradebook(outputs, graded, write_pages(outputs, graded))
        write_leaderboard(outputs, graded)
    if graded.from_older_release:
        print(
            f"{graded.from_older_release} grade(s) from an earlier release stand, though new work gets stricter "
            f"checks. To hold all to those, delete {folder / 'private'} and run this again."
        )
    for name, flag in graded.copies.items():
        print(printable(f"{name}: {flag}"))
    grades = [sheet.grade for sheet in graded.sheets]
    if disturbed := [grade.name for grade in grades if grade.status == "pass" and not grade.is_final]:
        print(
            f"The machine was busy, so {printable(first_few(disturbed, 5))} may lack a rank or a mark for speed, "
            "and other ranks may change. Run this again when it is idle: only those are timed again."
        )
    if any(result.status == "checked" for grade in grades for result in grade.results.values()):
        print(
            "With no GPU, the emulator checked these, on smaller shapes where a case is large. "
            "Run this again on a GPU for the cases in full, and for the marks for speed."
        )
    if waiting := Counter(mark.part for sheet in graded.sheets for mark in sheet.marks if mark.earned is None):
        print(f"Marks yet to come, for want of which a total is empty: {', '.join(waiting)}.")
    counts = ", ".join(f"{number} {status}" for status, number in Counter(one.status for one in grades).most_common())
    print(f"{counts}. Leaderboard: {folder / 'leaderboard.html'} and {folder / 'leaderboard.csv'}")
    print(f"Marks: {folder / 'gradebook.csv'}, and a page for each submission in {folder / PAGES}")


def _print_sheet(sheet: Sheet, assignment: Assignment) -> None:
    print(f"{printable(sheet.grade.name)}: {sheet.grade.status}", *filter(None, [sheet.grade.reason]), sep=", ")
    for mark in sheet.marks:
        earned = "no mark" if mark.earned is None else f"{round(mark.earned, 2):g}"
        print(f"{mark.title}: {earned} of {round(mark.points, 2):g}")
        if mark.why:
            print(indent("As above." if mark.why in sheet.grade.reason else mark.why, "  "))
    for case, result in sheet.grade.results.items():
        if result.kernel:
            caution = f" (no evidence: {result.disturbed})" if result.disturbed else ""
            print(f"Kernel time on {assignment.label(case)}: {duration(result.kernel.median_ms)}{caution}")
    # One who is running that command has no use for it.
    remedy = (
        [sheet.remedy.text, f"  {sheet.remedy.command}"] if sheet.remedy and sheet.remedy.command != OWN_CHECK else []
    )
    for line in [*sheet.notes, *remedy, *sheet.advice]:
        print(line)
    if sheet.marks:
        print(f"Total{' so far' * (sheet.earned() is None)}: {sheet.so_far:g} of {sheet.points:g}")


def _line(grade: Grade, is_earlier: bool) -> str:
    times = ", ".join(duration(one.kernel.median_ms) for one in grade.results.values() if one.kernel)
    detail = (times or "not timed") if grade.status == "pass" else shorten(grade.reason, 200, placeholder=" …")
    return f"{printable(grade.name)}: {grade.status}, {detail}{' (graded earlier)' * is_earlier}"
