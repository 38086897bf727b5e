"""How a report opens: what each workload computes, its best kernel against its library, one ladder, and the terms."""

import ast
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kernel_ladder.config import load_config
from kernel_ladder.errors import InputError
from kernel_ladder.report.canvas import Plot
from kernel_ladder.report.findings import Finding, overview
from kernel_ladder.report.rows import FLAG, Row, by_workload, time_cell
from kernel_ladder.report.runs import Run
from kernel_ladder.report.summary import DECIDED, scores, scores_table, suites_table
from kernel_ladder.report.tables import case_label, rival_cell, speedup_cell
from kernel_ladder.report.text import MISSING, Cell, TextTable, first_few
from kernel_ladder.workload.ladders import list_ladders

INTRODUCTION = (
    "kernel-ladder checks that kernels give the right answer, and times those that do. A workload is a job to "
    "compute, and a case is one size of it. A variant is one kernel for that job, and a peer is a variant that calls "
    "a library."
)
# A table explains each of these headings, under the first table that has it.
TERMS = {
    "Sector": "The 32 bytes in which global memory is read or written. A warp's request for 32 neighbouring floats "
    "takes 4, and one for scattered floats takes up to 32.",
    "Bank conflict": "A further pass over shared memory, when a warp's threads want different words of one bank.",
    "vs peer": "The time of the fastest peer that is as precise, on the same device, over the variant's. "
    "A difference that a second run might not repeat is a tie.",
    "Precision": "A class, such as fp32 or fp16, that promises how small the answer's error is.",
    "Rung": "A variant that adds one idea to the rung below it. Together they are the workload's ladder.",
    "Kernel time": "All the work for one new input that is already on the device.",
    "Gain": "The time of the rung below over this one's.",
    FLAG: "Rests on a flagged time: throttled, disturbed or with few samples.",
    "Geometric mean": "The mean of the speed-ups in which 2× and 0.5× cancel. A time that other work disturbed is no "
    "evidence, and stays out.",
    "vs cpu": "The speed-up over the variant named cpu, which is sequential C.",
    "Of limit": "The least time that the device's peak rates allow for the useful work, over the kernel time. The peak "
    "is that of its fastest units, such as tensor cores.",
    "95% interval": "The range that holds the true median of the samples, 19 times in 20.",
    "Preparation": "The part of the kernel time that repacks each new input.",
    "Constants, once": "Work on constants, such as weights. It is done once, and is in no other time.",
    "With transfers": "The kernel time plus the copies to and from the device.",
    "End to end": "From inputs in the host's memory to results there. Copies may overlap with kernels.",
    "Error": "The largest difference from the reference answer, over the scale of the data.",
    "Shapes": "More sizes of the same job, which show whether a speed-up holds beyond the cases.",
    "Sweeps": "One parameter is varied, to see where one variant overtakes another.",
    "Ceiling": "A GPU profile says how busy the busiest memory unit and the busiest compute unit were, with work of "
    "any kind, loads and indexing included. “Of limit” counts only useful work, against the device's fastest units, so "
    "it can be far lower.",
    "Role": "The best variant of its case in some precision, another rung, or a peer.",
}


class Glossary:
    """Hands out each term once, so that a document explains it where it first appears."""

    def __init__(self) -> None:
        self._left = dict(TERMS)

    def first_use(self, terms: Iterable[str]) -> dict[str, str]:
        return {term: self._left.pop(term) for term in terms if term in self._left}


