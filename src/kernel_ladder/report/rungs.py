"""What a page teaches about one variant: its gain over the rung below, what changed, and the profile's reason."""

import difflib
import json
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from kernel_ladder.measure.record import Record
from kernel_ladder.report.canvas import Plot
from kernel_ladder.report.counts import counts_table, counts_text
from kernel_ladder.report.markup import language_of
from kernel_ladder.report.rows import FLAG, Row, grouped, time_cell
from kernel_ladder.report.runs import Profile, Run
from kernel_ladder.report.tables import case_label, profile_table, rival_cell, speedup_cell
from kernel_ladder.report.text import MISSING, TextTable, duration, percent, times

# A difference of more lines than this, that also keeps less than this share of the file, teaches nothing.
LONG_DIFFERENCE, KEPT_SHARE = 250, 0.25


@dataclass(frozen=True)
class Difference:
    file: str
    change: str  # such as `new` or `+12 −3 lines`
    lines: list[str]  # of a unified diff


@dataclass
class Rung:
    run: Run
    record: Record
    rows: list[Row]
    timeline: Plot | None = None
    counts: TextTable | None = None  # the emulator's, from whichever run has them
    counts_text: str = ""

    @cached_property
    def below(self) -> Record | None:
        """The rung that it stands on in most cases."""
        lower = [row.rung_below for row in self.rows if row.rung_below]
        counts = Counter(row.name for row in lower)
        return max(lower, key=lambda row: counts[row.name]).record if lower else None

    @property
    def gain(self) -> str:
        """Over that rung, in a few words."""
        below = self.below
        pairs = [(row, row.rung_below) for row in self.rows if row.rung_below and row.rung_below.record is below]
        if below is None:
            return ""
        speedups = [row.speedup_over(lower) for row, lower in pairs]
        decided = sorted((each for each in speedups if each.verdict != "no evidence"), key=lambda each: each.value)
        name = below.variant + (f" ({below.precision})" if below.precision != self.record.precision else "")
        flag = f" {FLAG}" if any(each.flags for each in decided) else ""
        if not decided:
            return f"no evidence against {name}"
        if all(each.verdict == "tie" for each in decided):
            return f"ties with {name}{flag}"
        return f"{' to '.join(dict.fromkeys(times(decided[end].value) for end in (0, -1)))}{flag} over {name}"

    @property
    def gains(self) -> TextTable:
        several = len({row.result.device for row in self.rows if row.ok}) > 1
        lines = [_gain_line(row, several) for row in self.rows if row.is_timed]
        return TextTable.of(
            lines, [heading for line in lines for heading in line if heading not in ("Case", "Rung below")]
        )

    @cached_property
    def differences(self) -> list[Difference]:
        return differences(self.below.sources, self.record.sources) if self.below else []

    @property
    def main_source(self) -> str:
        """The first file that the rung below does not share."""
        own = [each.file for each in self.differences if each.file in self.record.sources]
        return next(iter(own or self.record.sources), "")

    @property
    def declined(self) -> list[str]:
        return list(dict.fromkeys(shape for row in self.rows for shape in row.result.declined))

    @cached_property
    def profiles(self) -> list[tuple[Record, Profile]]:
        """Its own, and that of the rung below before it."""
        stored = {(profile["workload"], profile["variant"]): profile for profile in self.run.profiles}
        records = [record for record in (self.below, self.record) if record]
        found = [(record, stored[key]) for record in records if (key := (record.workload, record.variant)) in stored]
        return found if found and found[-1][0] is self.record else []

    @property
    def profile_command(self) -> str:
        folders = self.record.config.get("kernel_dirs")
        config = ["--config", f"kernel_dirs={json.dumps(folders, ensure_ascii=False)}"] if folders else []
        return shlex.join(["kernel-ladder", "profile", self.record.workload, self.record.variant, *config])

    @property
    def profile_table(self) -> TextTable:
        return profile_table([profile for _, profile in self.profiles])

    @property
    def reasons(self) -> list[str]:
        return [_reason(record, profile) for record, profile in self.profiles if profile["kernels"]]


def rungs_of(runs: Sequence[Run]) -> dict[str, list[Rung]]:
    """By workload, one for each variant's name: from the first run, and then the first part, that timed it."""
    chosen: dict[tuple[str, str], Rung] = {}
    for run in runs:
        for rows in grouped(run.all_rows, lambda row: id(row.record)).values():
            record = rows[0].record
            other = chosen.get((record.workload, record.variant))
            if other is None or _informativeness(record) > _informativeness(other.record):
                chosen[record.workload, record.variant] = Rung(run, record, rows)
    in_order = sorted(chosen.values(), key=lambda rung: (rung.record.peer, rung.record.rung))
    _add_counts(in_order, [row for run in runs for row in run.all_rows if row.result.counted])
    return grouped(in_order, lambda rung: rung.record.workload)


