"""Runs against each other: row by row, machines side by side, and one machine over time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from kernel_ladder.measure.record import Result
from kernel_ladder.measure.verdict import PACE_CHANGED, Ratio, time_ratio, verdict
from kernel_ladder.report.findings import overview
from kernel_ladder.report.rows import Row, grouped, time_cell
from kernel_ladder.report.runs import Run
from kernel_ladder.report.tables import case_label
from kernel_ladder.report.text import MISSING, Cell, TextTable, duration, first_few, listed, sizes_text
from kernel_ladder.workload.ladders import ladder_order

DEFAULT_THRESHOLD = 0.05
RATE_DRIFT = 0.2
BROKEN = ("failed", "incorrect")

OLDER = " (older rule)"


@dataclass(frozen=True)
class Change:
    old: Row | None
    new: Row | None
    verdict: str
    ratio: Ratio | None = None  # the new time over the old one

    @property
    def row(self) -> Row:
        row = self.new or self.old
        assert row is not None
        return row

    @property
    def label(self) -> str:
        return f"{self.row.workload}/{self.row.name} ({self.row.result.case})"

    @property
    def is_decided(self) -> bool:
        return self.verdict in ("faster", "slower", "tie")

    @property
    def is_inconclusive(self) -> bool:
        """It was timed before, and may have become slower unseen."""
        return bool(self.old and self.old.is_timed) and not (self.is_decided or self.is_regression(0))

    def is_regression(self, threshold: float) -> bool:
        if self.old and self.new and self.old.result.status in ("ok", "checked") and self.new.result.status in BROKEN:
            return True
        return self.verdict == "slower" and self.ratio is not None and self.ratio.value > 1 + threshold


def compare_runs(old: Run, new: Run, drift: float | None = None) -> list[Change]:
    """`drift` replaces the share of the time that is allowed for noise between runs."""
    olds, news = grouped(old.distinct_rows, _key), grouped(new.distinct_rows, _key)
    pairs = (pair for key in {**news, **olds} for pair in _paired(olds.get(key, []), news.get(key, [])))
    return [change_between(before, after, drift) for before, after in pairs]


def change_between(old: Row | None, new: Row | None, drift: float | None = None) -> Change:
    if old is None or new is None:
        return Change(old, new, "only in OLD" if old else "only in NEW")
    if not (old.ok and new.ok):
        changed = old.result.status != new.result.status
        return Change(old, new, f"{'now' if changed else 'still'} {new.result.status}")
    if changed_parameters(old, new):
        return Change(old, new, "not comparable")
    before, after = old.result, new.result
    if before.older_rule != after.older_rule:
        before, after = _with_preparation(before), _with_preparation(after)
    ratio = time_ratio(after, before, drift=drift)
    return Change(old, new, verdict(after, before, drift=drift) if old.is_timed and new.is_timed else "emulated", ratio)


def changed_parameters(old: Row, new: Row) -> list[str]:
    """One that only a later version of the records has is no change."""
    before, after = old.parameters, new.parameters
    keys = before.keys() & after if old.result.older_rule != new.result.older_rule else before.keys() | after
    return sorted(key for key in keys if before.get(key) != after.get(key))


def cautions(changes: Sequence[Change]) -> list[str]:
    """What differs between the runs beside the kernels."""
    found = [(text, change.label) for change in changes for text in _differences(change)]
    lines = []
    for text, entries in grouped(found, lambda entry: entry[0]).items():
        labels = [label for _, label in entries]
        lines.append(f"{text}: {first_few(labels, 3)}")
    return lines


def changes_table(changes: Sequence[Change], threshold: float) -> TextTable:
    numeric = ("Old", "New", "New/old", "Interval")
    several = grouped(changes, lambda change: _key(change.row))
    lines = []
    for change in changes:
        row, ratio = change.row, change.ratio
        name = row.name + (f" on {row.result.device}" if len(several[_key(row)]) > 1 else "")
        sides = [side and (duration(side.ms) if side.ok else side.result.status) for side in (change.old, change.new)]
        figures = [f"{ratio.value:.3f}", f"{ratio.low:.3f}–{ratio.high:.3f}"] if ratio else [MISSING, MISSING]
        mark = ": REGRESSION" if change.is_regression(threshold) else ": INCONCLUSIVE" if change.is_inconclusive else ""
        lines.append(
            [row.workload, row.result.case, name, *(side or MISSING for side in sides), *figures, change.verdict + mark]
        )
    return TextTable(("Workload", "Case", "Variant", *numeric, "Verdict"), numeric, lines)


def _key(row: Row) -> tuple[str, str, str]:
    return row.workload, row.result.case, row.name


def _paired(olds: list[Row], news: list[Row]) -> Iterator[tuple[Row | None, Row | None]]:
    """A variant's rows pair up by device. Where one is left on each side, those two are a pair as well."""
    by_device = {row.result.device: row for row in olds}
    left = []
    for row in news:
        if row.result.device in by_device:
            yield by_device.pop(row.result.device), row
        else:
            left.append(row)
    if len(left) == len(by_device) == 1:
        yield by_device.popitem()[1], left.pop()
    yield from ((None, row) for row in left)
    yield from ((row, None) for row in by_device.values())


def _with_preparation(result: Result) -> Result:
    """The older rule left preparation out. Today some of that work is free and some counts, so allow for either."""
    if not (result.older_rule and result.kernel and result.preparation):
        return result
    total = result.kernel + result.preparation
    return replace(result, kernel=replace(result.kernel, median_ms=total.median_ms, high_ms=total.high_ms))


