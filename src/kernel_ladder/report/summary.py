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
from kernel_ladder.workload.precision import PRECISIONS, satisfies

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
FAST_P = (0.5, 0.8, 1, 1.5, 2)
SHARES = ["Correct", *(f"fast_{p:g}" for p in FAST_P)]
SUITES_NOTE = (
    "fast_p is the share of all problems that are solved correctly with a speed-up above p; for p = 1 it must also be "
    "no tie. The mean is of the correct solutions' speed-ups. A partial score is a lower bound: it counts against a "
    "solution the problems that were not run, and those with no evidence, as where a time is disturbed or missing. "
    "“Own check only” counts solutions that are wrong here and pass the set's own check."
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
    lines = []
    for suite, own in grouped((row for row in rows if row.record.suite), lambda row: row.record.suite).items():
        timed = {row.name.partition("_")[0] for row in own if row.record.peer}
        for name in dict.fromkeys(row.name for row in own if not row.record.peer):
            for peer in [peer for peer in SUITE_PEERS if peer in timed] or SUITE_PEERS[:1]:
                attempts = pd.DataFrame(_attempt(problem, name, peer) for problem in by_workload(own).values())
                lines.append(_suite_line(f"{suite} {name}", peer, attempts))
    return TextTable.of(lines, list(lines[0])[2:] if lines else ())


def _suite_line(solutions: str, peer: str, attempts: pd.DataFrame) -> dict[str, str]:
    speedups, counts = attempts.pop("speedup").dropna(), attempts.drop(columns=SHARES).sum()
    return {
        "Solutions": solutions + (" (partial)" if counts["Not run"] or counts["No evidence"] else ""),
        "Against": peer,
        "Problems": str(len(attempts)),
        **{name: percent(attempts[name].mean()) for name in SHARES},
        "Geometric mean": times(geometric_mean(speedups) if len(speedups) else None),
        **{str(name): str(count or "") for name, count in counts.items()},
    }


def _attempt(problem: Sequence[Row], name: str, peer: str) -> dict[str, Any]:
    own = [row for row in problem if row.name == name]
    statuses = {row.result.status for row in own}
    is_correct = bool(own) and statuses <= {"ok", "checked"}
    wrong = [row.result.fault or {} for row in own if row.result.status in ("incorrect", "failed")]
    speedups = _speedups(own, [row for row in problem if row.record.peer], peer) if is_correct else []
    mean = geometric_mean(one.value for one in speedups) if speedups else 0.0
    is_no_tie = any(one.verdict == "faster" for one in speedups)
    return {
        "Correct": is_correct,
        **{f"fast_{p:g}": mean > p and (p != 1 or is_no_tie) for p in FAST_P},
        "speedup": mean or None,
        "Not run": "skipped" in statuses and not wrong,
        "No evidence": is_correct and not speedups,
        "Own check only": bool(wrong) and all(fault.get("own_check") == "passed" for fault in wrong),
    }


def _speedups(own: Sequence[Row], peers: Sequence[Row], peer: str) -> list[Speedup]:
    """For each case, over the peer in the solution's precision. There are none unless every case gives evidence."""
    ranked, found = {(row.name, row.job): row for row in peers if row.is_ranked}, []
    for row in own:
        other = ranked.get((f"{peer}_{row.precision}", row.job)) or ranked.get((peer, row.job))
        if not (row.is_ranked and other and satisfies(row.precision, other.precision)):
            return []
        found.append(row.speedup_over(other))
    return found
