"""What the tests of grading share."""

import csv
import os
import subprocess
from functools import cache

from support import QUICK

from kernel_ladder.files import write_text
from kernel_ladder.grading.gradebook import write_gradebook
from kernel_ladder.grading.leaderboard import write_leaderboard
from kernel_ladder.grading.outputs import writing_to
from kernel_ladder.grading.pages import write_pages
from kernel_ladder.measure.record import Result
from kernel_ladder.measure.sandbox import bubblewrap_absence
from kernel_ladder.measure.statistics import Timing

sandbox_absence = cache(bubblewrap_absence)


def as_ordinary_user():
    """The start of a command line. Root gives up its name and privileges in a user namespace, where it may make one."""
    prefix = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]
    if os.geteuid() or sandbox_absence():
        return []
    tried = subprocess.run([*prefix, "bwrap", "--unshare-all", "--bind", "/", "/", "--proc", "/proc", "true"])
    return [] if tried.returncode else prefix


def without_bubblewrap(folder):
    """An environment in which it cannot start, as in a container."""
    write_text(folder / "bin/bwrap", "#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1\n")
    (folder / "bin/bwrap").chmod(0o755)
    return {**os.environ, "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}


def settings():
    return [f"--config={key}={value}" for key, value in QUICK.items()]


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return {row["name"]: row for row in csv.DictReader(file)}


def write_all(folder, outcome):
    with writing_to(folder) as outputs:
        write_gradebook(outputs, outcome, write_pages(outputs, outcome))
        write_leaderboard(outputs, outcome)


def timed(ms, transfer=0.0, spread=1.0, **others):
    kernel = Timing(ms, ms / spread, ms * spread, [ms] * 15)
    return Result("case", {}, kernel=kernel, transfer=Timing.of([transfer]), **others)
