"""Where one side of a sweep overtakes the other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import log

from kernel_ladder.report.rows import Ratio, Row, fastest, grouped
from kernel_ladder.report.units import figure


@dataclass(frozen=True)
class Contest:
    challenger: str
    holder: str
    points: list[tuple[float, Ratio]]  # the swept value, and the challenger's speed-up there

    @property
    def crossings(self) -> list[float]:
        """Where the lead changes, interpolated on logarithmic axes between the nearest points that are no tie."""
        decided = [(value, log(ratio.value)) for value, ratio in self.points if not ratio.is_tie]
        found = []
        for (left, before), (right, after) in pairwise(decided):
            if before * after < 0:
                part = before / (before - after)
                found.append(left * (right / left) ** part if left > 0 else left + (right - left) * part)
        return found

    def sentence(self, parameter: str) -> str:
        leaders = [self.challenger if ratio.value > 1 else self.holder for _, ratio in self.points if not ratio.is_tie]
        if not leaders:
            return f"{self.challenger} and {self.holder} tie over the whole sweep."
        other = self.holder if leaders[0] == self.challenger else self.challenger
        if not self.crossings:
            return f"{leaders[0]} is never behind {other} in this sweep."
        first, *later = map(figure, self.crossings)
        again = f" The lead changes again near {', '.join(later)}." if later else ""
        return f"{leaders[0]} leads below {parameter} ≈ {first}, and {other} above it.{again}"


def swept_value(row: Row) -> float | None:
    """None where the parameter is not a number, such as a file's name."""
    value = (row.result.sweep or {}).get("value")
    return float(value) if isinstance(value, int | float) else None


def contests(points: Sequence[Row]) -> list[Contest]:
    """The questions that one sweep can answer, each between the best variants of two sides. Peers stay out."""
    own = [row for row in points if row.is_ranked and not row.record.peer and swept_value(row) is not None]
    gpu = [row for row in own if row.kind == "gpu"]
    cpu = [row for row in own if row.kind == "cpu"]
    sparse, dense = _split(gpu or cpu, lambda row: "sparse" in row.name)
    found = [_contest("sparse", sparse, "dense", dense)] if sparse else []
    found = found or [_contest("the GPU", gpu, "the CPU", cpu)]
    naive, higher = _split(gpu, lambda row: row.name == "naive")
    if naive and higher and not sparse:
        found.append(_contest("naive on the GPU", naive, "the CPU", cpu))
        alike = [row for row in higher if row.record.precision == naive[0].record.precision]
        found.append(_contest(f"a higher {naive[0].record.precision} rung", alike, "naive", naive))
    return [contest for contest in found if len(contest.points) > 1]


def _split(rows: Sequence[Row], test: Callable[[Row], bool]) -> tuple[list[Row], list[Row]]:
    return [row for row in rows if test(row)], [row for row in rows if not test(row)]


def _contest(challenger: str, its_rows: Sequence[Row], holder: str, their_rows: Sequence[Row]) -> Contest:
    theirs = grouped(their_rows, lambda row: row.job)
    points = []
    for job, rows in grouped(its_rows, lambda row: row.job).items():
        best, rival = fastest(rows), fastest(theirs.get(job, []))
        if best and rival:
            points.append((swept_value(best) or 0.0, Ratio.of(rival.compute, best.compute)))
    return Contest(challenger, holder, sorted(points, key=lambda point: point[0]))