@dataclass
class Overview:
    run: Run
    plot: Plot | None = None

    @cached_property
    def findings(self) -> list[Finding]:
        return overview(self.run)

    @cached_property
    def descriptions(self) -> dict[str, str]:
        """From the workloads' files, which may have moved since the run. Nothing is imported."""
        found = dict.fromkeys(self.run.workloads, "")
        for folders in {(), *(tuple(record.config.get("kernel_dirs") or ()) for record in self.run.all_records)}:
            with suppress(InputError):
                for name, ladder in list_ladders(load_config({"kernel_dirs": list(folders)})).items():
                    if name in found and ladder.path and not ladder.suite:
                        found[name] = _description(name, ladder.path)
        return found

    @cached_property
    def best(self) -> TextTable:
        """Each workload's fastest variant on one case, beside a count of all the cases."""
        scored, rows = scores(self.findings), by_workload(self.run.all_rows)
        lines: list[dict[str, str]] = []
        for name in self.run.workloads:
            line: dict[str, str] = {"Workload": Cell(name, place=("workload", name), detail=self.descriptions[name])}
            if name in scored.index:
                score = dict(scored.loc[name])
                line |= _best_cells(_opening_finding(score["findings"]))
                counts = [f"{score[outcome]} {word}" for outcome, word in (("faster", "won"), ("tie", "tied"))]
                lost = Cell(f"{score['slower']} lost", "slower" if score["slower"] else "", detail=", ".join(counts))
                line["All cases"] = lost if score["mean"] else MISSING
            own = [row for row in rows[name] if not row.record.peer]
            if name not in scored.index or not any(row.ok for row in own):
                statuses = dict.fromkeys(row.result.status for row in own if not row.ok)
                line["Best variant"] = Cell(f"none was timed: {', '.join(statuses) or 'no variant'}", "no-evidence")
            lines.append(line)
        return TextTable.of(lines, ("vs peer",))

    @cached_property
    def steps(self) -> list[Row]:
        """The longest ladder of the first workload that has one, from the bottom up to the best variant of a case."""
        ladders = [_rungs_under(found.own) for found in self.findings if found.own and found.own.rung_below]
        return max((each for each in ladders if each[0].workload == ladders[0][0].workload), key=len, default=[])

    @property
    def ladder_title(self) -> str:
        row = self.steps[0]
        reads_dataset = row.result.data_sha256 and "dataset" in row.parameters
        dataset = (row.parameters["dataset"] or row.record.config.get("dataset")) if reads_dataset else None
        return f"One ladder: {row.workload} {case_label(row)}" + (
            f" on {'MNIST' if dataset == 'mnist' else dataset}" if dataset else ""
        )

    @property
    def ladder(self) -> TextTable:
        lines = []
        for row in self.steps:
            name = rival_cell(row, self.steps[0].precision)
            name.detail = row.record.idea
            gain = speedup_cell(row.speedup_over(row.rung_below) if row.rung_below else None)
            lines.append({"Rung": name, "Kernel time": time_cell(row), "Gain": gain})
        return TextTable.of(lines, ("Kernel time", "Gain"))

    @property
    def without_gpu(self) -> str:
        """What was checked all the same. Empty if a GPU ran."""
        if self.run.has_gpu:
            return ""
        right = [
            row for row in self.run.all_rows if row.result.status in ("ok", "checked") and not row.record.is_failure
        ]
        timed = self._names(row for row in right if row.is_timed)
        emulated = self._names(row for row in right if not row.is_timed)
        skipped = self._names(row for row in self.run.all_rows if row.record.status == "skipped")
        text = f"Right, and timed: {_variants(timed)}."
        if emulated:
            text += f" Right on an emulator, which says nothing of speed: {first_few(emulated, 4)}."
        return text + (f" Skipped, and so not checked: {_variants(skipped)}." if skipped else "")

    @property
    def table(self) -> TextTable:
        return scores_table(scores(self.findings))

    @property
    def total(self) -> TextTable:
        return scores_table(scores(self.findings, by=()))

    @property
    def suites(self) -> TextTable:
        return suites_table(self.run.rows)

    @property
    def failures(self) -> list[str]:
        return self._names(row for row in self.run.all_rows if row.record.is_failure)

    @staticmethod
    def _names(rows: Iterable[Row]) -> list[str]:
        return list(dict.fromkeys(f"{row.workload}/{row.name}" for row in rows))


def _description(workload: str, path: Path) -> str:
    """The first sentence of the file's docstring, or else of a class's."""
    try:
        module = ast.parse((path / "__init__.py" if path.is_dir() else path).read_bytes())
    except (OSError, SyntaxError, ValueError):
        return ""
    classes = (ast.get_docstring(node) for node in module.body if isinstance(node, ast.ClassDef))
    text = ast.get_docstring(module) or next(filter(None, classes), "")
    sentence = re.split(r"(?<=\.)\s|\n\n", text, maxsplit=1)[0].removeprefix(f"{workload}:").replace("`", "")
    return re.sub(r"^[a-z](?=[a-z]+ )", lambda letter: letter[0].upper(), " ".join(sentence.split()))


def _opening_finding(findings: list[Finding]) -> Finding:
    """Of the first case that has a verdict, so that none is picked for its speed-up."""
    decided = [found for found in findings if found.outcome in DECIDED]
    first = [found for found in decided if found.row.result.case == decided[0].row.result.case]
    return min(first, key=lambda found: found.row.ms, default=findings[0])


def _best_cells(found: Finding) -> dict[str, str]:
    own, peer = (rival_cell(row, found.precision) for row in (found.own, found.peer))
    own.detail, peer.detail = (time_cell(row) if row else "" for row in (found.own, found.peer))
    verdict = speedup_cell(found.speedup, True) if found.speedup else Cell(found.outcome, "no-evidence")
    verdict.detail = f"on {found.row.result.case}, {found.precision}"
    return {"Best variant": own, "Best peer": peer, "vs peer": verdict}


def _rungs_under(top: Row) -> list[Row]:
    return [*_rungs_under(top.rung_below), top] if top.rung_below else [top]


def _variants(names: list[str]) -> str:
    return f"{len(names)} variant{'s' * (len(names) != 1)}"
