"""The start of each job's command line."""

import json
import os
import shlex
import sys
from pathlib import Path

import numpy

from kernel_ladder.config import Config
from kernel_ladder.measure.machine import IN_PIPELINE
from kernel_ladder.paths import PACKAGE
from kernel_ladder.pipeline.selection import STATE
from kernel_ladder.pipeline.workarounds import Request


def python_command(config: Config, in_conda: bool) -> str:
    """A Python that can import kernel_ladder."""
    path = str(_package_alone()) if in_conda else os.environ.get("PYTHONPATH")
    variables = [f"PYTHONPATH={path}"] if path else []
    if not in_conda and not Path(numpy.__spec__.cached or "").is_file():
        # Some containers have libraries without bytecode, and write none. Each job would compile PyTorch anew.
        prefix = os.environ.get("PYTHONPYCACHEPREFIX") or config.cache("bytecode")
        variables += ["PYTHONDONTWRITEBYTECODE=", f"PYTHONPYCACHEPREFIX={prefix}"]
    return shlex.join(["env", *variables, "python" if in_conda else sys.executable, "-P"])


def job_command(config: Config, request: Request) -> str:
    """TERM keeps the jobs' spinners off a terminal where the run's progress shows already."""
    arguments = shlex.join([json.dumps(dict(config)), request.place])
    python = python_command(config, request.in_conda)
    return f"TERM=dumb {IN_PIPELINE}=1 {python} -m kernel_ladder.pipeline.jobs {arguments}"


def _package_alone() -> Path:
    """A folder with only this package in it. Its own may be site-packages, which would hide conda's libraries."""
    link = STATE / "python" / PACKAGE.name
    if link.resolve() != PACKAGE:
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(PACKAGE)
    return link.parent.resolve()
