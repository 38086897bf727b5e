"""What the tests of grading share."""

import os
import subprocess
from functools import cache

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


def timed(ms, transfer=0.0, spread=1.0, **others):
    kernel = Timing(ms, ms / spread, ms * spread, [ms] * 15)
    return Result("case", {}, kernel=kernel, transfer=Timing.of([transfer]), **others)
