"""One problem set up in a worker. Nothing is timed through this class without its result being checked."""

import math
from time import sleep
from typing import Any, NamedTuple

from kernel_ladder.errors import Unsupported, VariantError, WrongResult
from kernel_ladder.measure.worker import Worker
from kernel_ladder.spec.host import Arrays
from kernel_ladder.workloads import Problem

LEFT_RUNNING = "its output changed after the clock had stopped: work was left running in the background"
SETTLING_S = 0.1


class Sample(NamedTuple):
    ms: float  # by the device's clock
    wall_ms: float  # by the worker's
    witnessed_ms: float  # by the parent's, which a variant cannot reach


class Pass(NamedTuple):
    compute: Sample
    transfer_ms: float
    preparation_ms: float

    @property
    def total_ms(self) -> float:
        return self.compute.wall_ms + self.transfer_ms + self.preparation_ms


class Trial:
    """The worker hashes each result. One with a hash that has not passed before is fetched and checked in full."""

    def __init__(self, worker: Worker, problem: Problem) -> None:
        self.worker, self.problem = worker, problem
        self.error = 0.0
        self.outputs: Arrays = {}  # the last that were checked in full
        self._passed: set[tuple[int, int, str]] = set()
        self._draw, self._round = 0, 1
        self._loaded: Arrays = {}
        inputs = problem.inputs(0)
        abilities = set_up(worker, problem, inputs)
        self.prepares, self.overlaps, self.in_place = (abilities[key] for key in ("prepares", "overlaps", "in_place"))
        self._downloads = abilities["downloads"]
        self.unseen_preparation_ms = 0.0  # of the last `sample_unseen`
        self._send(inputs)

    def load(self, draw: int) -> None:
        if (self._draw, self._round) != (draw, 1):
            self._draw, self._round = draw, 1
            self._send(self.problem.inputs(draw))

    def advance_to(self, round_: int) -> None:
        """Feed outputs back as inputs until the next compute is round `round_`."""
        self.worker.ask("advance", rounds=round_ - self._round)
        self._round = round_
        for name in self.problem.outputs:
            self._loaded.pop(name, None)

    def run_pass(self, inspect: bool = False) -> Pass:
        """Every stage in turn, each on its own clock. `inspect` also looks for changed inputs."""
        sent = self.worker.ask("send_inputs")
        if inspect:
            self.worker.ask("seal")
        compute = self.sample(hold=False, inspect=inspect)
        received = self.worker.ask("receive_outputs")
        self._check(received["digest"], from_device=False)
        if inspect and self.prepares:
            self.worker.ask("inspect_preparation")
        return Pass(compute, _time(sent, "upload_ms") + _time(received, "ms"), _time(sent, "preparation_ms"))

    def sample_unseen(self, draw: int) -> Sample:
        """Compute on new inputs that the variant's own upload() and download() never touch."""
        self.load(draw)
        self.unseen_preparation_ms = _time(self.worker.ask("send_inputs", directly=True), "preparation_ms")
        self.worker.ask("seal")
        try:
            return self.sample(hold=True, inspect=True)
        except WrongResult as error:
            raise WrongResult(
                f"right at first but wrong on new inputs, as if it kept an answer or worked outside compute(): {error}"
            ) from None

    def sample(self, hold: bool, repeats: int = 1, inspect: bool = False) -> Sample:
        reply = self.worker.ask("sample", hold=hold, repeats=repeats)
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
        except WrongResult as error:
            raise WrongResult(f"end_to_end(): {error}") from None
        return _time(reply, "ms")

    def _send(self, inputs: Arrays) -> None:
        changed = {name: array for name, array in inputs.items() if self._loaded.get(name) is not array}
        self.worker.ask("load", changed)
        self._loaded = dict(inputs)

    def _check(self, digest: str, from_device: bool) -> None:
        if (self._draw, self._round, digest) in self._passed:
            return
        shapes = {name: tuple(shape) for name, (shape, _) in self.problem.outputs.items()}
        max_bytes = 8 * sum(math.prod(shape) for shape in shapes.values())
        reply, outputs = self.worker.exchange("fetch", None, max_bytes, from_device=from_device)
        if reply["digest"] != digest:
            raise WrongResult(LEFT_RUNNING)
        if {name: array.shape for name, array in outputs.items()} != shapes:
            raise VariantError(f"the outputs must have the shapes {shapes}")
        try:
            error = self.problem.check(self._draw, outputs, self.worker.spec.precision, self._round)
        except WrongResult as wrong:
            raise WrongResult(self._explained(wrong, digest, from_device)) from None
        self.error, self.outputs = max(self.error, error), outputs
        self._passed |= {(self._draw, self._round, known) for known in (digest, reply["host_digest"])}

    def _explained(self, wrong: WrongResult, digest: str, from_device: bool) -> str:
        sleep(SETTLING_S)
        if self.worker.ask("look_again", from_device=from_device)["digest"] != digest:
            return LEFT_RUNNING
        if from_device and any(known[:2] == (self._draw, self._round) for known in self._passed):
            return f"right when first checked but wrong on a later call, from a race or from skipped work: {wrong}"
        if self._downloads and not self._passed:
            return f"{wrong} (compute() must leave the result on the device; download() may only copy it)"
        return str(wrong)


def set_up(worker: Worker, problem: Problem, inputs: Arrays) -> dict[str, Any]:
    layout = {name: (array.shape, array.dtype.name) for name, array in inputs.items()}
    return worker.ask("setup", shape=problem.shape, inputs=layout, outputs=problem.outputs)


def check_once(worker: Worker, problem: Problem) -> Trial:
    """Check a variant on a problem by every route, without sampling its time."""
    trial = Trial(worker, problem)
    trial.run_pass(inspect=True)
    trial.sample_unseen(1)
    if trial.overlaps:
        trial.load(0)
        trial.overlapped()
        worker.ask("inspect", inputs=False)
    return trial


def check_probes(worker: Worker, problem: Problem, passed: dict[str, float]) -> float:
    """Check the problem's probes, and return their largest error. A variant may decline a probe's shape.

    Cases often share probes, so `passed` keeps the error of each that this variant has got right.
    """
    error = 0.0
    for probe in problem.probes():
        try:
            if probe.key not in passed:
                passed[probe.key] = check_once(worker, probe).error
            error = max(error, passed[probe.key])
        except Unsupported:
            if probe.required:
                raise
        except WrongResult as wrong:
            raise WrongResult(f"{wrong} [on {probe.describe()}]") from None
    return error


def _time(reply: dict[str, Any], key: str) -> float:
    value = reply.get(key)
    if not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise WrongResult(f"its clock read {value!r}")
    return float(value)
