"""The plots that a page asks for, drawn side by side on every core."""

import base64
import re
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kernel_ladder.backends.cpu import thread_count
from kernel_ladder.report.plots.canvas import THEME

PNG_DPI = 150
MOST_PROCESSES = 12


@dataclass
class Plot:
    name: str  # of its files
    title: str
    caption: str
    draw: Callable[[], Axes]
    svg: bytes = b""
    png: bytes = b""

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
        count = min(thread_count({"cpu_threads": None}), MOST_PROCESSES, len(plots))
        if not count:
            return
        with ProcessPoolExecutor(count, initializer=_take, initargs=(plots,)) as pool:
            for plot, files in zip(plots, pool.map(_render_waiting, range(len(plots))), strict=True):
                plot.svg, plot.png = files

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for plot in self.plots.values():
            (folder / f"{plot.name}.svg").write_bytes(plot.svg)
            (folder / f"{plot.name}.png").write_bytes(plot.png)


_waiting: list[Plot] = []


def _take(plots: list[Plot]) -> None:
    _waiting.extend(plots)


def _render_waiting(place: int) -> tuple[bytes, bytes]:
    return render(_waiting[place].draw)


def render(draw: Callable[[], Axes]) -> tuple[bytes, bytes]:
    """The plot as SVG and as PNG."""
    svg, png = BytesIO(), BytesIO()
    with matplotlib.rc_context(THEME), warnings.catch_warnings():
        # The SVG keeps such a character as text, for the reader's own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = draw().figure
        assert isinstance(figure, Figure)
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
        figure.savefig(png, format="png", dpi=PNG_DPI, pil_kwargs={"compress_level": 3})
    return svg.getvalue(), png.getvalue()