def _differences(change: Change) -> Iterator[str]:
    old, new = change.old, change.new
    if old is None or new is None:
        yield f"cases or variants differ, {change.verdict}"
    elif old.ok and new.result.status in ("skipped", "checked"):
        yield f"timed in OLD but {new.result.status} in NEW"
    elif old.ok and new.ok:
        if old.result.device != new.result.device:
            yield f"devices differ, {old.result.device} against {new.result.device}"
        if old.result.data_sha256 != new.result.data_sha256 or _seed(old) != _seed(new):
            yield "the data differs"
        if old.result.older_rule != new.result.older_rule:
            yield "one side is from version 1, so its preparation is added and the interval allows for none of it"
        if keys := changed_parameters(old, new):
            yield f"cases differ in {listed(keys)}"
        if old.precision != new.precision:
            yield "precisions differ"
        if old.facts.get("threads") != new.facts.get("threads"):
            yield "thread counts differ"
        if change.verdict == "no evidence" and not (old.result.disturbed or new.result.disturbed):
            yield PACE_CHANGED
        if _rates_differ(old, new):
            yield f"the machine itself copied or multiplied at a rate that differs by over {RATE_DRIFT:.0%}"
        for cause in dict.fromkeys(old.flag_causes + new.flag_causes):
            yield f"flagged for {cause}"


def _rates_differ(old: Row, new: Row) -> bool:
    """Hosts with one name for their CPUs may still differ widely."""
    before, after = (row.facts.get("ceilings", {}) for row in (old, new))
    rates = (sorted((before[key], after[key])) for key in ("copy_gb_s", "fp32_gflops") if key in before.keys() & after)
    return old.result.device == new.result.device and any(high > (1 + RATE_DRIFT) * low for low, high in rates)


def _seed(row: Row) -> object:
    return row.record.config.get("seed")


@dataclass(frozen=True)
class History:
    machine: str
    tables: dict[str, TextTable]  # by workload


def machines_table(runs: Sequence[Run]) -> TextTable:
    """The best variant of each case that several runs timed with the same parameters and data."""
    best = [
        (place, found.precision, found.own) for place, run in enumerate(runs) for found in overview(run) if found.own
    ]
    best.sort(key=lambda entry: ladder_order(entry[2].workload))
    lines = []
    for entries in grouped(best, lambda entry: (entry[2].work, entry[1])).values():
        cells = {place: f"{time_cell(row)} ({row.name})" for place, _, row in entries}
        _, precision, first = entries[0]
        if len(cells) > 1:
            times = [cells.get(place, MISSING) for place in range(len(runs))]
            lines.append([f"{first.workload} {case_label(first)}", precision, *times, _sizes(first)])
    return TextTable(("Case", "Precision", *map(_heading, runs), "Sizes"), (), lines)


def by_machine(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """Oldest first. Records hold no host name, so a machine is known by its GPUs, or without any by its CPU."""

    def machine(run: Run) -> str:
        timed = [row for row in run.all_rows if row.is_timed]
        devices = {row.result.device for row in timed if row.kind != "cpu"} or set(run.hardware[:1])
        return ", ".join(sorted(devices))

    return grouped(sorted(runs, key=lambda run: run.created), machine)


def histories(runs: Sequence[Run]) -> list[History]:
    found = (History(machine, _history_tables(own)) for machine, own in by_machine(runs).items() if machine)
    return [history for history in found if history.tables]


def _history_tables(runs: Sequence[Run]) -> dict[str, TextTable]:
    """A line for each result. One whose parameters or device changed starts a new line."""
    lines: dict[tuple[str, str, str, str], list[dict[int, Row]]] = {}
    for place, run in enumerate(runs):
        for row in (row for row in run.distinct_rows if row.result.status != "skipped"):
            alike = lines.setdefault((row.workload, row.result.case, row.name, row.result.device), [])
            line = next((line for line in alike if not changed_parameters(line[max(line)], row)), None)
            if line is None:
                alike.append(line := {})
            line[place] = row
    headings = [f"{_heading(run)}, {run.date}" for run in runs]
    tables = {}
    for workload, keys in grouped(sorted(lines, key=lambda key: ladder_order(key[0])), lambda key: key[0]).items():
        own = [line for key in keys for line in lines[key]]
        if any(len(line) > 1 for line in own):
            rows = [_history_cells(line, len(runs)) for line in own]
            tables[workload] = TextTable(("Result", *headings, "Sizes"), headings, rows)
    return tables


def _history_cells(line: dict[int, Row], count: int) -> list[str]:
    cells, last = [], None
    for row in map(line.get, range(count)):
        if row is None or not row.ok:
            cells.append(Cell(row.result.status, row.result.status) if row else Cell(MISSING))
            continue
        word = change_between(last, row).verdict if last else ""
        cells.append(Cell(f"{word}: {_compared_time(row)}" if word else _compared_time(row), word.replace(" ", "-")))
        last = row
    newest = line[max(line)]
    return [f"{newest.name}, {case_label(newest)}", *cells, _sizes(newest)]


def _compared_time(row: Row) -> str:
    """A verdict against today's rule allows for the preparation that the older one left out."""
    left_out = row.result.preparation if row.result.older_rule else None
    return time_cell(row) + (f" + {duration(left_out.median_ms)} to prepare" if left_out else "")


def _heading(run: Run) -> str:
    return run.label + (OLDER if run.uses_older_rule else "")


def _sizes(row: Row) -> Cell:
    return Cell(sizes_text(row.result), "text")
