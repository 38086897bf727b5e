"""A page for each submission, which holds only its own results."""

import unicodedata
from collections import Counter
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

from kernel_ladder.files import content_key
from kernel_ladder.grading.course import GradedClass
from kernel_ladder.grading.outputs import Outputs
from kernel_ladder.report.markup import render

PAGES = "students"
JOINERS = "\u200c\u200d"  # Persian and the scripts of India spell with them.


def write_pages(outputs: Outputs, graded: GradedClass, is_class: bool = True) -> dict[str, str]:
    """Returns each submission's page, as a path from the folder."""
    stems = {sheet.grade.name: _stem(sheet.grade.name) for sheet in graded.sheets}
    uses, pages = Counter(stem.casefold() for stem in stems.values()), {}
    for sheet in graded.sheets:
        name = sheet.grade.name
        extra = f"-{content_key(name)[:6]}" if uses[stems[name].casefold()] > 1 else ""
        pages[name] = f"{PAGES}/{stems[name]}{extra}.html"
        outputs.write(pages[name], render_page("student.html", graded, sheet=sheet))
    # That folder is sent out, so a page of an earlier name must not stay in it.
    found = (f"{PAGES}/{path.name}" for path in (outputs.folder / PAGES).glob("*.html") if is_class)
    for name in sorted(found):
        if not any((outputs.folder / name).samefile(outputs.folder / own) for own in pages.values()):
            outputs.move_aside(name)
    return pages


def render_page(template: str, graded: GradedClass, **values: Any) -> str:
    date = datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC")
    return render(template, assignment=graded.assignment, sandboxed=graded.sandboxed, date=date, **values)


def _stem(name: str) -> str:
    """Letters, combining marks and numbers stay, in any script."""
    runs = groupby(name, lambda letter: unicodedata.category(letter)[0] in "LMN" or letter in f"-_{JOINERS}")
    return "".join("".join(run) if is_kept else "_" for is_kept, run in runs)[:50]
