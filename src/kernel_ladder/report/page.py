"""The report: what the page and the PDF say about each run and workload, and the plots that go with it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes

from kernel_ladder.files import write_text
from kernel_ladder.measure.verdict import Clock
from kernel_ladder.report.canvas import Gallery, Plot, assign_looks
from kernel_ladder.report.comparison import machines_table
from kernel_ladder.report.findings import (
    NOTICE_ORDER,
    Finding,
    against_peers,
    by_sweep,
    losses,
    measured_roofs,
    notices,
    sweep_text,
    swept_value,
    tally,
)
from kernel_ladder.report.markup import page_script, render
from kernel_ladder.report.overview import INTRODUCTION, TERMS, Glossary, Overview
from kernel_ladder.report.plots import (
    errors_plot,
    findings_plot,
    ladder_plot,
    learning_plot,
    overview_plot,
    roofline_plot,
    speedups_plot,
    sweep_memory_plot,
    sweep_rates_plot,
    sweep_times_plot,
    timeline_plot,
    transfers_plot,
)
from kernel_ladder.report.provenance import (
    build_facts,
    data_hashes,
    device_facts,
    mixed_settings,
    rerun_commands,
    resolved_config,
    run_versions,
)
from kernel_ladder.report.publishing import without_local_paths
from kernel_ladder.report.rows import OLDER_RULE, Row, by_case, by_workload, grouped
from kernel_ladder.report.rungs import Rung, overlap_text, rungs_of
from kernel_ladder.report.runs import Run
from kernel_ladder.report.summary import BY_PRECISION, SUITES_NOTE, scores, scores_table, summary_csv
from kernel_ladder.report.tables import (
    all_results_table,
    case_label,
    findings_table,
    loops_table,
    loss_text,
    results_table,
    terms_in,
)
from kernel_ladder.report.text import TextTable, figure, listed, reason_of, settings_text, sizes_text
from kernel_ladder.workload.ladders import ladder_order

# A case this many times slower than the best would flatten all the others.
ROOFLINE_RANGE = 1e3
# Drawing is most of a report's time. With more workloads than this, only the overview is drawn.
MOST_PLOTTED = 12
CLOCK_NAMES: dict[Clock, str] = {"kernel": "kernel time", "with_transfers": "kernel time plus transfers"}


@dataclass
class CaseSection:
    rows: list[Row]
    plots: list[Plot] = field(default_factory=list)

    @property
    def label(self) -> str:
        return case_label(self._first)

    @property
    def sizes(self) -> str:
        return sizes_text(self._first.result)

    @property
    def table(self) -> TextTable:
        return results_table(self.rows)

    @property
    def notes(self) -> list[str]:
        result, notes = self._first.result, []
        if result.sizes and (
            rest := settings_text({k: v for k, v in result.parameters.items() if k not in result.sizes})
        ):
            notes.append(f"Also set: {rest}.")
        if result.unit != "call":
            notes.append(f"Every time is for one {result.unit}.")
        if len({row.work for row in self.rows if row.ok}) > 1:
            notes.append("These variants had different parameters or data. Only those that had the same are compared.")
        if skipped := dict.fromkeys(row.name for row in self.rows if row.result.status == "skipped"):
            notes.append(f"Skipped: {', '.join(skipped)}.")
        for clock, name in CLOCK_NAMES.items():
            applies = clock == "kernel" or any(row.is_timed and row.moves_data for row in self.rows)
            if applies and (found := losses(self.rows, clock)):
                notes.append(f"Rungs that lose to a lower one, by {name}: {'; '.join(map(loss_text, found))}.")
        return notes

    @property
    def _first(self) -> Row:
        return next((row for row in self.rows if row.ok), self.rows[0])


@dataclass
class Part:
    """One run's results for one workload. Runs never share a table here, since their cases may differ."""

    run: Run
    findings: list[Finding] = field(default_factory=list)
    cases: list[CaseSection] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    shape_findings: list[Finding] = field(default_factory=list)
    shapes: list[CaseSection] = field(default_factory=list)
    shape_plot: Plot | None = None
    sweep_notes: list[str] = field(default_factory=list)
    sweep_plots: list[Plot] = field(default_factory=list)

    @property
    def shape_scores(self) -> TextTable:
        return scores_table(scores(self.shape_findings, BY_PRECISION))


@dataclass
class WorkloadSection:
    description: str
    parts: list[Part]
    rungs: list[Rung]


