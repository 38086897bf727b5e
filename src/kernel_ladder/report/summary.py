"""summary.csv: a row for each workload, case, variant and device."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kernel_ladder.files import write_text
from kernel_ladder.report.rows import Row
from kernel_ladder.report.runs import Run
from kernel_ladder.report.spreadsheet import csv_text
from kernel_ladder.report.units import sizes_text

# New columns go last, since scripts may count them.
COLUMNS = (
    *("workload", "case", "variant", "peer", "precision", "device", "status", "reason"),
    *("compute_ms", "compute_low_ms", "compute_high_ms", "transfer_ms", "end_to_end_ms"),
    *("speedup_vs_cpu", "speedup_vs_peer", "share_of_limit", "error", "accuracy"),
    *("preparation_ms", "compute_plus_transfer_ms", "best_peer", "device_kind", "flags"),
    *("kernel_ms", "kernel_low_ms", "kernel_high_ms", "kernel_plus_transfer_ms", "verdict_vs_peer"),
    *("constants_ms", "memory_bytes", "unit", "sizes", "declined", "older_rule"),
)


def summary_csv(rows: Sequence[Row]) -> str:
    return csv_text(COLUMNS, map(_values, rows))


def write_summaries(run: Run, folder: Path) -> None:
    for path, rows in run.summaries.items():
        write_text(folder / path, summary_csv(rows))


def _values(row: Row) -> dict[str, Any]:
    record, result, peer = row.record, row.result, row.best_peer
    values: dict[str, Any] = {
        "workload": record.workload,
        "variant": record.variant,
        "peer": record.peer,
        "precision": row.precision,
        **{key: getattr(result, key) for key in ("case", "device", "device_kind", "status", "reason", "unit")},
        "sizes": sizes_text(result),
        "flags": "; ".join(result.flags),
        "declined": "; ".join(result.declined),
    }
    if not row.ok:
        return values
    for clock in ("kernel", "compute", "transfer", "preparation", "end_to_end"):
        if timing := getattr(result, clock):
            values |= {f"{clock}_ms": timing.median_ms, f"{clock}_low_ms": timing.low_ms}
            values[f"{clock}_high_ms"] = timing.high_ms
    return values | {
        **{key: getattr(result, key) for key in ("error", "constants_ms", "memory_bytes", "older_rule")},
        "compute_plus_transfer_ms": values["compute_ms"] + values["transfer_ms"],
        "kernel_plus_transfer_ms": row.with_transfers_ms,
        "speedup_vs_cpu": row.baseline and row.baseline.ms / row.ms,
        "speedup_vs_peer": peer and peer.ms / row.ms,
        "best_peer": peer and peer.name,
        "verdict_vs_peer": row.speedup_over(peer).verdict if peer and peer is not row else None,
        "share_of_limit": row.share_of_limit,
        "accuracy": result.score.get("accuracy"),
    }
