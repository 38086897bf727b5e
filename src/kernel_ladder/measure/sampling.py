"""How often a checked variant is timed, and the audits that its times must pass."""

from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median, median_low
from time import monotonic
from typing import Any

from kernel_ladder.errors import WrongResult
from kernel_ladder.measure.statistics import ENOUGH_SAMPLES, Timing
from kernel_ladder.measure.trial import Pass, Sample, Trial
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.host import Arrays

# From this length on, the launch gap is under 0.1% of a compute, so one from a whole pass counts as a sample.
LONG_MS = 25.0
PREFERRED_SAMPLES = 15
MAX_SAMPLES = 400
# A slow variant may take this many time budgets, if that gets it to ENOUGH_SAMPLES.
SLOW_ALLOWANCE = 8
# Transfers and whole passes are noisier and dearer: they get a share of the budget and a wider target.
PASS_BUDGET_SHARE, PASS_TARGET_FACTOR = 0.2, 3
AUDIT_ATTEMPTS = 6
UNSEEN_DRAWS = 6
# Past about a thousand queued launches the host waits, which would bring hidden work into the clock.
MAX_BURST = 400
TIME_SLICES_MS = 5.0  # that one other process on the GPU can take around a burst
# What one call after a pause may take on top of its usual time: threads to wake, code to fetch.
CPU_JITTER_MS, DEVICE_JITTER_MS, PREPARATION_JITTER_MS = 0.5, 0.05, 1.0


@dataclass
class Measurement:
    outputs: Arrays
    first_call_ms: float
    curve: list[dict[str, float]] = field(default_factory=list)
    compute: list[Sample] = field(default_factory=list)
    passes: list[Pass] = field(default_factory=list)
    overlapped_ms: list[float] = field(default_factory=list)
    conditions: dict[str, Any] = field(default_factory=dict)

    @property
    def compute_ms(self) -> list[float]:
        return [sample.ms for sample in self.compute]

    @property
    def end_to_end_ms(self) -> list[float]:
        return self.overlapped_ms or [one.total_ms for one in self.passes]


def measure(trial: Trial, config: Config) -> Measurement:
    problem = trial.problem
    budget_s, target = config["time_budget_s"], config["target_interval"]
    first = trial.run_pass(inspect=True)
    found = Measurement(trial.outputs, first.total_ms, [{"round": 1, **problem.score(trial.outputs)}])
    begun = monotonic()

    def timed_pass() -> None:
        found.passes.append(trial.run_pass())

    for round_ in problem.checkpoints[1:]:
        trial.advance_to(round_)
        timed_pass()
        found.outputs = trial.outputs
        found.curve.append({"round": round_, **problem.score(trial.outputs)})

    def reload_and_pass() -> None:
        trial.load(0)
        timed_pass()

    pass_target = PASS_TARGET_FACTOR * target
    _repeat(reload_and_pass, lambda: found.end_to_end_ms, begun, budget_s, PASS_BUDGET_SHARE, pass_target)
    is_long = median(one.compute.ms for one in found.passes) >= LONG_MS
    if is_long:
        found.compute = [one.compute for one in found.passes]
    else:
        begun = monotonic()
        trial.load(0)
        trial.worker.ask("send_inputs")
    trial.worker.ask("seal")
    _repeat(
        lambda: found.compute.append(trial.sample(hold=True)),
        lambda: found.compute_ms,
        begun,
        budget_s,
        1.0,
        target,
        PREFERRED_SAMPLES,
    )
    found.conditions = trial.worker.ask("conditions")
    trial.worker.ask("inspect", inputs=True)

    _audit_clock(trial, found, is_long)
    # Later rounds were new inputs already, so a job that is both iterated and very slow is spared one more.
    if len(problem.checkpoints) == 1 or median(found.compute_ms) < 1e3 * budget_s:
        _audit_memory(trial, found)
    if trial.overlaps:
        trial.overlapped()  # Its first call, and on other inputs than the ones that follow.
        trial.load(0)
        _repeat(
            lambda: found.overlapped_ms.append(trial.overlapped()),
            lambda: found.overlapped_ms,
            monotonic(),
            budget_s,
            PASS_BUDGET_SHARE,
            pass_target,
        )
        trial.worker.ask("inspect", inputs=False)
    return found


