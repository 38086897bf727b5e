"""What the rows show: the winners, the rungs that lose, and what went wrong."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf

from kernel_ladder.measure.record import Record
from kernel_ladder.measure.statistics import Timing
from kernel_ladder.report.rows import Ratio, Row, by_case, fastest, grouped
from kernel_ladder.spec.precision import PRECISIONS

NOTICE_ORDER = ("failed", "incorrect", "skipped", "flagged")


@dataclass(frozen=True)
class Finding:
    """The fastest variant of one case and precision that is not a peer."""

    row: Row
    tied: list[str]
    best_on_cpu: Row | None  # for a winner on another device: the fastest on the CPU, peers included


@dataclass(frozen=True)
class Loss:
    higher: Row
    lower: Row
    factor: float


@dataclass(frozen=True)
class Notice:
    """One reason or flag, and everything that it applies to."""

    status: str  # a result's status, or `flagged`
    text: str
    places: list[str]


def best_by_precision(rows: Sequence[Row]) -> list[Finding]:
    """A result also satisfies every lower precision, so a lower one's best counts only if it is faster."""
    findings = []
    for case in by_case(row for row in rows if row.is_ranked).values():
        to_beat_ms: dict[str, float] = {}  # by job
        for precision in PRECISIONS:
            own = [row for row in case if not row.record.peer and row.record.precision == precision]
            if (best := fastest(own)) and best.ms < to_beat_ms.get(best.job, inf):
                to_beat_ms[best.job] = best.ms
                rivals = [row for row in case if row.job == best.job and row is not best]
                tied = [row.name for row in rivals if row in own and row.compute.ties_with(best.compute)]
                on_cpu = fastest(row for row in rivals if row.kind == "cpu" and best.kind != "cpu")
                findings.append(Finding(best, tied, on_cpu))
    return findings


def headlines(rows: Sequence[Row]) -> list[Finding]:
    """The findings of each workload's first case: the config chooses it, and not the results."""
    chosen = []
    for findings in grouped(best_by_precision(rows), lambda finding: finding.row.record.workload).values():
        cases = grouped(findings, lambda finding: finding.row.result.case).values()
        chosen += min(cases, key=lambda case: case[0].row.record.results.index(case[0].row.result))
    return chosen


def gains(rows: Sequence[Row], record: Record) -> dict[str, list[Row]]:
    """One variant's rows, by the name of the rung below them."""
    own = (row for row in rows if row.record is record and row.rung_below)
    return grouped(own, lambda row: row.rung_below.name if row.rung_below else "")


def losses(case: Sequence[Row], clock: Callable[[Row], Timing]) -> list[Loss]:
    """Each rung that a lower one clearly beats, with the fastest such rung."""
    own = [row for row in case if row.is_ranked and not row.record.peer]
    found = []
    for rivals in grouped(own, lambda row: row.job).values():
        for row in rivals:
            # That a CPU loses to a GPU is no news, whatever their rungs.
            lower = [other for other in rivals if other.record.rung < row.record.rung]
            lower = [other for other in lower if other.kind == "cpu" or other.result.device == row.result.device]
            winner = min(lower, key=lambda other: clock(other).median_ms, default=None)
            if winner and (ratio := Ratio.of(clock(row), clock(winner))).low > 1:
                found.append(Loss(row, winner, ratio.value))
    return found


def notices(rows: Sequence[Row]) -> list[Notice]:
    entries: list[tuple[str, str, Row]] = [(row.result.status, row.result.reason, row) for row in rows if not row.ok]
    entries += [("flagged", flag, row) for row in rows for flag in row.result.flags]
    found = []
    for (status, text), group in grouped(entries, lambda entry: entry[:2]).items():
        places = []
        for (workload, name), hit in grouped((entry[2] for entry in group), _variant_key).items():
            cases = list(dict.fromkeys(row.result.case for row in hit))
            everywhere = set(cases) == {result.case for result in hit[0].record.results}
            places.append(f"{workload}/{name}" + ("" if everywhere else f" ({', '.join(cases)})"))
        found.append(Notice(status, text, places))
    return sorted(found, key=lambda notice: (NOTICE_ORDER.index(notice.status), notice.text))


def tally(rows: Sequence[Row]) -> str:
    counts = [f"{count} {status}" for status, count in Counter(row.result.status for row in rows).most_common()]
    flagged = sum(bool(row.result.flags) for row in rows)
    return f"Results: {', '.join(counts) or 'none'}{f'; {flagged} flagged' if flagged else ''}."


def _variant_key(row: Row) -> tuple[str, str]:
    return row.record.workload, row.name
