"""A row for each result, set against the CPU baseline, the best peer and the rung below."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from kernel_ladder.errors import InputError
from kernel_ladder.files import content_key
from kernel_ladder.measure.record import Record, Result, map_texts
from kernel_ladder.measure.statistics import Timing
from kernel_ladder.measure.verdict import Clock, Verdict, is_evidence, time_ratio, verdict
from kernel_ladder.paths import ROOT
from kernel_ladder.report.text import MISSING, Cell, duration
from kernel_ladder.workload.ladders import ladder_order
from kernel_ladder.workload.precision import PRECISIONS, satisfies

BASELINE = "cpu"
Item = TypeVar("Item")
Key = TypeVar("Key")

PUBLISHED = Path("results/published")
REFERENCE_RUN = ROOT / PUBLISHED / "h100"
FLAG = "†"
FLAG_NOTE = f"{FLAG} rests on a flagged time: throttled, disturbed or with few samples."
OLDER_RULE = "Version 1 records are ranked by the older rule, which leaves packing and preparation out of the time."


@dataclass(frozen=True)
class Speedup:
    """A rival's time over a row's own. It carries the flags of both, so that none is shown without them."""

    value: float
    low: float
    high: float
    verdict: Verdict
    flags: tuple[str, ...]


@dataclass(eq=False)
class Row:
    record: Record
    result: Result
    baseline: "Row | None" = None
    best_peer: "Row | None" = None
    rung_below: "Row | None" = None

    @property
    def workload(self) -> str:
        return self.record.workload

    @property
    def name(self) -> str:
        return self.record.variant

    @property
    def precision(self) -> str:
        return self.result.precision or self.record.precision

    @property
    def ok(self) -> bool:
        return self.result.status == "ok"

    @property
    def facts(self) -> dict[str, Any]:
        return self.record.devices.get(self.result.device, {})

    @property
    def kind(self) -> str:
        """`cpu`, `gpu`, `emulator` and so on; empty if no device was opened."""
        return self.result.device_kind

    @property
    def is_timed(self) -> bool:
        """An emulator's time says nothing about the hardware that it stands for."""
        return self.ok and self.kind != "emulator"

    @property
    def is_ranked(self) -> bool:
        return self.is_timed and is_evidence(self.result)

    @property
    def device_label(self) -> str:
        return (self.result.device or "no device") + (" (emulated, not ranked)" if self.kind == "emulator" else "")

    @property
    def flag_causes(self) -> list[str]:
        return list(dict.fromkeys(flag.partition(":")[0] for flag in self.result.flags))

    def timing(self, clock: Clock = "kernel") -> Timing:
        timing: Timing | None = getattr(self.result, clock)
        assert timing is not None, "only an ok result has times"
        return timing

    @property
    def ms(self) -> float:
        return self.timing().median_ms

    @property
    def with_transfers_ms(self) -> float:
        return self.timing("with_transfers").median_ms

    @property
    def moves_data(self) -> bool:
        return self.with_transfers_ms > self.ms

    @property
    def gflops(self) -> float:
        return (self.result.flops or 0) / self.ms / 1e6

    @property
    def share_of_limit(self) -> float | None:
        return self.result.limit_ms / self.ms if self.is_timed and self.result.limit_ms else None

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """With each file by its name alone: `data_sha256` tells its content, and its folder differs between runs."""
        return dict(map_texts(self.result.parameters, os.path.basename if self.result.data_sha256 else str))

    @cached_property
    def work(self) -> str:
        """The same for rows that had the same parameters and data, whatever their case is called."""
        return content_key(self.workload, self.parameters, self.result.data_sha256)

    @property
    def job(self) -> tuple[str, str]:
        """Rows may be set against each other only if this is equal."""
        return self.result.case, self.work

    def speedup_over(self, other: "Row", clock: Clock = "kernel") -> Speedup:
        flags = tuple(f"{row.name}: {cause}" for row in (self, other) for cause in row.flag_causes)
        return Speedup(*time_ratio(other.result, self.result, clock), verdict(self.result, other.result, clock), flags)


def make_rows(records: Iterable[Record]) -> list[Row]:
    """By workload, then by case, then in the order of `records`."""
    rows = [Row(record, result) for record in records for result in record.results]
    for rivals in grouped((row for row in rows if row.is_timed), lambda row: row.job).values():
        for row in rivals:
            row.baseline = next((other for other in rivals if other.name == BASELINE), None)
            row.best_peer = best_peer(rivals, row.precision, row.result.device)
            row.rung_below = _rung_below(row, rivals)
    return [row for case in by_case(rows).values() for row in case]


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def by_workload(rows: Iterable[Row]) -> dict[str, list[Row]]:
    return grouped(rows, lambda row: row.workload)


def by_case(rows: Iterable[Row]) -> dict[tuple[str, str], list[Row]]:
    return grouped(rows, lambda row: (row.workload, row.result.case))


def by_device(rows: Iterable[Row]) -> dict[str, list[Row]]:
    """By the device's label: the CPU first and emulators last."""
    return grouped(
        sorted(rows, key=lambda row: (row.kind == "emulator", row.kind != "cpu")), lambda row: row.device_label
    )


def fastest(rows: Iterable[Row], clock: Clock = "kernel") -> Row | None:
    """If the fastest is disturbed, one that ties with it stands in. A slower one would give a false verdict."""
    timed = sorted((row for row in rows if row.is_timed), key=lambda row: row.timing(clock).median_ms)
    sound = next((row for row in timed if row.is_ranked), None)
    return sound if sound and time_ratio(sound.result, timed[0].result, clock).is_tie else next(iter(timed), None)


def best_peer(rivals: Iterable[Row], precision: str, device: str, clock: Clock = "kernel") -> Row | None:
    return fastest((row for row in rivals if row.record.peer and serves(row, precision, device)), clock)


def serves(row: Row, precision: str, device: str) -> bool:
    return row.is_timed and row.result.device == device and satisfies(row.precision, precision)


def _rung_below(row: Row, rivals: Sequence[Row]) -> Row | None:
    """The next one down on its back end and device, of its own precision if possible. The lowest has the baseline."""
    if row.record.peer or row is row.baseline:
        return None
    lower = [
        other
        for other in rivals
        if not other.record.peer
        and other.record.rung < row.record.rung
        and other.record.backend == row.record.backend
        and other.result.device == row.result.device
        and PRECISIONS[other.precision].bits >= PRECISIONS[row.precision].bits
    ]
    return max(
        lower,
        key=lambda other: (other.precision == row.precision, other.record.rung),
        default=row.baseline,
    )


def load_records(paths: Iterable[Path]) -> list[Record]:
    """In the order of the ladder, with peers last."""
    return sorted(
        map(_load_record, paths),
        key=lambda record: (ladder_order(record.workload), record.peer, record.rung, record.variant),
    )


def _load_record(path: Path) -> Record:
    record = Record.load(path)
    for precision in {record.precision, *(result.precision for result in record.results if result.precision)}:
        if precision not in PRECISIONS:
            raise InputError(f"{path} has the precision {precision!r}, which this kernel-ladder does not know")
    return record


def time_cell(row: Row | None, clock: Clock = "kernel", style: str = "") -> Cell:
    if row is None:
        return Cell(MISSING)
    text = duration(row.timing(clock).median_ms) + (f" {FLAG}" if row.result.flags else "")
    return Cell(text, style, note="; ".join(row.result.flags))
