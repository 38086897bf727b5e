"""The report as a PDF to hand in. It needs no browser, and ends with the sources of the user's own variants."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from io import BytesIO
from itertools import groupby
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

import matplotlib
from reportlab.lib.colors import HexColor
from reportlab.lib.pagesizes import A4
from reportlab.lib.styles import ParagraphStyle
from reportlab.lib.utils import ImageReader
from reportlab.pdfbase.pdfmetrics import registerFont, stringWidth
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.platypus import CondPageBreak, Flowable, Image, Paragraph, Preformatted, SimpleDocTemplate, Spacer, Table

from kernel_ladder.files import atomic_path
from kernel_ladder.paths import KERNELS
from kernel_ladder.report.canvas import ALARM, FAINT, INK, Plot
from kernel_ladder.report.findings import notices, tally
from kernel_ladder.report.overview import INTRODUCTION, Glossary, Overview
from kernel_ladder.report.page import Part, Sections
from kernel_ladder.report.provenance import device_facts, run_versions
from kernel_ladder.report.rows import OLDER_RULE
from kernel_ladder.report.rungs import Rung
from kernel_ladder.report.summary import SUITES_NOTE
from kernel_ladder.report.tables import findings_table, terms_in
from kernel_ladder.report.text import TextTable, style_of

FONTS = {"plain": "DejaVuSans", "bold": "DejaVuSans-Bold", "code": "DejaVuSansMono"}  # Matplotlib ships them.
# In points.
MARGIN, PADDING, GAP, TABLE_SIZE, WRAPPED_COLUMN = 36, 2, 4, 7, 105
TEXT_WIDTH = A4[0] - 2 * MARGIN - 12
CODE_COLUMNS = 124
BODY = ParagraphStyle("body", fontName="plain", fontSize=8.5, leading=11.5, spaceAfter=3, textColor=HexColor(INK))
NOTE = ParagraphStyle("note", BODY, fontSize=7, leading=9, textColor=HexColor(FAINT))
WARNING = ParagraphStyle("warning", BODY, fontName="bold", textColor=HexColor(ALARM))
CODE = ParagraphStyle("code", BODY, fontName="code", fontSize=6.7, leading=8.2, spaceAfter=0)
DIFFERENCE_STYLES = {
    sign: ParagraphStyle(sign, CODE, textColor=HexColor(colour))
    for sign, colour in {"+": "#117733", "-": ALARM, "@": FAINT}.items()
}
HEADING_SIZES = (17, 13, 10, 8.5)
Story = Iterator[Flowable]


def write_pdf(sections: Sections, path: Path) -> Path:
    for name, file in FONTS.items():
        registerFont(TTFont(name, str(Path(matplotlib.get_data_path(), "fonts", "ttf", f"{file}.ttf"))))
    with atomic_path(path) as partial:
        margins: dict[str, Any] = {f"{side}Margin": MARGIN for side in ("left", "right", "top", "bottom")}
        document = SimpleDocTemplate(str(partial), pagesize=A4, title="kernel-ladder report", **margins)
        document.build(list(_story(sections)), onFirstPage=_number_page, onLaterPages=_number_page)
    return path


def _story(sections: Sections) -> Story:
    runs, glossary = sections.runs, Glossary()
    yield from _heading(0, "kernel-ladder report")
    yield _text(INTRODUCTION)
    for section in sections.overviews:
        yield from _overview(section, glossary)
    if len(runs) > 1:
        yield from _table(sections.machines, glossary)
    rungs = []
    for workload, ladder in sections.workloads.items():
        yield from _heading(1, workload)
        yield _text(ladder.description)
        for part in ladder.parts:
            yield from _heading(2, part.run.label) if len(runs) > 1 else ()
            yield from _part(part, glossary)
        own = [rung for rung in ladder.rungs if rung.record.status != "skipped"]
        yield from _heading(2, "The rungs") if own else ()
        for rung in own:
            yield from _rung(rung, glossary)
        rungs += own
    for run in runs:
        yield from _heading(1, f"Skips, failures, flags and machine: {run.label}")
        for notice in notices(run.all_rows):
            yield _text(f"{notice.status}: {', '.join(notice.places)}: {notice.text}", NOTE)
        for device, facts in device_facts(run).items():
            yield _text(f"{device}. {'; '.join(f'{label} {text}' for label, text in facts.items())}.")
        yield _text("; ".join(f"{name} {', '.join(found)}" for name, found in run_versions(run).items()))
    yield from _sources(rungs)


def _overview(section: Overview, glossary: Glossary) -> Story:
    run = section.run
    yield _text(f"{run.label}: {' · '.join(run.hardware) or 'no device ran'} · {run.date}. {tally(run.all_rows)}")
    if section.without_gpu:
        yield _text(f"No GPU in this run. {section.without_gpu}", WARNING)
    if section.failures:
        yield _text(f"Failed or wrong: {', '.join(section.failures)}.", WARNING)
    if run.uses_older_rule:
        yield _text(OLDER_RULE, WARNING)
    if section.suites.rows:
        yield from _table(section.suites, glossary)
        yield _text(SUITES_NOTE, NOTE)
    yield from _heading(2, "Each workload's best kernel against its library")
    yield from _table(section.best, glossary)
    yield from _explained(["Precision"], glossary)
    if section.steps:
        yield from _heading(2, section.ladder_title)
        yield from _table(section.ladder, glossary)
    yield from _plots([section.plot], across=1)
    yield from _table(section.table, glossary)


def _part(part: Part, glossary: Glossary) -> Story:
    yield from _table(findings_table(part.findings), glossary)
    for case in part.cases:
        yield from _heading(2, f"{case.label}: {case.sizes}", room=260 if case.plots else 80)
        yield from _plots(case.plots)
        yield from _table(case.table, glossary)
        yield from (_text(note, NOTE) for note in case.notes)
    yield from _plots(part.plots)
    if part.shape_findings:
        yield from _heading(2, "Shapes")
        yield from _explained(["Shapes"], glossary)
        yield from _table(part.shape_scores, glossary)
        yield from _plots([part.shape_plot])
        yield from _table(findings_table(part.shape_findings), glossary)
    if part.sweep_notes or part.sweep_plots:
        yield from _heading(2, "Sweeps")
        yield from _explained(["Sweeps"], glossary)
        yield from map(_text, part.sweep_notes)
        yield from _plots(part.sweep_plots)


def _rung(rung: Rung, glossary: Glossary) -> Story:
    record = rung.record
    facts = [record.precision, "peer" * record.peer, "" if record.status == "ok" else record.status, rung.gain]
    yield from _heading(3, f"{record.variant}: {', '.join(filter(None, facts))}", room=40)
    yield _text(record.idea)
    yield from () if record.peer else _table(rung.gains, glossary)
    yield from map(_text, rung.reasons)
    yield from _explained(["Ceiling"] if rung.reasons and record.backend == "cuda" else [], glossary)
    if rung.counts:
        yield _text(rung.counts_text)
        yield from _explained(["Sector", "Bank conflict"], glossary)
    yield from _plots([rung.timeline])
    for difference in rung.differences if rung.below else ():
        yield _text(f"From {rung.below and rung.below.variant}: {difference.file}, {difference.change}", NOTE)
        for sign, lines in groupby(difference.lines, lambda line: line[:1]):
            yield _code(lines, DIFFERENCE_STYLES.get(sign, CODE))


def _sources(rungs: Sequence[Rung]) -> Story:
    """A shipped file's name in a record is its path in the project."""
    files = [
        (f"{rung.record.workload}/{rung.record.variant}: {name}", text)
        for rung in rungs
        for name, text in rung.record.sources.items()
        if not name.startswith(f"{KERNELS.name}/") or not (KERNELS.parent / name).parent.is_dir()
    ]
    yield from _heading(1, "Sources") if files else ()
    for title, text in files:
        yield from _heading(3, title)
        yield _code(text.splitlines())


