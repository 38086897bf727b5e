"""Plots with a line for each variant: times, transfers, speed-ups and errors."""

from collections.abc import Sequence
from statistics import median

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from kernel_ladder.report.looks import MARKERS, Looks
from kernel_ladder.report.plots import canvas
from kernel_ladder.report.plots.canvas import ALARM, FAINT, INK, dot, key, listing, log_axis, names_by_device
from kernel_ladder.report.rows import Row, grouped
from kernel_ladder.report.tables import time_cell
from kernel_ladder.report.units import duration
from kernel_ladder.spec.precision import PRECISIONS

TRANSFER_COLOUR = "#D4D4D4"


def ladder(title: str, case: Sequence[Row], looks: Looks) -> Axes:
    shown = [row for row in case if row.result.status != "skipped"]
    timed = [row for row in shown if row.is_timed]
    axes, places = listing(title, names_by_device(shown))
    ends = [end for row in timed for end in (row.timing().low_ms, row.timing().high_ms)]
    log_axis(axes, "x", ends, canvas.time_label(case[0]), canvas.time_tick, room=0.36)
    for row in shown:
        y = places[row.device_label, row.name]
        if not row.is_timed:
            text, colour = (f"{duration(row.ms)}, emulated", FAINT) if row.ok else (row.result.status, ALARM)
            axes.text(0.01, y, text, transform=axes.get_yaxis_transform(), va="center", color=colour)
            continue
        axes.plot([axes.get_xlim()[0], row.ms], [y, y], color=looks[row.name].colour, linewidth=2.5, alpha=0.35)
        dot(axes, row.ms, y, looks[row.name])
        canvas.interval(axes, row.timing().low_ms, row.timing().high_ms, y)
        canvas.label_right(axes, row.timing().high_ms, y, time_cell(row))
    return axes


def transfers(title: str, case: Sequence[Row], looks: Looks) -> Axes:
    """Linear, so that the parts add up. A bar far longer than the rest is cut, and its label says so."""
    legend = [
        key("kernel", marker="s", color=FAINT, markersize=8),
        key("transfer", marker="s", color=TRANSFER_COLOUR, markersize=8),
        key("end to end", marker="|", color=INK, markersize=9, markeredgewidth=1.6),
    ]
    axes, places = listing(title, names_by_device(case), legend)
    sums = [row.with_transfers_ms for row in case]
    longest = max(ms for ms in sums if ms <= 6 * median(sums))
    wholes = {row: row.result.end_to_end.median_ms for row in case if row.result.end_to_end}
    longest = max([longest, *(ms for ms in wholes.values() if ms <= 1.5 * longest)])
    for row, total in zip(case, sums, strict=True):
        y, end = places[row.device_label, row.name], min(total, longest)
        axes.barh(y, end, 0.66, color=TRANSFER_COLOUR, linewidth=0)
        axes.barh(y, min(row.ms, end), 0.66, color=looks[row.name].colour, linewidth=0)
        if row in wholes and wholes[row] <= longest:
            axes.plot([wholes[row]], [y], marker="|", color=INK, markersize=11, markeredgewidth=1.6)
            end = max(end, wholes[row])
        canvas.label_right(axes, end, y, ("▸ " if total > longest else "") + duration(total))
    axes.set(xlim=(0, 1.33 * longest), xlabel="kernel + transfers (ms)")
    axes.locator_params(axis="x", nbins=5)
    return axes


def speedups(title: str, rows: Sequence[Row], looks: Looks) -> Axes:
    ratios = {row: row.speedup_over(row.baseline) for row in rows if row.baseline and row.baseline is not row}
    markers, legend = _case_markers(list(ratios))
    axes, places = listing(title, names_by_device(ratios), legend, line=0.3)
    ends = [end for ratio in ratios.values() for end in (ratio.low, ratio.high)]
    log_axis(axes, "x", [1, *ends], "speed-up over cpu (log scale)", canvas.times_tick, room=0.06)
    axes.axvline(1, color=FAINT, linewidth=0.9, zorder=1)
    for row, ratio in ratios.items():
        # The cases of one variant are staggered, so that their intervals do not run together.
        y = places[row.device_label, row.name] + 0.6 * (
            (list(markers).index(row.result.case) + 0.5) / len(markers) - 0.5
        )
        dot(axes, ratio.value, y, looks[row.name], markers[row.result.case])
        canvas.interval(axes, ratio.low, ratio.high, y)
    return axes


def errors(title: str, rows: Sequence[Row], looks: Looks) -> Axes:
    markers, legend = _case_markers(rows)
    classes = grouped(rows, lambda row: row.precision)
    groups = {f"declared {name}": canvas.ladder_names(classes[name]) for name in PRECISIONS if name in classes}
    axes, places = listing(title, groups, legend)
    values = [row.result.error for row in rows if row.result.error]
    log_axis(axes, "x", values, "largest error ÷ scale of the data (log scale)", lambda value: f"{value:.0e}")
    for (name, precision), own in grouped(rows, lambda row: (row.name, row.precision)).items():
        y = places[f"declared {precision}", name]
        for row in own:
            if row.result.error:
                dot(axes, row.result.error, y, looks[name], markers[row.result.case])
        if not any(row.result.error for row in own):
            axes.text(0.01, y, "no error", transform=axes.get_yaxis_transform(), va="center", color=FAINT)
    return axes


def _case_markers(rows: Sequence[Row]) -> tuple[dict[str, str], list[Line2D]]:
    cases = dict.fromkeys(row.result.case for row in rows)
    markers = {case: MARKERS[place % len(MARKERS)] for place, case in enumerate(cases)}
    return markers, [key(canvas.clipped(case), marker=marker, color=FAINT) for case, marker in markers.items()]
