"""Races and bad accesses: a second worker runs a variant's small shapes under a sanitizer."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

from kernel_ladder.backends.cuda.cards import inventory
from kernel_ladder.backends.sanitizers import SANITIZERS, sanitizers_for
from kernel_ladder.config import Config
from kernel_ladder.errors import NoResult, Unsupported, WrongResult
from kernel_ladder.files import content_key
from kernel_ladder.measure.checks import Checker, WrongOutputs
from kernel_ladder.measure.emulation import by_work, counted
from kernel_ladder.measure.executor import Executor
from kernel_ladder.measure.record import Result
from kernel_ladder.measure.results import ResultStore
from kernel_ladder.measure.sandbox import Sandbox
from kernel_ladder.measure.turns import Turns
from kernel_ladder.measure.worker import Worker
from kernel_ladder.reads import Reads, merge
from kernel_ladder.variant.spec import VariantSpec, source_texts
from kernel_ladder.variant.tuning import tuned
from kernel_ladder.workload.oracle import Oracle

RAN, TOO_LARGE = "ran", "the variant takes no shape that is small enough"
SLOWEST_LAUNCH_S = 30  # past which an emulator gives up, and blames nobody
MOST_QUICK_FLOPS = 1e9  # which take plain C a few seconds under the address sanitizer
TRIES = 3
INT_MAX = 2**31 - 1
THREADS = 3  # which share few loops out evenly
EXPLAINED = ("wrong_answer", "crash", "error")  # the causes that a finding may lie behind


class Findings(NamedTuple):
    checks: dict[str, str]  # as in a result
    reason: str = ""  # the first finding, if there was one
    fault: Mapping[str, Any] = {}
    flags: Sequence[str] = ()
    counted: dict[str, Any] | None = None


class _Clean(NamedTuple):
    passed: set[str]  # the keys of the shapes that the variant took
    remarks: list[str]


def as_on_first_gpu(spec: VariantSpec, oracle: Oracle, config: Config) -> VariantSpec:
    """With the defines that it will most likely be measured with, before any worker has opened a device."""
    return tuned(spec, next(iter(inventory()["gpus"]), ""), config, oracle.shape)


class Sanitizing:
    """One variant's sanitizers. Cases that share their check shapes share what was found."""

    def __init__(self, config: Config, sandbox: Sandbox | None = None, turns: Turns | None = None) -> None:
        self._config, self._sandbox, self._turns = config, sandbox, turns
        self._early: Worker | None = None
        self._known: dict[str, Findings] = {}
        self._was_unlucky = self._is_early_broken = self._has_shown_counts = False
        self._counted: dict[str, Any] | None = None
        self._all_shapes: list[Oracle] = []  # of the cases that `ahead` was given, if several
        self._cleared: dict[str, set[str]] = {}  # by tool, the keys of those that passed it
        self.reads: Reads = {}

    def start_early(self, spec: VariantSpec) -> Callable[[], None]:
        """Start the first sanitizer's worker. Returns its build, to be run beside the variant's own."""
        self.close()
        first = [name for name in sanitizers_for(spec, self._config)[0][:1] if not SANITIZERS[name].tool]
        with suppress(Unsupported):
            self._early = self._new_worker(spec, *first) if first and not (self._known or spec.tune) else None

        def build() -> None:
            try:
                if self._early:
                    self._early.prefetch()
            except NoResult:  # It is met again in its turn, by a new worker.
                self._is_early_broken = True

        self._is_early_broken = False
        return build

    @contextmanager
    def after(
        self, spec: VariantSpec, oracle: Oracle, result: Result, results: ResultStore, force: bool
    ) -> Iterator[None]:
        """Run once the block's checks have, and raise what was found. `spec` has the defines that are measured."""
        error = None
        try:
            yield
        except NoResult as raised:
            if (error := raised).cause not in EXPLAINED:
                raise
        found = self._stored_or_new(spec, oracle, oracle.check_shapes(spec.precision), results, force)
        self.close()
        # A compiler may happen to widen an `int` offset, and so hide that it overflows.
        if self.takes_any_size(spec) and not (found.reason or error) and _is_huge(oracle):
            whole = self._stored_or_new(spec, oracle, [oracle], results, force)
            found = whole if whole.reason else found
        result.checks |= found.checks
        result.flags += found.flags
        result.counted = None if self._has_shown_counts else found.counted  # It is long, and one case's is enough.
        self._has_shown_counts = True
        if found.reason and not (error and found.fault["kind"] == "wrong_answer"):
            reason = found.reason + (f"; without the sanitizer: {error}" if error else "")
            error = (error or WrongResult()).reworded(reason)
            error.cause, error.fault = "sanitizer", dict(found.fault)
        if error:
            raise error

    def ahead(self, spec: VariantSpec, oracles: Sequence[Oracle], results: ResultStore, force: bool) -> None:
        """Run now, so that `after` has nothing to wait for. What is found is raised there."""
        shapes = [oracle.check_shapes(spec.precision) for oracle in oracles]
        self._all_shapes = list({shape.key: shape for shape in chain(*shapes)}.values()) if len(oracles) > 1 else []
        for oracle, own in zip(oracles, shapes, strict=True):
            with suppress(NoResult):
                self._stored_or_new(spec, oracle, own, results, force)
        self._all_shapes, self._cleared = [], {}
        self.close()

    def takes_any_size(self, spec: VariantSpec) -> bool:
        return any(SANITIZERS[name].is_quick for name in sanitizers_for(spec, self._config)[0])

    def run(
        self,
        spec: VariantSpec,
        choices: Sequence[Sequence[Oracle]],
        names: Sequence[str],
        otherwise: Sequence[str] = (),
    ) -> Findings:
        """Each of `names` until one finds something; and if one of them cannot run, each of `otherwise`.

        They run on the first of `choices` that has a shape which the variant takes.
        """
        checks: dict[str, str] = {}
        flags: list[str] = []
        self._counted, wrong = None, None
        for name in (*names, *otherwise):
            if name in otherwise and set(map(checks.get, names)) == {RAN}:
                break
            try:
                if not self._is_cleared(spec, choices, name):
                    flags += self._run_to_its_end(spec, choices, name).remarks
                checks[name] = RAN
            except NoResult as error:
                if error.cause == "sanitizer":
                    return Findings(checks | {name: RAN}, str(error), error.fault)
                if isinstance(error, WrongResult) and SANITIZERS[name].tool:  # The next one may find the line.
                    reason = f"wrong under {name}, where its threads run in another order: {error}"
                    wrong = wrong or Findings({}, reason, error.fault | {"kind": "wrong_answer"})
                    checks[name] = RAN
                    continue
                self._was_unlucky |= not isinstance(error, Unsupported) or error.cause == "out_of_memory"
                checks[name] = str(error).partition("\n")[0]
        if wrong:
            return wrong._replace(checks=checks)
        return Findings(
            checks or {"sanitizer": "there is none for this kind of variant"}, flags=flags, counted=self._counted
        )

    def kill(self) -> None:
        if self._early:
            self._early.kill()

    def close(self) -> None:
        if self._early:
            self._early.close()
        self._early = None

    def _stored_or_new(
        self, spec: VariantSpec, oracle: Oracle, shapes: Sequence[Oracle], results: ResultStore, force: bool
    ) -> Findings:
        plan = sanitizers_for(spec, self._config)
        label = content_key(plan, spec.defines, spec.precision, [shape.key for shape in shapes or [oracle]])
        if label in self._known:
            return self._known[label]
        place = results.place_for(spec, oracle.case, label) if plan[0] else None
        if place and not force and (entry := next(iter(place.store.find(place.asked)), None)):
            merge(self.reads, entry.reads)
            return self._known.setdefault(label, Findings(*entry.value))
        self._was_unlucky = False
        found = self._known[label] = self.run(spec, [shapes, [oracle]], *plan)
        is_clean = not found.reason and RAN in found.checks.values() and not self._was_unlucky
        if place and (is_clean or (found.reason and found.fault["kind"] != "wrong_answer")):
            place.store.put(place.asked, merge({}, self.reads, oracle.reads), found)
        return found

    def _new_worker(self, spec: VariantSpec, name: str) -> Worker:
        sanitizer = SANITIZERS[name]
        config = replace(self._config, cpu_threads=THREADS, guard_bytes=sanitizer.guard_bytes)
        tool = sanitizer.tool() if sanitizer.tool else ()
        return Worker(replace(spec, device=name), config, self._sandbox, tool, self._turns)

    def _is_cleared(self, spec: VariantSpec, choices: Sequence[Sequence[Oracle]], name: str) -> bool:
        """A tool is slow to start, so one run of it takes every case's shapes. If that fails, each has its own."""
        if not (SANITIZERS[name].tool and self._all_shapes):
            return False
        if name not in self._cleared:
            self._cleared[name] = set()
            with suppress(NoResult):
                self._cleared[name] = self._run_one(spec, [self._all_shapes], name).passed
        return any(shape.key in self._cleared[name] for shape in choices[0])

    def _run_to_its_end(self, spec: VariantSpec, choices: Sequence[Sequence[Oracle]], name: str) -> _Clean:
        """A run that was cut short says nothing of the variant, so it gets further tries."""
        for _ in range(TRIES - 1):
            try:
                return self._run_one(spec, choices, name)
            except NoResult as error:
                if error.cause != "killed":
                    raise
                self.close()
        return self._run_one(spec, choices, name)

    def _run_one(self, spec: VariantSpec, choices: Sequence[Sequence[Oracle]], name: str) -> _Clean:
        """Raises what it found, or why it could not look."""
        sanitizer, failure = SANITIZERS[name], None
        is_started = self._early and self._early.spec == replace(spec, device=name) and not self._is_early_broken
        begun: list[Oracle] = []
        passed: set[str] = set()
        fitting = map(_affordable if sanitizer.is_quick else by_work, choices)
        if not (first := next(filter(None, fitting), None)):  # known with no worker, which is slow to start
            raise Unsupported(TOO_LARGE)
        with self._early if self._early and is_started else self._new_worker(spec, name) as worker:
            try:
                worker.open()
                worker.build({})
                worker.ask(Executor.limit_launches, SLOWEST_LAUNCH_S)
                if not any(passed := self._passes(worker, shapes, begun) for shapes in chain([first], fitting)):
                    raise Unsupported(TOO_LARGE)
            except NoResult as error:
                failure = error
        merge(self.reads, worker.reads)
        last = begun[-1] if begun and failure else None  # A tool that goes on does not say which shape it was.
        if begun:
            failure = sanitizer.finding(worker.printed, source_texts(spec)) or failure
        if failure and failure.cause in EXPLAINED and last and _is_huge(last):
            failure = sanitizer.explanation(worker.printed) or failure
        if isinstance(failure, WrongOutputs) and sanitizer.spoils_unset_memory:
            message = f"wrong when memory from malloc starts as NaNs, as unset memory may: {failure}"
            failure = WrongResult(message, "sanitizer").at(**{**failure.fault, "kind": "wrong_answer"})
        if failure and failure.cause == "sanitizer" and last:
            raise failure.reworded(f"{failure} [on {last.describe()}]").at(sizes=last.shape)
        if failure:
            raise failure
        return _Clean(passed, sanitizer.remarks(worker.printed))

    def _passes(self, worker: Worker, shapes: Sequence[Oracle], begun: list[Oracle]) -> set[str]:
        """One pass over each shape that the variant takes, and their keys. `begun` gets each as it starts."""
        passed = set()
        for shape in shapes:
            begun.append(shape)
            try:
                checker = Checker(worker, shape)
                checker.run_pass()
                self._counted = counted(worker, shape)  # of that pass alone
                if checker.overlaps:
                    checker.overlapped()
                passed.add(shape.key)
            except Unsupported as error:
                if error.cause != "declined":
                    raise
        return passed


def _affordable(shapes: Sequence[Oracle]) -> list[Oracle]:
    """For a quick sanitizer: all but the very costly ones, and at least one."""
    most = max(MOST_QUICK_FLOPS, min((shape.dense_flops for shape in shapes), default=0))
    return [shape for shape in shapes if shape.dense_flops <= most]


def _is_huge(oracle: Oracle) -> bool:
    return any(math.prod(shape) > INT_MAX for shape, _ in (*oracle.input_layout.values(), *oracle.outputs.values()))
