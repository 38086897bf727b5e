"""Replays an archive of recordings on the emulator, and compares that with the RESULTS of on_card.py.

    compare.py ARCHIVE RESULTS [PATTERN]

Prints each launch that differs in its answer, its findings or its counts, and then the totals.
"""

import csv
import pickle
import re
import sys
import zlib
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from recordings import Recording, built_runtime, emulate, read_archive

from kernel_ladder.emulator import Counts, Finding

# The emulator's findings that answer to each tool's.
KINDS = {
    "memcheck": {"out_of_bounds", "misaligned", "invalid_address", "freed"},
    "racecheck": {"race", "copy_in_flight"},
    "initcheck": {"unset"},
    "synccheck": {"divergent_barrier", "missing_wait"},
    "may_hang": {"skipped_barrier", "skipped_sync", "deadlock", "not_in_mask"},
}
REPORT = re.compile(r"^=+ (?:Invalid|Uninitialized|Barrier error|Error: |Warning: |Misaligned).*", re.MULTILINE)
COUNT_TOLERANCE, CLOSE = 0.05, 0.01


def on_emulator(folder: Path, recording: Recording) -> tuple[list[np.ndarray], list[Finding], Counts]:
    gpu, allocations = emulate(recording, folder)
    changes = [
        np.where(after.is_set(), (after.bytes ^ before.content()).astype(np.int16), -1)
        for after, before in zip(allocations, recording.buffers, strict=True)
    ]
    return changes, gpu.findings, Counts(*map(sum, zip(Counts(*[0] * 8), *gpu.counts.values(), strict=True)))


def relative_error(got: np.ndarray, wanted: np.ndarray) -> float:
    differs = got.view(f"u{got.itemsize}") != wanted.view(f"u{got.itemsize}")
    errors = np.abs(got[differs].astype("f8") - wanted[differs])
    return float(errors.max(initial=0) / np.abs(wanted[np.isfinite(wanted)]).max(initial=0))


def answer(recording: Recording, emulated: list[np.ndarray], on_card: list[bytes]) -> tuple[str, str]:
    """Types are not recorded, so a buffer that differs is read as the narrowest float type in which it is close."""
    worst, details = 0.0, []
    for buffer, own, packed in zip(recording.buffers, emulated, on_card, strict=True):
        theirs = np.frombuffer(zlib.decompress(packed), np.uint8)
        own = np.where(own < 0, theirs, own).astype(np.uint8)
        if np.array_equal(own, theirs):
            continue
        sides = [(side ^ buffer.content())[: buffer.size // 2 * 2] for side in (own, theirs)]
        readings = {"bf16": [(side.view("u2").astype("u4") << 16).view("f4") for side in sides]}
        readings |= {
            f"f{8 * size}": [one.view(f"f{size}") for one in sides] for size in (2, 4, 8) if not buffer.size % size
        }
        with np.errstate(all="ignore"):
            errors = [(relative_error(*pair), kind) for kind, pair in readings.items()]
        error, kind = next((entry for entry in errors if entry[0] < CLOSE), (np.inf, "number"))
        worst = max(worst, error)
        details.append(f"{np.mean(own != theirs):.1%} of bytes, by {error:.1e} of the largest {kind}")
    return "the same bits" if not details else "close" if worst < CLOSE else "different", "; ".join(details)


def reports(log: str) -> dict[int, list[str]]:
    """For each launch that was started, what a sanitizer said."""
    parts = re.split(r"^START (\d+)$", log, flags=re.MULTILINE)
    return {int(number): REPORT.findall(text) for number, text in zip(parts[1::2], parts[2::2], strict=True)}


def metrics(log: str) -> dict[int, dict[str, float]]:
    rows = csv.DictReader(line for line in log.splitlines() if line.startswith('"'))
    launches = (row for row in rows if row["ID"].isdigit())
    return {
        int(number): {key: float(text.replace(",", "")) for key, text in row.items() if re.fullmatch(r"[\d,]+", text)}
        for number, row in zip(re.findall(r"^DONE (\d+)", log, re.MULTILINE), launches, strict=False)
    }


def count_pairs(counts: Counts, card: dict[str, float]) -> dict[str, tuple[float, float]]:
    """The hardware's counters, and the figures that Nsight Compute's source page adds up from instructions."""
    pairs: dict[str, tuple[float, float]] = {}
    if "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum" in card:
        sectors = [card[f"l1tex__t_sectors_pipe_lsu_mem_global_op_{op}.sum"] for op in ("ld", "st", "red", "atom")]
        conflicts = [card[f"l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_{op}.sum"] for op in ("ld", "st")]
        pairs["sectors, hardware"] = counts.load_sectors + counts.store_sectors, sum(sectors)
        pairs["conflicts, hardware"] = counts.bank_conflicts, sum(conflicts)
    if "memory_l1_wavefronts_shared" in card:
        excess = card["memory_l1_wavefronts_shared"] - card["memory_l1_wavefronts_shared_ideal"]
        pairs["sectors, source"] = (
            counts.load_sectors + counts.store_sectors,
            card["memory_l2_theoretical_sectors_global"],
        )
        pairs["conflicts, source"] = counts.bank_conflicts, excess
    return pairs


def main(archive: Path, results: Path, pattern: str) -> None:
    recordings = {number: one for number, one in enumerate(read_archive(archive)) if re.search(pattern, one.name)}
    logs, answers = pickle.loads(zlib.decompress(results.read_bytes()))
    said = {tool: reports(logs[tool]) for tool in KINDS}
    measured = [metrics(logs[tool]) for tool in ("hardware", "instructions")]
    (builds := results.with_name("builds")).mkdir(exist_ok=True)
    built_runtime(builds)
    totals: Counter[tuple[str, str, str]] = Counter()
    with ProcessPoolExecutor() as pool:
        emulated = pool.map(partial(on_emulator, builds), recordings.values(), chunksize=8)
        for (number, recording), (changes, findings, counts) in zip(recordings.items(), emulated, strict=True):
            outcomes = []
            if number in answers:
                outcomes.append(("answer" + ", accused" * bool(findings), *answer(recording, changes, answers[number])))
            for tool in (tool for tool in KINDS if number in said[tool]):
                own, theirs = [one for one in findings if one.kind in KINDS[tool]], said[tool][number]
                outcome = ("both" if own else "MISSED") if theirs else "emulator only" if own else "both clean"
                outcomes.append((tool, outcome, str((theirs or own or [""])[0])))
            for name, (mine, card) in count_pairs(
                counts, measured[0].get(number, {}) | measured[1].get(number, {})
            ).items():
                agrees = abs(mine - card) <= COUNT_TOLERANCE * card
                outcomes.append((name, "within 5%" if agrees else "different", f"{mine} against {card:.0f}"))
            for what, outcome, detail in outcomes:
                totals[recording.name.partition("/")[0], what, outcome] += 1
                if outcome not in ("the same bits", "both clean", "within 5%"):
                    print(f"{recording.name[:90]}: {what}: {outcome}: {detail}", flush=True)
    for (group, what, outcome), count in sorted(totals.items()):
        print(f"{group:<10}{what:<22}{outcome:<16}{count:5}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), "".join(sys.argv[3:]))