class Sections:
    """A reference run gets its overview, tables, ladders and rungs, and no other plots."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs, self.gallery = runs, Gallery()
        self.looks = assign_looks(record for run in runs for record in run.all_records)
        self.overviews = [self._overview(run) for run in runs]
        self.machines = machines_table(runs)
        rungs = rungs_of(runs)
        self.is_brief = len(rungs) > MOST_PLOTTED
        described = {name: text for each in self.overviews for name, text in each.descriptions.items()}
        self.workloads = {
            name: WorkloadSection(described[name], [], rungs[name]) for name in sorted(rungs, key=ladder_order)
        }
        for run in runs:
            cases, shapes, sweeps = map(by_workload, (run.rows, run.shape_rows, run.sweep_rows))
            for name in run.workloads:
                part = self._part(run, cases.get(name, []), shapes.get(name, []), sweeps.get(name, []))
                self.workloads[name].parts.append(part)
        for rung in () if self.is_brief else (rung for own in rungs.values() for rung in own):
            if row := next((row for row in rung.rows if row.result.timeline), None):
                title = f"{row.workload} {row.name}, {row.result.case}: timeline"
                rung.timeline = self._plot(rung.run, title, overlap_text(row), timeline_plot, row)
        self.gallery.draw()

    def _plot(self, run: Run, title: str, caption: str, draw: Callable[..., Axes], *arguments: Any) -> Plot:
        name = title if run is self.runs[0] else f"{run.name} {title}"
        whose = f" ({run.label})" if len(self.runs) > 1 else ""
        return self.gallery.add(name, title + whose, caption, draw, *arguments)

    def _overview(self, run: Run) -> Overview:
        section = Overview(run)
        if any(found.speedup for found in section.findings):
            lines = scores(section.findings, BY_PRECISION)
            caption = "A mark for the best variant of every case, and of every further size (a shape) that was timed."
            section.plot = self._plot(run, "Against the best peer", caption, overview_plot, lines)
        return section

    def _part(self, run: Run, rows: list[Row], shapes: list[Row], swept: list[Row]) -> Part:
        part = Part(run, against_peers(rows), [CaseSection(case) for case in by_case(rows).values()])
        part.shape_findings = against_peers(shapes)
        part.shapes = [CaseSection(case) for case in by_case(shapes).values()]
        sweeps = by_sweep(swept)
        part.sweep_notes = [
            f"By {name}. {text}" for (_, name), own in sweeps.items() if (text := sweep_text(own, rows))
        ]
        if self.is_brief:
            return part
        for case in part.cases:
            case.plots = self._case_plots(run, case.rows)
        if run.is_reference:
            return part
        part.plots = self._plots_of_all_cases(run, [row for row in rows if row.ok])
        if any(found.speedup for found in part.shape_findings):
            title, caption = f"{shapes[0].workload}: shapes", "The best variant of each precision, with its interval."
            part.shape_plot = self._plot(run, title, caption, findings_plot, part.shape_findings)
        for (workload, name), points in sweeps.items():
            part.sweep_plots += self._sweep_plots(run, f"{workload} {name} sweep", points)
        return part

    def _case_plots(self, run: Run, case: list[Row]) -> list[Plot]:
        where, timed = f"{case[0].workload} {case[0].result.case}", [row for row in case if row.is_timed]
        if not timed:
            return []
        caption = "Medians with their 95% intervals; further left is faster. Peers have hollow grey markers."
        plots = [self._plot(run, f"{where}: ladder", caption, ladder_plot, case, self.looks)]
        if run.is_reference:
            return plots
        if moved := [row for row in timed if row.moves_data]:
            caption = "▸ marks a bar that was cut. End to end is shorter where copies overlap with kernels."
            plots.append(self._plot(run, f"{where}: transfer", caption, transfers_plot, moved, self.looks))
        learners = [row for row in timed if row.result.curve]
        for score in ("accuracy", "loss"):
            if learners and all(score in point for row in learners for point in row.result.curve):
                caption = f"A point for each checked {timed[0].result.unit}, at that many times the median."
                plots.append(self._plot(run, f"{where}: {score}", caption, learning_plot, learners, score, self.looks))
                break
        return plots

    def _plots_of_all_cases(self, run: Run, rows: list[Row]) -> list[Plot]:
        if not rows:
            return []
        plots, workload = [], rows[0].workload
        if any(row.baseline not in (None, row) for row in rows):
            caption = "Over sequential C, with intervals. A case that cpu skipped has no speed-up."
            plots.append(self._plot(run, f"{workload}: speed-up", caption, speedups_plot, rows, self.looks))
        for device in [name for name in run.hardware if any(row.result.device == name for row in rows)][:1]:
            if own := [row for row in rows if row.result.device == device and row.result.flops and row.result.bytes]:
                plots.append(self._roofline(run, own))
        if any(row.result.error for row in rows):
            caption = "Against the reference. Each variant is held to the tolerance of its declared precision."
            plots.append(self._plot(run, f"{workload}: error", caption, errors_plot, rows, self.looks))
        return plots

    def _roofline(self, run: Run, rows: list[Row]) -> Plot:
        device = rows[0].result.device
        roofs = measured_roofs(run.rows, device)
        best = {
            case: max(row.gflops for row in own) for case, own in grouped(rows, lambda row: row.result.case).items()
        }
        too_slow = [case for case, rate in best.items() if rate * ROOFLINE_RANGE < max(best.values())]
        rows = [row for row in rows if row.result.case not in too_slow]
        parts = [f"{figure(roofs.gb_s.rate)} GB/s ({roofs.gb_s.source})"]
        for precision in dict.fromkeys(row.precision for row in rows):
            roof = roofs.gflops[precision]
            parts.append(f"{figure(roof.rate)} GFLOP/s in {precision} ({roof.source})")
        caption = (
            f"How near each variant comes to what {device} can do: under the slope, memory limits a kernel, and under "
            "the flat, arithmetic. A mark that would cover another is moved aside, along a thin line. "
            f"Each roof is the best rate that anything in this run reached: {'; '.join(parts)}."
        )
        if len({(row.result.case, row.result.bytes) for row in rows}) > len(best) - len(too_slow):
            caption += " A narrower type moves fewer bytes, so its points stand to the right of their case's line."
        if too_slow:
            caption += f" Far below this scale, and left out: {listed(too_slow)}."
        return self._plot(run, f"{rows[0].workload}: roofline", caption, roofline_plot, rows, roofs, self.looks)

    def _sweep_plots(self, run: Run, where: str, rows: list[Row]) -> list[Plot]:
        points = [row for row in rows if swept_value(row) is not None]
        timed = [row.result for row in points if row.is_timed]
        kinds = [
            ("time", timed, sweep_times_plot, "Crossings are interpolated between the points, peers apart."),
            ("rate", any(each.flops for each in timed), sweep_rates_plot, "The same points as a rate."),
            (
                "memory",
                any(each.memory_bytes for each in timed),
                sweep_memory_plot,
                "The buffers that each variant asked the harness for. What a library allocates itself is not seen.",
            ),
        ]
        return [
            self._plot(run, f"{where}: {kind}", caption, draw, points, self.looks)
            for kind, applies, draw, caption in kinds
            if applies
        ]


def write_report(runs: Sequence[Run], folder: Path, pdf: bool = False) -> list[Path]:
    """Write `folder`/index.html and `folder`/plots/, and perhaps report.pdf. Returns the documents' paths."""
    sections = Sections(runs)
    written = [write_page(sections, folder)]
    if pdf:
        from kernel_ladder.report.pdf import write_pdf

        # It is handed in, so it holds only the user's own work, and no local path.
        own = [without_local_paths(run) for run in runs if not run.is_reference]
        written.append(write_pdf(sections if own == list(runs) else Sections(own), folder / "report.pdf"))
    return written


def render_page(template: str, **values: Any) -> str:
    helpers = (
        *(tally, notices, reason_of, terms_in, all_results_table, findings_table, loops_table, summary_csv),
        *(device_facts, build_facts, run_versions, data_hashes, rerun_commands, mixed_settings, resolved_config),
    )
    values |= {helper.__name__: helper for helper in helpers}
    values |= {"INTRODUCTION": INTRODUCTION, "TERMS": TERMS, "NOTICE_ORDER": NOTICE_ORDER, "SUITES_NOTE": SUITES_NOTE}
    return render(template, OLDER_RULE=OLDER_RULE, glossary=Glossary(), script=page_script(), **values)


def write_page(sections: Sections, folder: Path, on_site: bool = False) -> Path:
    page = render_page("report.html", runs=sections.runs, sections=sections, on_site=on_site)
    sections.gallery.save(folder / "plots")
    write_text(folder / "index.html", page)
    return folder / "index.html"
