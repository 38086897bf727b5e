"""One task set up in a worker. Nothing is timed through this class without its result being checked."""

import math
from collections.abc import Callable
from time import sleep
from typing import Any, NamedTuple

from kernel_ladder.errors import LadderError, OverLimit, Unsupported, VariantError, WrongResult
from kernel_ladder.measure.task import Task
from kernel_ladder.measure.worker import Worker
from kernel_ladder.spec.host import Arrays

LEFT_RUNNING = "its output changed after the clock had stopped: work was left running in the background"
SETTLING_S = 0.1


class Sample(NamedTuple):
    ms: float  # by the device's clock
    wall_ms: float  # by the worker's
    witnessed_ms: float  # by the parent's, which a variant cannot reach


class Pass(NamedTuple):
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


class Trial:
    """The worker hashes each result. One with a hash that has not passed before is fetched and checked in full."""

    def __init__(self, worker: Worker, task: Task) -> None:
        self.worker, self.task = worker, task
        self.error = 0.0
        self.fenced = False  # whether samples time every stream, which a mere check has no need of
        self.outputs: Arrays = {}  # the last that were checked in full
        self._passed: set[tuple[int, int, str]] = set()
        self._set, self._round = 0, 1
        self._loaded: Arrays = {}
        found = set_up(worker, task)
        self.stages, self.in_place, self.memory_bytes = set(found["stages"]), found["in_place"], found["memory_bytes"]
        self.prepares, self.overlaps = "prepare" in self.stages, "end_to_end" in self.stages
        self.constants_ms = self._load_constants() if self.stages & {"pack_constants", "prepare_constants"} else None
        self._send(task.inputs(0))

    def load(self, number: int) -> None:
        if (self._set, self._round) != (number, 1):
            self._set, self._round = number, 1
            self._send(self.task.inputs(number))

    def advance_to(self, round_: int) -> None:
        """Feed outputs back as inputs until the next compute is round `round_`."""
        self.worker.ask("advance", rounds=round_ - self._round)
        self._round = round_
        for name in self.task.outputs:
            self._loaded.pop(name, None)

    def run_pass(self, inspect: bool = False) -> Pass:
        """Every stage in turn, each on its own clock. `inspect` also looks for changed inputs."""
        sent = self.worker.ask("send_inputs")
        if inspect:
            self.worker.ask("hash_inputs")
        compute = self.sample(hold=False, inspect=inspect)
        received = self.worker.ask("receive_outputs")
        self._check(received["digest"], from_device=False)
        transfer_ms = _time(sent, "upload_ms") + _time(received, "ms")
        return Pass(compute, transfer_ms, _time(sent, "pack_ms"), _time(sent, "prepare_ms"))

    def first_pass(self) -> Pass:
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
        pack_ms = _time(self.worker.ask("send_inputs", directly=True, prepare=False), "pack_ms")
        self.worker.ask("hash_inputs")
        try:
            return self.sample(hold=True, prepare=self.prepares, inspect=True), pack_ms
        except WrongOutputs as wrong:
            raise _reworded(wrong, self._why_wrong_on_fresh(wrong, earlier)) from None

    def sample(self, hold: bool, prepare: bool = False, repeats: int = 1, inspect: bool = False) -> Sample:
        reply = self.worker.ask("sample", hold=hold, prepare=prepare, repeats=repeats, fenced=self.fenced)
        sample = Sample(
            _time(reply, "ms"),
            _time(reply, "wall_ms"),
            self.worker.round_trip_ms - _time(reply, "outside_ms"),
        )
        if inspect:
            self.worker.ask("inspect", inputs=True)
        self._check(reply["digest"], from_device=True)
        return sample

    def idle_gap_ms(self) -> float:
        """How far the parent's clock is ahead of the device's when nothing runs: the machine's own delay."""
        reply = self.worker.ask("sample", hold=False, repeats=0)
        return self.worker.round_trip_ms - _time(reply, "outside_ms") - _time(reply, "ms")

    def overlapped(self) -> float:
        reply = self.worker.ask("overlapped")
        try:
            self._check(reply["digest"], from_device=False)
        except WrongResult as wrong:
            raise _reworded(wrong, f"end_to_end(): {wrong}") from None
        return _time(reply, "ms")

    def _load_constants(self) -> float:
        constants = {name: self.task.inputs(0)[name] for name in self.task.constants}
        return _time(self.worker.ask("load_constants", constants), "ms")

    def _send(self, inputs: Arrays) -> None:
        changed = {name: array for name, array in inputs.items() if self._loaded.get(name) is not array}
        self.worker.ask("load", changed)
        self._loaded = dict(inputs)

    def _check(self, digest: str, from_device: bool) -> None:
        number, round_ = self._set, self._round
        if (number, round_, digest) in self._passed:
            return
        shapes = {name: tuple(shape) for name, (shape, _) in self.task.outputs.items()}
        max_bytes = 8 * sum(math.prod(shape) for shape in shapes.values())
        reply, outputs = self.worker.exchange("fetch", None, max_bytes, from_device=from_device)
        if reply["digest"] != digest:
            raise WrongResult(LEFT_RUNNING)
        if {name: array.shape for name, array in outputs.items()} != shapes:
            raise VariantError(f"the outputs must have the shapes {shapes}")
        try:
            error = self.task.check(number, outputs, self.worker.spec.precision, round_)
        except WrongResult as wrong:
            reason = self._explained(wrong, digest, from_device)
            raise WrongOutputs(reason, outputs, lambda: self.task.expected(number)) from None
        self.error, self.outputs = max(self.error, error), outputs
        self._passed |= {(number, round_, known) for known in (digest, reply["host_digest"])}

    def _explained(self, wrong: WrongResult, digest: str, from_device: bool) -> str:
        sleep(SETTLING_S)
        again = self.worker.ask("look_again", from_device=from_device)
        if again["digest"] != digest:
            return LEFT_RUNNING
        if again["doubt"] and not self._passed:
            raise VariantError(str(again["doubt"]))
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


