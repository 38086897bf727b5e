"""The start of each job's command line."""

import json
import os
import shlex
import sys
from pathlib import Path

from kernel_ladder.config import Config
from kernel_ladder.locks import IN_PIPELINE
from kernel_ladder.paths import PACKAGE, bytecode_variables
from kernel_ladder.pipeline.selection import STATE
from kernel_ladder.pipeline.workarounds import Request


def python_command(in_conda: bool) -> str:
    """A Python that can import kernel_ladder."""
    path = str(_package_alone()) if in_conda else os.environ.get("PYTHONPATH")
    variables = [f"PYTHONPATH={path}"] if path else []
    variables += [f"{name}={value}" for name, value in bytecode_variables().items() if not in_conda]
    return shlex.join(["env", *variables, "python" if in_conda else sys.executable, "-P"])


def job_command(config: Config, request: Request) -> str:
    """TERM keeps the jobs' spinners off a terminal where the run's progress shows already."""
    arguments = shlex.join([json.dumps(dict(config)), request.place])
    python = python_command(request.in_conda)
    return f"TERM=dumb {IN_PIPELINE}={os.getpid()} {python} -m kernel_ladder.pipeline {arguments}"


def _package_alone() -> Path:
    """A folder with only this package in it. Its own may be site-packages, which would hide conda's libraries."""
    link = STATE / "python" / PACKAGE.name
    if link.resolve() != PACKAGE:
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(PACKAGE)
    return link.parent.resolve()
