"""What a problem's own set would say of a solution, beside what we say. It never changes a status."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from kernel_ladder.backends import EMULATOR
from kernel_ladder.errors import InputError, NoResult
from kernel_ladder.measure.checks import Checker, WrongOutputs
from kernel_ladder.measure.emulation import fits_emulator
from kernel_ladder.measure.record import Result
from kernel_ladder.measure.worker import Worker
from kernel_ladder.problems.problem import Problem
from kernel_ladder.workload.gradients import Backward
from kernel_ladder.workload.oracle import Oracle


def flag_own_objection(result: Result, worker: Worker, oracle: Oracle) -> None:
    """For a solution that is right on the set's tests. The set's tolerance may be tighter than ours."""
    if (problem := _judged_strictly(oracle)) and (objection := _objection(worker, oracle, _tests(oracle, worker))):
        result.flags.append(f"fails {problem.title}'s own check: {objection}")


def add_own_verdict(result: Result, oracle: Oracle, new_worker: Callable[[], Worker]) -> None:
    """For a solution that we found wrong. Nothing is added where the set's check cannot be run to its end."""
    if not (problem := _judged_strictly(oracle)) or result.fault is None:
        return
    with suppress(NoResult, InputError):
        worker = new_worker()
        for other, opinion in problem.second_opinions():
            if not _objection(worker, oracle, [other]):
                result.reason += f". {opinion}"
        case = [problem.changed(strict=False)] * _can_run(oracle, worker)
        objection = _objection(worker, oracle, [*_tests(oracle, worker), *case])
        passes = f"passes it{'' if case else ' on the smaller shapes'}; --set strict=false judges it by that alone"
        verdict = "fails it too" if objection else passes
        result.reason += f". {problem.title}'s own check {verdict}"
        result.fault["own_check"] = "failed" if objection else "passed"


def _judged_strictly(oracle: Oracle) -> Problem | None:
    problem = oracle.workload
    return problem if isinstance(problem, Problem) and problem.strict and not isinstance(problem, Backward) else None


def _tests(oracle: Oracle, worker: Worker) -> list[Problem]:
    parts = (part.workload for part in oracle.check_shapes() if _can_run(part, worker))
    return [part.changed(strict=False) for part in parts if isinstance(part, Problem)]


def _can_run(oracle: Oracle, worker: Worker) -> bool:
    return worker.spec.device != EMULATOR or fits_emulator(oracle)


def _objection(worker: Worker, oracle: Oracle, problems: Iterable[Problem]) -> str:
    """One call on each, with none of our other checks."""
    for problem in problems:
        own = Oracle(oracle.case, oracle.config, stores=False, part=problem)
        try:
            Checker(worker, own).run_pass()
        except WrongOutputs as wrong:
            return f"{wrong} [on {own.describe()}]"
    return ""
