"""What all plots share: each variant's look, the theme, axes and marks, and drawing them on every core."""

import base64
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from io import BytesIO
from itertools import count
from math import ceil, dist, floor, log10
from pathlib import Path
from textwrap import shorten
from typing import Any, Literal

import matplotlib
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import EngFormatter, FixedLocator, FuncFormatter, NullLocator

from kernel_ladder.backends.cpu import usable_cores
from kernel_ladder.measure.record import Record
from kernel_ladder.report.rows import Row, by_device, grouped

# Paul Tol's "muted" scheme and four colours of his other ones, all made for colour-blind readers.
COLOURS = (
    *("#332288", "#88CCEE", "#CC6677", "#DDCC77", "#117733", "#882255"),
    *("#44AA99", "#EE7733", "#AA4499", "#999933", "#0077BB", "#FFAABB", "#225555"),
)
PEER_COLOURS = ("#111111", "#555555", "#888888")
# Colour never stands alone. The counts share no factor, so a repeated colour gets another marker.
MARKERS = ("o", "s", "D", "^", "v", "P", "X", "p")

# In inches. Margins are fixed because a layout engine doubles the time to draw.
WIDTH, TOP, BOTTOM, RIGHT, LINE = 5.2, 0.34, 0.5, 0.25, 0.215
PLOT_HEIGHT = 2.9
INK, FAINT, ALARM = "#222222", "#666666", "#B3261E"
LONGEST_NAME = 26

PNG_DPI = 150
MOST_PROCESSES = 12
Mark = tuple[float, float, str]  # per cent from the left and from the top, and what it stands for


@dataclass(frozen=True)
class Look:
    colour: str
    marker: str
    hollow: bool  # a peer

    @property
    def fill(self) -> str:
        return "white" if self.hollow else self.colour


Looks = dict[str, Look]


def assign_looks(records: Iterable[Record]) -> Looks:
    """Variants that meet in a workload get different looks; others may share one."""
    by_name = grouped(sorted(records, key=lambda record: (record.rung, record.variant)), lambda record: record.variant)
    taken: dict[tuple[str, bool], set[int]] = {}
    looks = {}
    for name, own in by_name.items():
        peer = own[0].peer
        neighbours = [taken.setdefault((record.workload, peer), set()) for record in own]
        place = min(set(range(len(by_name))).difference(*neighbours))
        for places in neighbours:
            places.add(place)
        colours = PEER_COLOURS if peer else COLOURS
        looks[name] = Look(colours[place % len(colours)], MARKERS[place % len(MARKERS)], peer)
    return looks


THEME = {
    **sns.axes_style("whitegrid"),
    **dict.fromkeys(("font.size", "xtick.labelsize", "ytick.labelsize", "axes.labelsize"), 9),
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "legend.fontsize": 8.5,
    "grid.color": "#E4E4E4",
    "axes.edgecolor": "#BBBBBB",
    "text.parse_math": False,  # a dollar sign in a name is a dollar sign
    "svg.fonttype": "none",
    "svg.hashsalt": "kernel-ladder",  # the same records give the same bytes
}


def canvas(title: str, height: float, left: float, legend: Sequence[Line2D] = (), right: float = RIGHT) -> Axes:
    """Axes of `height` inches, with `left` inches for labels and the legend underneath."""
    longest = max((text_inches(str(handle.get_label())) for handle in legend), default=0)
    columns = max(1, int(WIDTH / (0.4 + longest)))
    below = BOTTOM + (0.08 + 0.175 * ceil(len(legend) / columns) if legend else 0)
    total = TOP + height + below
    figure = Figure((WIDTH, total))
    size = min(10.0, 9 * WIDTH / (1.2 * text_inches(title)))  # Bold type is wider than the one measured.
    figure.text(0.06 / WIDTH, 1 - 0.08 / total, title, va="top", weight="bold", size=size, color=INK)
    if legend:
        spacing = {"columnspacing": 1.2, "handletextpad": 0.4, "labelspacing": 0.4, "borderaxespad": 0.1}
        figure.legend(handles=legend, loc="lower center", ncols=columns, frameon=False, **spacing)
    return figure.add_axes((left / WIDTH, below / total, 1 - (left + right) / WIDTH, height / total))


