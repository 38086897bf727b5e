"""The emulator's counts, beside the source lines that caused them."""

from collections.abc import Mapping
from pathlib import PurePath
from textwrap import shorten
from typing import Any

from kernel_ladder.report.text import MISSING, TextTable

NUMERIC = ("Global requests", "Sectors a request", "Shared requests", "Bank conflicts", "Divergent branches")


def counts_table(counted: Mapping[str, Any], sources: Mapping[str, str]) -> TextTable:
    """Lines that only take branches together are left out. The last row is the total."""
    texts = {PurePath(name).name: text.splitlines() for name, text in sources.items()}
    rows, total = [], dict[str, int]()
    for line in counted["lines"]:
        counts = {name: count for name, count in line.items() if name not in ("kernel", "file", "line")}
        total = {name: total.get(name, 0) + count for name, count in counts.items()}
        source = "".join(texts.get(line["file"], [])[line["line"] - 1 : line["line"]])
        if set(_cells(counts).values()) != {MISSING}:
            place = f"{line['file']}:{line['line']}"
            rows.append(
                {
                    "Line": place,
                    "Kernel": line["kernel"],
                    **_cells(counts),
                    "Source": shorten(source, 70, placeholder=" …"),
                }
            )
    if rows:
        rows.append({"Line": "All", "Kernel": "", **_cells(total), "Source": ""})
    return TextTable.of(rows, NUMERIC)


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