def _code(lines: Iterable[str], style: ParagraphStyle = CODE) -> Preformatted:
    wrapped = (textwrap.wrap(line, CODE_COLUMNS, drop_whitespace=False) or [" "] for line in lines)
    return Preformatted("\n".join(piece for line in wrapped for piece in line), style)


def _explained(terms: Iterable[str], glossary: Glossary) -> Story:
    return (_text(f"{term}: {meaning}", NOTE) for term, meaning in glossary.first_use(terms).items())


def _text(text: str, style: ParagraphStyle = BODY) -> Paragraph:
    return Paragraph(escape(text).replace("\n", "<br/>"), style)


def _heading(level: int, text: str, room: float = 110) -> Story:
    size = HEADING_SIZES[level]
    yield CondPageBreak(room)
    yield _text(
        text, ParagraphStyle("heading", BODY, fontName="bold", fontSize=size, leading=1.2 * size, spaceBefore=size)
    )


def _plots(plots: Sequence[Plot | None], across: int = 2) -> Story:
    width = TEXT_WIDTH / 2 - 6 if across == 2 else 0.66 * TEXT_WIDTH
    cells = []
    for plot in filter(None, plots):
        wide, high = ImageReader(BytesIO(plot.png)).getSize()
        scale = min(width / wide, 0.75 * A4[1] / high)
        cells.append([Image(BytesIO(plot.png), scale * wide, scale * high, hAlign="LEFT"), _text(plot.caption, NOTE)])
    for start in range(0, len(cells), across):
        line = cells[start : start + across]
        style: Any = [("VALIGN", (0, 0), (-1, -1), "TOP"), ("LEFTPADDING", (0, 0), (-1, -1), 0)]
        yield Table([line], [width + 6] * len(line), style=style, hAlign="LEFT")


