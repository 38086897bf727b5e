"""The plots. Each function takes rows and returns the axes of one figure, narrow enough for a phone."""

from collections.abc import Callable, Iterable, Sequence
from math import ceil, floor, log2
from statistics import median
from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, FuncFormatter

from kernel_ladder.report.canvas import (
    ALARM,
    FAINT,
    INK,
    LINE,
    MARKERS,
    PLOT_HEIGHT,
    RIGHT,
    WIDTH,
    Looks,
    canvas,
    clipped,
    dot,
    free_place,
    interval,
    key,
    label_right,
    ladder_names,
    listing,
    log_axis,
    mark_style,
    names_by_device,
    names_width,
    number_tick,
    point_at,
    rate_tick,
    text_inches,
    time_label,
    time_tick,
    times_tick,
    variant_keys,
)
from kernel_ladder.report.findings import Finding, Roofs, leads, swept_parameter, swept_value
from kernel_ladder.report.rows import Row, Speedup, grouped, time_cell
from kernel_ladder.report.tables import WORDS, speedup_cell
from kernel_ladder.report.text import duration, figure, memory, span
from kernel_ladder.workload.precision import PRECISIONS

STYLES = {"faster": ("#0B6BB0", "o"), "tie": ("#8A8A8A", "s"), "slower": (ALARM, "v"), "no evidence": (FAINT, "x")}
MEAN: dict[str, Any] = {"marker": "|", "color": INK, "markersize": 9, "markeredgewidth": 1.6, "linestyle": ""}
AXIS = "speed-up over the best peer (log scale)"
MOST_LINES = 30
SMALL_MARK, MARK_INCHES = 4.0, 0.072  # in points, and the room that it takes

TRANSFER_COLOUR = "#D4D4D4"

SPAN_COLOURS = {"upload": "#88CCEE", "kernel": "#332288", "download": "#EE7733"}

LEFT, ROOFLINE_HEIGHT = 0.9, 3.9
Points = list[tuple[float, float]]


def overview_plot(title: str, scores: pd.DataFrame) -> Axes:
    """A mark for every finding, and a line for each score."""
    speedups = [found.speedup for own in scores["findings"] for found in own if found.speedup]
    if len(scores) > MOST_LINES:
        return _in_order(title, [found for own in scores["findings"] for found in own])
    legend = [*_keys(speedups), key("geometric mean", **MEAN)]
    # Each mark moves up or down until it covers no other, and its line grows to hold them.
    values = [0.5, 2, *(speedup.value for speedup in speedups)]
    inches_an_octave = (WIDTH - RIGHT - names_width(scores.index)) / (1.12 * log2(max(values) / min(values)))
    swarms = {label: _swarm(own, inches_an_octave) for label, own in scores["findings"].items()}
    heights = {str(label): 0.5 + 2 * max([0.25, *map(abs, swarm.values())]) for label, swarm in swarms.items()}
    axes, places = listing(title, {"": list(scores.index)}, legend, heights=heights)
    _frame(axes, speedups)
    for label, score in scores.iterrows():
        y, half = places["", str(label)], heights[str(label)] / 2
        axes.axhline(y + half, color="#E4E4E4", linewidth=0.6, zorder=1)
        for found, shift in swarms[label].items():
            _mark(axes, found, y + shift)
        if score["mean"]:
            axes.plot([score["mean"]] * 2, [y - 0.42, y + 0.42], color=INK, linewidth=1.6, zorder=3)
        if absent := [f"{score[word]} with {word}" for word in ("no variant", "no peer") if score[word]]:
            _margin_note(axes, y, ", ".join(absent))
    return axes


def findings_plot(title: str, findings: Sequence[Finding]) -> Axes:
    """A bar for each case, by precision."""
    classes = grouped(findings, lambda found: found.precision)
    groups = {name: [found.row.result.case for found in classes[name]] for name in PRECISIONS if name in classes}
    axes, places = listing(title, groups, line=0.19)
    _frame(axes, [found.speedup for found in findings if found.speedup], room=0.5)
    for found in findings:
        y, speedup = places[found.precision, found.row.result.case], found.speedup
        if speedup is None:
            _margin_note(axes, y, found.outcome)
            continue
        colour = "#CCCCCC" if speedup.verdict == "no evidence" else STYLES[speedup.verdict][0]
        axes.plot([1, speedup.value], [y, y], color=colour, linewidth=7, solid_capstyle="butt")
        interval(axes, speedup.low, speedup.high, y)
        point_at(axes, speedup.value, y, _about_finding(found))
        label_right(axes, max(speedup.high, 1), y, speedup_cell(speedup), colour if colour == ALARM else INK)
    return axes


