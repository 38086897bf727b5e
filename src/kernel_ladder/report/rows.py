"""A row for each result, set against the CPU baseline, the best peer and the rung below."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from kernel_ladder.files import content_key
from kernel_ladder.measure.record import Record, Result
from kernel_ladder.measure.statistics import NO_TIME, Timing
from kernel_ladder.spec.precision import satisfies

BASELINE = "cpu"
Item = TypeVar("Item")
Key = TypeVar("Key")


@dataclass(frozen=True)
class Ratio:
    """A speed-up. Its interval sets the ends of one time's interval against the opposite ends of the other's."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, reference: Timing, own: Timing) -> "Ratio":
        return cls(reference.median_ms / own.median_ms, reference.low_ms / own.high_ms, reference.high_ms / own.low_ms)

    @property
    def is_tie(self) -> bool:
        return self.low <= 1 <= self.high


@dataclass(eq=False)
class Row:
    record: Record
    result: Result
    baseline: "Row | None" = None
    best_peer: "Row | None" = None
    rung_below: "Row | None" = None

    @property
    def name(self) -> str:
        return self.record.variant

    @property
    def ok(self) -> bool:
        return self.result.status == "ok"

    @property
    def facts(self) -> dict[str, Any]:
        return self.record.devices.get(self.result.device, {})

    @property
    def kind(self) -> str:
        """`cpu`, `gpu`, `emulator` and so on; empty if no device was opened."""
        return str(self.facts.get("kind", ""))

    @property
    def is_ranked(self) -> bool:
        """An emulator's time says nothing about the hardware that it stands for."""
        return self.ok and self.kind != "emulator"

    @property
    def device_label(self) -> str:
        return (self.result.device or "no device") + (" (emulated, not ranked)" if self.kind == "emulator" else "")

    @property
    def compute(self) -> Timing:
        assert self.result.compute is not None, "only an ok result has times"
        return self.result.compute

    @property
    def ms(self) -> float:
        return self.compute.median_ms

    @property
    def with_transfer(self) -> Timing:
        return self.compute + (self.result.transfer or NO_TIME)

    @property
    def moves_data(self) -> bool:
        return self.with_transfer.median_ms > self.ms

    @property
    def gflops(self) -> float:
        return (self.result.flops or 0) / self.ms / 1e6

    @property
    def share_of_limit(self) -> float | None:
        return self.result.limit_ms / self.ms if self.is_ranked and self.result.limit_ms else None

    @property
    def job(self) -> str:
        """Rows may be set against each other only if they did the same work on the same data."""
        return content_key(self.record.workload, self.result.case, self.result.parameters, self.result.data_sha256)

    def speedup_over(self, other: "Row | None") -> Ratio | None:
        return Ratio.of(other.compute, self.compute) if other else None


def make_rows(records: Iterable[Record]) -> list[Row]:
    """By workload, then by case, then in the order of `records`."""
    rows = [Row(record, result) for record in records for result in record.results]
    for rivals in grouped((row for row in rows if row.is_ranked), lambda row: row.job).values():
        for row in rivals:
            row.baseline = next((other for other in rivals if other.name == BASELINE), None)
            row.best_peer = _best_peer(row, rivals)
            row.rung_below = _rung_below(row, rivals)
    return [row for case in by_case(rows).values() for row in case]


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def by_case(rows: Iterable[Row]) -> dict[tuple[str, str], list[Row]]:
    return grouped(rows, lambda row: (row.record.workload, row.result.case))


def by_device(rows: Iterable[Row]) -> dict[str, list[Row]]:
    """By the device's label: the CPU first and emulators last."""
    return grouped(
        sorted(rows, key=lambda row: (row.kind == "emulator", row.kind != "cpu")), lambda row: row.device_label
    )


def fastest(rows: Iterable[Row]) -> Row | None:
    return min((row for row in rows if row.is_ranked), key=lambda row: row.ms, default=None)


def _best_peer(row: Row, rivals: Sequence[Row]) -> Row | None:
    return fastest(other for other in rivals if other.record.peer and _is_fair_rival(other, row))


def _is_fair_rival(other: Row, row: Row) -> bool:
    """On the same device, in the same precision or a better one."""
    is_as_precise = satisfies(other.record.precision, row.record.precision)
    return is_as_precise and other.result.device == row.result.device


def _rung_below(row: Row, rivals: Sequence[Row]) -> Row | None:
    """The next fair rival down on the same back end. A back end's first rung stands on the baseline."""
    if row.record.peer or row is row.baseline:
        return None
    lower = [
        other
        for other in rivals
        if not other.record.peer
        and other.record.rung < row.record.rung
        and other.record.backend == row.record.backend
        and _is_fair_rival(other, row)
    ]
    return max(lower, key=lambda other: other.record.rung, default=row.baseline)