def listing(
    title: str,
    groups: dict[str, list[str]],
    legend: Sequence[Line2D] = (),
    line: float = LINE,
    heights: Mapping[str, float] | None = None,
) -> tuple[Axes, dict[tuple[str, str], float]]:
    """Axes with a line for each name, under its group's heading, if any. Returns each (group, name)'s y.

    One unit of y is `line` inches. `heights` gives the names that need more than one.
    """
    places: dict[tuple[str, str], float] = {}
    headings: dict[str, float] = {}
    lines = 0.0
    for heading, names in groups.items():
        if heading:
            headings[heading] = lines
            lines += 1
        for name in dict.fromkeys(names):
            height = (heights or {}).get(name, 1)
            places[heading, name] = lines + (height - 1) / 2
            lines += height
    left = names_width(name for _, name in places)
    axes = canvas(title, line * lines + 0.05, left, legend)
    axes.set(ylim=(lines - 0.4, -0.6), yticks=[])
    sns.despine(ax=axes, left=True)
    # Plain text is far cheaper to draw than ticks.
    edge, inner = axes.get_yaxis_transform(), WIDTH - left - RIGHT
    for (_, name), y in places.items():
        axes.text(-0.08 / inner, y, clipped(name), transform=edge, ha="right", va="center")
    for heading, y in headings.items():
        outer = (0.06 - left) / inner
        axes.axhspan(y - 0.42, y + 0.42, outer, 1, color="#F0F0F0", linewidth=0, clip_on=False, zorder=2)
        axes.text(outer + 0.01, y, shorten(heading, 72), transform=edge, va="center", size=8.5, color="#444444")
    return axes, places


def names_width(names: Iterable[str]) -> float:
    return 0.2 + max(text_inches(clipped(name)) for name in names)


def free_place(
    x: float, y: float, taken: list[tuple[float, float]], size: float, signs: Sequence[int] = (1, -1)
) -> float:
    """The smallest shift of `y` at which a mark of `size` covers none of `taken`, to which it is then added."""
    shifts = (sign * step * size / 4 for step in count() for sign in signs)
    shift = next(shift for shift in shifts if all(dist((x, y + shift), other) >= size for other in taken))
    taken.append((x, y + shift))
    return shift


def names_by_device(rows: Iterable[Row]) -> dict[str, list[str]]:
    return {device: ladder_names(group) for device, group in by_device(rows).items()}


def ladder_names(rows: Iterable[Row]) -> list[str]:
    """In the ladder's order, whichever cases each variant skipped."""
    return list(dict.fromkeys(row.name for row in sorted(rows, key=lambda row: (row.record.peer, row.record.rung))))


def clipped(name: str) -> str:
    return name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 1]}…"


def log_axis(
    axes: Axes,
    which: Literal["x", "y"],
    values: Iterable[float],
    label: str,
    text: Callable[[float], str],
    room: float = 0.0,
    room_below: float = 0.0,
) -> None:
    """A logarithmic axis that holds `values`, with shares of their span beyond each end for labels."""
    exponents = [log10(value) for value in values if value > 0] or [0.0]
    span = max(max(exponents) - min(exponents), 0.6)
    middle = (max(exponents) + min(exponents)) / 2
    low, high = middle - (0.56 + room_below) * span, middle + (0.56 + room) * span
    steps = (1, 2, 5) if high - low < (1.9 if which == "x" else 2.8) else (1,)
    stride = ceil((high - low) / (5.5 if which == "x" else 8))
    powers = [power for power in range(floor(low), ceil(high) + 1) if power % stride == 0]
    axes.set(**{f"{which}scale": "log", f"{which}lim": (10**low, 10**high), f"{which}label": label})
    axis = axes.xaxis if which == "x" else axes.yaxis
    axis.set_major_locator(FixedLocator([step * 10.0**power for power in powers for step in steps]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: text(value)))
    axis.set_minor_locator(NullLocator())


def time_label(row: Row) -> str:
    return f"kernel time of one {row.result.unit} (log scale)"


def number_tick(value: float) -> str:
    return f"{value:,.0f}" if value >= 1 else f"{value:g}"


def time_tick(ms: float) -> str:
    if ms >= 1e3:
        return f"{ms / 1e3:,g} s"
    return f"{ms:g} ms" if ms >= 1 else f"{ms * 1e3:g} µs"


def rate_tick(gflops: float) -> str:
    return EngFormatter()(gflops * 1e9)


def times_tick(value: float) -> str:
    return f"{number_tick(float(f'{value:.3g}') if value < 1 else value)}×"