def _swarm(findings: Sequence[Finding], inches_an_octave: float) -> dict[Finding, float]:
    """Each mark's shift, in lines."""
    taken: list[tuple[float, float]] = []
    across = {found: log2(found.speedup.value) * inches_an_octave for found in findings if found.speedup}
    return {
        found: free_place(across[found], 0, taken, MARK_INCHES) / LINE
        for found in sorted(across, key=across.__getitem__)
    }


def _in_order(title: str, findings: Sequence[Finding]) -> Axes:
    speedups = {found: found.speedup for found in findings if found.speedup}
    axes = canvas(title, PLOT_HEIGHT, 0.75, _keys(list(speedups.values())))
    _frame(axes, speedups.values())
    for place, found in enumerate(sorted(speedups, key=lambda found: speedups[found].value), 1):
        _mark(axes, found, place)
    axes.set_ylabel("cases, from the worst")
    return axes


def _frame(axes: Axes, speedups: Iterable[Speedup], room: float = 0.0) -> None:
    """The losing side is always in view, even where it is empty."""
    log_axis(axes, "x", [0.5, 2, *(speedup.value for speedup in speedups)], AXIS, times_tick, room=room)
    left, right = axes.get_xlim()
    axes.axvspan(left, 1, color="#FDEEED", linewidth=0, zorder=0)
    axes.axvline(1, color=INK, linewidth=0.9, zorder=1)
    axes.set_xlim(left, right)
    stride = ceil(log2(right / left) / 7)
    powers = range(stride * floor(log2(left) / stride), ceil(log2(right)), stride)
    axes.xaxis.set_major_locator(FixedLocator([2.0**power for power in powers]))


def _style(verdict: str, is_flagged: bool = False) -> dict[str, Any]:
    colour, marker = STYLES[verdict]
    fill = "white" if is_flagged else colour
    return {"color": colour, "marker": marker, "markerfacecolor": fill, "markersize": SMALL_MARK, "linestyle": ""}


def _mark(axes: Axes, found: Finding, y: float) -> None:
    if speedup := found.speedup:
        dot(axes, speedup.value, y, _about_finding(found), **_style(speedup.verdict, bool(speedup.flags)))


def _about_finding(found: Finding) -> str:
    sides = " against ".join(f"{row.name} ({time_cell(row)})" for row in (found.own, found.peer) if row)
    where = f"{found.row.workload} {found.row.result.case}, {found.precision}"
    return f"{where}: {speedup_cell(found.speedup, True)}, {sides}"


def _about(row: Row, value: str) -> str:
    return f"{row.name}, case {row.result.case}: {value}"


def _keys(speedups: Sequence[Speedup]) -> list[Line2D]:
    seen = {"faster", "tie", "slower"} | {speedup.verdict for speedup in speedups}
    keys = [key(WORDS[verdict], **_style(verdict)) for verdict in STYLES if verdict in seen]
    is_any_hollow = any(speedup.flags and speedup.verdict != "no evidence" for speedup in speedups)
    return keys + ([key("hollow: flagged", **_style("faster", True))] if is_any_hollow else [])


def _margin_note(axes: Axes, y: float, text: str) -> None:
    axes.text(0.01, y, text, transform=axes.get_yaxis_transform(), va="center", size=7.5, color=ALARM)


def ladder_plot(title: str, case: Sequence[Row], looks: Looks) -> Axes:
    shown = [row for row in case if row.result.status != "skipped"]
    timed = [row for row in shown if row.is_timed]
    axes, places = listing(title, names_by_device(shown))
    ends = [end for row in timed for end in (row.timing().low_ms, row.timing().high_ms)]
    log_axis(axes, "x", ends, time_label(case[0]), time_tick, room=0.36)
    for row in shown:
        y = places[row.device_label, row.name]
        if not row.is_timed:
            text = (
                f"{duration(row.ms)}, emulated"
                if row.ok
                else row.result.status.replace("checked", "checked, not timed")
            )
            colour = FAINT if row.result.status in ("ok", "checked") else ALARM
            axes.text(0.01, y, text, transform=axes.get_yaxis_transform(), va="center", color=colour)
            continue
        axes.plot([axes.get_xlim()[0], row.ms], [y, y], color=looks[row.name].colour, linewidth=2.5, alpha=0.35)
        about = _about(row, f"{time_cell(row)} ({span(row.timing().low_ms, row.timing().high_ms)})")
        dot(axes, row.ms, y, about, **mark_style(looks[row.name]))
        interval(axes, row.timing().low_ms, row.timing().high_ms, y)
        label_right(axes, row.timing().high_ms, y, time_cell(row))
    return axes


