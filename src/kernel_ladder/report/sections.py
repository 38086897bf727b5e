"""What a page says about one workload, and the plots that go with it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from matplotlib.axes import Axes

from kernel_ladder.measure.record import Record
from kernel_ladder.report.crossings import contests, swept_value
from kernel_ladder.report.findings import Finding, Loss, headlines, losses
from kernel_ladder.report.looks import Looks
from kernel_ladder.report.plots import curves, ladders
from kernel_ladder.report.plots.gallery import Gallery, Plot
from kernel_ladder.report.roofs import measured_roofs
from kernel_ladder.report.rows import Row, grouped
from kernel_ladder.report.runs import Run
from kernel_ladder.report.units import figure, listed

# A case this many times slower than the best would flatten all the others.
ROOFLINE_RANGE = 1e3


@dataclass
class CaseResults:
    run: Run
    rows: list[Row]
    compute_losses: list[Loss]
    sum_losses: list[Loss]


@dataclass
class CaseSection:
    plots: list[Plot] = field(default_factory=list)
    results: list[CaseResults] = field(default_factory=list)


@dataclass
class WorkloadSection:
    cases: dict[str, CaseSection] = field(default_factory=dict)
    plots: list[Plot] = field(default_factory=list)
    sweep_plots: list[Plot] = field(default_factory=list)
    rungs: dict[str, tuple[Run, Record]] = field(default_factory=dict)
    profiles: list[dict[str, Any]] = field(default_factory=list)

    @property
    def is_exact(self) -> bool:
        return not any(row.result.error for case in self.cases.values() for part in case.results for row in part.rows)


class Sections:
    """Collects every run's part of each workload. A reference run gets its ladders and tables only."""

    def __init__(self, runs: Sequence[Run], looks: Looks) -> None:
        self.gallery = Gallery()
        self.workloads: dict[str, WorkloadSection] = {}
        self.headline_plots: dict[str, Plot] = {}
        self._looks, self._several = looks, len(runs) > 1
        self._first = runs[0]
        for run in runs:
            self._add_run(run)

    def _add_run(self, run: Run) -> None:
        self._headline(run, headlines(run.rows))
        for workload, rows in grouped(run.rows, _workload_of).items():
            section = self.workloads.setdefault(workload, WorkloadSection())
            for name, case in grouped(rows, _case_of).items():
                self._case(run, section.cases.setdefault(name, CaseSection()), case)
            if not run.is_reference:
                section.plots += self._overviews(run, [row for row in rows if row.ok])
        for (workload, name), points in grouped(run.sweep_rows, _sweep_of).items():
            self.workloads.setdefault(workload, WorkloadSection()).sweep_plots += self._sweep(run, name, points)
        for record in run.records:
            rungs = self.workloads[record.workload].rungs
            if record.variant not in rungs or (rungs[record.variant][1].status == "skipped" != record.status):
                rungs[record.variant] = run, record
        hashes = {(record.workload, record.variant): record.source_sha256 for record in run.records}
        for profile in run.profiles:
            timed = hashes.get((profile["workload"], profile["variant"]), profile["source_sha256"])
            section = self.workloads.setdefault(profile["workload"], WorkloadSection())
            section.profiles.append({**profile, "run": run, "stale": timed != profile["source_sha256"]})

    def _plot(self, run: Run, title: str, caption: str, draw: Callable[..., Axes], *arguments: Any) -> Plot:
        name = title if run is self._first else f"{run.name} {title}"
        whose = f" ({run.label})" if self._several else ""
        return self.gallery.add(name, title + whose, caption, draw, *arguments, self._looks)

    def _headline(self, run: Run, findings: list[Finding]) -> None:
        if any(finding.row.best_peer for finding in findings):
            caption = "Each workload's first case. To the right of 1×, the variant beats the library."
            plot = self._plot(run, "Against the best peer", caption, ladders.against_peers, findings)
            self.headline_plots[run.label] = plot

    def _case(self, run: Run, section: CaseSection, case: list[Row]) -> None:
        where = f"{case[0].record.workload} {case[0].result.case}"
        moved = [row for row in case if row.is_ranked and row.moves_data]
        by_sum = losses(case, lambda row: row.with_transfer) if moved else []
        section.results.append(CaseResults(run, case, losses(case, lambda row: row.compute), by_sum))
        if any(row.is_ranked for row in case):
            caption = "Medians with their 95% intervals; further left is faster. Peers have hollow grey markers."
            section.plots.append(self._plot(run, f"{where}: ladder", caption, ladders.ladder, case))
        if run.is_reference:
            return
        if moved:
            caption = "Each figure is compute + transfer, and ▸ marks a bar that was cut. End to end adds preparation,"
            caption += " is shorter where copies overlap with compute, and has no mark where it is off the scale."
            section.plots.append(self._plot(run, f"{where}: transfer", caption, ladders.transfers, moved))
        learners = [row for row in case if row.is_ranked and row.result.curve]
        for score in ("accuracy", "loss"):
            if learners and all(score in point for row in learners for point in row.result.curve):
                caption = "A point for each checked epoch, at that many times an epoch's median compute time."
                section.plots.append(self._plot(run, f"{where}: {score}", caption, curves.learning, learners, score))
                break

    def _overviews(self, run: Run, rows: list[Row]) -> list[Plot]:
        if not rows:
            return []
        plots, workload = [], rows[0].record.workload
        if any(row.baseline not in (None, row) for row in rows):
            caption = "Over sequential C, with intervals. A case that cpu skipped has no speed-up."
            plots.append(self._plot(run, f"{workload}: speed-up", caption, ladders.speedups, rows))
        for device in [name for name in run.hardware if any(row.result.device == name for row in rows)][:1]:
            own = [row for row in rows if row.result.device == device and row.result.flops]
            if own:
                plots.append(self._roofline(run, own))
        if any(row.result.error for row in rows):
            caption = "Against the float64 reference. Each variant is held to the tolerance of its declared precision."
            plots.append(self._plot(run, f"{workload}: error", caption, ladders.errors, rows))
        return plots

    def _roofline(self, run: Run, rows: list[Row]) -> Plot:
        device = rows[0].result.device
        roofs = measured_roofs(run.rows, device)
        best = {case: max(row.gflops for row in own) for case, own in grouped(rows, _case_of).items()}
        too_slow = [case for case, rate in best.items() if rate * ROOFLINE_RANGE < max(best.values())]
        rows = [row for row in rows if row.result.case not in too_slow]
        parts = [f"{figure(roofs.gb_s.rate)} GB/s ({roofs.gb_s.source})"]
        for precision in dict.fromkeys(row.record.precision for row in rows):
            roof = roofs.gflops[precision]
            parts.append(f"{figure(roof.rate)} GFLOP/s in {precision} ({roof.source})")
        caption = (
            f"On {device}. Each roof is the best rate that anything in this run reached there: {'; '.join(parts)}."
        )
        if any(row.record.precision == "fp16" for row in rows):
            caption += " In fp16 a case moves half the bytes, so those points stand to the right of its line."
        if too_slow:
            caption += f" Far below this scale, and left out: {listed(too_slow)}."
        return self._plot(run, f"{rows[0].record.workload}: roofline", caption, curves.roofline, rows, roofs)

    def _sweep(self, run: Run, name: str, rows: list[Row]) -> list[Plot]:
        points = [row for row in rows if row.is_ranked and swept_value(row) is not None]
        if not points:
            return []
        found = contests(points)
        sentences = [contest.sentence((points[0].result.sweep or {})["parameter"]) for contest in found]
        caption = " ".join(sentence[0].upper() + sentence[1:] for sentence in sentences)
        if found:
            caption += " A side is its best variant at each point, peers apart; crossings are interpolated."
        where = f"{points[0].record.workload} {name} sweep"
        return [
            self._plot(run, f"{where}: time", caption, curves.sweep_times, points, found),
            self._plot(run, f"{where}: rate", "The same points as a rate.", curves.sweep_rates, points, found),
        ]


def _workload_of(row: Row) -> str:
    return row.record.workload


def _case_of(row: Row) -> str:
    return row.result.case


def _sweep_of(row: Row) -> tuple[str, str]:
    return row.record.workload, (row.result.sweep or {})["name"]
