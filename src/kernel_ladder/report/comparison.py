"""Two runs, row by row. measure/verdict.py has the rule."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from kernel_ladder.measure.record import Result
from kernel_ladder.measure.verdict import Ratio, time_ratio, verdict
from kernel_ladder.report.rows import Row, grouped
from kernel_ladder.report.runs import Run
from kernel_ladder.report.text_table import TextTable
from kernel_ladder.report.units import MISSING, duration, first_few, listed

DEFAULT_THRESHOLD = 0.05
BROKEN = ("failed", "incorrect")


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
        for cause in dict.fromkeys(old.flag_causes + new.flag_causes):
            yield f"flagged for {cause}"


def _seed(row: Row) -> object:
    return row.record.config.get("seed")
