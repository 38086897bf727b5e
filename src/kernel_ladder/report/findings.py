"""What the rows show: how the best variants fare against the peers, who leads a sweep, and what went wrong."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import log

from kernel_ladder.measure.verdict import Clock, verdict
from kernel_ladder.report.rows import Row, Speedup, best_peer, by_workload, fastest, grouped, serves
from kernel_ladder.report.runs import Run
from kernel_ladder.report.text import figure, listed, opening, reason_of
from kernel_ladder.workload.precision import PRECISIONS, satisfies

NOTICE_ORDER = ("failed", "incorrect", "checked", "skipped", "declined", "flagged")

CEILING_TEST = "the ceiling test"


@dataclass(frozen=True, eq=False)
class Finding:
    """One case in one precision class: the best variant and the best peer that keep its promise. One may be absent."""

    precision: str
    own: Row | None
    peer: Row | None
    tied: list[str]  # the other variants that `own` is not faster than
    clock: Clock = "kernel"

    @property
    def row(self) -> Row:
        row = self.own or self.peer
        assert row is not None
        return row

    @cached_property
    def speedup(self) -> Speedup | None:
        return self.own.speedup_over(self.peer, self.clock) if self.own and self.peer else None

    @property
    def outcome(self) -> str:
        return self.speedup.verdict if self.speedup else "no peer" if self.own else "no variant"


@dataclass(frozen=True)
class Loss:
    higher: Row
    lower: Row
    speedup: Speedup  # of the lower rung


@dataclass(frozen=True)
class Notice:
    """One reason or flag, and everything that it applies to."""

    status: str  # a result's status, `declined` or `flagged`
    text: str
    places: list[str]


def against_peers(rows: Iterable[Row], clock: Clock = "kernel") -> list[Finding]:
    """Every case, in each class that a variant of its workload declares, on the workload's main device."""
    findings = []
    for ladder in by_workload(rows).values():
        device = main_device(ladder)
        declared = {
            row.precision
            for row in ladder
            if not row.record.peer and (row.result.device == device or (row.record.is_failure and not row.kind))
        }
        for rivals in grouped((row for row in ladder if row.is_timed), lambda row: row.job).values():
            seen: set[tuple[Row | None, Row | None]] = {(None, None)}
            for precision in (name for name in PRECISIONS if name in declared):
                field = [row for row in rivals if not row.record.peer and serves(row, precision, device)]
                own, peer = fastest(field, clock), best_peer(rivals, precision, device, clock)
                # A looser class with the same pair would count one result twice.
                if (own, peer) not in seen:
                    seen.add((own, peer))
                    others = (row for row in field if row is not own)
                    tied = [row.name for row in others if own and verdict(row.result, own.result, clock) == "tie"]
                    findings.append(Finding(precision, own, peer, tied, clock))
    return findings


def main_device(rows: Sequence[Row]) -> str:
    """A GPU if a variant was tried on one, so that a CPU rung cannot stand in where the GPU's rungs lose or fail."""
    peers = [row for row in rows if row.is_timed and row.record.peer]
    with_peers = {row.result.device for row in peers}
    own = (row for row in rows if not row.record.peer and row.result.status not in ("skipped", "checked"))
    tried = [row for row in own if row.kind not in ("", "emulator")] or peers
    best = min(tried, key=lambda row: (row.kind == "cpu", row.result.device not in with_peers), default=None)
    return best.result.device if best else ""


def overview(run: Run) -> list[Finding]:
    """Every case and shape. A shape that repeats a case counts once, as the case, which has every variant."""
    cases = against_peers(run.rows)
    covered = {finding.row.work for finding in cases}
    found = cases + [finding for finding in against_peers(run.shape_rows) if finding.row.work not in covered]
    order = {workload: place for place, workload in enumerate(run.workloads)}
    return sorted(found, key=lambda finding: order[finding.row.workload])


def losses(case: Sequence[Row], clock: Clock = "kernel") -> list[Loss]:
    """Each rung that a lower one beats while being as precise, with the fastest such rung."""
    own = [row for row in case if row.is_ranked and not row.record.peer]
    found = []
    for rivals in grouped(own, lambda row: row.job).values():
        for row in rivals:
            lower = (
                other
                for other in rivals
                if other.record.rung < row.record.rung
                and satisfies(other.precision, row.precision)
                # That a CPU loses to a GPU is no news, whatever their rungs.
                and (other.kind == "cpu" or other.result.device == row.result.device)
            )
            winner = fastest(lower, clock)
            if winner and (speedup := winner.speedup_over(row, clock)).verdict == "faster":
                found.append(Loss(row, winner, speedup))
    return found


def notices(rows: Sequence[Row]) -> list[Notice]:
    entries: list[tuple[str, str, Row]] = [
        (row.result.status, reason_of(row.result), row) for row in rows if not row.ok
    ]
    entries += [("declined", shape, row) for row in rows for shape in row.result.declined]
    entries += [("flagged", flag, row) for row in rows for flag in row.result.flags]
    found = []
    for (status, text), group in grouped(entries, lambda entry: entry[:2]).items():
        places = []
        for name, hit in grouped((entry[2] for entry in group), lambda row: f"{row.workload}/{row.name}").items():
            cases = list(dict.fromkeys(row.result.case for row in hit))
            everywhere = set(cases) == {result.case for row in hit for result in row.record.results}
            places.append(name + ("" if everywhere else f" ({', '.join(cases)})"))
        found.append(Notice(status, text, places))
    return sorted(found, key=lambda notice: (NOTICE_ORDER.index(notice.status), notice.text))


def tally(rows: Sequence[Row]) -> str:
    counts = [f"{count} {status}" for status, count in Counter(row.result.status for row in rows).most_common()]
    flagged = sum(bool(row.result.flags) for row in rows)
    return f"Results: {', '.join(counts) or 'none'}{f'; {flagged} flagged' if flagged else ''}."


@dataclass(frozen=True)
class Lead:
    """Which variant is fastest along a sweep, in one precision class."""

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
            why = opening(reason_of(result)).rstrip(".") if where else result.status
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


@dataclass(frozen=True, order=True)
class Roof:
    rate: float
    source: str


@dataclass(frozen=True)
class Roofs:
    gb_s: Roof
    gflops: dict[str, Roof]  # by precision


def measured_roofs(rows: Sequence[Row], device: str) -> Roofs:
    """A library can beat the harness's own test of a ceiling, and the roof is then the library's rate."""
    bandwidths: list[Roof] = []
    rates: dict[str, list[Roof]] = {}
    for row in rows:
        if row.ok and row.result.device == device:
            source = f"{row.workload}/{row.name} on {row.result.case}"
            bandwidths.append(Roof((row.result.bytes or 0) / row.ms / 1e6, source))
            rates.setdefault(row.precision, []).append(Roof(row.gflops, source))
            for name, rate in row.facts.get("ceilings", {}).items():
                if name == "copy_gb_s":
                    bandwidths.append(Roof(rate, CEILING_TEST))
                elif name.endswith("_gflops"):
                    rates.setdefault(name.removesuffix("_gflops"), []).append(Roof(rate, CEILING_TEST))
    # Arithmetic in one floating-point class serves the looser ones too. Whole numbers have units of their own.
    roofs = {}
    for wanted in PRECISIONS:
        serving = [name for name in rates if name in PRECISIONS and name != "exact" and satisfies(name, wanted)]
        if found := [roof for name in {wanted, *serving} for roof in rates.get(name, [])]:
            roofs[wanted] = max(found)
    return Roofs(max(bandwidths), roofs)
