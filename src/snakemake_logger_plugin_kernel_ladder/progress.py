"""How far a run has got, as a bar on a terminal and as plain lines elsewhere."""

import os
from collections import Counter
from collections.abc import Mapping
from time import monotonic
from typing import NamedTuple, TextIO

BAR_WIDTH = 20
SECONDS_BETWEEN_LINES = 10


class _Running(NamedTuple):
    rule: str
    title: str
    threads: int
    begun: float


class Progress:
    def __init__(self, jobs_by_rule: Mapping[str, int]) -> None:
        self._planned, self._done = Counter(jobs_by_rule), Counter[str]()
        self._spent_s: dict[str, float] = dict.fromkeys(jobs_by_rule, 0.0)
        self._running: dict[int, _Running] = {}
        self._last_event = monotonic()

    def start(self, job: int, rule: str, wildcards: Mapping[str, str], threads: int) -> None:
        self._share_out_time()
        words = [value for name, value in wildcards.items() if name not in ("key", "section")]
        self._running[job] = _Running(rule, " ".join([rule, *words]), max(threads, 1), monotonic())

    def finish(self, job: int) -> None:
        self._share_out_time()
        if job in self._running:
            self._done[self._running.pop(job).rule] += 1

    @property
    def fraction(self) -> float:
        return self._done.total() / self._planned.total()

    @property
    def seconds_left(self) -> float | None:
        """Each job left is taken to last as long as its rule's did, or else as long as the slowest rule's."""
        each_s = {rule: self._spent_s.get(rule, 0) / count for rule, count in list(self._done.items())}
        left = self._planned - self._done
        usual_s = max(each_s.values(), default=None)
        return None if usual_s is None else sum(each_s.get(rule, usual_s) * count for rule, count in left.items())

    def __str__(self) -> str:
        text = f"{self._done.total()} of {self._planned.total()} jobs"
        if (left_s := self.seconds_left) is not None:
            text += f", about {_duration(left_s)} left"
        if running := list(self._running.values()):
            others = f" and {len(running) - 1} more" if running[1:] else ""
            text += f": {running[0].title} ({_duration(monotonic() - running[0].begun)}){others}"
        return text

    def _share_out_time(self) -> None:
        """Jobs side by side share the clock, so the rules' times add up to the run's."""
        now, threads = monotonic(), sum(job.threads for job in self._running.values())
        for job in self._running.values():
            share_s = (now - self._last_event) * job.threads / threads
            self._spent_s[job.rule] = self._spent_s.get(job.rule, 0) + share_s
        self._last_event = now


class Bar:
    """Drawn on the line below the cursor, since jobs print to the same terminal from their own processes."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._is_drawn = stream, False

    def show(self, progress: Progress) -> None:
        filled = round(progress.fraction * BAR_WIDTH)
        width = os.get_terminal_size(self._stream.fileno()).columns or 80
        line = f"[{'#' * filled:-<{BAR_WIDTH}}] {progress}"[: width - 1]
        print(f"\x1b[J\n{line}\x1b[A\r", end="", file=self._stream, flush=True)
        self._is_drawn = True

    def clear(self) -> None:
        if self._is_drawn:
            print("\x1b[J", end="", file=self._stream, flush=True)
        self._is_drawn = False


class Lines:
    def __init__(self, stream: TextIO) -> None:
        self._stream, self._next = stream, 0.0

    def show(self, progress: Progress) -> None:
        if monotonic() >= self._next:
            print(f"{progress}\n", end="", file=self._stream, flush=True)
            self._next = monotonic() + SECONDS_BETWEEN_LINES

    def clear(self) -> None:
        pass


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"
