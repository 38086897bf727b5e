"""Plots with two numeric axes: rooflines, learning curves and sweeps."""

from collections.abc import Callable, Sequence
from typing import Any

import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, FuncFormatter

from kernel_ladder.report.crossings import Contest, swept_value
from kernel_ladder.report.looks import Looks
from kernel_ladder.report.plots.canvas import (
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
    tops = {row.record.precision: roofs.gflops[row.record.precision].rate for row in rows}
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
    """An epoch's median compute time, times the epochs so far, against the score that they reached."""
    axes = canvas(title, PLOT_HEIGHT, LEFT, variant_keys(case, looks))
    factor = 100 if score == "accuracy" else 1
    lines = {row: [(point["round"] * row.ms, factor * point[score]) for point in row.result.curve] for row in case}
    for row, points in lines.items():
        _line(axes, points, row, looks)
    across, upward = zip(*(point for points in lines.values() for point in points), strict=True)
    log_axis(axes, "x", across, "training time (compute, log scale)", time_tick)
    if score == "accuracy":
        axes.set_ylabel("test accuracy (%)")
    else:
        log_axis(axes, "y", upward, "loss (log scale)", lambda value: f"{value:g}")
    return axes


def sweep_times(title: str, points: Sequence[Row], contests: Sequence[Contest], looks: Looks) -> Axes:
    axes = _sweep(title, points, contests, looks, lambda row: row.ms)
    log_axis(axes, "y", (row.ms for row in points), "compute time (log scale)", time_tick)
    return axes


def sweep_rates(title: str, points: Sequence[Row], contests: Sequence[Contest], looks: Looks) -> Axes:
    axes = _sweep(title, points, contests, looks, lambda row: row.gflops)
    log_axis(axes, "y", (row.gflops for row in points), "useful rate (FLOP/s, log scale)", rate_tick)
    return axes


def _sweep(
    title: str, points: Sequence[Row], contests: Sequence[Contest], looks: Looks, height: Callable[[Row], float]
) -> Axes:
    crossings = [(value, contest.challenger) for contest in contests for value in contest.crossings]
    legend = variant_keys(points, looks) + ([key("crossing", linestyle="--", color=INK)] if crossings else [])
    axes = canvas(title, PLOT_HEIGHT, LEFT, legend)
    for own in grouped(points, lambda row: (row.name, row.result.device)).values():
        _line(axes, [(swept_value(row) or 0, height(row)) for row in own], own[0], looks)
    values = sorted({swept_value(row) or 0 for row in points})
    parameter = (points[0].result.sweep or {})["parameter"]
    if values[0] > 0:
        log_axis(axes, "x", values, f"{parameter} (log scale)", number_tick)
    else:
        axes.set_xlabel(parameter)
    axes.xaxis.set_major_locator(FixedLocator(values, nbins=8))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    for place, (value, challenger) in enumerate(crossings):
        axes.axvline(value, color=INK, linestyle="--", linewidth=1)
        plate = {"facecolor": "white", "edgecolor": INK, "linewidth": 0.5, "pad": 2}
        where = (value, 0.95 - 0.08 * place, f"{challenger}: ≈ {figure(value)}")
        side = "left" if value < values[len(values) // 2] else "right"
        axes.text(*where, transform=axes.get_xaxis_transform(), ha=side, va="center", size=8.5, bbox=plate)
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
