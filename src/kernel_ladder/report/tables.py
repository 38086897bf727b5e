"""Tables of plain text, which the page, the terminal and Markdown all show."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kernel_ladder.report.findings import Finding, best_by_precision
from kernel_ladder.report.rows import Ratio, Row, grouped
from kernel_ladder.report.runs import Run
from kernel_ladder.report.units import MISSING, duration, percent, times

# An underscore inside a word is no emphasis.
MARKDOWN_SPECIALS = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


@dataclass(frozen=True)
class TextTable:
    headings: Sequence[str]
    numeric: Sequence[str]  # the headings of columns to align right
    rows: Sequence[Sequence[str]]

    def only(self, *headings: str) -> "TextTable":
        places = [self.headings.index(heading) for heading in headings]
        return TextTable(headings, self.numeric, [[cells[place] for place in places] for cells in self.rows])

    def markdown(self) -> str:
        rule = ["---:" if heading in self.numeric else "---" for heading in self.headings]
        lines = [self.headings, rule, *([markdown_text(cell) for cell in cells] for cells in self.rows)]
        return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def markdown_text(text: str) -> str:
    return MARKDOWN_SPECIALS.sub(r"\\\g<0>", " ".join(text.split()))


def speedup(ratio: Ratio | None) -> str:
    return MISSING if ratio is None else times(ratio.value) + (" (tie)" if ratio.is_tie else "")


def findings_table(findings: Sequence[Finding]) -> TextTable:
    numeric = ("Compute", "vs cpu", "Peer's time", "vs peer", "Of limit")
    headings = ("Workload", "Case", "Precision", "Best variant", *numeric[:2], "Best peer", *numeric[2:])
    several_kinds = len({finding.row.kind for finding in findings}) > 1
    return TextTable(headings, numeric, [_cells(finding.row, several_kinds) for finding in findings])


def brief_table(findings: Sequence[Finding]) -> TextTable:
    kept = ("Workload", "Case", "Precision", "Best variant", "Compute", "vs cpu", "vs peer", "Of limit")
    return findings_table(findings).only(*kept)


def _cells(row: Row, several_kinds: bool) -> list[str]:
    peer = row.best_peer
    return [
        row.record.workload,
        row.result.case,
        row.record.precision,
        row.name + (" (on the CPU)" if several_kinds and row.kind == "cpu" else ""),
        duration(row.ms),
        times(row.baseline.ms / row.ms if row.baseline else None),
        peer.name if peer else MISSING,
        duration(peer.ms if peer else None),
        speedup(row.speedup_over(peer)),
        percent(row.share_of_limit),
    ]


def machines_table(runs: Sequence[Run]) -> TextTable:
    """Each case's best variant on every machine. A case that was set up otherwise gets a line of its own."""
    best = [(place, finding.row) for place, run in enumerate(runs) for finding in best_by_precision(run.rows)]
    lines = []
    for case in grouped(best, lambda entry: (entry[1].record.workload, entry[1].result.case)).values():
        for entries in grouped(case, lambda entry: (entry[1].job, entry[1].record.precision)).values():
            cells = {place: f"{duration(row.ms)} ({row.name})" for place, row in entries}
            first = entries[0][1]
            labels = [first.record.workload, first.result.case, first.record.precision]
            lines.append(labels + [cells.get(place, MISSING) for place in range(len(runs))])
    return TextTable(("Workload", "Case", "Precision", *(run.label for run in runs)), (), lines)


def profile_table(profile: dict[str, Any]) -> TextTable:
    """A counter that the profiler could not read is a dash."""
    numeric = ("Launches", "Time", "Registers", "Spilled bytes", "Occupancy", "Memory", "Compute")

    def cells(kernel: dict[str, Any]) -> list[str]:
        def plain(key: str) -> str:
            return MISSING if kernel.get(key) is None else str(kernel[key])

        shares = [percent(kernel.get(key)) for key in ("occupancy", "memory_share", "compute_share")]
        counts = [plain("launches"), duration(kernel.get("time_ms")), plain("registers"), plain("spill_bytes")]
        return [plain("name"), *counts, *shares, plain("verdict")]

    return TextTable(("Kernel", *numeric, "Verdict"), numeric, [cells(kernel) for kernel in profile["kernels"]])
