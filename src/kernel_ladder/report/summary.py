"""Rows and findings as data frames: summary.csv, each workload's score, and a suite's."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import pandas as pd

from kernel_ladder.files import write_text
from kernel_ladder.report.findings import Finding
from kernel_ladder.report.rows import FLAG, Row, Speedup, by_workload, grouped
from kernel_ladder.report.runs import Run
from kernel_ladder.report.tables import speedup_cell
from kernel_ladder.report.text import MISSING, Cell, TextTable, percent, sizes_text, times
from kernel_ladder.workload.precision import PRECISIONS

# New columns go last, since scripts may count them.
SUMMARY_COLUMNS = (
    *("workload", "case", "variant", "peer", "precision", "device", "status", "reason"),
    *("compute_ms", "compute_low_ms", "compute_high_ms", "transfer_ms", "end_to_end_ms"),
    *("speedup_vs_cpu", "speedup_vs_peer", "share_of_limit", "error", "accuracy"),
    *("preparation_ms", "compute_plus_transfer_ms", "best_peer", "device_kind", "flags"),
    *("kernel_ms", "kernel_low_ms", "kernel_high_ms", "kernel_plus_transfer_ms", "verdict_vs_peer"),
    *("constants_ms", "memory_bytes", "unit", "sizes", "declined", "older_rule"),
)

BY_PRECISION = ("workload", "precision")
FINDING_COLUMNS = ["finding", "workload", "precision", "class", "outcome", "speedup", "flagged"]
DECIDED, UNDECIDED = ["faster", "tie", "slower"], ["no variant", "no peer", "no evidence"]
FORMULA_STARTS = ("=", "+", "-", "@")

SUITE_PEERS = ("eager", "compiled")
FAST_P = (0.5, 1, 1.5, 2)
SUITES_NOTE = (
    "fast_p is the share of problems solved correctly with a speed-up above p; for p = 1 it must also be no tie. "
    "A problem without a solution is not correct. A refused one, which eager PyTorch could not run, is not counted. "
    "“No evidence” counts correct solutions whose time or whose peer's is disturbed or missing."
)


def summary_csv(rows: Sequence[Row]) -> str:
    return csv_text(SUMMARY_COLUMNS, map(_values, rows))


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


def scores(findings: Iterable[Finding], by: Sequence[str] = ("workload",)) -> pd.DataFrame:
    """A line for each workload, or workload and precision, or with no `by` for all: its findings and their outcomes.

    Only findings with a verdict enter `mean`, which is geometric, `worst` and `flagged`.
    """
    each = pd.DataFrame(map(_finding_values, findings), columns=FINDING_COLUMNS)
    each["label"] = each[list(by)].agg(", ".join, axis=1) if by and len(each) else "All"
    each["place"] = each["workload"].factorize()[0]
    each = each.sort_values(["place", "class"], kind="stable")
    decided = each[each["outcome"].isin(DECIDED)].sort_values("speedup", kind="stable")
    lines = each.groupby("label", sort=False).agg(findings=("finding", list))
    counts = pd.crosstab(each["label"], each["outcome"]).reindex(columns=DECIDED + UNDECIDED, fill_value=0)
    figures = decided.groupby("label").agg(
        mean=("speedup", geometric_mean), worst=("finding", "first"), flagged=("flagged", "any")
    )
    lines = lines.join(counts).join(figures).astype(object)
    return lines.where(lines.notna(), None)


def scores_table(scored: pd.DataFrame) -> TextTable:
    lines = []
    for label, score in scored.iterrows():
        worst, workloads = score["worst"], {found.row.workload for found in score["findings"]}
        where = f"{worst.row.result.case}, {worst.precision}" if worst else MISSING
        lines.append(
            {
                "Workload": Cell(str(label), place=("workload", *workloads) if len(workloads) == 1 else ()),
                "Wins": str(score["faster"]),
                "Ties": str(score["tie"]),
                "Losses": Cell(str(score["slower"]), "slower" if score["slower"] else ""),
                "Geometric mean": times(score["mean"]) + (f" {FLAG}" if score["flagged"] else ""),
                "Worst": speedup_cell(worst.speedup if worst else None),
                "Worst at": Cell(f"{worst.row.workload} {where}" if worst and len(workloads) > 1 else where, "text"),
                "No verdict": Cell(", ".join(f"{score[word]} {word}" for word in UNDECIDED if score[word]), "text"),
            }
        )
    return TextTable.of(lines, ("Wins", "Ties", "Losses", "Geometric mean", "Worst"))


def _finding_values(found: Finding) -> tuple[Any, ...]:
    value, flags = (found.speedup.value, found.speedup.flags) if found.speedup else (None, ())
    rank = list(PRECISIONS).index(found.precision)
    return found, found.row.workload, found.precision, rank, found.outcome, value, bool(flags)


def csv_text(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> str:
    """CSV in which users' text stays text."""
    table = pd.DataFrame(list(rows), columns=list(columns), dtype=object)
    return table.map(_csv_cell, na_action="ignore").to_csv(index=False, lineterminator="\n")


