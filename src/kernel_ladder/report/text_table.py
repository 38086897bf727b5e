"""A table of text, which the page, the PDF, the terminal and Markdown all show."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from kernel_ladder.report.units import MISSING

# An underscore inside a word is no emphasis.
MARKDOWN_SPECIALS = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


class Cell(str):
    """Text, with what a page can add to it."""

    style: str  # a class of style.css
    place: tuple[str, ...]  # what it links to, as `markup.anchor` takes it
    note: str  # shown under the pointer

    def __new__(cls, text: str, style: str = "", place: tuple[str, ...] = (), note: str = "") -> Self:
        cell = super().__new__(cls, text)
        cell.style, cell.place, cell.note = style, place, note
        return cell


@dataclass(frozen=True)
class TextTable:
    """The first column names the row. A row of one cell is a heading, and a short row's last cell fills it."""

    headings: Sequence[str]
    numeric: Sequence[str]  # the headings of columns to align right
    rows: Sequence[Sequence[str]]

    @classmethod
    def of(cls, lines: Iterable[Mapping[str, str]], numeric: Sequence[str]) -> "TextTable":
        """From cells by heading. A column with nothing in it is left out."""
        lines = list(lines)
        filled = {heading for line in lines for heading, cell in line.items() if cell not in ("", MISSING)}
        headings = [heading for heading in max(lines, key=len, default={}) if heading in filled]
        return cls(headings, numeric, [[line[heading] for heading in headings if heading in line] for line in lines])

    def markdown(self) -> str:
        rule = ["---:" if heading in self.numeric else "---" for heading in self.headings]
        lines = [self.headings, rule, *(map(_markdown_cell, cells) for cells in self.rows)]
        return "".join(f"| {' | '.join(cells)} |\n" for cells in lines) if self.rows else ""


def markdown_text(text: str) -> str:
    return MARKDOWN_SPECIALS.sub(r"\\\g<0>", " ".join(text.split()))


def style_of(cell: str) -> str:
    return cell.style if isinstance(cell, Cell) else ""


def _markdown_cell(cell: str) -> str:
    return f"**{markdown_text(cell)}**" if style_of(cell) == "slower" else markdown_text(cell)
