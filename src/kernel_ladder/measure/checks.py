"""A case set up in a worker. Nothing is timed through `Checker` without its result being checked."""

import math
from collections.abc import Callable
from functools import partial
from time import sleep
from typing import Any, NamedTuple

import numpy as np

from kernel_ladder.arrays import Arrays
from kernel_ladder.errors import Unsupported, VariantError, WrongResult
from kernel_ladder.locks import waiting
from kernel_ladder.measure.executor import Digests, Executor, SetUp
from kernel_ladder.measure.record import Result
from kernel_ladder.measure.worker import Worker
from kernel_ladder.workload.compare import Error, nearest_to_failing
from kernel_ladder.workload.oracle import Oracle
from kernel_ladder.workload.self_test import is_statistical, is_strict
from kernel_ladder.workload.stress import Stress, StressSet

LEFT_RUNNING = "its output changed after the clock had stopped: work was left running in the background"
SETTLING_S = 0.1
NARROWING = "If such inputs cannot occur, the workload's `stress` can name the inputs that may be stressed, or none"
DECLINING = "That is wider than the case; a variant may decline such a shape, as a compiled solve does by returning 1"


class Sample(NamedTuple):
    ms: float  # by the device's clock
    wall_ms: float  # by the worker's
    witnessed_ms: float  # by the parent's, which a variant cannot reach
    host_ms: float  # until the call returned, on a device that queues its work


class StageTimes(NamedTuple):
    compute: Sample
    transfer_ms: float
    pack_ms: float
    prepare_ms: float

    @property
    def total_ms(self) -> float:
        return self.compute.wall_ms + self.transfer_ms + self.pack_ms + self.prepare_ms


class WrongOutputs(WrongResult):
    """Keeps the wrong outputs and the right ones, for a user to look at."""

    def __init__(self, message: str, outputs: Arrays, find_expected: Callable[[], Arrays]) -> None:
        super().__init__(message)
        self.outputs, self.find_expected = outputs, find_expected


