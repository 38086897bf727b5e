"""Plots of the best variants against the best peers, coloured by verdict."""

from collections.abc import Iterable, Mapping, Sequence
from math import ceil, floor, log2
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator

from kernel_ladder.report.findings import Finding, Score
from kernel_ladder.report.plots import canvas
from kernel_ladder.report.plots.canvas import ALARM, FAINT, INK, key, listing, log_axis
from kernel_ladder.report.rows import Speedup, grouped
from kernel_ladder.report.tables import WORDS, speedup_cell
from kernel_ladder.spec.precision import PRECISIONS

STYLES = {"faster": ("#0B6BB0", "o"), "tie": ("#8A8A8A", "s"), "slower": (ALARM, "v"), "no evidence": (FAINT, "x")}
MEAN: dict[str, Any] = {"marker": "|", "color": INK, "markersize": 15, "markeredgewidth": 2, "linestyle": ""}
AXIS = "speed-up over the best peer (log scale)"
MOST_LINES = 30


def overview(title: str, scores: Mapping[str, Score]) -> Axes:
    """A mark for every finding, and a line for each score."""
    speedups = [found.speedup for score in scores.values() for found in score.findings if found.speedup]
    if len(scores) > MOST_LINES:
        return _in_order(title, speedups)
    legend = [*_keys(speedups), key("geometric mean", **MEAN | {"markersize": 9})]
    axes, places = listing(title, {"": list(scores)}, legend, line=0.29)
    _frame(axes, speedups)
    for label, score in scores.items():
        y = places["", label]
        axes.axhline(y + 0.5, color="#E4E4E4", linewidth=0.6, zorder=1)
        own = sorted((found.speedup for found in score.findings if found.speedup), key=lambda each: each.value)
        for place, speedup in enumerate(own):
            _mark(axes, speedup.value, y + (0, -0.24, 0.24)[place % 3], speedup)  # Neighbours do not cover each other.
        if score.mean:
            axes.plot([score.mean], [y], zorder=5, **MEAN)
        if absent := [f"{score.counts[word]} with {word}" for word in ("no variant", "no peer") if score.counts[word]]:
            _margin_note(axes, y, ", ".join(absent))
    return axes


def each_finding(title: str, findings: Sequence[Finding]) -> Axes:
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
        canvas.interval(axes, speedup.low, speedup.high, y)
        canvas.label_right(axes, max(speedup.high, 1), y, speedup_cell(speedup), colour if colour == ALARM else INK)
    return axes


def _in_order(title: str, speedups: Sequence[Speedup]) -> Axes:
    axes = canvas.canvas(title, canvas.PLOT_HEIGHT, 0.75, _keys(speedups))
    _frame(axes, speedups)
    for place, speedup in enumerate(sorted(speedups, key=lambda each: each.value), 1):
        _mark(axes, speedup.value, place, speedup)
    axes.set_ylabel("cases, from the worst")
    return axes


def _frame(axes: Axes, speedups: Iterable[Speedup], room: float = 0.0) -> None:
    """The losing side is always in view, even where it is empty."""
    log_axis(axes, "x", [0.5, 2, *(speedup.value for speedup in speedups)], AXIS, canvas.times_tick, room=room)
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
    return {"color": colour, "marker": marker, "markerfacecolor": fill, "markersize": 4.6, "linestyle": ""}


def _mark(axes: Axes, x: float, y: float, speedup: Speedup) -> None:
    axes.plot([x], [y], zorder=4, **_style(speedup.verdict, bool(speedup.flags)))


def _keys(speedups: Sequence[Speedup]) -> list[Line2D]:
    seen = {"faster", "tie", "slower"} | {speedup.verdict for speedup in speedups}
    keys = [key(WORDS[verdict], **_style(verdict)) for verdict in STYLES if verdict in seen]
    is_any_hollow = any(speedup.flags and speedup.verdict != "no evidence" for speedup in speedups)
    return keys + ([key("hollow: flagged", **_style("faster", True))] if is_any_hollow else [])


def _margin_note(axes: Axes, y: float, text: str) -> None:
    axes.text(0.01, y, text, transform=axes.get_yaxis_transform(), va="center", size=7.5, color=ALARM)
