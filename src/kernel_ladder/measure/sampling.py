"""How often checked variants are timed. Rivals are sampled interleaved."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from statistics import median
from time import monotonic
from typing import Any, Self

from kernel_ladder.config import Config
from kernel_ladder.errors import NoResult, VariantError, WrongResult
from kernel_ladder.measure.checks import Checker, StageTimes, note_error
from kernel_ladder.measure.executor import Executor
from kernel_ladder.measure.machine import OtherLoad, disturbance, present_core
from kernel_ladder.measure.record import Result
from kernel_ladder.measure.sanity import check_clock, check_fresh_inputs, check_physical_limit
from kernel_ladder.measure.statistics import ENOUGH_SAMPLES, Timing
from kernel_ladder.measure.turns import Turns
from kernel_ladder.measure.worker import worker_pids

# From this length on, the launch gap is under 0.1% of a compute, so one from a whole pass counts as a sample.
LONG_MS = 25.0
PREFERRED_SAMPLES = 15
MAX_SAMPLES = 400
# A slow variant may take this many time budgets, if that gets it to ENOUGH_SAMPLES.
SLOW_ALLOWANCE = 8
# The other clocks are noisier or matter less: they get a share of the budget and a wider target.
SIDE_SHARE, SIDE_TARGET_FACTOR = 0.2, 3
# A time gets the interval of one this much longer. At 1%, that is half of what a verdict allows for the clock's ticks.
LONGER_MS = {"gpu": 0.01, "other": 0.25}
ATTEMPTS = 3  # at samples that nothing disturbed


class Sampler:
    """One variant's samples on one case. `failure` is set, in place of raising, so that its rivals can go on."""

    def __init__(self, checker: Checker, config: Config, kind: str, facts: dict[str, Any]) -> None:
        self.checker, self.kind, self.facts, self._config = checker, kind, facts, config
        checker.fenced = True
        self._budget_s = config.time_budget_s
        self.passes: list[StageTimes] = []
        self.timed_ms: list[float] = []  # of `prepare` and `compute` together
        self.host_ms: list[float] = []
        self.compute_ms: list[float] = []
        self.overlapped_ms: list[float] = []
        self.timeline: list[dict[str, Any]] = []
        self.conditions: dict[str, Any] = {}
        self.disturbed = ""
        self.keeps_outputs = True  # those of the case itself, as `outputs`
        self.failure: NoResult | None = None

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
        """The first pass, which is not timed."""
        checker, oracle = self.checker, self.checker.oracle
        self.first_call_ms = checker.first_pass().total_ms
        self.curve = [{"round": 1, **oracle.score(checker.outputs)}]

    def take_rounds(self) -> None:
        """An iterated job's later ones."""
        checker, oracle = self.checker, self.checker.oracle
        for round_ in oracle.checkpoints[1:]:
            checker.advance_to(round_)
            self.passes.append(checker.run_pass())
            self.curve.append({"round": round_, **oracle.score(checker.outputs)})
        self.outputs = checker.outputs if self.keeps_outputs else {}

    def take_passes(self) -> None:
        """Whole passes. They leave the case's inputs on the device."""

        def take() -> None:
            self.checker.load(0)
            self.passes.append(self.checker.run_pass())

        spent_s = sum(one.total_ms for one in self.passes) / 1e3
        self._side_samples(take, lambda: [one.total_ms for one in self.passes], spent_s)
        if len(self.checker.oracle.checkpoints) > 1:
            self.checker.load(0)
            self.checker.worker.ask(Executor.send_inputs)
        self.checker.worker.ask(Executor.hash_inputs)

    def take_sample(self) -> None:
        sample = self.checker.sample(hold=True, prepare=self.checker.prepares)
        self.timed_ms.append(sample.ms)
        self.host_ms.append(sample.host_ms)

    def wants_more(self, taken_ms: list[float], spent_s: float, is_side: bool = False) -> bool:
        share, factor, preferred = (SIDE_SHARE, SIDE_TARGET_FACTOR, 0) if is_side else (1, 1, PREFERRED_SAMPLES)
        longer_ms = median(taken_ms or [0]) + LONGER_MS.get(self.kind, LONGER_MS["other"])
        half_width_ms = factor * self._config.target_interval * longer_ms
        return wants_more(taken_ms, spent_s, self._budget_s, share, half_width_ms, preferred)

    def read_conditions(self) -> None:
        found = self.checker.worker.ask(Executor.conditions)._asdict()
        self.conditions = {name: value for name, value in found.items() if value is not None}

    def finish(self, is_alone: bool, load: OtherLoad) -> None:
        checker, self.load = self.checker, load
        if checker.prepares and self.is_long:
            self.compute_ms = [one.compute.ms for one in self.passes]
        elif checker.prepares:
            self._side_samples(lambda: self.compute_ms.append(checker.sample(hold=True).ms), lambda: self.compute_ms)
        checker.worker.ask(Executor.inspect, inputs=True)
        unheld = [] if checker.prepares else [one.compute for one in self.passes]
        with self._unless_disturbed():
            check_clock(checker, unheld, self.conditions.get("other_processes", 0))
        usual_ms = median(self.timed_ms)
        # Later rounds were new inputs already, so a job that is both iterated and very slow is spared one more.
        if len(checker.oracle.checkpoints) <= 1 or usual_ms < 1e3 * self._budget_s:
            with self._unless_disturbed():
                sample = check_fresh_inputs(checker, usual_ms, median(one.pack_ms for one in self.passes))
                if sample and usual_ms >= LONG_MS and is_alone:
                    self.timed_ms.append(sample.ms)
        if checker.overlaps:
            checker.overlapped()  # Its first call, and on other inputs than the ones that follow.
            checker.load(0)
            self._side_samples(lambda: self.overlapped_ms.append(checker.overlapped()), lambda: self.overlapped_ms)
            self.timeline = checker.worker.ask(Executor.timeline)
            checker.worker.ask(Executor.inspect, inputs=False)

    def attempt(self, step: Callable[[Self], None]) -> None:
        try:
            if not self.failure:
                step(self)
        except NoResult as error:
            self.failure = error
        except (LookupError, TypeError, ValueError, ArithmeticError) as error:
            if self.checker.worker.spec.trusted:
                raise
            # A stranger's worker may answer with any facts, and must not stop a whole class with them.
            self.failure = VariantError(f"its answers cannot be read ({type(error).__name__})", "crash")

    def fill_in(self, result: Result) -> None:
        """Its statistics, its flags and its physical limit."""
        checker, passes, oracle = self.checker, self.passes, self.checker.oracle
        result.kernel = Timing.of(self.kernel_ms)
        result.compute = Timing.of(self.compute_ms or self.timed_ms)
        result.end_to_end = Timing.of(self.end_to_end_ms)
        result.transfer = Timing.of([0.0 if checker.in_place else one.transfer_ms for one in passes])
        if checker.stages & {"pack", "prepare"}:
            result.preparation = Timing.of([one.pack_ms + one.prepare_ms for one in passes])
        result.constants_ms, result.first_call_ms = checker.constants_ms, self.first_call_ms
        note_error(result, checker.error)
        if self.kind == "gpu":
            result.host_ms = median(self.host_ms or [one.compute.host_ms for one in passes])
        result.score = {name: value for name, value in self.curve[-1].items() if name != "round"}
        result.curve = self.curve if oracle.checkpoints else []
        result.flops, result.bytes = oracle.flops or None, oracle.least_bytes(result.precision)
        result.conditions, result.disturbed, result.timeline = self.conditions, self.disturbed, self.timeline
        if (count := len(result.kernel.samples_ms)) < ENOUGH_SAMPLES:
            result.flags.append(f"few samples: {count} fitted the time budget, so the interval is their range")
        if throttled := self.conditions.get("throttled"):
            result.flags.append(f"throttled: {', '.join(throttled)}")
        if self.disturbed:
            result.flags.append(f"disturbed: {self.disturbed}, so this time is no evidence")
        check_physical_limit(result, self.facts, oracle.states_bytes)

    @contextmanager
    def _unless_disturbed(self) -> Iterator[None]:
        """Other programs can make an honest time fail a sanity check. It is then no evidence, and no fault."""
        try:
            yield
        except WrongResult as error:
            cause = disturbance({"other_cpu_cores": self.load.cores()}, "cpu", self._config)
            if error.cause != "wrong_time" or not cause:
                raise
            self.disturbed = self.disturbed or cause

    def _side_samples(self, take: Callable[[], None], taken: Callable[[], list[float]], spent_s: float = 0) -> None:
        begun = monotonic() - spent_s
        while self.wants_more(taken(), monotonic() - begun, is_side=True):
            take()


