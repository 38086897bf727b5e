"""The start and the end of a run, in Snakemake's own process."""

import json
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fcntl import LOCK_EX, LOCK_NB, flock
from logging.handlers import QueueHandler
from pathlib import Path
from typing import Any, NoReturn

import numpy
from snakemake.logging import logger

from kernel_ladder.errors import LadderError
from kernel_ladder.pipeline.ledger import ERROR, ORDERS, STATE
from kernel_ladder.pipeline.plan import Plan
from kernel_ladder.pipeline.request import Request, read_request
from kernel_ladder.spec.config import load_config


def make_plan(workflow: Any) -> Plan:
    with _one_line_errors():
        if workflow.remote_exec:  # A cluster's node parses the Snakefile again, and must come to the same jobs.
            orders = json.loads(ORDERS.read_bytes())
            return Plan(orders["config"], Request(**orders["request"]))
        request = read_request()
        from_files = {key: value for key, value in workflow.config.items() if key not in request.config}
        settings = load_config(from_files, request.config)
        if request.runs_jobs:
            _lock_working_folder()
        return Plan(settings, request)


def confirm(plan: Plan, workflow: Any) -> None:
    """Call once every rule is defined."""
    with _one_line_errors():
        plan.check_targets([rule.name for rule in workflow.rules])
        if plan.request.runs_jobs and not workflow.remote_exec:
            plan.backdate_due_records()


def begin(plan: Plan, workflow: Any) -> None:
    with _one_line_errors():
        ERROR.unlink(missing_ok=True)
        plan.write_orders(_forced_outputs(workflow.dag))
    # A cluster's executor would paste these into a shell command. Its jobs have the orders instead.
    workflow.config_settings.config_args = workflow.config_settings.configfiles = []
    _keep_bytecode(plan.config["cache_dir"])
    if not plan.request.verbose:
        _quieten_terminal()


def end_in_error() -> None:
    """Snakemake's own status is 1 whatever went wrong. A job that knows the cause has left it here."""
    if ERROR.is_file():
        _exit(*json.loads(ERROR.read_bytes()))


def _forced_outputs(dag: Any) -> Iterable[str]:
    return [str(path) for job in dag.needrun_jobs() if dag.reason(job).forced for path in job.output]


def _keep_bytecode(cache_dir: str) -> None:
    """Some containers have libraries without bytecode, and write none. Each job would then compile PyTorch anew."""
    if not Path(numpy.__spec__.cached or "").is_file():
        os.environ.setdefault("PYTHONPYCACHEPREFIX", str(Path(cache_dir).resolve() / "bytecode"))
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def _quieten_terminal() -> None:
    """Snakemake writes a paragraph for each of some 200 jobs. Its log keeps them; each timed job prints a line."""

    def is_news(record: logging.LogRecord) -> bool:
        return record.levelno > logging.INFO and not ERROR.is_file()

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
