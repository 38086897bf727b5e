"""What a student should try next: how to see a failure at home, or the nearest faster rung and the kernel's limit."""

import json
import shlex
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from kernel_ladder.grading.assignment import PUBLIC_FILE, Assignment, public_parameters, public_workload
from kernel_ladder.grading.grades import Grade, shown_by
from kernel_ladder.grading.intake import Entry
from kernel_ladder.grading.judge import Judge
from kernel_ladder.measure.record import Result
from kernel_ladder.measure.verdict import is_evidence, time_ratio, verdict
from kernel_ladder.profile.counters import BUSY
from kernel_ladder.report.text import figure, percent, times
from kernel_ladder.variant.spec import VariantSpec
from kernel_ladder.workload.cases import Case
from kernel_ladder.workload.precision import satisfies

OWN_CHECK = f"kernel-ladder grade {PUBLIC_FILE} . --one"
# Failures that `bench` would not show, since it knows no assignment's rules. An older release stored no cause.
RULES_CAUSES = ("declined", "time_limit", "over_limit", "")
HIDDEN = "It is right on the public cases, so look for what it assumes of the sizes or of the values."
SHAPES = "Check shapes are other, awkward sizes that are tried before each case: look at edges, tails and wide rows."
STRESS = "Stress inputs are large, tiny, shifted, tied or masked values, on which the reference is still right."


class Remedy(NamedTuple):
    text: str
    command: str  # which the text leads up to
    is_secret: bool = False  # whether it tells how a hidden case went


def remedy(assignment: Assignment, shown: Grade) -> Remedy | None:
    """For a failed submission. `shown` holds nothing hidden."""
    wrong = next((one for one in shown.results.values() if one.status in ("incorrect", "failed")), None)
    place = " in the starter's folder, with your code in it" if assignment.rules.starter else ""
    if wrong and assignment.is_hidden(wrong.case):
        command = f"kernel-ladder bench {bench_target(assignment, assignment.public[0])}"
        return Remedy(f"{HIDDEN} Run this with other sizes,{place}:", command, is_secret=True)
    run = f"To see this at home, run this{place}:"
    if assignment.rules.starter and (not wrong or wrong.cause in RULES_CAUSES):
        return Remedy(run, OWN_CHECK)
    if not wrong:
        return None
    where = shown_by(wrong)
    lines = [f"It failed on {where}, before {assignment.label(wrong.case)} itself was tried."] if where else []
    lines += [text for word, text in (("shape", SHAPES), ("stress", STRESS)) if word in where]
    command = f"kernel-ladder bench {bench_target(assignment, assignment.cases[wrong.case])}"
    return Remedy(" ".join([*lines, run]), command)


def bench_target(assignment: Assignment, case: Case) -> str:
    """The arguments of `bench` or `profile` that run a student's code on a public case."""
    rules = assignment.rules
    words = [public_workload(rules.ladder), "." if rules.starter else "YOUR_CODE", f"--precision={rules.precision}"]
    for key, value in public_parameters(assignment, case).items():
        words.append(f"--set={key}={_spelt(value)}")
    return shlex.join(words)


def _spelt(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


class Adviser:
    """It speaks of a public case only: a rate and a time would give a hidden case's size away."""

    def __init__(self, assignment: Assignment, judge: Judge, variants: Iterable[VariantSpec]) -> None:
        self._judge = judge
        public = [case.name for case in assignment.public]
        self._case = next((part.case for part in assignment.rankings if part.case in public), public[0])
        self._rungs = [one for one in variants if not one.peer and satisfies(one.precision, assignment.rules.precision)]
        self._timed: dict[str, Result] = {}

    def advise(self, entry: Entry, results: Mapping[str, Result]) -> list[str]:
        result = results.get(self._case)
        if result is None or not is_evidence(result):
            return []
        lines = self._next_rung(entry.spec, result), _limit(result, self._judge.ceilings(entry, result.device_kind))
        return [f"On case {self._case}, {line}" for line in lines if line]

    def _next_rung(self, spec: VariantSpec, result: Result) -> str:
        """The ladder is timed only as far up as somebody needs it."""
        passed = ""
        for rung in (rung for rung in self._rungs if rung.backend == spec.backend):
            if rung.name not in self._timed:
                self._timed[rung.name] = self._judge.time_variant(rung, self._case)
            outcome = verdict(theirs := self._timed[rung.name], result)
            if outcome == "faster":
                distance = times(time_ratio(result, theirs).value)
                return f"the next rung is {rung.name}, which is {distance} as fast as yours. {rung.idea}".strip()
            passed = passed if outcome == "no evidence" else "no rung that was timed is faster than yours."
        return passed


def _limit(result: Result, ceilings: Mapping[str, float]) -> str:
    if not (result.kernel and result.bytes and ceilings.get("copy_gb_s")):
        return ""
    gb_s, gflops = (amount / result.kernel.median_ms / 1e6 for amount in (result.bytes, result.flops or 0))
    memory, arithmetic = gb_s / ceilings["copy_gb_s"], gflops / ceilings.get("fp32_gflops", float("inf"))
    if max(memory, arithmetic) > 1.2:  # Other load has lowered the ceiling, or the kernel skips work.
        return ""
    shares = f"it moves inputs and outputs at {figure(gb_s)} GB/s, {percent(memory)} of this device's copy rate"
    if arithmetic:
        shares += f", and does {figure(gflops)} billion operations a second, {percent(arithmetic)} of its float32 rate"
    if max(memory, arithmetic) >= BUSY:
        return f"{shares}. It is limited by {'memory' if memory >= arithmetic else 'arithmetic'}."
    causes = "too few threads, scattered loads" if result.device_kind == "gpu" else "scalar loops, long chains of sums"
    return (
        f"{shares}. No ceiling limits it yet: look for {causes} and data that is read again. "
        "The profile command says more."
    )
