"""How often checked variants are timed. Rivals take their samples in turn; one variant is a field of one."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from statistics import median
from time import monotonic
from typing import Any

from kernel_ladder.errors import InputError, LadderError, MachineError
from kernel_ladder.measure.audits import audit_clock, audit_fresh_inputs
from kernel_ladder.measure.isolation import OtherLoad, disturbance
from kernel_ladder.measure.statistics import ENOUGH_SAMPLES, Timing
from kernel_ladder.measure.trial import Pass, Trial
from kernel_ladder.spec.config import Config

# From this length on, the launch gap is under 0.1% of a compute, so one from a whole pass counts as a sample.
LONG_MS = 25.0
PREFERRED_SAMPLES = 15
MAX_SAMPLES = 400
# A slow variant may take this many time budgets, if that gets it to ENOUGH_SAMPLES.
SLOW_ALLOWANCE = 8
# The other clocks are noisier or matter less: they get a share of the budget and a wider target.
SIDE_SHARE, SIDE_TARGET_FACTOR = 0.2, 3
ATTEMPTS = 3  # at samples that nothing disturbed


class Measurement:
    """One variant's samples on one case. `failure` is set, in place of raising, so that its rivals can go on."""

    def __init__(self, trial: Trial, config: Config, kind: str) -> None:
        self.trial, self.kind = trial, kind
        trial.fenced = True
        self._budget_s, self._side_target = config["time_budget_s"], SIDE_TARGET_FACTOR * config["target_interval"]
        self.passes: list[Pass] = []
        self.timed_ms: list[float] = []  # of `prepare` and `compute` together
        self.compute_ms: list[float] = []
        self.overlapped_ms: list[float] = []
        self.timeline: list[dict[str, Any]] = []
        self.conditions: dict[str, Any] = {}
        self.disturbed = ""
        self.failure: LadderError | None = None

    @property
    def kernel_ms(self) -> list[float]:
        return [ms + self.passes[index % len(self.passes)].pack_ms for index, ms in enumerate(self.timed_ms)]

    @property
    def end_to_end_ms(self) -> list[float]:
        return self.overlapped_ms or [one.total_ms for one in self.passes]

    @property
    def is_long(self) -> bool:
        return median(one.compute.ms for one in self.passes) >= LONG_MS

    def begin(self) -> None:
        """The first pass, which is not timed, and an iterated job's later rounds."""
        trial, task = self.trial, self.trial.task
        self.first_call_ms = trial.first_pass().total_ms
        self.curve = [{"round": 1, **task.score(trial.outputs)}]
        for round_ in task.checkpoints[1:]:
            trial.advance_to(round_)
            self.passes.append(trial.run_pass())
            self.curve.append({"round": round_, **task.score(trial.outputs)})
        self.outputs = trial.outputs

    def take_passes(self) -> None:
        """Whole passes. They leave the case's inputs on the device."""

        def take() -> None:
            self.trial.load(0)
            self.passes.append(self.trial.run_pass())

        spent_s = sum(one.total_ms for one in self.passes) / 1e3
        self._side_samples(take, lambda: [one.total_ms for one in self.passes], spent_s)
        if len(self.trial.task.checkpoints) > 1:
            self.trial.load(0)
            self.trial.worker.ask("send_inputs")
        self.trial.worker.ask("hash_inputs")

    def take_sample(self) -> None:
        self.timed_ms.append(self.trial.sample(hold=True, prepare=self.trial.prepares).ms)

    def finish(self, is_alone: bool) -> None:
        trial = self.trial
        if trial.prepares and self.is_long:
            self.compute_ms = [one.compute.ms for one in self.passes]
        elif trial.prepares:
            self._side_samples(lambda: self.compute_ms.append(trial.sample(hold=True).ms), lambda: self.compute_ms)
        trial.worker.ask("inspect", inputs=True)
        unheld = [] if trial.prepares else [one.compute for one in self.passes]
        audit_clock(trial, unheld, self.conditions.get("other_processes", 0))
        usual_ms = median(self.timed_ms)
        # Later rounds were new inputs already, so a job that is both iterated and very slow is spared one more.
        if len(trial.task.checkpoints) <= 1 or usual_ms < 1e3 * self._budget_s:
            sample = audit_fresh_inputs(trial, usual_ms, median(one.pack_ms for one in self.passes))
            if usual_ms >= LONG_MS and is_alone:
                self.timed_ms.append(sample.ms)
        if trial.overlaps:
            trial.overlapped()  # Its first call, and on other inputs than the ones that follow.
            trial.load(0)
            self._side_samples(lambda: self.overlapped_ms.append(trial.overlapped()), lambda: self.overlapped_ms)
            self.timeline = trial.worker.ask("timeline")["spans"]
            trial.worker.ask("inspect", inputs=False)

    @contextmanager
    def own_failures(self) -> Iterator[None]:
        try:
            yield
        except (InputError, MachineError):
            raise
        except LadderError as error:
            self.failure = error

    def _side_samples(self, take: Callable[[], None], taken: Callable[[], list[float]], spent_s: float = 0) -> None:
        begun = monotonic() - spent_s
        while wants_more(taken(), monotonic() - begun, self._budget_s, SIDE_SHARE, self._side_target):
            take()


