"""The start and the end of a run, in Snakemake's own process."""

import json
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fcntl import LOCK_EX, LOCK_NB, flock
from logging.handlers import QueueHandler
from typing import Any, NoReturn

from snakemake.logging import logger

from kernel_ladder.config import Config, load_config
from kernel_ladder.errors import LadderError
from kernel_ladder.pipeline.ledger import ERROR, STATE
from kernel_ladder.pipeline.plan import Plan
from kernel_ladder.pipeline.request import read_request


def make_plan(config: Config) -> Plan:
    """`config` is Snakemake's: the user's files and --config, merged."""
    with _one_line_errors():
        request = read_request()
        settings = load_config(
            {key: value for key, value in config.items() if key not in request.config}, request.config
        )
        if request.runs_jobs:
            _lock_working_folder()
        return Plan(settings, request)


def check_targets(plan: Plan, workflow: Any) -> None:
    with _one_line_errors():
        plan.check_targets([rule.name for rule in workflow.rules])


def begin(plan: Plan, dag: Any) -> None:
    with _one_line_errors():
        ERROR.unlink(missing_ok=True)
        plan.write_orders(_forced_outputs(dag))
    if not plan.request.verbose:
        _quieten_terminal()


def end_in_error() -> None:
    """Snakemake's own status is 1 whatever went wrong. A job that knows the cause has left it here."""
    if ERROR.is_file():
        _exit(*json.loads(ERROR.read_bytes()))


def _forced_outputs(dag: Any) -> Iterable[str]:
    return [str(path) for job in dag.needrun_jobs() if dag.reason(job).forced for path in job.output]


def _quieten_terminal() -> None:
    """Snakemake writes a paragraph for each of some 200 jobs. Its log keeps them; each timed job prints a line."""

    def is_news(record: logging.LogRecord) -> bool:
        return record.levelno > logging.INFO

    for handler in logger.handlers:
        if not isinstance(handler, logging.FileHandler | QueueHandler):
            handler.addFilter(is_news)


def _lock_working_folder() -> None:
    STATE.mkdir(parents=True, exist_ok=True)
    lock = os.open(STATE / "lock", os.O_RDWR | os.O_CREAT, 0o666)  # Never closed: it goes when this process does.
    try:
        flock(lock, LOCK_EX | LOCK_NB)
    except BlockingIOError:
        print("Waiting: another kernel-ladder run is using this folder.", file=sys.stderr, flush=True)
        flock(lock, LOCK_EX)


@contextmanager
def _one_line_errors() -> Iterator[None]:
    try:
        yield
    except (LadderError, OSError) as error:
        _exit(getattr(error, "exit_status", 1), str(error))


def _exit(status: int, message: str) -> NoReturn:
    print(f"kernel-ladder: {message}", file=sys.stderr, flush=True)
    sys.exit(status)
