"""The report's tables, and the short one that ends a run."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from textwrap import shorten

from kernel_ladder.report.findings import Finding, Loss, against_peers, notices
from kernel_ladder.report.rows import FLAG, Row, Speedup, by_device, fastest, load_records, make_rows, time_cell
from kernel_ladder.report.runs import Profile, Run
from kernel_ladder.report.text import (
    MISSING,
    Cell,
    TextTable,
    duration,
    first_few,
    memory,
    opening,
    percent,
    print_table,
    reason_of,
    sizes_text,
    span,
    times,
)

WORDS = {"faster": "win", "slower": "loss", "tie": "tie", "no evidence": "no evidence"}

NAMES_SHOWN = 4
REASON_CHARACTERS = 300


def speedup_cell(speedup: Speedup | None, in_words: bool = False) -> Cell:
    """A tie and a disturbed time always say so. `in_words` names wins and losses too."""
    if speedup is None:
        return Cell(MISSING)
    word = f" {WORDS[speedup.verdict]}" if in_words or speedup.verdict in ("tie", "no evidence") else ""
    note = "; ".join([f"{times(speedup.low)} to {times(speedup.high)}", *speedup.flags])
    text = times(speedup.value) + word + (f" {FLAG}" if speedup.flags else "")
    return Cell(text, speedup.verdict.replace(" ", "-"), note=note)


def variant_cell(row: Row | None, suffix: str = "") -> Cell:
    return Cell(row.name + suffix, place=("rung", row.workload, row.name)) if row else Cell(MISSING)


def rival_cell(row: Row | None, precision: str) -> Cell:
    """One that ran in another class than its line's says so: the two sides were not asked for the same."""
    return variant_cell(row, f" ({row.precision})" if row and row.precision != precision else "")


def case_label(row: Row) -> str:
    return row.result.case + ("" if row.result.unit == "call" else f" (one {row.result.unit})")


def findings_table(findings: Sequence[Finding], whole_names: bool = False, sizes: bool = True) -> TextTable:
    """`whole_names` puts the workload before each case."""
    lines = []
    for found in findings:
        own, peer, row = found.own, found.peer, found.row
        on_kernel = own if found.clock == "kernel" else None
        baseline = on_kernel.baseline if on_kernel and on_kernel.baseline is not on_kernel else None
        best = rival_cell(own, found.precision)
        best.note = f"ties with {', '.join(found.tied)}" if found.tied else ""
        lines.append(
            {
                "Case": (f"{row.workload} " if whole_names else "") + case_label(row),
                "Precision": found.precision,
                "vs peer": speedup_cell(found.speedup, True) if found.speedup else Cell(found.outcome, "no-evidence"),
                "Best variant": best,
                "Time": time_cell(own, found.clock),
                "Best peer": rival_cell(peer, found.precision),
                "Peer's time": time_cell(peer, found.clock),
                "vs cpu": speedup_cell(own.speedup_over(baseline) if own and baseline else None),
                "Of limit": percent(on_kernel.share_of_limit if on_kernel else None),
                "Sizes": Cell(sizes_text(row.result) if sizes else "", "text"),
            }
        )
    return TextTable.of(lines, ("vs peer", "Time", "Peer's time", "vs cpu", "Of limit"))


def results_table(case: Sequence[Row]) -> TextTable:
    """Every variant of one case that was not skipped, by device."""
    best = [row if row and row.is_ranked else None for row in (fastest(case), fastest(case, "with_transfers"))]
    lines: list[dict[str, str]] = []
    for device, rows in by_device(row for row in case if row.result.status != "skipped").items():
        lines.append({"Variant": device})
        for row in rows:
            line: dict[str, str] = {"Variant": variant_cell(row, " (peer)" if row.record.peer else "")}
            if row.ok:
                line |= _measured(row, *best)
            else:
                reason = opening(reason_of(row.result))
                style = "no-evidence" if row.result.status == "checked" else "failed"
                line["Precision"] = Cell(f"{row.result.status}: {reason}", style, ("notices",))
            lines.append(line)
    return TextTable.of(lines, [heading for line in lines for heading in list(line)[2:]])


def all_results_table(run: Run) -> TextTable:
    """A line for each of the run's rows, in their order, as summary.csv has."""
    best = {found.own for found in against_peers(run.rows) + against_peers(run.shape_rows)}
    lines = []
    for row in run.all_rows:
        is_peer = row.record.peer
        speedup = row.speedup_over(row.best_peer) if row.best_peer and not is_peer else None
        if speedup:
            verdict = Cell(WORDS[speedup.verdict], speedup.verdict.replace(" ", "-"))
        elif row.ok:
            verdict = Cell("emulated" if not row.is_timed else "ok" if is_peer else "no peer")
        else:
            verdict = Cell(row.result.status, row.result.status, note=opening(reason_of(row.result)))
        lines.append(
            {
                "Variant": variant_cell(row),
                "Workload": row.workload,
                "Case": row.result.case,
                "Verdict": verdict,
                "vs peer": speedup_cell(speedup),
                "Kernel time": time_cell(row if row.is_timed else None),
                "Precision": row.precision,
                "Role": "peer" if is_peer else "best" if row in best else "rung",
                "Best peer": Cell(row.best_peer.name if speedup and row.best_peer else MISSING, "text"),
                "Device": Cell(row.result.device or MISSING, "text"),
            }
        )
    return TextTable.of(lines, ("vs peer", "Kernel time"))