def transfers_plot(title: str, case: Sequence[Row], looks: Looks) -> Axes:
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
        parts = (
            f"kernel {duration(row.ms)}, transfers {duration(total - row.ms)}, end to end {duration(wholes.get(row))}"
        )
        point_at(axes, end, y, _about(row, parts))
        if row in wholes and wholes[row] <= longest:
            axes.plot([wholes[row]], [y], marker="|", color=INK, markersize=11, markeredgewidth=1.6)
            end = max(end, wholes[row])
        label_right(axes, end, y, ("▸ " if total > longest else "") + duration(total))
    axes.set(xlim=(0, 1.33 * longest), xlabel="kernel + transfers (ms)")
    axes.locator_params(axis="x", nbins=5)
    return axes


def speedups_plot(title: str, rows: Sequence[Row], looks: Looks) -> Axes:
    ratios = {row: row.speedup_over(row.baseline) for row in rows if row.baseline and row.baseline is not row}
    markers, legend = _case_markers(list(ratios))
    axes, places = listing(title, names_by_device(ratios), legend, line=0.3)
    ends = [end for ratio in ratios.values() for end in (ratio.low, ratio.high)]
    log_axis(axes, "x", [1, *ends], "speed-up over cpu (log scale)", times_tick, room=0.06)
    axes.axvline(1, color=FAINT, linewidth=0.9, zorder=1)
    for row, ratio in ratios.items():
        y = places[row.device_label, row.name] + _stagger(row, markers)
        about = _about(row, f"{speedup_cell(ratio)} over cpu")
        dot(axes, ratio.value, y, about, **mark_style(looks[row.name], markers[row.result.case]))
        interval(axes, ratio.low, ratio.high, y)
    return axes


def errors_plot(title: str, rows: Sequence[Row], looks: Looks) -> Axes:
    markers, legend = _case_markers(rows)
    classes = grouped(rows, lambda row: row.precision)
    groups = {f"declared {name}": ladder_names(classes[name]) for name in PRECISIONS if name in classes}
    axes, places = listing(title, groups, legend, line=0.3)
    values = [row.result.error for row in rows if row.result.error]
    log_axis(axes, "x", values, "largest error ÷ scale of the data (log scale)", lambda value: f"{value:.0e}")
    for (name, precision), own in grouped(rows, lambda row: (row.name, row.precision)).items():
        y = places[f"declared {precision}", name]
        for row in own:
            if row.result.error:
                about, style = (
                    _about(row, f"error {row.result.error:.1e}"),
                    mark_style(looks[name], markers[row.result.case]),
                )
                dot(axes, row.result.error, y + _stagger(row, markers), about, **style | {"markersize": SMALL_MARK})
        if not any(row.result.error for row in own):
            axes.text(0.01, y, "no error", transform=axes.get_yaxis_transform(), va="center", color=FAINT)
    return axes


def _stagger(row: Row, markers: dict[str, str]) -> float:
    """The cases of one variant each get a part of its line, so that their marks do not run together."""
    return 0.8 * ((list(markers).index(row.result.case) + 0.5) / len(markers) - 0.5)


def _case_markers(rows: Sequence[Row]) -> tuple[dict[str, str], list[Line2D]]:
    cases = dict.fromkeys(row.result.case for row in rows)
    markers = {case: MARKERS[place % len(MARKERS)] for place, case in enumerate(cases)}
    return markers, [key(clipped(case), marker=marker, color=FAINT) for case, marker in markers.items()]