def _add_counts(rungs: Sequence[Rung], counted: Sequence[Row]) -> None:
    first = {(row.record.workload, row.record.variant): row for row in reversed(counted)}
    for rung in rungs:
        if (row := first.get((rung.record.workload, rung.record.variant))) and row.result.counted:
            lower = first.get((rung.record.workload, rung.below.variant)) if rung.below else None
            rung.counts = counts_table(row.result.counted, row.record.sources)
            rung.counts_text = counts_text(
                row.result.counted, lower.record.variant if lower else "", lower.result.counted if lower else None
            )


def _informativeness(record: Record) -> int:
    return {"skipped": 0, "checked": 1}.get(record.status, 2)


def _gain_line(row: Row, names_device: bool) -> dict[str, str]:
    lower = row.rung_below
    return {
        "Case": case_label(row) + (f" on {row.result.device}" if names_device else ""),
        "Kernel time": time_cell(row),
        "Gain": speedup_cell(row.speedup_over(lower) if lower else None),
        "Rung below": rival_cell(lower, row.precision),
        "Its time": time_cell(lower),
        "Of limit": percent(row.share_of_limit),
        **_end_to_end_cells(row),
    }


def _end_to_end_cells(row: Row) -> dict[str, str]:
    """A rung that overlaps copies with kernels mostly pins its memory too. Each change gets its own measured saving."""
    own, lower = row.result, row.rung_below.result if row.rung_below and row.rung_below.moves_data else None
    if not (own.timeline and own.end_to_end and own.transfer):
        return {}
    cells = {"End to end": duration(own.end_to_end.median_ms), "Its end to end": MISSING, "Faster copies save": MISSING}
    if lower and lower.end_to_end and lower.transfer:
        cells["Its end to end"] = duration(lower.end_to_end.median_ms)
        cells["Faster copies save"] = duration(max(lower.transfer.median_ms - own.transfer.median_ms, 0))
    return cells | {"Overlap saves": duration(max(row.with_transfers_ms - own.end_to_end.median_ms, 0))}


def _reason(record: Record, profile: Profile) -> str:
    kernels = profile["kernels"]
    longest = max(kernels, key=lambda kernel: kernel.get("time_ms") or 0)
    units = ("memory", "compute")
    shares = [f"{percent(share)} of the {unit} ceiling" for unit in units if (share := longest.get(f"{unit}_share"))]
    which = f"{record.variant}'s longest kernel, {longest.get('name')}" if len(kernels) > 1 else record.variant
    text = f"On {profile['case']}, {which}: {longest.get('verdict') or 'no verdict'}"
    stale = " Stale: this profile is of other source than was timed."
    is_stale = profile["source_sha256"] != record.source_sha256
    return text + (f" ({', '.join(shares)})." if shares else ".") + (stale if is_stale else "")


def overlap_text(row: Row) -> str:
    spans = row.result.timeline
    kinds = grouped(spans, lambda span: span["kind"])
    busy = {kind: sum(span["end_ms"] - span["start_ms"] for span in own) for kind, own in kinds.items()}
    whole = max(span["end_ms"] for span in spans) - min(span["start_ms"] for span in spans)
    parts = ", ".join(f"{kind}s {duration(ms)}" for kind, ms in busy.items())
    return (
        f"One pass, from the device's events: {parts}. They add up to {duration(sum(busy.values()))}, "
        f"and took {duration(whole)} from first to last. Kernels that run side by side each take longer, so the "
        "table has what overlap really saves. Copies become faster for another reason, such as pinned memory."
    )


def differences(below: Mapping[str, str], own: Mapping[str, str]) -> list[Difference]:
    """Files pair up by name, then by stem, as kernel.c with kernel.cu. Those that are the same are left out.

    Each side's first file is its main source, so these pair up under any names, if they are in one language.
    """
    left = {name: text for name, text in below.items() if name not in own}
    found = []
    for place, (name, text) in enumerate(own.items()):
        alike = [other for other in left if language_of(other) == language_of(name)]
        same_stem = [other for other in alike if PurePosixPath(other).stem == PurePosixPath(name).stem]
        main = [other for other in alike if not place and other == next(iter(below))]
        match = name if name in below else next(iter(same_stem or main), None)
        if match is None:
            found.append(Difference(name, "new", []))
        elif text != (before := left.pop(match, below[match])):
            found.append(_difference(name, before.splitlines(), text.splitlines()))
    return found + [Difference(name, "no longer used", []) for name in left]


def _difference(name: str, before: list[str], after: list[str]) -> Difference:
    lines = list(difflib.unified_diff(before, after, lineterm=""))[2:]
    added, removed = (sum(line.startswith(sign) for line in lines) for sign in "+-")
    if len(lines) > LONG_DIFFERENCE and len(after) - added < KEPT_SHARE * len(after):
        return Difference(name, "written anew", [])
    return Difference(name, f"+{added} −{removed} lines", lines)