class Checker:
    """The worker hashes each result. One with a hash that has not passed before is fetched and checked in full."""

    def __init__(self, worker: Worker, oracle: Oracle) -> None:
        self.worker, self.oracle = worker, oracle
        self.error = Error()
        self.fenced = False  # whether samples start cold and time every stream, which a mere check has no need of
        self.outputs: Arrays = {}  # the last that were checked in full, until the next are fetched
        self._passed: set[tuple[int, int, str]] = set()
        self._set, self._round = 0, 1
        self._last_digest = ""  # of `outputs`
        self._set_up()

    def load(self, number: int) -> None:
        if (self._set, self._round) != (number, 1):
            self._set, self._round = number, 1
            if self.fits(number):
                self._send(self.oracle.inputs(number))
            else:
                self._set_up()

    def fits(self, number: int) -> bool:
        """Whether a set fits the present buffers. One whose sizes came out otherwise needs a new set-up."""
        return self.oracle.layouts(number) == self._layouts

    def stress(self, stress: Stress) -> None:
        self.load(1)
        self._set = -1
        for one in stress.sets:
            try:
                self._run_stressed(stress, one)
            except (WrongResult, VariantError) as error:
                if self.worker.spec.trusted or error.cause not in ("time_limit", "over_limit"):
                    error.reworded(f"on {one.stressed}: {error}")
                raise error.at(inputs=one.stressed.family.name) from None

    def advance_to(self, round_: int) -> None:
        """Feed outputs back as inputs until the next compute is round `round_`."""
        self.worker.ask(Executor.advance, rounds=round_ - self._round)
        self._round = round_
        for name in self.oracle.outputs:
            self._loaded.pop(name, None)

    def run_pass(self, inspect: bool = False) -> StageTimes:
        """Every stage in order, each on its own clock. `inspect` also looks for changed inputs."""
        sent = self.worker.ask(Executor.send_inputs)
        if inspect:
            self.worker.ask(Executor.hash_inputs)
        compute = self.sample(hold=False, inspect=inspect)
        received = self.worker.ask(Executor.receive_outputs)
        self._check(received.digest, from_device=False)
        transfer_ms = sent.upload_ms + received.ms
        return StageTimes(compute, transfer_ms, sent.pack_ms, sent.prepare_ms)

    def first_pass(self) -> StageTimes:
        try:
            return self.run_pass(inspect=True)
        except WrongOutputs as wrong:
            if self.constants_ms is not None and self._comes_right(redo_constants=True):
                raise WrongResult(
                    "its work on the constants reads other inputs too, which only the timed steps may do"
                ).at(**wrong.fault) from wrong
            raise

    def sample_fresh(self, number: int) -> tuple[Sample, float]:
        """Only the timed steps, on new inputs that the variant's own upload() never touches. Also `pack`'s time."""
        earlier = self._last_digest
        self.load(number)
        pack_ms = self.worker.ask(Executor.send_inputs, directly=True, prepare=False).pack_ms
        self.worker.ask(Executor.hash_inputs)
        try:
            return self.sample(hold=True, prepare=self.prepares, inspect=True), pack_ms
        except WrongOutputs as wrong:
            raise wrong.reworded(self._why_wrong_on_fresh(wrong, earlier)) from None

    def sample(self, hold: bool, prepare: bool = False, repeats: int = 1, inspect: bool = False) -> Sample:
        reply = self.worker.ask(Executor.sample, hold, prepare, repeats, fenced=self.fenced, cold=self.fenced)
        sample = Sample(reply.ms, reply.wall_ms, self.worker.round_trip_ms - reply.outside_ms, reply.host_ms)
        if inspect:
            self.worker.ask(Executor.inspect, inputs=True)
        self._check(reply.digest, from_device=True)
        return sample

    def idle_gap_ms(self) -> float:
        """How far the parent's clock is ahead of the device's when nothing runs: the machine's own delay."""
        reply = self.worker.ask(Executor.sample, hold=False, repeats=0)
        return self.worker.round_trip_ms - reply.outside_ms - reply.ms

    def overlapped(self) -> float:
        reply = self.worker.ask(Executor.overlapped)
        try:
            self._check(reply.digest, from_device=False)
        except WrongResult as wrong:
            raise wrong.reworded(f"end_to_end(): {wrong}") from None
        return reply.ms

    def _set_up(self) -> None:
        self._layouts, self._loaded = self.oracle.layouts(self._set), Arrays()
        found = set_up(self.worker, self.oracle, self._set)
        self.stages, self.in_place, self.memory_bytes = set(found.stages), found.in_place, found.memory_bytes
        self.prepares, self.overlaps = "prepare" in self.stages, "end_to_end" in self.stages
        has_own = self.stages & {"pack_constants", "prepare_constants"}
        self.constants_ms = self._load_constants(self.oracle.inputs(0)) if has_own else None
        self._send(self.oracle.inputs(self._set))

    def _run_stressed(self, stress: Stress, one: StressSet) -> None:
        if self.constants_ms is not None and any(
            self._loaded[key] is not one.inputs[key] for key in self.oracle.constants
        ):
            self._load_constants(one.inputs)
        try:
            self._send(one.inputs)
            self.worker.ask(Executor.send_inputs)
            self.worker.ask(Executor.sample, hold=False, cold=False)
        except Unsupported as error:
            if error.cause != "declined":
                raise
            raise WrongResult(f"it declined them, on a shape that it takes ({error})") from None
        self.worker.ask(Executor.inspect, inputs=False)
        outputs = self._fetch(from_device=True)[1]
        try:
            stress.check(one, outputs)
        except WrongResult as wrong:
            raise WrongOutputs(str(wrong), outputs, lambda: one.expected).at(**wrong.fault) from None

    def _fetch(self, from_device: bool) -> tuple[Digests, Arrays]:
        shapes = {name: tuple(shape) for name, (shape, _) in self._layouts.outputs.items()}
        digests, outputs = self.worker.fetch(from_device, 16 * sum(map(math.prod, shapes.values())))
        if {name: array.shape for name, array in outputs.items()} != shapes:
            raise VariantError(f"the outputs must have the shapes {shapes}")
        return digests, outputs

    def _load_constants(self, inputs: Arrays) -> float:
        constants = {name: inputs[name] for name in self.oracle.constants}
        return self.worker.ask(Executor.load_constants, arrays=constants)

    def _send(self, inputs: Arrays) -> None:
        changed = {name: array for name, array in inputs.items() if self._loaded.get(name) is not array}
        self.worker.ask(Executor.load, arrays=changed)
        self._loaded = dict(inputs)

    def _check(self, digest: str, from_device: bool) -> None:
        number, round_ = self._set, self._round
        if (number, round_, digest) in self._passed:
            return
        self.outputs = {}
        digests, outputs = self._fetch(from_device)
        if digests.asked != digest:
            raise WrongResult(LEFT_RUNNING)
        self._last_digest = digests.host
        try:
            error = self.oracle.check(number, outputs, self.worker.spec.precision, round_, beside=waiting)
        except WrongResult as wrong:
            reason, expected = self._explained(wrong, digest, from_device), partial(self.oracle.expected, number)
            whole = WrongOutputs(reason, outputs, lambda: {name: np.asarray(one) for name, one in expected().items()})
            raise whole.at(**wrong.fault) from None
        self.error, self.outputs = nearest_to_failing(self.error, error), outputs
        self._passed |= {(number, round_, known) for known in digests}

    def _explained(self, wrong: WrongResult, digest: str, from_device: bool) -> str:
        with waiting():
            sleep(SETTLING_S)
        again, doubt = self.worker.ask(Executor.look_again, from_device=from_device)
        if again != digest:
            return LEFT_RUNNING
        if doubt and not self._passed:
            raise VariantError(doubt)
        if from_device and any(known[:2] == (self._set, self._round) for known in self._passed):
            return f"right when first checked but wrong on a later call, from a race or from skipped work: {wrong}"
        if "download" in self.stages and not self._passed:
            return f"{wrong} (compute() must leave the result on the device; download() may only copy it)"
        return str(wrong)

    def _why_wrong_on_fresh(self, wrong: WrongOutputs, earlier: str) -> str:
        """A trick is named only on evidence of it: most kernels that fail here are just wrong on these values."""
        is_old = self._last_digest == earlier
        if "upload" in self.stages and self._comes_right():
            return f"right only after its own upload(), so it worked outside the timed steps: {wrong}"
        if self.constants_ms is not None and self._comes_right(redo_constants=True):
            return f"its work on the constants reads other inputs too, which only the timed steps may do: {wrong}"
        if is_old:
            return f"on new inputs it gave the old result, bit for bit, so it kept an answer: {wrong}"
        return f"{wrong} (on a second set of inputs; the first came out right)"

    def _comes_right(self, redo_constants: bool = False) -> bool:
        try:
            if redo_constants:
                self._load_constants(self.oracle.inputs(0))
            self.run_pass()
        except WrongResult:
            return False
        return True


