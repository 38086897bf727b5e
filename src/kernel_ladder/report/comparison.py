"""Two runs, row by row: faster, slower or no evidence. docs/report.md gives the method."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import exp, hypot, log

from kernel_ladder.report.rows import Ratio, Row, grouped
from kernel_ladder.report.runs import Run
from kernel_ladder.report.tables import TextTable
from kernel_ladder.report.units import MISSING, duration, listed

# A run's samples share one process, memory layout and clock state, so their interval cannot show how far the
# median moves in the next run. This is the allowance for that: a share of the time, and a few clock ticks in ms.
GPU_DRIFT = (0.02, 0.0005)
OTHER_DRIFT = (0.10, 0.005)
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
        return f"{self.row.record.workload}/{self.row.name} ({self.row.result.case})"

    def is_regression(self, threshold: float) -> bool:
        if self.old and self.new and self.old.ok and self.new.result.status in BROKEN:
            return True
        return self.verdict == "slower" and self.ratio is not None and self.ratio.value > 1 + threshold


def compare_runs(old: Run, new: Run, drift: float | None = None) -> list[Change]:
    """`drift` replaces the share of the time that is allowed for noise between runs."""
    olds, news = grouped(old.all_rows, _key), grouped(new.all_rows, _key)
    pairs = (pair for key in {**news, **olds} for pair in _paired(olds.get(key, []), news.get(key, [])))
    return [_change(before, after, drift) for before, after in pairs]


def time_ratio(old: Row, new: Row, drift: float | None = None) -> Ratio:
    """Three independent errors, added in quadrature on a logarithmic scale: each run's own, and the drift."""
    share, ticks_ms = GPU_DRIFT if old.kind == new.kind == "gpu" else OTHER_DRIFT
    between = log(1 + (share if drift is None else drift) + ticks_ms / min(old.ms, new.ms))
    down = hypot(log(new.ms / new.compute.low_ms), log(old.compute.high_ms / old.ms), between)
    up = hypot(log(new.compute.high_ms / new.ms), log(old.ms / old.compute.low_ms), between)
    value = new.ms / old.ms
    return Ratio(value, value * exp(-down), value * exp(up))


def cautions(changes: Sequence[Change]) -> list[str]:
    """What differs between the runs beside the kernels."""
    found = [(text, change.label) for change in changes for text in _differences(change)]
    lines = []
    for text, entries in grouped(found, lambda entry: entry[0]).items():
        labels = [label for _, label in entries]
        lines.append(f"{text}: {listed(labels[:3] + ([f'{len(labels) - 3} more'] if len(labels) > 3 else []))}")
    return lines


def changes_table(changes: Sequence[Change], threshold: float) -> TextTable:
    numeric = ("Old", "New", "New/old", "95% interval")
    several = grouped(changes, lambda change: _key(change.row))
    lines = []
    for change in changes:
        row, ratio = change.row, change.ratio
        name = row.name + (f" on {row.result.device}" if len(several[_key(row)]) > 1 else "")
        sides = [side and (duration(side.ms) if side.ok else side.result.status) for side in (change.old, change.new)]
        figures = [f"{ratio.value:.3f}", f"{ratio.low:.3f}–{ratio.high:.3f}"] if ratio else [MISSING, MISSING]
        verdict = change.verdict + (": REGRESSION" if change.is_regression(threshold) else "")
        lines.append(
            [row.record.workload, row.result.case, name, *(side or MISSING for side in sides), *figures, verdict]
        )
    return TextTable(("Workload", "Case", "Variant", *numeric, "Verdict"), numeric, lines)


def _key(row: Row) -> tuple[str, str, str]:
    return row.record.workload, row.result.case, row.name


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


def _change(old: Row | None, new: Row | None, drift: float | None) -> Change:
    if old is None or new is None:
        return Change(old, new, "only in OLD" if old else "only in NEW")
    if not (old.ok and new.ok):
        changed = old.result.status != new.result.status
        return Change(old, new, f"{'now' if changed else 'still'} {new.result.status}")
    if old.result.parameters != new.result.parameters:
        return Change(old, new, "not comparable")
    ratio = time_ratio(old, new, drift)
    if not (old.is_ranked and new.is_ranked):
        return Change(old, new, "emulated", ratio)
    return Change(old, new, "no evidence" if ratio.is_tie else "slower" if ratio.value > 1 else "faster", ratio)


def _differences(change: Change) -> Iterator[str]:
    old, new = change.old, change.new
    if old is None or new is None:
        yield f"cases or variants differ, {change.verdict}"
    elif old.ok and new.result.status == "skipped":
        yield "timed in OLD but skipped in NEW"
    elif old.ok and new.ok:
        if old.result.device != new.result.device:
            yield f"devices differ, {old.result.device} against {new.result.device}"
        if old.result.data_sha256 != new.result.data_sha256 or _seed(old) != _seed(new):
            yield "the data differs"
        before, after = old.result.parameters, new.result.parameters
        if keys := [key for key in {**before, **after} if before.get(key) != after.get(key)]:
            yield f"cases differ in {listed(keys)}"
        if old.record.precision != new.record.precision:
            yield "precisions differ"
        if old.facts.get("threads") != new.facts.get("threads"):
            yield "thread counts differ"
        for cause in dict.fromkeys(flag.partition(":")[0] for flag in old.result.flags + new.result.flags):
            yield f"flagged for {cause}"


def _seed(row: Row) -> object:
    return row.record.config.get("seed")
