"""What the rows show: how the best variants fare against the peers, the rungs that lose, and what went wrong."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import geometric_mean

from kernel_ladder.measure.verdict import Clock, verdict
from kernel_ladder.report.rows import Row, Speedup, best_peer, by_workload, fastest, grouped, serves
from kernel_ladder.report.runs import Run
from kernel_ladder.spec.precision import PRECISIONS, satisfies

NOTICE_ORDER = ("failed", "incorrect", "skipped", "declined", "flagged")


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
class Score:
    """Several findings in a line. Only those with a verdict enter the mean and the worst."""

    findings: list[Finding]

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(finding.outcome for finding in self.findings)

    @cached_property
    def decided(self) -> dict[Finding, Speedup]:
        return {each: each.speedup for each in self.findings if each.speedup and each.outcome != "no evidence"}

    @property
    def mean(self) -> float | None:
        return geometric_mean([speedup.value for speedup in self.decided.values()]) if self.decided else None

    @property
    def worst(self) -> Finding | None:
        return min(self.decided, key=lambda finding: self.decided[finding].value, default=None)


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
    own = (row for row in rows if not row.record.peer and row.result.status != "skipped")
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


def scores(findings: Iterable[Finding], by_precision: bool = False) -> dict[str, Score]:
    """By workload, or by workload and precision."""
    lines: dict[str, Score] = {}
    for workload, own in grouped(findings, lambda finding: finding.row.workload).items():
        classes = grouped(own, lambda finding: finding.precision)
        split = {f"{workload}, {name}": Score(classes[name]) for name in PRECISIONS if name in classes}
        lines |= split if by_precision else {workload: Score(own)}
    return lines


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
    entries: list[tuple[str, str, Row]] = [(row.result.status, row.result.reason, row) for row in rows if not row.ok]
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