def terms_in(table: TextTable) -> list[str]:
    """What a reader of this table may need explained."""
    is_flagged = any(FLAG in cell + getattr(cell, "detail", "") for cells in table.rows for cell in cells)
    return [*table.headings, *([FLAG] if is_flagged else [])]


def profile_table(profiles: Sequence[Profile]) -> TextTable:
    """Each profile's kernels under a heading. A counter that the profiler could not read is a dash."""
    counts = {"Launches": "launches", "Registers": "registers", "Spilled bytes": "spill_bytes"}
    shares = {"Occupancy": "occupancy", "Of memory ceiling": "memory_share", "Of compute ceiling": "compute_share"}
    lines: list[dict[str, str]] = []
    for profile in profiles:
        lines.append({"Kernel": f"{profile['variant']}, case {profile['case']}, on {profile['device']}"})
        lines += [
            {
                "Kernel": Cell(str(kernel.get("name")), "text"),
                "Time": duration(kernel.get("time_ms")),
                **{
                    heading: MISSING if kernel.get(key) is None else str(kernel[key]) for heading, key in counts.items()
                },
                **{heading: percent(kernel.get(key)) for heading, key in shares.items()},
                "Verdict": Cell(kernel.get("verdict") or MISSING, "text"),
            }
            for kernel in profile["kernels"]
        ]
    return TextTable.of(lines, ("Time", *counts, *shares))


def loops_table(profile: Profile) -> TextTable:
    """What the compiler said of a C variant's innermost loops."""
    lines = (
        {
            "Loop": f"{loop['file']}:{loop['line']}",
            "Source": Cell(loop["source"], "text"),
            "Vectorised": Cell("yes" if loop["vectorised"] else f"no: {loop['reason']}".removesuffix(": "), "text"),
        }
        for loop in profile.get("loops", ())
    )
    return TextTable.of(lines, ())


def loss_text(loss: Loss) -> str:
    higher, lower = loss.higher, loss.lower
    differ = higher.precision != lower.precision
    names = [row.name + (f" ({row.precision})" if differ else "") for row in (higher, lower)]
    return f"{names[0]} takes {speedup_cell(loss.speedup)} as long as {names[1]}"


def _measured(row: Row, best: Row | None, best_with_transfers: Row | None) -> dict[str, str]:
    result, kernel = row.result, row.timing()
    moved = Cell(duration(row.with_transfers_ms), "best" if row is best_with_transfers else "")
    return {
        "Precision": row.precision,
        "Kernel time": time_cell(row, style="best" if row is best else ""),
        "vs peer": _against(row, row.best_peer),
        "vs cpu": _against(row, row.baseline),
        "95% interval": span(kernel.low_ms, kernel.high_ms) if len(kernel.samples_ms) > 1 else "one sample",
        "Of limit": percent(row.share_of_limit),
        "Preparation": duration(result.preparation.median_ms if result.preparation else None),
        "Constants, once": duration(result.constants_ms or None),
        "With transfers": moved if row.moves_data else MISSING,
        "End to end": duration(result.end_to_end.median_ms if result.end_to_end else None),
        "Memory": memory(result.memory_bytes) if result.memory_bytes else MISSING,
        "Error": f"{result.error:.1e}" if result.error else "0",
        "Accuracy": f"{result.score['accuracy']:.2%}" if "accuracy" in result.score else MISSING,
    }


def _against(row: Row, other: Row | None) -> str:
    return "1×" if other is row else speedup_cell(row.speedup_over(other) if other else None)


def print_outcome(record_paths: Iterable[Path | str], page: Path) -> int:
    """Print the best kernel times, the failures and the skips. Returns how many variants failed or were wrong."""
    records = load_records(map(Path, record_paths))
    rows = make_rows(records)
    print_table(findings_table(against_peers(rows), whole_names=True, sizes=False))
    for line in _trouble(rows):
        print(line)
    if any(record.suite for record in records):
        from kernel_ladder.report.summary import suites_table

        print_table(suites_table(rows))
    counts = Counter(record.status for record in records)
    print(f"Variants: {', '.join(f'{count} {status}' for status, count in counts.most_common())}. Report: {page}")
    return sum(record.is_failure for record in records)


def _trouble(rows: Sequence[Row]) -> list[str]:
    lines = []
    for notice in notices(rows):
        if notice.status not in ("flagged", "declined"):
            places = first_few(notice.places, NAMES_SHOWN)
            lines.append(f"{notice.status}: {places}: {shorten(notice.text, REASON_CHARACTERS, placeholder=' …')}")
    if declining := list(dict.fromkeys(f"{row.workload}/{row.name}" for row in rows if row.result.declined)):
        lines.append(f"declined some check shapes: {first_few(declining, NAMES_SHOWN)}")
    if causes := Counter(cause for row in rows for cause in row.flag_causes):
        lines.append(
            f"flagged results ({FLAG}): {', '.join(f'{count} for {cause}' for cause, count in causes.items())}"
        )
    return lines
