"""Snakemake's logger `kernel-ladder`: progress in place of a paragraph for each job, and one line for a fault.

Snakemake finds a plugin by its package's name, and imports it on every start, so it imports nothing of kernel_ladder.
Its own log, under .snakemake/log, still has everything. So does the terminal under -n, -p or --verbose.
"""

import logging
import os
import re
import sys
from pathlib import Path
from threading import Event, Lock, Thread
from typing import Any

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent

from snakemake_logger_plugin_kernel_ladder.progress import Bar, Lines, Progress

CHATTER = re.compile(r"Assuming|Building DAG|Using shell|Conda environments|Complete log|Elapsed|Ignore corrupted")
SYSTEM_ERROR = re.compile(r"\[Errno (?:13|28|30|122)\] [\w -]+(?:: '.*')?")  # no permission, space, writing or quota
LOG_NOT_WRITTEN = f"exit status {os.EX_IOERR}."
ENDING = re.compile(r"Exiting because a job|.*At least one job did not complete|.*CalledProcessError", re.DOTALL)


class LogHandler(LogHandlerBase):
    writes_to_stream, writes_to_file = True, False
    has_filter = has_formatter = needs_rulegraph = False

    def __post_init__(self) -> None:
        logging.raiseExceptions = False  # On a full disk, Snakemake's own log would give a traceback for each line.
        asked: Any = self.common_settings
        self._shows_all = asked.dryrun or asked.printshellcmds or asked.verbose or asked.debug_dag
        self._stream = sys.stdout if asked.stdout else sys.stderr
        self._display = Bar(self._stream) if self._stream.isatty() else Lines(self._stream)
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


def _names_its_cause(log: Path) -> bool:
    return log.is_file() and b"kernel-ladder: " in log.read_bytes()[-8192:]