def measure(rivals: Sequence[Measurement], config: Config) -> None:
    """Disturbed samples are taken again, unless the user has said that the machine is shared."""

    def each(step: Callable[[Measurement], None]) -> None:
        for one in rivals:
            if not one.failure:
                with one.own_failures():
                    step(one)

    def well() -> list[Measurement]:
        return [one for one in rivals if not one.failure]

    is_alone = len(rivals) == 1
    for one in () if is_alone else rivals:
        # Idle threads of OpenMP and the BLAS spin for milliseconds, on the cores that the next rival needs.
        one.trial.worker.takes_turns |= one.kind != "gpu"
    load = OtherLoad()
    each(Measurement.begin)
    for attempt in range(ATTEMPTS if config["exclusive"] else 1):
        if attempt:
            load = OtherLoad()
            for one in rivals:
                one.passes, one.timed_ms = [], []
        each(Measurement.take_passes)
        spent_s = 0.0
        if is_alone and well() and rivals[0].is_long and not rivals[0].trial.prepares:
            rivals[0].timed_ms = [one.compute.ms for one in rivals[0].passes]
            spent_s = sum(one.total_ms for one in rivals[0].passes) / 1e3
        begun, budget_s, target = monotonic() - spent_s, config["time_budget_s"], config["target_interval"]
        while any(
            wants_more(one.timed_ms, (monotonic() - begun) / len(rivals), budget_s, 1.0, target, PREFERRED_SAMPLES)
            for one in well()
        ):
            each(Measurement.take_sample)
            rivals = [*rivals[1:], rivals[0]]  # so that none always follows the same neighbour's work
        each(lambda one: one.conditions.update(one.trial.worker.ask("conditions")))
        if config["exclusive"] and any(one.kind != "gpu" for one in well()):
            load.wait_for_ticks()
        cores, idle_on_gpu = load.cores(), sum(one.kind == "gpu" for one in rivals) - 1 + _holds_gpu()
        for one in well():
            one.conditions["other_cpu_cores"] = cores
            if one.conditions.get("other_processes"):
                one.conditions["other_processes"] = max(0, one.conditions["other_processes"] - idle_on_gpu)
            one.disturbed = disturbance(one.conditions, one.kind, config)
        if not any(one.disturbed for one in well()):
            break
    each(lambda one: one.finish(is_alone))


def _holds_gpu() -> bool:
    """Whether this process has a context too, from a PyTorch reference or from the user's notebook."""
    return "torch" in sys.modules and bool(sys.modules["torch"].cuda.is_initialized())


def wants_more(
    taken_ms: list[float], spent_s: float, budget_s: float, share: float, target: float, preferred: int = ENOUGH_SAMPLES
) -> bool:
    """True until the median's interval is tight or `share` of the budget has gone; at least for one sample."""
    if not taken_ms:
        return True
    if len(taken_ms) >= MAX_SAMPLES or spent_s > _allowed_s(taken_ms, budget_s, share):
        return False
    return len(taken_ms) < preferred or not Timing.of(taken_ms).is_tight(target)


def _allowed_s(taken_ms: list[float], budget_s: float, share: float) -> float:
    if len(taken_ms) >= ENOUGH_SAMPLES:
        return share * budget_s
    allowance_s = SLOW_ALLOWANCE * budget_s
    return allowance_s if ENOUGH_SAMPLES * median(taken_ms) / 1e3 <= allowance_s else budget_s
