"""Snakemake's logger `kernel-ladder`: progress in place of a paragraph for each job, and one line for a fault.

Snakemake finds a plugin by its package's name, and imports it on every start, so it imports nothing of kernel_ladder.
Its own log, under .snakemake/log, still has everything. So does the terminal under -n, -p or --verbose.
"""

import logging
import os
import re
import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from threading import Event, Lock, Thread
from time import monotonic
from typing import Any, NamedTuple, TextIO

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent

CHATTER = re.compile(r"Assuming|Building DAG|Using shell|Conda environments|Complete log|Elapsed|Ignore corrupted")
SYSTEM_ERROR = re.compile(r"\[Errno (?:13|28|30|122)\] [\w -]+(?:: '.*')?")  # no permission, space, writing or quota
LOG_NOT_WRITTEN = f"exit status {os.EX_IOERR}."
ENDING = re.compile(r"Exiting because a job|.*At least one job did not complete|.*CalledProcessError", re.DOTALL)

BAR_WIDTH = 20
SECONDS_BETWEEN_LINES = 10

ERASE_BELOW, LINE_UP = "\x1b[J", "\x1b[A\r"


class LogHandler(LogHandlerBase):
    writes_to_stream, writes_to_file = True, False
    has_filter = has_formatter = needs_rulegraph = False

    def __post_init__(self) -> None:
        logging.raiseExceptions = False  # On a full disk, Snakemake's own log would give a traceback for each line.
        asked: Any = self.common_settings
        self._shows_all = asked.dryrun or asked.printshellcmds or asked.verbose or asked.debug_dag
        self._stream = sys.stdout if asked.stdout else sys.stderr
        self._display = ProgressDisplay(self._stream)
        self._progress: Progress | None = None
        self._ended, self._drawing = Event(), Lock()
        self._faults: list[str] = []
        self._disk_faults: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        event, facts = getattr(record, "event", None), vars(record)
        if self._shows_all:
            self._say(self.format(record))
        elif record.levelno >= logging.ERROR:
            self._end_display()
            self._note_fault(record, event)
        elif CHATTER.match(record.getMessage()):
            pass
        elif record.levelno >= logging.WARNING:
            self._say(self.format(record))
        elif event == LogEvent.RUN_INFO and "stats" in facts:
            self._progress = Progress({rule: count for rule, count in facts["stats"].items() if rule != "total"})
            Thread(target=self._keep_showing, daemon=True).start()
        elif self._progress is None:
            if event is None:
                self._say(self.format(record))
        elif event == LogEvent.JOB_INFO:
            self._progress.start(facts["jobid"], facts["rule_name"], facts["wildcards"], facts["threads"])
            if facts["rule_name"].endswith("verdict"):  # It prints the table that ends a run.
                self._end_display()
        elif event == LogEvent.JOB_FINISHED:
            self._progress.finish(facts["job_id"])

    def close(self) -> None:
        self._end_display()
        # A Snakefile that exits has named the cause. Otherwise a bad disk is that of whatever else went wrong.
        if not isinstance(sys.exception(), SystemExit):
            for line in self._disk_faults[:1] or dict.fromkeys(self._faults):
                self._say(line)
        self._disk_faults, self._faults = [], []
        super().close()

    def _note_fault(self, record: logging.LogRecord, event: LogEvent | None) -> None:
        text, facts = self.format(record), vars(record)
        if event == LogEvent.JOB_ERROR:
            logs = [Path(log) for log in facts["log"]]
            if not any(map(_names_its_cause, logs)):
                where = f"; see {', '.join(facts['log'])}" if logs else ""
                self._faults.append(f"kernel-ladder: a job of the rule {facts['rule_name']} failed{where}")
        elif LOG_NOT_WRITTEN in text:
            self._disk_faults.append(f"kernel-ladder: No space left on device, or no quota, in {Path.cwd()}")
        elif cause := SYSTEM_ERROR.findall(text):
            where = "" if "'" in cause[-1] else f", in {Path.cwd()}"
            self._disk_faults.append(f"kernel-ladder: {cause[-1]}{where}")
        elif not ENDING.match(text):
            self._faults.append(text)

    def _keep_showing(self) -> None:
        while not self._ended.wait(0.2):
            with self._drawing:
                if self._progress and not self._ended.is_set():
                    self._display.show(self._progress)

    def _end_display(self) -> None:
        with self._drawing:
            self._ended.set()
            self._display.clear()

    def _say(self, text: str) -> None:
        if text and text != "None":
            self._display.clear()
            print(text, file=self._stream, flush=True)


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


class ProgressDisplay:
    """A bar on a terminal, and elsewhere a plain line now and then."""

    def __init__(self, stream: TextIO) -> None:
        from rich.console import Console  # only a run that uses this logger waits for the import

        self._console = Console(file=stream, markup=False, emoji=False, highlight=False)
        self._is_drawn, self._next_line = False, 0.0

    def show(self, progress: Progress) -> None:
        if self._console.file.isatty() and self._console.is_interactive:
            self._draw(progress)
        elif monotonic() >= self._next_line:
            self._console.print(str(progress), soft_wrap=True)
            self._next_line = monotonic() + SECONDS_BETWEEN_LINES

    def clear(self) -> None:
        if self._is_drawn:
            print(ERASE_BELOW, end="", file=self._console.file, flush=True)
        self._is_drawn = False

    def _draw(self, progress: Progress) -> None:
        """Below the cursor, and not as Rich's live display: jobs print to this terminal from their own processes."""
        from rich.progress_bar import ProgressBar

        bar = ProgressBar(total=1, completed=progress.fraction, width=BAR_WIDTH)
        with self._console.capture() as line:
            room = max(self._console.width - BAR_WIDTH - 2, 0)
            self._console.print(bar, f" {str(progress)[:room]}", end="", sep="", soft_wrap=True)
        print(f"{ERASE_BELOW}\n{line.get()}{LINE_UP}", end="", file=self._console.file, flush=True)
        self._is_drawn = True


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"


def _names_its_cause(log: Path) -> bool:
    return log.is_file() and b"kernel-ladder: " in log.read_bytes()[-8192:]
