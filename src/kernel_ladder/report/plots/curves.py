"""Plots with two numeric axes: rooflines, learning curves and sweeps."""

from collections.abc import Callable, Sequence
from typing import Any

import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, FuncFormatter

from kernel_ladder.report.crossings import leads, swept_parameter, swept_value
from kernel_ladder.report.looks import Looks
from kernel_ladder.report.plots.canvas import (
    ALARM,
    FAINT,
    INK,
    PLOT_HEIGHT,
    canvas,
    clipped,
    dot,
    key,
    log_axis,
    mark_style,
    number_tick,
    rate_tick,
    time_label,
    time_tick,
    variant_keys,
)
from kernel_ladder.report.roofs import Roofs
from kernel_ladder.report.rows import Row, grouped
from kernel_ladder.report.units import figure

LEFT = 0.9
Points = list[tuple[float, float]]


def roofline(title: str, rows: Sequence[Row], roofs: Roofs, looks: Looks) -> Axes:
    axes = canvas(title, PLOT_HEIGHT, LEFT, variant_keys(rows, looks))
    intensities = {row: (row.result.flops or 0) / (row.result.bytes or 1) for row in rows}
    tops = {row.precision: roofs.gflops[row.precision].rate for row in rows}
    ridges = [rate / roofs.gb_s.rate for rate in tops.values()]
    across = [*intensities.values(), min(ridges) / 3, *(4 * ridge for ridge in ridges)]
    log_axis(axes, "x", across, "arithmetic intensity (FLOP a byte, log scale)", number_tick, room=0.16)
    upward = [*(row.gflops for row in rows), *tops.values()]
    log_axis(axes, "y", upward, "rate (FLOP/s, log scale)", rate_tick, room=0.08, room_below=0.25)
    left, right = axes.get_xlim()
    for rate, precisions in grouped(tops, tops.__getitem__).items():
        corner, label = rate / roofs.gb_s.rate, ", ".join(precisions)
        axes.plot([left, corner, right], [left * roofs.gb_s.rate, rate, rate], color=INK, linewidth=1.1)
        axes.annotate(label, (right, rate), xytext=(-3, 5), textcoords="offset points", ha="right", size=8.5)
    for row, intensity in intensities.items():
        dot(axes, intensity, row.gflops, looks[row.name])
    _name_columns(axes, {row.result.case: intensity for row, intensity in reversed(intensities.items())})
    return axes


def learning(title: str, case: Sequence[Row], score: str, looks: Looks) -> Axes:
    """One round's median kernel time, times the rounds so far, against the score that they reached."""
    axes = canvas(title, PLOT_HEIGHT, LEFT, variant_keys(case, looks))
    factor = 100 if score == "accuracy" else 1
    lines = {row: [(point["round"] * row.ms, factor * point[score]) for point in row.result.curve] for row in case}
    for row, points in lines.items():
        _line(axes, points, row, looks)
    across, upward = zip(*(point for points in lines.values() for point in points), strict=True)
    log_axis(axes, "x", across, "training time (kernel time, log scale)", time_tick)
    if score == "accuracy":
        axes.set_ylabel("test accuracy (%)")
    else:
        log_axis(axes, "y", upward, "loss (log scale)", lambda value: f"{value:g}")
    return axes


def sweep_times(title: str, points: Sequence[Row], looks: Looks) -> Axes:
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


def sweep_rates(title: str, points: Sequence[Row], looks: Looks) -> Axes:
    return _sweep(title, points, looks, lambda row: row.gflops, "useful rate (FLOP/s, log scale)", rate_tick)


def sweep_memory(title: str, points: Sequence[Row], looks: Looks) -> Axes:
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


def _name_columns(axes: Axes, columns: dict[str, float]) -> None:
    """Write each case's name beside its column of points. Cases too close to tell apart share a label."""
    left, right = axes.get_xlim()
    labels: list[tuple[float, list[str]]] = []
    for case, x in sorted(columns.items(), key=lambda column: column[1]):
        if labels and x / labels[-1][0] < (right / left) ** 0.04:
            labels[-1][1].append(case)
        else:
            labels.append((x, [case]))
    for x, cases in labels:
        axes.axvline(x, color=FAINT, linewidth=0.5, linestyle=":")
        place: dict[str, Any] = {"xycoords": axes.get_xaxis_transform(), "textcoords": "offset points"}
        axes.annotate(clipped(", ".join(cases)), (x, 0), (-5, 3), rotation=90, ha="right", size=8, color=FAINT, **place)