def _repeat(
    take: Callable[[], None],
    samples: Callable[[], list[float]],
    begun: float,
    budget_s: float,
    share: float,
    target: float,
    preferred: int = ENOUGH_SAMPLES,
) -> None:
    """Take samples until their median's interval is tight or `share` of the budget has gone; at least one."""
    while len(taken := samples()) < MAX_SAMPLES:
        if taken and monotonic() - begun > _allowed_s(taken, budget_s, share):
            return
        if len(taken) >= preferred and Timing.of(taken).is_tight(target):
            return
        take()


def _allowed_s(taken_ms: list[float], budget_s: float, share: float) -> float:
    if len(taken_ms) >= ENOUGH_SAMPLES:
        return share * budget_s
    allowance_s = SLOW_ALLOWANCE * budget_s
    return allowance_s if ENOUGH_SAMPLES * median(taken_ms) / 1e3 <= allowance_s else budget_s


def _audit_clock(trial: Trial, found: Measurement, is_long: bool) -> None:
    """Compare the worker's clock with the parent's, over the same run, until the whole device is idle.

    This catches work on a stream that the device's clock does not wait for, and a patched timer.
    """

    slack_ms = 2.0 + TIME_SLICES_MS * found.conditions.get("other_processes", 0)

    def agrees(sample: Sample) -> bool:
        return sample.witnessed_ms <= 1.15 * sample.ms + slack_ms

    if is_long and any(agrees(one.compute) for one in found.passes):
        return
    call_ms = max(min(one.compute.witnessed_ms for one in found.passes) - 0.2, 1e-3)
    # Hidden work grows with the length of a burst, and a busy machine's delays do not.
    for attempt in range(AUDIT_ATTEMPTS):
        repeats = int(min(MAX_BURST, max(1, LONG_MS * 2 ** min(attempt, 3) / call_ms)))
        burst = trial.sample(hold=False, repeats=repeats)
        if agrees(burst):
            return
        slack_ms = max(slack_ms, 2.0 + 2 * trial.idle_gap_ms())
    raise WrongResult(
        f"its clock showed {burst.ms / repeats:.3g} ms a call, but the device was busy for "
        f"{burst.witnessed_ms / repeats:.3g} ms: work ran outside the timed streams, or the timer was changed"
    )


def _audit_memory(trial: Trial, found: Measurement) -> None:
    """Inputs that the variant has never seen must come out right, and about as fast as the familiar ones."""
    usual_ms = median(found.compute_ms)
    compute = _Stage("compute()", CPU_JITTER_MS if trial.in_place else DEVICE_JITTER_MS, [usual_ms])
    preparation = _Stage("preparation", PREPARATION_JITTER_MS, [median(one.preparation_ms for one in found.passes)])
    for draw in range(1, UNSEEN_DRAWS + 1):
        sample = trial.sample_unseen(draw)
        compute.new_ms.append(sample.ms)
        preparation.new_ms.append(trial.unseen_preparation_ms)
        suspects = [stage for stage in (compute, preparation) if stage.is_slow_on_new]
        if not suspects:
            if usual_ms >= LONG_MS:
                found.compute.append(sample)
            return
        # The same again, now that it has seen them: a machine that has become busy slows this too.
        compute.seen_ms.append(trial.sample_unseen(draw).ms)
        preparation.seen_ms.append(trial.unseen_preparation_ms)
    stage = suspects[0]
    raise WrongResult(
        f"{stage.name} takes {stage.seen_ms[0]:.3g} ms on inputs that it has seen, but {min(stage.new_ms):.3g} ms "
        "on new ones: it reuses earlier answers"
    )


@dataclass
class _Stage:
    name: str
    jitter_ms: float
    seen_ms: list[float]  # the usual time first
    new_ms: list[float] = field(default_factory=list)

    @property
    def is_slow_on_new(self) -> bool:
        return min(self.new_ms) > 3 * max(self.seen_ms[0], median_low(self.seen_ms)) + self.jitter_ms
