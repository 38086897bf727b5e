"""kernel-ladder grade"""

import math
import sys
from collections import Counter
from pathlib import Path
from textwrap import shorten
from typing import Annotated

import typer

from kernel_ladder.backends.cpu import thread_count
from kernel_ladder.cli import options
from kernel_ladder.errors import InputError, choose
from kernel_ladder.grading.grades import Grade, GradeBook
from kernel_ladder.grading.judge import Judge
from kernel_ladder.grading.leaderboard import RANK_CLOCKS, rank, write_leaderboard
from kernel_ladder.grading.rules import Rules
from kernel_ladder.grading.sandbox import bubblewrap_works
from kernel_ladder.grading.submissions import find_submissions
from kernel_ladder.measure.task import Task
from kernel_ladder.report.rows import BASELINE
from kernel_ladder.report.units import duration
from kernel_ladder.spec.precision import PRECISIONS
from kernel_ladder.spec.variants import find_variant

MOST_USUAL_JOBS = 8  # Each waiting worker holds some hundred MB of the GPU's memory.


def command(
    workload: options.WorkloadName,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Holds a folder or a zip file for each submission.")],
    output: Annotated[Path, typer.Option("--out", help="The folder for the leaderboard.")] = Path("grades"),
    case_name: options.CaseName = None,
    settings: options.Settings = None,
    precision: Annotated[str | None, typer.Option(help="What every result is held to; by default cpu's.")] = None,
    rank_by: Annotated[str, typer.Option(help="kernel, or total to count transfers too.")] = "kernel",
    score: Annotated[
        tuple[float, float] | None, typer.Option(metavar="FASTEST SLOWEST", help="Score linearly between these.")
    ] = None,
    ban_libraries: Annotated[bool, typer.Option("--ban-libraries", help="Fail users of vendor libraries.")] = False,
    seed: Annotated[int | None, typer.Option(min=0, help="The inputs' seed; by default a secret one.")] = None,
    time_limit: Annotated[float, typer.Option(metavar="SECONDS", help="For all of one submission.")] = 60,
    memory_limit: Annotated[float, typer.Option(metavar="MB", help="Of host memory, for one submission.")] = 8000,
    size_limit: Annotated[float, typer.Option(metavar="MB", help="For one submission's unpacked files.")] = 20,
    jobs: Annotated[int | None, typer.Option(min=1, help="Submissions to start and compile at once.")] = None,
    no_sandbox: Annotated[bool, typer.Option("--no-sandbox", help="Do not use bubblewrap.")] = False,
    changes: options.ConfigChanges = None,
    configfile: options.ConfigFile = None,
) -> None:
    """Check, time and rank a folder of submissions. Run it again to resume."""
    config = options.command_config(changes, configfile, workload)
    case = options.command_case(config, workload, case_name, settings)
    clock = choose("--rank-by clock", rank_by, RANK_CLOCKS)
    for name, limit in (("time", time_limit), ("memory", memory_limit), ("size", size_limit)):
        if not 0 < limit < 1e9:
            raise InputError(f"--{name}-limit must be above 0 and below 1e9, not {limit:g}")
    if score and not (all(map(math.isfinite, score)) and score[0] >= score[1]):
        raise InputError("--score takes the fastest's score and then the slowest's, such as: --score 100 60")
    if seed is None and config["seed"] != options.command_config(None, None)["seed"]:
        seed = config["seed"]
    precision = choose("precision", precision or find_variant(config, case.ladder, BASELINE).precision, PRECISIONS)
    if output.resolve() == folder.resolve() or output.is_file():
        raise InputError(f"--out needs a folder of its own, and {output} is not one")
    submissions = find_submissions(folder, output)
    Task(case, config)  # Bad parameters are refused before anything is written.
    sandboxed = not no_sandbox and bubblewrap_works()
    if not sandboxed:
        print("No sandbox: submissions can do all that you can. Bubblewrap confines them.", file=sys.stderr)

    rules = Rules(case, precision, time_limit, memory_limit, size_limit, ban_libraries, sandboxed)
    book = GradeBook(output / "private")
    config["seed"] = book.seed(seed)
    judge = Judge(rules, config, book, jobs or min(thread_count(config), MOST_USUAL_JOBS))
    baseline = judge.baseline()
    if baseline.status != "pass":
        print(f"No speed-ups, because {BASELINE} has no time: {baseline.reason}", file=sys.stderr)
    grades = []
    for grade, is_earlier in judge.grade(submissions):
        grades.append(grade)
        print(f"[{len(grades)}/{len(submissions)}] {_line(grade)}{' (graded earlier)' * is_earlier}", flush=True)
    write_leaderboard(output, rank(grades, baseline, clock, score), baseline, rules, clock)
    counts = ", ".join(f"{count} {status}" for status, count in Counter(one.status for one in grades).most_common())
    print(f"{counts}. Leaderboard: {output / 'leaderboard.html'} and {output / 'leaderboard.csv'}")


def _line(grade: Grade) -> str:
    name = "".join(letter if letter.isprintable() else " " for letter in grade.name)
    detail = (
        duration(grade.kernel.median_ms) if grade.status == "pass" else shorten(grade.reason, 200, placeholder=" …")
    )
    return f"{name}: {grade.status}, {detail}"
