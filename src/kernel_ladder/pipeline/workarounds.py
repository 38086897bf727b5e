"""What users are promised and Snakemake has no public way to give. Each function says what is missing.

Nothing else in the project touches Snakemake's `workflow` object beyond its rules, and nothing here makes a job due.
"""

import errno
import json
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import psutil
from filelock import FileLock, Timeout

from kernel_ladder.config import Config, load_config, split_assignments
from kernel_ladder.errors import InputError, LadderError, MachineError, choose
from kernel_ladder.files import write_text
from kernel_ladder.pipeline.selection import STATE, STORE

LOCK, LAST_RUN, CAUSE = STATE / "lock", STATE / "last-run", STATE / "cause.json"
DEFAULT_RATE_LIMIT = (100, 1)  # Snakemake's, as jobs and seconds. No option turns it off.
_held: list[Any] = []


@dataclass(frozen=True)
class Request:
    targets: list[str] = field(default_factory=list)
    forced: list[str] = field(default_factory=list)
    forces_all: bool = False
    on_cluster: bool = False
    on_node: bool = False  # this is the Snakemake that a cluster started for one job
    in_conda: bool = False

    @property
    def place(self) -> str:
        """Where jobs run, if they see another machine or toolchain than Snakemake does."""
        return "-".join(["cluster"] * self.on_cluster + ["conda"] * self.in_conda)


def read_settings(workflow: Any, config: Mapping[str, Any]) -> Config:
    """Snakemake reads the path 007 as the number 7, so values of --config are taken as they were typed."""
    given, typed = workflow.config_settings.config, split_assignments(workflow.config_settings.config_args or [])
    # A module has a config of its own, and the parent's keys are none of its business.
    typed = {key: text for key, text in typed.items() if key in config and config[key] == given.get(key)}
    return load_config({key: value for key, value in config.items() if key not in typed}, typed)


def read_request(workflow: Any, rules: Mapping[str, Any]) -> Request:
    """The report is of what was asked for, and -f on a target times it again, but a rule is told neither."""
    asked, own_names = workflow.dag_settings, {proxy.rule.name: name for name, proxy in rules.items()}

    def own(words: Iterable[str]) -> list[str]:  # A module's rules may have been renamed.
        return [own_names.get(word) or os.path.relpath(word) for word in words]

    forced = own([*asked.forcerun, *(asked.targets if asked.forcetargets else [])])
    if workflow.executor_plugin and not workflow.dryrun and not workflow.remote_exec:
        _take_folder(workflow)
        _drop_rate_limit(workflow)
    # A dry run replaces the executor. This setting is all that is left of a cluster's.
    would_submit = workflow.execution_settings.use_threads if workflow.dryrun else workflow.non_local_exec
    return Request(
        targets=own(asked.targets or asked.forcerun),
        forced=forced,
        forces_all=asked.forceall or "benchmark" in forced,
        on_cluster=would_submit or workflow.remote_exec,
        on_node=workflow.remote_exec,
        in_conda=any(method.name == "CONDA" for method in workflow.deployment_settings.deployment_method),
    )


def spellings(names: set[str]) -> list[str]:
    """Targets take any letter case, but a rule has one name, and is defined before the targets are known."""
    return sorted({*names, *(word for word in sys.argv[1:] if word.casefold() in names)})


def refuse_target(word: str, names: Iterable[str]) -> NoReturn:
    """Snakemake's own refusal offers no choices, and its exit status is that of a failed variant."""
    with one_line_errors():
        raise InputError(f"write the target {word!r} as {choose('target', word, names)!r}")


def keep_config_out_of_shell(workflow: Any, config: Config) -> None:
    """A cluster's executor pastes --config into a shell command, which would run a $(…) in a path."""
    if workflow.non_local_exec:
        write_text(STATE / "config.json", json.dumps(dict(config)))
        workflow.config_settings.config_args = []
        workflow.config_settings.configfiles = [(STATE / "config.json").absolute()]


@contextmanager
def one_line_errors() -> Iterator[None]:
    """Snakemake would show a traceback, and exit with 1 whatever the cause."""
    try:
        yield
    except (LadderError, OSError) as error:
        _exit(getattr(error, "exit_status", 1), str(error))


def leave_cause(status: int, message: str) -> int:
    """Say why a job failed, in its log and for `exit_with_cause`. If the disk is full, the status says so."""
    line = " ".join(message.splitlines())
    try:
        print(f"kernel-ladder: {line}", flush=True)
        write_text(CAUSE, json.dumps([status, line]))
    except OSError:
        os._exit(os.EX_IOERR)  # Python would try to flush the log again, and complain.
    return status


def exit_with_cause() -> None:
    """Snakemake's status is 1 whatever a job's was, and `onerror` is not told which job failed."""
    if CAUSE.is_file():
        _exit(*json.loads(CAUSE.read_bytes()))


def _take_folder(workflow: Any) -> None:
    """Snakemake's lock refuses a second run, and after a kill it stays, as do its temporary folders."""
    STATE.mkdir(parents=True, exist_ok=True)
    _held.append(lock := FileLock(LOCK, mode=0o666, thread_local=False))  # It goes when this process does.
    try:
        lock.acquire(blocking=False)
    except Timeout:
        print("Waiting: another kernel-ladder run is using this folder.", file=sys.stderr, flush=True)
        lock.acquire()
    except (NotImplementedError, OSError) as error:
        if getattr(error, "errno", errno.ENOSYS) not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        raise MachineError(
            f"the file system of {Path.cwd()} has no file locks, which keep two runs apart; "
            "mount it with the option `flock`, or run in another folder with --directory"
        ) from None
    temporary = [workflow.snakemake_tmp_dir, Path(workflow.sourcecache.runtime_cache_path)]
    with suppress(OSError, ValueError):
        process, *names = LAST_RUN.read_text().split()
        for ours, name in () if psutil.pid_exists(int(process)) else zip(temporary, names, strict=True):
            if re.fullmatch(r"(snakemake|tmp)\w{8}", name):
                shutil.rmtree(ours.with_name(name), ignore_errors=True)
    for left in [*STATE.rglob(".partial-*"), *STORE.rglob(".partial-*"), CAUSE]:
        left.unlink(missing_ok=True)
    LAST_RUN.write_text(" ".join([str(os.getpid()), *(path.name for path in temporary)]))


def _drop_rate_limit(workflow: Any) -> None:
    """Under the limit, each ended job leaves a timer that wakes the scheduler once a second for the rest of the run.

    After a hundred jobs that takes a good part of a core, beside the timings. The limit is for a cluster's queue.
    """
    settings = workflow.scheduling_settings
    limit = settings.max_jobs_per_timespan
    if limit and (limit.max_jobs, limit.timespan) == DEFAULT_RATE_LIMIT and not workflow.non_local_exec:
        settings.max_jobs_per_timespan = None


def _exit(status: int, message: str) -> NoReturn:
    print(f"kernel-ladder: {message}", file=sys.stderr, flush=True)
    sys.exit(status)
