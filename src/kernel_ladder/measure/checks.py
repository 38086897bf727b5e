"""A case set up in a worker. Nothing is timed through `Checker` without its result being checked."""

import math
from collections.abc import Callable
from time import sleep
from typing import NamedTuple

from kernel_ladder.arrays import Arrays
from kernel_ladder.errors import Unsupported, VariantError, WrongResult
from kernel_ladder.measure.executor import Executor, SetUp
from kernel_ladder.measure.locks import waiting
from kernel_ladder.measure.record import Result
from kernel_ladder.measure.worker import Worker
from kernel_ladder.workload.oracle import Oracle

LEFT_RUNNING = "its output changed after the clock had stopped: work was left running in the background"
SETTLING_S = 0.1


class Sample(NamedTuple):
    ms: float  # by the device's clock
    wall_ms: float  # by the worker's
    witnessed_ms: float  # by the parent's, which a variant cannot reach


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
        self.error = 0.0
        self.fenced = False  # whether samples time every stream, which a mere check has no need of
        self.outputs: Arrays = {}  # the last that were checked in full
        self._passed: set[tuple[int, int, str]] = set()
        self._set, self._round = 0, 1
        self._loaded: Arrays = {}
        found = set_up(worker, oracle)
        self.stages, self.in_place, self.memory_bytes = set(found.stages), found.in_place, found.memory_bytes
        self.prepares, self.overlaps = "prepare" in self.stages, "end_to_end" in self.stages
        self.constants_ms = self._load_constants() if self.stages & {"pack_constants", "prepare_constants"} else None
        self._send(oracle.inputs(0))

    def load(self, number: int) -> None:
        if (self._set, self._round) != (number, 1):
            self._set, self._round = number, 1
            self._send(self.oracle.inputs(number))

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
                ) from wrong
            raise

    def sample_fresh(self, number: int) -> tuple[Sample, float]:
        """Only the timed steps, on new inputs that the variant's own upload() never touches. Also `pack`'s time."""
        earlier = self.outputs
        self.load(number)
        pack_ms = self.worker.ask(Executor.send_inputs, directly=True, prepare=False).pack_ms
        self.worker.ask(Executor.hash_inputs)
        try:
            return self.sample(hold=True, prepare=self.prepares, inspect=True), pack_ms
        except WrongOutputs as wrong:
            raise wrong.reworded(self._why_wrong_on_fresh(wrong, earlier)) from None

    def sample(self, hold: bool, prepare: bool = False, repeats: int = 1, inspect: bool = False) -> Sample:
        reply = self.worker.ask(Executor.sample, hold=hold, prepare=prepare, repeats=repeats, fenced=self.fenced)
        sample = Sample(
            reply.ms,
            reply.wall_ms,
            self.worker.round_trip_ms - reply.outside_ms,
        )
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

    def _load_constants(self) -> float:
        constants = {name: self.oracle.inputs(0)[name] for name in self.oracle.constants}
        return self.worker.ask(Executor.load_constants, arrays=constants)

    def _send(self, inputs: Arrays) -> None:
        changed = {name: array for name, array in inputs.items() if self._loaded.get(name) is not array}
        self.worker.ask(Executor.load, arrays=changed)
        self._loaded = dict(inputs)

    def _check(self, digest: str, from_device: bool) -> None:
        number, round_ = self._set, self._round
        if (number, round_, digest) in self._passed:
            return
        shapes = {name: tuple(shape) for name, (shape, _) in self.oracle.outputs.items()}
        max_bytes = 16 * sum(math.prod(shape) for shape in shapes.values())
        digests, outputs = self.worker.fetch(from_device, max_bytes)
        if digests.asked != digest:
            raise WrongResult(LEFT_RUNNING)
        if {name: array.shape for name, array in outputs.items()} != shapes:
            raise VariantError(f"the outputs must have the shapes {shapes}")
        try:
            error = self.oracle.check(number, outputs, self.worker.spec.precision, round_)
        except WrongResult as wrong:
            reason = self._explained(wrong, digest, from_device)
            raise WrongOutputs(reason, outputs, lambda: self.oracle.expected(number)) from None
        self.error, self.outputs = max(self.error, error), outputs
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

    def _why_wrong_on_fresh(self, wrong: WrongOutputs, earlier: Arrays) -> str:
        """A trick is named only on evidence of it: most kernels that fail here are just wrong on these values."""
        is_old = all(wrong.outputs[name].tobytes() == array.tobytes() for name, array in earlier.items())
        if "upload" in self.stages and self._comes_right():
            return f"right only after its own upload(), so it worked outside the timed steps: {wrong}"
        if self.constants_ms is not None and self._comes_right(redo_constants=True):
            return f"its work on the constants reads other inputs too, which only the timed steps may do: {wrong}"
        if is_old and earlier:
            return f"on new inputs it gave the old result, bit for bit, so it kept an answer: {wrong}"
        return f"{wrong} (on a second set of inputs; the first came out right)"

    def _comes_right(self, redo_constants: bool = False) -> bool:
        try:
            if redo_constants:
                self._load_constants()
            self.run_pass()
        except WrongResult:
            return False
        return True


def set_up(worker: Worker, oracle: Oracle) -> SetUp:
    return worker.ask(Executor.setup, oracle.shape, oracle.input_layout, oracle.outputs, {})


def check_once(worker: Worker, oracle: Oracle) -> Checker:
    """Check a variant on a oracle by every route, without sampling its time."""
    checker = Checker(worker, oracle)
    checker.first_pass()
    outputs = checker.outputs
    checker.sample_fresh(1)
    if checker.overlaps:
        checker.load(0)
        checker.overlapped()
        worker.ask(Executor.inspect, inputs=False)
    checker.outputs = outputs
    return checker


def check_small_shapes(
    worker: Worker,
    oracle: Oracle,
    result: Result,
    known: dict[str, float | str],
    fits: Callable[[Oracle], bool] = lambda part: True,
) -> None:
    """Check the oracle's check shapes. `result` gets the largest error, and the shapes that the variant declined.

    Cases often share check shapes, so `known` keeps each one's error, or the reason for declining it.
    """
    result.flags = list(oracle.self_test(worker.spec.precision))
    outcomes = []
    for part in filter(fits, oracle.check_shapes(worker.spec.precision)):
        try:
            if part.key not in known:
                known[part.key] = check_once(worker, part).error
        except Unsupported as error:
            if part.required or error.cause != "declined":
                raise
            known[part.key] = f"{part.describe()}: {error}"
        except (WrongResult, VariantError) as error:
            if not worker.spec.trusted and error.cause in ("time_limit", "over_limit"):
                raise  # Its limits are on all of its calls together, so no one shape is to blame.
            raise error.reworded(f"{error} [on {part.describe()}]").at(sizes=part.shape) from None
        outcomes.append(known[part.key])
    errors = [outcome for outcome in outcomes if not isinstance(outcome, str)]
    result.error = max(errors, default=0.0)
    result.declined = [outcome for outcome in outcomes if isinstance(outcome, str)]
    result.checks["shapes"] = "ran" if errors else "the workload has no check shape that the variant takes"