def _csv_cell(value: Any) -> str:
    if not isinstance(value, str):
        return f"{value:.6g}" if isinstance(value, float) else str(value)
    # One line a row, so that grep and wc work on the file.
    line = " ".join(value.split())
    return f"'{line}" if line.startswith(FORMULA_STARTS) else line


def suites_table(rows: Sequence[Row]) -> TextTable:
    """A line for each suite, set of solutions and peer. A set is the variants that share a name."""
    attempts = [
        {"Solutions": f"{suite} {name}", "Against": peer, **_attempt(problem, name, peer)}
        for suite, own in grouped((row for row in rows if row.record.suite), lambda row: row.record.suite).items()
        for name in dict.fromkeys(row.name for row in own if not row.record.peer)
        for peer in SUITE_PEERS
        for problem in by_workload(own).values()
    ]
    if not attempts:
        return TextTable.of([], ())
    counts = pd.DataFrame(attempts).groupby(["Solutions", "Against"], sort=False).sum()
    shares = counts.loc[:, "Correct":].drop(columns="No evidence").div(counts["Problems"], axis=0)
    cells = counts.astype(str).assign(**shares.map(percent, na_action="ignore").fillna(MISSING))
    cells = cells.replace({"No evidence": {"0": ""}}).reset_index()
    return TextTable.of(
        (dict(zip(cells.columns, line, strict=True)) for line in cells.to_numpy()), list(counts.columns)
    )


def _attempt(problem: Sequence[Row], name: str, peer: str) -> dict[str, bool]:
    is_refused = any(row.name == SUITE_PEERS[0] and row.record.status == "skipped" for row in problem)
    statuses = {row.result.status for row in problem if row.name == name}
    is_correct = not is_refused and bool(statuses) and statuses <= {"ok", "checked"}
    speedup = _least_speedup(problem, name, peer) if is_correct else None
    return {
        "Problems": not is_refused,
        "Refused": is_refused,
        "Correct": is_correct,
        **{f"fast_{p:g}": speedup is not None and _is_above(speedup, p) for p in FAST_P},
        "No evidence": is_correct and speedup is None,
    }


def _least_speedup(problem: Sequence[Row], name: str, peer: str) -> Speedup | None:
    """Over the problem's cases. None unless each of them gives evidence."""
    peers = {row.job: row for row in problem if row.name == peer and row.is_ranked}
    own = [row for row in problem if row.name == name]
    if not all(row.is_ranked and row.job in peers for row in own):
        return None
    return min((row.speedup_over(peers[row.job]) for row in own), key=lambda speedup: speedup.value)


def _is_above(speedup: Speedup, p: float) -> bool:
    return speedup.verdict == "faster" if p == 1 else speedup.value > p
