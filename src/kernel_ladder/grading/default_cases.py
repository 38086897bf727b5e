"""Choosing cases where the instructor has not."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from secrets import randbelow
from typing import Any

from kernel_ladder.backends import BACKENDS
from kernel_ladder.config import Config
from kernel_ladder.errors import InputError
from kernel_ladder.grading.assignment import Rules
from kernel_ladder.grading.autograder import CONTAINER_MB, memory_mb
from kernel_ladder.grading.intake import Entry, enter
from kernel_ladder.grading.submissions import Submission
from kernel_ladder.measure.candidate import over_budget
from kernel_ladder.report.rows import BASELINE
from kernel_ladder.variant.finding import list_variants
from kernel_ladder.workload.cases import Case, list_cases
from kernel_ladder.workload.ladders import Ladder
from kernel_ladder.workload.oracle import Oracle
from kernel_ladder.workload.sizes import LARGEST_SETTING


def cases_for_assignment(config: Config, ladder: Ladder, backend: str) -> tuple[Case, Case]:
    """A public case, and a hidden one that is a little smaller."""
    case = list_cases(config, ladder)[0]
    if BACKENDS[backend].gpu != "needed":
        try:
            case = _case_for_cpu(config, ladder)
        except InputError:
            case = _resized(case, config, lambda size: max(size // 4, LARGEST_SETTING + 1))
        case = _within_container(case, config)
    return case, _resized(case, config, _other_size)


def case_for_class(config: Config, rules: Rules, submissions: Sequence[Submission], scratch: Path) -> Case:
    """The workload's first; or for a class that is mostly on the CPU, the first that suits one."""
    entered = [enter(one.name, one.path, scratch / f"look{n}", rules, config, ()) for n, one in enumerate(submissions)]
    on_cpu = [BACKENDS[one.spec.backend].gpu != "needed" for one in entered if isinstance(one, Entry)]
    if 2 * sum(on_cpu) > len(on_cpu):
        return _case_for_cpu(config, rules.ladder)
    return list_cases(config, rules.ladder)[0]


def _case_for_cpu(config: Config, ladder: Ladder) -> Case:
    cases = list_cases(config, ladder)
    baseline = next((spec for spec in list_variants(config, ladder) if spec.name == BASELINE), None)
    # A submission gets about ten passes, and may well be slower than the baseline.
    hurried = replace(config, pass_budget_s=config.pass_budget_s / 6)
    for case in cases:
        if not (baseline and over_budget(baseline, Oracle(case, config), hurried)):
            if case != cases[0]:
                print(f"Taking case {case.name}, since {cases[0].name} is too large for a CPU.", file=sys.stderr)
            return case
    raise InputError(f"every case of {ladder.name} is too large for a CPU; choose one with --case, or use --set")


def _within_container(case: Case, config: Config) -> Case:
    """With its largest size halved until Gradescope has room for it and for a hidden case like it."""
    oracle = Oracle(case, config, stores=False)
    while memory_mb([oracle, oracle]) > CONTAINER_MB:
        sizes = {name: size for name, size in oracle.shape.items() if name in case.parameters and type(size) is int}
        for name in sorted((name for name in sizes if sizes[name] > 2 * LARGEST_SETTING), key=lambda one: -sizes[one]):
            with suppress(InputError):
                oracle = Oracle(oracle.case.changed({name: sizes[name] // 2}), config, stores=False)
                break
        else:
            return case
    if oracle.case != case:
        print(f"Making case {case.name} smaller, to fit Gradescope's default container.", file=sys.stderr)
    return oracle.case


def _other_size(size: int) -> int:
    """Random, since a student could work a formula out from this source."""
    return size - 1 - randbelow(size // 4)


def _resized(case: Case, config: Config, change: Callable[[int], int]) -> Case:
    """With each size changed that the workload lets change."""

    def changed(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(changed, value))
        return change(value) if type(value) is int and value > LARGEST_SETTING else value

    found = Oracle(case, config).shape  # It has the sizes that the case leaves to its data.
    for name, given in case.parameters.items():
        value = found.get(name) if given is None else given
        if (other := changed(value)) != value:
            with suppress(InputError):
                case = Oracle(case.changed({name: other}), config).case
    return case