def timeline_plot(title: str, row: Row) -> Axes:
    spans = row.result.timeline
    lanes = grouped(sorted(spans, key=lambda span: span["stream"]), lambda span: f"stream {span['stream']}")
    kinds = dict.fromkeys(span["kind"] for span in spans)
    legend = [key(kind, marker="s", markersize=8, color=SPAN_COLOURS.get(kind, FAINT)) for kind in kinds]
    axes, places = listing(title, {"": list(lanes)}, legend, line=0.3)
    for lane, own in lanes.items():
        bars = [(span["start_ms"], span["end_ms"] - span["start_ms"]) for span in own]
        colours = [SPAN_COLOURS.get(span["kind"], FAINT) for span in own]
        # An edge in the bar's own colour keeps the shortest kernel in sight.
        axes.broken_barh(bars, (places["", lane] - 0.36, 0.72), facecolors=colours, edgecolors=colours, linewidth=0.3)
    axes.set(xlim=(0, 1.02 * max(span["end_ms"] for span in spans) or 1), xlabel="time (ms)")
    axes.locator_params(axis="x", nbins=6)
    return axes


def roofline_plot(title: str, rows: Sequence[Row], roofs: Roofs, looks: Looks) -> Axes:
    axes = canvas(title, ROOFLINE_HEIGHT, LEFT, variant_keys(rows, looks), right=0.5)
    intensities = {row: (row.result.flops or 0) / (row.result.bytes or 1) for row in rows}
    tops = {row.precision: roofs.gflops[row.precision].rate for row in rows}
    ridges = [rate / roofs.gb_s.rate for rate in tops.values()]
    across = [*intensities.values(), min(ridges) / 3, *(4 * ridge for ridge in ridges)]
    log_axis(axes, "x", across, "arithmetic intensity (FLOP a byte, log scale)", number_tick, room=0.16)
    left, right = axes.get_xlim()
    columns = _close_together({row.result.case: x for row, x in reversed(intensities.items())}, (right / left) ** 0.045)
    # The cases' names get a strip of their own under the lowest mark.
    strip = (0.1 + max(text_inches(clipped(", ".join(cases))) for cases in columns.values())) / ROOFLINE_HEIGHT
    upward = [*(row.gflops for row in rows), *tops.values()]
    log_axis(axes, "y", upward, "rate (FLOP/s, log scale)", rate_tick, room_below=1.12 * strip / (1 - strip))
    bottom, top = axes.get_ylim()
    for rate in set(tops.values()):
        axes.plot([left, rate / roofs.gb_s.rate, right], [left * roofs.gb_s.rate, rate, rate], color=INK, linewidth=1.1)
    level = float("inf")
    for precision in sorted(tops, key=lambda name: -tops[name]):
        level = min(tops[precision], level / (top / bottom) ** 0.033)  # a line below the last label, at least
        label_right(axes, right, level, precision)
    for x, cases in columns.items():
        axes.axvline(x, color=FAINT, linewidth=0.5, linestyle=":")
        place: dict[str, Any] = {"textcoords": "offset points", "rotation": 90, "ha": "right", "size": 8}
        axes.annotate(clipped(", ".join(cases)), (x, bottom), (-1, 3), color=FAINT, **place)
    taken: list[tuple[float, float]] = []
    to_inches = axes.transData + axes.figure.dpi_scale_trans.inverted()
    for row, intensity in intensities.items():
        x, y = to_inches.transform((intensity, row.gflops))
        # Only to the right, so that no mark is moved above the slope.
        aside = to_inches.inverted().transform((x + free_place(y, x, taken, 1.25 * MARK_INCHES, [1]), y))[0]
        axes.plot([intensity, aside], [row.gflops] * 2, color=FAINT, linewidth=0.4)
        about = _about(row, f"{figure(row.gflops)} GFLOP/s at {figure(intensity)} FLOP a byte")
        dot(axes, aside, row.gflops, about, **mark_style(looks[row.name]) | {"markersize": 1.15 * SMALL_MARK})
    return axes


def learning_plot(title: str, case: Sequence[Row], score: str, looks: Looks) -> Axes:
    """One round's median kernel time, times the rounds so far, against the score that they reached."""
    axes = canvas(title, PLOT_HEIGHT, LEFT, variant_keys(case, looks))
    factor = 100 if score == "accuracy" else 1
    lines = {row: [(point["round"] * row.ms, factor * point[score]) for point in row.result.curve] for row in case}
    for row, points in lines.items():
        _line(axes, points, row, looks)
        for ms, value in points:
            point_at(axes, ms, value, _about(row, f"{score} {value:.4g} after {duration(ms)}"))
    across, upward = zip(*(point for points in lines.values() for point in points), strict=True)
    log_axis(axes, "x", across, "training time (kernel time, log scale)", time_tick)
    if score == "accuracy":
        axes.set_ylabel("test accuracy (%)")
    else:
        log_axis(axes, "y", upward, "loss (log scale)", lambda value: f"{value:g}")
    return axes


