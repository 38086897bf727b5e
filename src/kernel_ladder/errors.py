"""The errors that reach users as one message and no traceback, and the line of a user's code that each names."""

import errno
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, Self

from kernel_ladder.paths import PACKAGE, is_library

Cause = Literal[
    "declined",
    "over_budget",
    "no_gpu",
    "not_installed",
    "refused",
    "broken_compiler",
    "out_of_memory",
    "wrong_answer",
    "wrong_time",
    "sanitizer",
    "build",
    "error",
    "crash",
    "time_limit",
    "over_limit",
    "killed",
]
# Each cause's status, and whether its result stands until something that it depends on changes.
CAUSES: dict[str, tuple[Literal["skipped", "incorrect", "failed"], bool]] = {
    "declined": ("skipped", True),  # by the variant, or it needs another card
    "over_budget": ("skipped", True),
    "no_gpu": ("skipped", True),  # or no driver, nvcc or PyCUDA; the key holds the machine
    "not_installed": ("skipped", True),
    "refused": ("skipped", False),  # one of many workloads is bad, or too large for the host
    "broken_compiler": ("skipped", False),  # fixing one need not change its version
    "out_of_memory": ("skipped", False),
    "wrong_answer": ("incorrect", True),
    "wrong_time": ("incorrect", True),
    "sanitizer": ("incorrect", True),  # a race or a bad access, whatever the answer
    "build": ("failed", False),  # a compiler that fails does not list what it looked for
    "error": ("failed", False),  # an exception, or a misuse of the device
    "crash": ("failed", True),
    "time_limit": ("failed", True),
    "over_limit": ("failed", True),  # of the sandbox
    "killed": ("failed", False),  # by the system, which was short of memory or of cores
}


class LadderError(Exception):
    """An expected failure whose message names the cause."""

    exit_status = 1


class InputError(LadderError):
    """A bad file, option or config value."""

    exit_status = 2


class MachineError(LadderError):
    """A fault of the machine's, such as a full disk. No variant is blamed for it, and no record is written."""


class NoResult(LadderError):
    """Why a variant has no time. It becomes the `cause` and the `reason` of a result."""

    cause: Cause

    def __init__(self, message: str = "", cause: Cause | None = None) -> None:
        super().__init__(message)
        self.cause = cause or self.cause
        self.fault: dict[str, Any] = {}

    def at(self, **facts: Any) -> Self:
        """Add to the result's `fault`. What was found nearest to the fault is kept."""
        self.fault = facts | self.fault
        return self

    def reworded(self, message: str) -> Self:
        self.args = (message,)
        return self


class Unsupported(NoResult):
    """The variant cannot run this case on this machine. It is skipped, with this reason and remedy."""

    cause = "declined"


class WrongResult(NoResult):
    """The variant ran, but its result or its time cannot be trusted."""

    cause = "wrong_answer"


class VariantError(NoResult):
    """The variant did not compile, misused its device, crashed or hung."""

    cause = "error"


def error_for(cause: Cause, message: str) -> NoResult:
    kinds = {"skipped": Unsupported, "incorrect": WrongResult, "failed": VariantError}
    return kinds[CAUSES[cause][0]](message, cause)


def choose(kind: str, name: str, choices: Iterable[str]) -> str:
    """Return the choice that `name` spells in any letter case, or say what the choices are."""
    by_folded = {choice.casefold(): choice for choice in choices}
    folded = name.strip().casefold()
    if folded in by_folded:
        return by_folded[folded]
    close = get_close_matches(folded, by_folded, n=1)
    hint = f" (did you mean {by_folded[close[0]]!r}?)" if close else ""
    raise InputError(f"unknown {kind} {name!r}{hint}; choose from: {', '.join(sorted(by_folded.values()))}")


def users_place(error: BaseException) -> dict[str, Any]:
    """The `file` and `line` of the error's deepest place that is in no library; empty if there is none."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    own = [{"file": _short(Path(name)), "line": line} for name, line in places if not is_library(name)]
    return own[-1] if own else {}


def users_line(error: BaseException) -> str:
    """That place as "FILE, line N"."""
    return f"{place['file']}, line {place['line']}" if (place := users_place(error)) else ""


def is_machines_fault(error: BaseException) -> bool:
    """A full disk, or a folder of ours that cannot be written."""
    if not isinstance(error, OSError):
        return False
    files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
    callers = [name for name in files if Path(name).is_relative_to(PACKAGE) or not is_library(name)]
    is_ours = bool(callers) and is_library(callers[-1])
    return error.errno in (errno.ENOSPC, errno.EDQUOT) or (
        is_ours and error.errno in (errno.EROFS, errno.EACCES, errno.EPERM)
    )


def said(error: BaseException) -> str:
    return f"{type(error).__name__}: {error.msg if isinstance(error, SyntaxError) else error}"


@contextmanager
def blamed_on(source: str) -> Iterator[None]:
    """Run a workload's code. A mistake in it is bad input, and `source` is named where no line can be."""
    try:
        yield
    except LadderError:
        raise
    except (Exception, SystemExit) as error:
        if is_machines_fault(error):
            raise
        raise InputError(f"{users_line(error) or source}: {said(error)}") from None


def defined_at(method: Callable[..., Any]) -> str:
    """As "FILE, line N: NAME()", for a mistake that lies in what a function takes or returns."""
    code, name = getattr(method, "__code__", None), f"{getattr(method, '__name__', type(method).__name__)}()"
    if code is None or is_library(code.co_filename):
        return name
    return f"{_short(Path(code.co_filename))}, line {code.co_firstlineno}: {name}"


def call_method(method: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """Call a workload's method. One with the wrong parameters never starts, and so would leave no line."""
    try:
        return method(*arguments, **named)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            raise
        raise InputError(f"{defined_at(method)} has the wrong parameters: {error}") from None


def _short(file: Path) -> str:
    """Every ladder has a workload.py, so that name comes with its folder's."""
    return str(Path(*file.parts[-2:])) if file.name == "workload.py" else file.name