def sample_together(rivals: Sequence[Sampler], config: Config, turns: Turns) -> None:
    """Disturbed samples are taken again, unless the user has said that the machine is shared."""

    def each(step: Callable[[Sampler], None]) -> None:
        for one in rivals:
            one.attempt(step)

    def well() -> list[Sampler]:
        return [one for one in rivals if not one.failure]

    is_alone = len(rivals) == 1
    for one in () if is_alone else rivals:
        # Idle threads of OpenMP and the BLAS spin for milliseconds, on the cores that the next rival needs.
        one.checker.worker.takes_turns |= one.kind != "gpu" or not one.checker.worker.spec.trusted
    if not is_alone and all(one.kind == "cpu" and one.facts.get("threads") == 1 for one in rivals):
        core = present_core()  # A process tends to keep its core, and cores differ in speed.
        for one in rivals:
            one.checker.worker.keep_to(core)
    lends_gpu = turns.stop_lending()
    load = OtherLoad(worker_pids())
    each(Sampler.take_rounds)
    for attempt in range(ATTEMPTS if config.exclusive else 1):
        if attempt:
            load = OtherLoad(worker_pids())
            for one in rivals:
                one.passes, one.timed_ms = [], []
        each(Sampler.take_passes)
        spent_s = 0.0
        # With no launch gap, or one too short to matter, the compute of a whole pass is a sample too.
        if is_alone and well() and (rivals[0].is_long or rivals[0].kind == "cpu") and not rivals[0].checker.prepares:
            rivals[0].timed_ms = [one.compute.ms for one in rivals[0].passes]
            spent_s = sum(one.total_ms for one in rivals[0].passes) / 1e3
        begun = monotonic() - spent_s
        while any(one.wants_more(one.timed_ms, (monotonic() - begun) / len(rivals)) for one in well()):
            each(Sampler.take_sample)
            rivals = [*rivals[1:], rivals[0]]  # so that none always follows the same neighbour's work
        each(Sampler.read_conditions)
        if config.exclusive and any(one.kind != "gpu" for one in well()):
            load.wait_for_ticks()
        cores, idle_on_gpu = load.cores(), max(turns.own_contexts(), sum(one.kind == "gpu" for one in rivals)) - 1
        for one in well():
            one.conditions["other_cpu_cores"] = cores
            if one.conditions.get("other_processes"):
                one.conditions["other_processes"] = max(0, one.conditions["other_processes"] - idle_on_gpu)
            one.disturbed = disturbance(one.conditions, one.kind, config)
        if not any(one.disturbed for one in well()):
            break
    turns.lends_gpu = lends_gpu and not rivals[0].checker.overlaps  # Its samples' budget would go on waiting.
    each(lambda one: one.finish(is_alone, load))


def wants_more(
    taken_ms: list[float], spent_s: float, budget_s: float, share: float, half_width_ms: float, preferred: int = 0
) -> bool:
    """True until the median's interval is tight or `share` of the budget has gone; at least for one sample."""
    if not taken_ms:
        return True
    if len(taken_ms) >= MAX_SAMPLES or spent_s > _allowed_s(taken_ms, budget_s, share):
        return False
    return len(taken_ms) < preferred or not Timing.of(taken_ms).is_tight(half_width_ms)


def _allowed_s(taken_ms: list[float], budget_s: float, share: float) -> float:
    if len(taken_ms) >= ENOUGH_SAMPLES:
        return share * budget_s
    allowance_s = SLOW_ALLOWANCE * budget_s
    return allowance_s if ENOUGH_SAMPLES * median(taken_ms) / 1e3 <= allowance_s else budget_s