def sweep_times_plot(title: str, points: Sequence[Row], looks: Looks) -> Axes:
    axes = _sweep(title, points, looks, lambda row: row.ms, time_label(points[0]), time_tick)
    crossings = {
        value: name for lead in leads(points) for value, name in zip(lead.crossings, lead.leaders[1:], strict=True)
    }
    left, right = axes.get_xlim()
    middle = (left * right) ** 0.5 if axes.get_xscale() == "log" else (left + right) / 2
    for place, (value, name) in enumerate(crossings.items()):
        axes.axvline(value, color=INK, linestyle="--", linewidth=1)
        plate = {"facecolor": "white", "edgecolor": INK, "linewidth": 0.5, "pad": 2}
        where = (value, 0.95 - 0.08 * place, f"{clipped(name)} from ≈ {figure(value)}")
        side = "left" if value < middle else "right"
        axes.text(*where, transform=axes.get_xaxis_transform(), ha=side, va="center", size=8, bbox=plate)
    return axes


def sweep_rates_plot(title: str, points: Sequence[Row], looks: Looks) -> Axes:
    return _sweep(title, points, looks, lambda row: row.gflops, "useful rate (FLOP/s, log scale)", rate_tick)


def sweep_memory_plot(title: str, points: Sequence[Row], looks: Looks) -> Axes:
    def mebibytes(row: Row) -> float:
        return (row.result.memory_bytes or 0) / 2**20

    return _sweep(title, points, looks, mebibytes, "buffers (MiB, log scale)", number_tick)


def _sweep(
    title: str,
    points: Sequence[Row],
    looks: Looks,
    height: Callable[[Row], float],
    label: str,
    tick: Callable[[float], str],
) -> Axes:
    """A cross marks the last point of a variant that has no time at the later ones."""
    drawn = [row for row in points if row.is_timed and height(row) > 0]
    lines = {
        own[0]: sorted((swept_value(row) or 0, height(row)) for row in own)
        for own in grouped(drawn, lambda row: (row.name, row.result.device)).values()
    }
    values = sorted({swept_value(row) or 0 for row in points})
    stops = [line[-1] for line in lines.values() if line[-1][0] < values[-1]]
    cross: dict[str, Any] = {"marker": "x", "color": ALARM, "markersize": 11, "markeredgewidth": 1.5, "linestyle": ""}
    legend = variant_keys(drawn, looks) + ([key("goes no further", **cross | {"markersize": 7})] if stops else [])
    axes = canvas(title, PLOT_HEIGHT, LEFT, legend)
    for row, line in lines.items():
        _line(axes, line, row, looks)
    for row in drawn:
        size = f", {memory(row.result.memory_bytes)}" if row.result.memory_bytes else ""
        rate = f", {figure(row.gflops)} GFLOP/s" if row.gflops else ""
        point_at(axes, swept_value(row) or 0, height(row), _about(row, time_cell(row) + rate + size))
    for x, y in stops:
        axes.plot([x], [y], **cross)
    if values[0] > 0:
        log_axis(axes, "x", values, f"{swept_parameter(points)} (log scale)", number_tick)
    else:
        axes.set_xlabel(swept_parameter(points))
    axes.xaxis.set_major_locator(FixedLocator(values, nbins=8))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    log_axis(axes, "y", map(height, drawn), label, tick)
    return axes


def _line(axes: Axes, points: Points, row: Row, looks: Looks) -> None:
    look = looks[row.name]
    across, upward = zip(*points, strict=True)
    style = mark_style(look) | {"markersize": 5, "linewidth": 1.2, "linestyle": "--" if look.hollow else "-"}
    sns.lineplot(x=across, y=upward, ax=axes, estimator=None, legend=False, **style)


def _close_together(values: dict[str, float], factor: float) -> dict[float, list[str]]:
    """Names by their value. Those within `factor` of a smaller one share its place, or their labels would collide."""
    places: dict[float, list[str]] = {}
    for name in sorted(values, key=values.__getitem__):
        near = [place for place in places if values[name] < factor * place]
        places.setdefault(near[0] if near else values[name], []).append(name)
    return places
