"""The copies and kernels of one end-to-end pass, by stream."""

from matplotlib.axes import Axes

from kernel_ladder.report.plots.canvas import FAINT, key, listing
from kernel_ladder.report.rows import Row, grouped
from kernel_ladder.report.units import duration

COLOURS = {"upload": "#88CCEE", "kernel": "#332288", "download": "#EE7733"}


def timeline(title: str, row: Row) -> Axes:
    spans = row.result.timeline
    lanes = grouped(sorted(spans, key=lambda span: span["stream"]), lambda span: f"stream {span['stream']}")
    kinds = dict.fromkeys(span["kind"] for span in spans)
    legend = [key(kind, marker="s", markersize=8, color=COLOURS.get(kind, FAINT)) for kind in kinds]
    axes, places = listing(title, {"": list(lanes)}, legend, line=0.3)
    for lane, own in lanes.items():
        bars = [(span["start_ms"], span["end_ms"] - span["start_ms"]) for span in own]
        colours = [COLOURS.get(span["kind"], FAINT) for span in own]
        # An edge in the bar's own colour keeps the shortest kernel in sight.
        axes.broken_barh(bars, (places["", lane] - 0.36, 0.72), facecolors=colours, edgecolors=colours, linewidth=0.3)
    axes.set(xlim=(0, 1.02 * max(span["end_ms"] for span in spans) or 1), xlabel="time (ms)")
    axes.locator_params(axis="x", nbins=6)
    return axes


def overlap_text(row: Row) -> str:
    spans = row.result.timeline
    kinds = grouped(spans, lambda span: span["kind"])
    busy = {kind: sum(span["end_ms"] - span["start_ms"] for span in own) for kind, own in kinds.items()}
    whole = max(span["end_ms"] for span in spans) - min(span["start_ms"] for span in spans)
    parts = ", ".join(f"{kind}s {duration(ms)}" for kind, ms in busy.items())
    return (
        f"One pass, from the device's events: {parts}. They add up to {duration(sum(busy.values()))}, "
        f"and took {duration(whole)} from first to last."
    )