def _table(table: TextTable, glossary: Glossary) -> Story:
    """The type shrinks until the table fits the page's width."""
    if not table.rows:
        return
    count = len(table.headings)
    widths = [max(_width(word) for word in heading.split()) for heading in table.headings]
    for cells in (cells for cells in table.rows if len(cells) == count):
        widths = [max(width, _cell_width(cell)) for width, cell in zip(widths, cells, strict=True)]
    scale = min(1.15, (TEXT_WIDTH - 2 * PADDING * count - 3 * GAP) / sum(widths))

    def paragraph(cell: str, column: int, is_bold: bool) -> Paragraph:
        is_bad = style_of(cell) in ("slower", "failed")
        style = ParagraphStyle("cell", BODY, fontSize=TABLE_SIZE * scale, leading=1.2 * TABLE_SIZE * scale)
        style.fontName = "bold" if is_bold or is_bad or style_of(cell) == "best" else "plain"
        style.textColor = HexColor(ALARM if is_bad else INK)
        style.alignment = 2 if table.headings[column] in table.numeric else 0
        detail = escape(getattr(cell, "detail", ""))
        below = f'<br/><font name="plain" color="{FAINT}">{detail}</font>' if detail else ""
        return Paragraph(escape(cell) + below, style)

    everywhere = (0, 0), (-1, -1)
    commands: list[Any] = [("LINEBELOW", *everywhere, 0.3, HexColor("#CCCCCC")), ("VALIGN", *everywhere, "TOP")]
    commands += [(f"{side}PADDING", *everywhere, PADDING) for side in ("LEFT", "RIGHT", "TOP", "BOTTOM")]
    after_numbers = [place for place in range(1, count) if table.headings[place - 1] in table.numeric]
    for place in (place for place in after_numbers if table.headings[place] not in table.numeric):
        commands.append(("LEFTPADDING", (place, 0), (place, -1), PADDING + GAP))
        widths[place] += GAP / scale
    lines = []
    for place, cells in enumerate([table.headings, *table.rows]):
        if len(cells) < count:
            commands.append(("SPAN", (len(cells) - 1, place), (-1, place)))
        if len(cells) == 1:
            commands.append(("BACKGROUND", (0, place), (-1, place), HexColor("#F0F0F0")))
        lines.append(
            [paragraph(cell, column, not place) for column, cell in enumerate(cells)] + [""] * (count - len(cells))
        )
    yield Table(lines, [scale * width + 2 * PADDING for width in widths], style=commands, repeatRows=1, hAlign="LEFT")
    yield Spacer(0, 6)
    yield from _explained(terms_in(table), glossary)


def _cell_width(cell: str) -> float:
    return max(min(_width(cell), WRAPPED_COLUMN), min(_width(getattr(cell, "detail", "")), 2.5 * WRAPPED_COLUMN))


def _width(text: str) -> float:
    return float(stringWidth(text, "bold", TABLE_SIZE)) + 0.5


def _number_page(canvas: Any, document: Any) -> None:
    canvas.setFont("plain", 7)
    canvas.drawCentredString(A4[0] / 2, MARGIN / 2, str(document.page))
