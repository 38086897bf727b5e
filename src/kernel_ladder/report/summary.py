"""summary.csv: a row for each workload, case, variant and device."""

from collections.abc import Sequence
from typing import Any

from kernel_ladder.report.rows import Row
from kernel_ladder.report.spreadsheet import csv_text

COLUMNS = (
    *("workload", "case", "variant", "peer", "precision", "device", "status", "reason"),
    *("compute_ms", "compute_low_ms", "compute_high_ms", "transfer_ms", "end_to_end_ms"),
    *("speedup_vs_cpu", "speedup_vs_peer", "share_of_limit", "error", "accuracy"),
    *("preparation_ms", "compute_plus_transfer_ms", "best_peer", "device_kind", "flags"),
)


def summary_csv(rows: Sequence[Row]) -> str:
    return csv_text(COLUMNS, map(_values, rows))


def _values(row: Row) -> dict[str, Any]:
    record, result = row.record, row.result
    labels = {
        "workload": record.workload,
        "case": result.case,
        "variant": record.variant,
        "peer": record.peer,
        "precision": record.precision,
        "device": result.device,
        "device_kind": row.kind,
        "status": result.status,
        "reason": result.reason,
        "flags": "; ".join(result.flags),
    }
    if not row.ok:
        return labels
    return labels | {
        "compute_ms": row.ms,
        "compute_low_ms": row.compute.low_ms,
        "compute_high_ms": row.compute.high_ms,
        "transfer_ms": result.transfer and result.transfer.median_ms,
        "preparation_ms": result.preparation and result.preparation.median_ms,
        "compute_plus_transfer_ms": row.with_transfer.median_ms,
        "end_to_end_ms": result.end_to_end and result.end_to_end.median_ms,
        "speedup_vs_cpu": row.baseline and row.baseline.ms / row.ms,
        "speedup_vs_peer": row.best_peer and row.best_peer.ms / row.ms,
        "best_peer": row.best_peer and row.best_peer.name,
        "share_of_limit": row.share_of_limit,
        "error": result.error,
        "accuracy": result.score.get("accuracy"),
    }
