"""Scores over a suite of problems, as KernelBench defines them: the share correct, and fast_p."""

from collections.abc import Sequence

from kernel_ladder.report.rows import Row, Speedup, by_workload, grouped
from kernel_ladder.report.text_table import TextTable
from kernel_ladder.report.units import MISSING, percent

PEERS = ("eager", "compiled")
THRESHOLDS = (0.5, 1, 1.5, 2)
NOTE = (
    "fast_p is the share of problems solved correctly with a speed-up above p; for p = 1 it must also be no tie. "
    "A problem without a solution is not correct. A refused one, which eager PyTorch could not run, is not counted. "
    "“No evidence” counts correct solutions whose time or whose peer's is disturbed or missing."
)


def suites_table(rows: Sequence[Row]) -> TextTable:
    """A line for each suite, set of solutions and peer. A set is the variants that share a name."""
    lines = []
    for suite, own in grouped((row for row in rows if row.record.suite), lambda row: row.record.suite).items():
        problems = list(by_workload(own).values())
        counted = [problem for problem in problems if not _is_refused(problem)]
        for name in dict.fromkeys(row.name for row in own if not row.record.peer):
            correct = [problem for problem in counted if _is_correct(problem, name)]
            for peer in PEERS:
                speedups = [found for problem in correct if (found := _least_speedup(problem, name, peer))]
                fast = {f"fast_{p:g}": sum(_is_above(found, p) for found in speedups) for p in THRESHOLDS}
                lines.append(
                    {
                        "Solutions": f"{suite} {name}",
                        "Against": peer,
                        "Problems": str(len(counted)),
                        "Refused": str(len(problems) - len(counted)),
                        **{
                            heading: percent(count / len(counted)) if counted else MISSING
                            for heading, count in {"Correct": len(correct), **fast}.items()
                        },
                        "No evidence": str(len(correct) - len(speedups) or ""),
                    }
                )
    return TextTable.of(lines, list(lines[0])[2:] if lines else ())


def _is_refused(problem: Sequence[Row]) -> bool:
    return any(row.name == PEERS[0] and row.record.status == "skipped" for row in problem)


def _is_correct(problem: Sequence[Row], name: str) -> bool:
    return {row.result.status for row in problem if row.name == name} == {"ok"}


def _least_speedup(problem: Sequence[Row], name: str, peer: str) -> Speedup | None:
    """Over the problem's cases. None unless each of them gives evidence."""
    peers = {row.job: row for row in problem if row.name == peer and row.is_ranked}
    own = [row for row in problem if row.name == name]
    if not all(row.is_ranked and row.job in peers for row in own):
        return None
    return min((row.speedup_over(peers[row.job]) for row in own), key=lambda speedup: speedup.value)


def _is_above(speedup: Speedup, p: float) -> bool:
    return speedup.verdict == "faster" if p == 1 else speedup.value > p