def mark_style(look: Look, marker: str | None = None) -> dict[str, Any]:
    edge = look.colour if look.hollow else INK
    return {
        "color": look.colour,
        "marker": marker or look.marker,
        "markersize": 6.5,
        "markerfacecolor": look.fill,
        "markeredgecolor": edge,
        "markeredgewidth": 1.1 if look.hollow else 0.4,
    }


def dot(axes: Axes, x: float, y: float, about: str, **style: Any) -> None:
    axes.plot([x], [y], **{"linestyle": "", "zorder": 4, **style})
    point_at(axes, x, y, about)


def point_at(axes: Axes, x: float, y: float, about: str) -> None:
    """What the page says to a reader who points there. `render_plot` collects these texts, which are not drawn."""
    axes.text(x, y, about, visible=False)


def interval(axes: Axes, low: float, high: float, y: float) -> None:
    axes.plot([low, high], [y, y], color=INK, linewidth=0.8, marker="|", markersize=4, markeredgewidth=0.8, zorder=3)


def label_right(axes: Axes, x: float, y: float, text: str, colour: str = INK) -> None:
    axes.annotate(text, (x, y), xytext=(7, 0), textcoords="offset points", va="center", size=8.5, color=colour)


def key(label: str, **style: Any) -> Line2D:
    return Line2D([], [], label=label, **{"linestyle": "", **style})


def variant_keys(rows: Iterable[Row], looks: Looks) -> list[Line2D]:
    return [key(clipped(name), **mark_style(looks[name])) for name in ladder_names(rows)]


@cache
def text_inches(text: str) -> float:
    return float(text_to_path.get_text_width_height_descent(text, FontProperties(size=9), ismath=False)[0]) / 72


@dataclass
class Plot:
    name: str  # of its files
    title: str
    caption: str
    draw: Callable[[], Axes]
    svg: bytes = b""
    png: bytes = b""
    marks: Sequence[Mark] = ()

    @property
    def data_url(self) -> str:
        return f"data:image/svg+xml;base64,{base64.b64encode(self.svg).decode()}"


class Gallery:
    def __init__(self) -> None:
        self.plots: dict[str, Plot] = {}

    def add(self, name: str, title: str, caption: str, draw: Callable[..., Axes], *arguments: Any) -> Plot:
        """`draw(title, *arguments)` is called later, in another process."""
        name = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")[:100]
        if name in self.plots:
            name += f"-{len(self.plots)}"
        self.plots[name] = Plot(name, title, caption, partial(draw, title, *arguments))
        return self.plots[name]

    def draw(self) -> None:
        """Each process gets the plots once, since their rows lead to whole records."""
        plots = list(self.plots.values())
        processes = min(usable_cores(), MOST_PROCESSES, len(plots))
        if not processes:
            return
        with ProcessPoolExecutor(processes, initializer=_take, initargs=(plots,)) as pool:
            for plot, files in zip(plots, pool.map(_render_waiting, range(len(plots))), strict=True):
                plot.svg, plot.png, plot.marks = files

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for plot in self.plots.values():
            (folder / f"{plot.name}.svg").write_bytes(plot.svg)
            (folder / f"{plot.name}.png").write_bytes(plot.png)


_waiting: list[Plot] = []


def _take(plots: list[Plot]) -> None:
    _waiting.extend(plots)


def _render_waiting(place: int) -> tuple[bytes, bytes, list[Mark]]:
    return render_plot(_waiting[place].draw)


def render_plot(draw: Callable[[], Axes]) -> tuple[bytes, bytes, list[Mark]]:
    """The plot as SVG and as PNG, and its marks."""
    svg, png = BytesIO(), BytesIO()
    with matplotlib.rc_context(THEME), warnings.catch_warnings():
        # The SVG keeps such a character as text, for the reader's own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        axes = draw()
        figure = axes.figure
        assert isinstance(figure, Figure)
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
        figure.savefig(png, format="png", dpi=PNG_DPI, pil_kwargs={"compress_level": 3})
    to_figure = axes.transData + figure.transFigure.inverted()
    places = (
        (to_figure.transform(text.get_position()), text.get_text()) for text in axes.texts if not text.get_visible()
    )
    return svg.getvalue(), png.getvalue(), [(100 * x, 100 - 100 * y, about) for (x, y), about in places]
