"""The emulator's counts, beside the source lines that caused them."""

from collections import Counter
from collections.abc import Mapping
from pathlib import PurePath
from textwrap import shorten
from typing import Any

from kernel_ladder.report.text import MISSING, TextTable, settings_text

NUMERIC = ("Global requests", "Sectors a request", "Shared requests", "Bank conflicts", "Divergent branches")


def counts_table(counted: Mapping[str, Any], sources: Mapping[str, str]) -> TextTable:
    """Lines that only take branches together are left out. The last row is the total."""
    texts = {PurePath(name).name: text.splitlines() for name, text in sources.items()}
    rows = []
    for line in counted["lines"]:
        source = "".join(texts.get(line["file"], [])[line["line"] - 1 : line["line"]])
        if set(_cells(line).values()) != {MISSING}:
            place = f"{line['file']}:{line['line']}"
            rows.append(
                {
                    "Line": place,
                    "Kernel": line["kernel"],
                    **_cells(line),
                    "Source": shorten(source, 70, placeholder=" …"),
                }
            )
    if rows:
        rows.append({"Line": "All", "Kernel": "", **_cells(_totals(counted)), "Source": ""})
    return TextTable.of(rows, NUMERIC)


def counts_text(counted: Mapping[str, Any], below: str, theirs: Mapping[str, Any] | None) -> str:
    """`theirs` are the counts of the rung below, which are compared only on the same sizes."""
    text = f"The emulator counted one pass with {settings_text(counted['sizes'])}."
    if not theirs or theirs["sizes"] != counted["sizes"]:
        return text
    own, other = (_totals(one) for one in (counted, theirs))
    sectors = [one["load_sectors"] + one["store_sectors"] for one in (own, other)]
    return (
        f"{text} It moves {sectors[0]:,} sectors of global memory where {below} moves {sectors[1]:,}, "
        f"and has {own['bank_conflicts']:,} bank conflicts where {below} has {other['bank_conflicts']:,}."
    )


def _totals(counted: Mapping[str, Any]) -> Counter[str]:
    total: Counter[str] = Counter()
    for line in counted["lines"]:
        total.update({name: count for name, count in line.items() if name not in ("kernel", "file", "line")})
    return total


def _cells(counts: Mapping[str, int]) -> dict[str, str]:
    requests = counts["load_requests"] + counts["store_requests"]
    sectors = (counts["load_sectors"] + counts["store_sectors"]) / requests if requests else 0
    values = (
        requests,
        round(sectors, 1),
        counts["shared_requests"],
        counts["bank_conflicts"],
        counts["divergent_branches"],
    )
    return {heading: f"{value:,}" if value else MISSING for heading, value in zip(NUMERIC, values, strict=True)}