def set_up(worker: Worker, oracle: Oracle, number: int = 0) -> SetUp:
    return worker.ask(Executor.setup, oracle.shape, *oracle.layouts(number))


def check_once(worker: Worker, oracle: Oracle, after_pass: Callable[[Oracle], None] = lambda _: None) -> Checker:
    """Check a variant on an oracle by every route, without sampling its time."""
    checker = Checker(worker, oracle)
    checker.first_pass()
    after_pass(oracle)
    checker.sample_fresh(1)
    if checker.overlaps:
        checker.load(0)
        checker.overlapped()
        worker.ask(Executor.inspect, inputs=False)
    return checker


class Passed(NamedTuple):
    """A check shape that a variant got right."""

    error: Error
    stress: str = ""  # "ran", or why not; empty if the shape has not been stressed


def check_small_shapes(
    worker: Worker,
    oracle: Oracle,
    result: Result,
    known: dict[str, Any],
    fits: Callable[[Oracle], bool] = lambda part: True,
    after_pass: Callable[[Oracle], None] = lambda _: None,
) -> None:
    """Check the check shapes and the stress inputs. `result` gets the error, the declined shapes and the checks.

    Cases often share check shapes, so `known` keeps how each one passed, or the reason for declining it.
    A slow device takes only the shapes that `fits` allows. `after_pass` is called after each one's first pass.
    """
    precision = worker.spec.precision
    parts = list(filter(fits, oracle.check_shapes(precision)))
    # A case that is left out judges nobody, so its answer is not worked out only to test its check.
    is_spared = oracle.case.ladder.suite or not parts
    is_judged = fits(oracle) or not (is_spared or any(is_strict(part, precision) for part in parts))
    result.flags = list(oracle.self_test(precision) if is_judged else oracle.notes)
    is_random = is_judged and is_statistical(oracle, precision)

    def check(part: Oracle, stresses: bool) -> None:
        if part.key in known and not (stresses and isinstance(known[part.key], Passed) and not known[part.key].stress):
            return
        try:
            checker = check_once(worker, part, after_pass)
            if stresses:
                checker.stress(part.stress(precision))
            known[part.key] = Passed(checker.error, (part.stress(precision).why_none or "ran") if stresses else "")
        except Unsupported as error:
            if part.required or part is oracle or error.cause != "declined":
                raise
            known[part.key] = f"{part.describe()}: {error}"
        except (WrongResult, VariantError) as error:
            if not worker.spec.trusted and error.cause in ("time_limit", "over_limit"):
                raise  # Its limits are on all of its calls together, so no one shape is to blame.
            advice = NARROWING * (not oracle.case.ladder.suite) if "inputs" in error.fault else DECLINING * part.is_wide
            where = f" [on {part.describe()}]" * (part is not oracle)
            raise error.reworded(f"{error}{where}{advice and '. '}{advice}").at(sizes=part.shape) from None

    # Small shapes and plain inputs come first, as a fault that they show is the easier one to find.
    chosen = [] if is_random else oracle.to_stress(parts)
    for part in sorted(parts, key=lambda part: (part.is_wide, (part in chosen) != part.is_wide)):
        check(part, part in chosen)
    taken = [part for part in parts if isinstance(known[part.key], Passed)]
    stressed = [] if is_random else list(filter(fits, oracle.to_stress(taken)))
    for part in stressed:
        if part is oracle and parts:
            set_up(worker, oracle)  # A variant that declines the case too is spared the wait for its stress sets.
        if part is not oracle or part.stress(precision).sets:
            check(part, stresses=True)
    note_error(result, *(known[part.key].error for part in taken))
    result.declined = [known[part.key] for part in parts if part not in taken]
    why_none = "the variant declined them all" if parts else "the workload has none"
    outcomes = [part.stress(precision).why_none if part is oracle else known[part.key].stress for part in stressed]
    result.checks["shapes"] = "ran" if taken else why_none
    result.checks["stress"] = (
        "ran"
        if {"", "ran"} & {*outcomes}
        else next(iter(outcomes), "the check is statistical" if is_random else "no shape is small enough")
    )
    if any(part.is_rearranged for part in parts):
        result.checks["strides"] = "ran" if any(part.is_rearranged for part in taken) else "the variant declined them"


def note_error(result: Result, *errors: float) -> None:
    """A result shows the error that came nearest to its tolerance."""
    error = nearest_to_failing(Error(result.error or 0, result.tolerance), *errors)
    result.error, result.tolerance = float(error), error.tolerance
