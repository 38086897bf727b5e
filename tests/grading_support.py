"""What the tests of grading share."""

from kernel_ladder.errors import InputError
from kernel_ladder.grading.sandbox import bubblewrap_works
from kernel_ladder.measure.record import Result
from kernel_ladder.measure.statistics import Timing


def sandbox_absence():
    try:
        return "" if bubblewrap_works() else "bubblewrap is not installed"
    except InputError as error:
        return str(error)


def timed(ms, transfer=0.0, spread=1.0, **others):
    kernel = Timing(ms, ms / spread, ms * spread, [ms] * 15)
    return Result("case", {}, kernel=kernel, transfer=Timing.of([transfer]), **others)
