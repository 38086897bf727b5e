"""Where one variant of a sweep overtakes another. Only the swept variants are spoken of, and by name."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log

from kernel_ladder.measure.verdict import verdict
from kernel_ladder.report.findings import against_peers
from kernel_ladder.report.rows import Row, fastest, grouped
from kernel_ladder.report.units import figure, listed, opening
from kernel_ladder.spec.precision import PRECISIONS, satisfies


@dataclass(frozen=True)
class Lead:
    """The variants that are fastest in turn, in one precision class."""

    precision: str
    field: list[str]
    leaders: list[str]
    crossings: list[float]  # where each later leader takes over

    def sentence(self, parameter: str) -> str:
        opening = f"Of {listed(self.field)} ({self.precision})"
        if not self.crossings:
            return f"{opening}, {self.leaders[0]} is never behind."
        turns = zip(self.leaders[1:], self.crossings, strict=True)
        later = "".join(f", then {name} from {parameter} ≈ {figure(value)}" for name, value in turns)
        return f"{opening}, {self.leaders[0]} leads first{later}."


def swept_value(row: Row) -> float | None:
    """None where the parameter is not a number, such as a file's name."""
    value = (row.result.sweep or {}).get("value")
    return float(value) if isinstance(value, int | float) else None


def by_sweep(rows: Sequence[Row]) -> dict[tuple[str, str], list[Row]]:
    return grouped(rows, lambda row: (row.workload, (row.result.sweep or {})["name"]))


def swept_parameter(points: Sequence[Row]) -> str:
    return str((points[0].result.sweep or {})["parameter"])


def leads(points: Sequence[Row]) -> list[Lead]:
    """One for each class in which several variants compete. Peers stay out."""
    own = [row for row in points if row.is_timed and not row.record.peer and swept_value(row) is not None]
    found = []
    for precision in (name for name in PRECISIONS if any(row.precision == name for row in own)):
        field = [row for row in own if satisfies(row.precision, precision)]
        # A point whose fastest time is disturbed shows no leader.
        points_of = grouped(field, swept_value).values()
        field = [row for rows in points_of if (best := fastest(rows)) and best.is_ranked for row in rows]
        if len({row.name for row in field}) > 1 and len(set(map(swept_value, field))) > 1:
            found.append(_lead(precision, field))
    return found


def sweep_text(points: Sequence[Row], ladder: Sequence[Row]) -> str:
    """Who leads where, who has no time at some points, and which of the ladder's best variants took no part."""
    parameter = swept_parameter(points)
    sentences = [lead.sentence(parameter) for lead in leads(points)]
    for name, own in grouped(points, lambda row: row.name).items():
        if missed := [row for row in own if not row.ok]:
            values = listed([str((row.result.sweep or {})["value"]) for row in missed])
            where = f" at {parameter} = {values}" if len(missed) < len(own) else ""
            result = missed[0].result
            why = opening(result.reason).rstrip(".") if where else result.status
            sentences.append(f"{name} has no time{where}: {why}.")
    swept = {row.name for row in points}
    best = dict.fromkeys(found.own.name for found in against_peers(ladder) if found.own)
    if names := [name for name in best if name not in swept]:
        sentences.append(f"Not swept, though the best on some case: {listed(names)}.")
    return " ".join(sentences)


def _lead(precision: str, field: Sequence[Row]) -> Lead:
    """A leader keeps its place until another is faster, so ties make no crossing."""
    points = sorted(grouped(field, lambda row: swept_value(row) or 0.0).items())
    leaders: list[str] = []
    crossings: list[float] = []
    passed: list[tuple[float, dict[str, Row]]] = []
    for value, rows in points:
        best = fastest(rows)
        assert best is not None
        here = {row.name: row for row in sorted(rows, key=lambda row: -row.ms)}
        holder = here.get(leaders[-1]) if leaders else None
        if holder is None or verdict(best.result, holder.result) == "faster":
            if leaders:
                crossings.append(_crossing(passed, value, best, holder))
            leaders.append(best.name)
        passed.append((value, here))
    return Lead(precision, list(dict.fromkeys(row.name for row in field)), leaders, crossings)


def _crossing(passed: Sequence[tuple[float, dict[str, Row]]], right: float, best: Row, holder: Row | None) -> float:
    """Interpolated on logarithmic axes from the last point. Where one of the two lacks a point, it is `right`."""
    left, before = passed[-1]
    if holder is None or best.name not in before:
        return right
    behind, ahead = max(0.0, log(before[best.name].ms / before[holder.name].ms)), log(holder.ms / best.ms)
    part = behind / (behind + ahead)
    return float(left * (right / left) ** part) if left > 0 else left + (right - left) * part
