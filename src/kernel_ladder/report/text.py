"""Numbers, tables and one result's lines as plain text. Every `bench` imports this, so it stays light."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import floor, log10
from textwrap import shorten
from typing import Any, Self

from kernel_ladder.measure.record import Record, Result
from kernel_ladder.measure.statistics import Timing
from kernel_ladder.measure.verdict import PACE_CHANGED, time_ratio, verdict

MISSING = "–"

# An underscore inside a word is no emphasis.
MARKDOWN_SPECIALS = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


def figure(value: float) -> str:
    """Three significant digits, with no exponent."""
    rounded = float(f"{value:.3g}")
    decimals = max(0, 2 - floor(log10(abs(rounded)))) if rounded else 0
    return f"{rounded:,.{decimals}f}"


def duration(ms: float | None) -> str:
    if ms is None:
        return MISSING
    if ms == 0:
        return "0"
    rounded = float(f"{ms:.3g}")
    if rounded >= 1e3:
        return f"{figure(ms / 1e3)} s"
    return f"{figure(ms)} ms" if rounded >= 1 else f"{figure(ms * 1e3)} µs"


def span(low_ms: float, high_ms: float) -> str:
    low, high = duration(low_ms), duration(high_ms)
    return f"{low.removesuffix(high[high.find(' ') :])}–{high}"


def times(factor: float | None) -> str:
    return MISSING if factor is None else f"{figure(factor)}×"


def percent(fraction: float | None) -> str:
    if fraction is None:
        return MISSING
    return "<0.01%" if 0 < fraction < 1e-4 else f"{100 * fraction:.{1 if fraction >= 0.01 else 2}f}%"


def listed(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"


def first_few(names: list[str], count: int) -> str:
    return listed(names[:count] + ([f"{len(names) - count} more"] if len(names) > count else []))


def opening(reason: str) -> str:
    """Enough of a reason to stand in a table or a sentence."""
    return shorten(reason.partition("\n")[0], 140, placeholder=" …")


def printable(text: str) -> str:
    """One line, with nothing that a terminal would obey or a file could not hold."""
    return text if text.isprintable() else "".join(letter if letter.isprintable() else " " for letter in text)


def memory(count: float) -> str:
    power = min(3, (int(count).bit_length() - 1) // 10) if count >= 1 else 0
    return f"{figure(count / 1024**power)} {'KMG'[power - 1]}iB" if power else f"{count:.0f} B"


def settings_text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}={settings_text(item)}" for key, item in value.items() if item is not None)
    if isinstance(value, list | tuple):
        return "-".join("auto" if item is None else str(item) for item in value)
    return ("yes" if value else "no") if isinstance(value, bool) else str(value)


def reason_of(result: Result) -> str:
    return result.reason or ("right on an emulator, and so not timed" if result.status == "checked" else "")


def sizes_text(result: Result) -> str:
    """A version 1 result, or one that never reached a device, has only its parameters."""
    return settings_text(result.sizes or result.parameters)


class Cell(str):
    """Text, with what a page can add to it."""

    style: str  # a class of style.css
    place: tuple[str, ...]  # what it links to, as `markup.anchor` takes it
    note: str  # shown under the pointer
    detail: str  # a second, fainter line

    def __new__(cls, text: str, style: str = "", place: tuple[str, ...] = (), note: str = "", detail: str = "") -> Self:
        cell = super().__new__(cls, text)
        cell.style, cell.place, cell.note, cell.detail = style, place, note, detail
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


def print_table(text: TextTable) -> None:
    if not text.rows:
        return
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    for heading in text.headings:
        table.add_column(heading, justify="right" if heading in text.numeric else "left")
    for cells in text.rows:
        table.add_row(*cells)
    # Wide enough that no cell is ever cut short, whatever the terminal.
    Console(markup=False, emoji=False, highlight=False, width=1000).print(table)


def print_record(record: Record) -> None:
    for result in record.results:
        print(heading(record, result))
        for label, text in result_lines(record, result):
            print(f"  {label:<12}{text}")


def heading(record: Record, result: Result) -> str:
    device = f" on {result.device}" if result.device else ""
    return f"{record.workload} {record.variant}, case {result.case}{device}: {result.status}"


def result_lines(record: Record, result: Result) -> list[tuple[str, str]]:
    kernel = result.kernel
    if kernel is None:
        return [("reason", reason_of(result)), *(_check_lines(result) if result.status in ("ok", "checked") else ())]
    lines = [("kernel", _spread(kernel) + ("" if result.unit == "call" else f", for each {result.unit}"))]
    if result.host_ms is not None:
        is_longer = ", which is longer: back to back, the GPU would wait" * (result.host_ms > kernel.median_ms)
        lines.append(("host", f"{result.host_ms:.4g} ms to queue a call{is_longer}"))
    if result.preparation and result.compute:
        lines += [("preparation", _spread(result.preparation)), ("compute", _spread(result.compute))]
    if result.constants_ms is not None:
        lines.append(("constants", f"{result.constants_ms:.4g} ms, once"))
    if result.transfer and result.transfer.median_ms:
        lines.append(("transfer", _spread(result.transfer)))
        lines.append(("their sum", f"{kernel.median_ms + result.transfer.median_ms:.4g} ms, kernel and transfer"))
    if result.end_to_end:
        lines.append(("end to end", _spread(result.end_to_end)))
    rates = [(result.flops, "GFLOP/s"), (result.bytes, "GB/s")]
    rate = ", ".join(f"{figure(amount / kernel.median_ms / 1e6)} {unit}" for amount, unit in rates if amount)
    share = f", {result.limit_ms / kernel.median_ms:.1%} of the physical limit" if result.limit_ms else ""
    allowed = "" if result.tolerance is None else f" of {result.tolerance:.2g} allowed"
    lines += [
        ("rate", rate + share),
        ("error", f"{result.error:.2g}{allowed} ({result.precision or record.precision})"),
    ]
    score = dict(result.score)
    if {"correct", "count", "accuracy"} <= set(score):
        lines.append(("accuracy", f"{score.pop('correct'):.0f}/{score.pop('count'):.0f} ({score.pop('accuracy'):.2%})"))
    lines += [(name, f"{value:.4g}") for name, value in score.items()]
    return lines + _check_lines(result)


def _check_lines(result: Result) -> list[tuple[str, str]]:
    ran = [name for name, outcome in result.checks.items() if outcome == "ran"]
    lines = [("checks", ", ".join(ran))] if ran else []
    lines += [("not checked", f"{name}: {why}") for name, why in result.checks.items() if why != "ran"]
    return lines + [("declined", shape) for shape in result.declined] + [("note", flag) for flag in result.flags]


def against_line(result: Result, rival: Record) -> str:
    other = rival.worst
    if not (result.kernel and other.kernel):
        return f"no evidence against {rival.variant}, since one of them has no time"
    ratio, word = time_ratio(result, other), verdict(result, other)
    where = "" if other.device == result.device else f" on {other.device}"
    name = f"{rival.variant}{where} ({other.kernel.median_ms:.4g} ms)"
    if word == "no evidence":
        return f"no evidence against {name}: {result.disturbed or other.disturbed or PACE_CHANGED}"
    if word == "tie":
        return f"a tie with {name}: {ratio.low:.3f} to {ratio.high:.3f} times its time"
    factors = sorted(bound if word == "slower" else 1 / bound for bound in ratio)
    return f"{factors[1]:,.2f}× {word} than {name}: from {factors[0]:,.2f}× to {factors[2]:,.2f}×"


def _spread(timing: Timing) -> str:
    count = len(timing.samples_ms)
    spread = f"{timing.low_ms:.4g} to {timing.high_ms:.4g}, {count} samples" if count > 1 else "1 sample"
    return f"{timing.median_ms:.4g} ms ({spread})"
