"""How much memory this process may really use."""

import resource
from contextlib import suppress
from pathlib import Path

import psutil

from kernel_ladder.errors import InputError

CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def memory_cap() -> tuple[int, str]:
    """The smallest of the machine's memory, `ulimit` and any cgroup's limit, with its name."""
    caps = [(psutil.virtual_memory().total, "this machine's")]
    for kind, flag in ((resource.RLIMIT_AS, "-v"), (resource.RLIMIT_DATA, "-d")):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            caps.append((limit, f"ulimit {flag}'s"))
    return min([*caps, *((limit, "the cgroup's") for limit in _cgroup_limits())])


def require_memory(nbytes: float) -> None:
    """Refuse a case before allocating it. The other half is for the worker's copy."""
    cap, whose = memory_cap()
    if nbytes > cap / 2:
        raise InputError(f"the case needs {nbytes / 1e9:.3g} GB; the limit is half of {whose} {cap / 1e9:.3g} GB")


def _cgroup_limits() -> list[int]:
    """Of this process's group and each above it. Version 2 has no controller's name in its line."""
    limits = []
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                with suppress(OSError, ValueError):  # No such file, or "max".
                    file = CGROUPS / controllers / folder / ("memory.limit_in_bytes" if controllers else "memory.max")
                    limits.append(int(file.read_text()))
    return limits