def set_up(worker: Worker, task: Task) -> dict[str, Any]:
    return worker.ask("setup", shape=task.shape, inputs=task.input_layout, outputs=task.outputs)


def check_once(worker: Worker, task: Task) -> Trial:
    """Check a variant on a task by every route, without sampling its time."""
    trial = Trial(worker, task)
    trial.first_pass()
    outputs = trial.outputs
    trial.sample_fresh(1)
    if trial.overlaps:
        trial.load(0)
        trial.overlapped()
        worker.ask("inspect", inputs=False)
    trial.outputs = outputs
    return trial


def check_small_shapes(worker: Worker, task: Task, known: dict[str, float | str]) -> tuple[float, list[str]]:
    """Check the task's check shapes. Returns the largest error, and the shapes that the variant declined.

    Cases often share check shapes, so `known` keeps each one's error, or the reason for declining it.
    """
    outcomes = []
    for part in task.check_shapes(worker.spec.precision):
        try:
            if part.key not in known:
                known[part.key] = check_once(worker, part).error
        except Unsupported as error:
            if part.required:
                raise
            known[part.key] = f"{part.describe()}: {error}"
        except OverLimit:
            raise
        except (WrongResult, VariantError) as error:
            raise _reworded(error, f"{error} [on {part.describe()}]") from None
        outcomes.append(known[part.key])
    errors = [outcome for outcome in outcomes if not isinstance(outcome, str)]
    return max(errors, default=0.0), [outcome for outcome in outcomes if isinstance(outcome, str)]


def _reworded(error: LadderError, message: str) -> LadderError:
    error.args = (message,)
    return error


def _time(reply: dict[str, Any], key: str) -> float:
    value = reply.get(key)
    if not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise WrongResult(f"its clock read {value!r}")
    return float(value)
