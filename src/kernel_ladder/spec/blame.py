"""Turning an exception in a user's Python into one line with its file and line."""

import errno
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kernel_ladder.errors import InputError, LadderError
from kernel_ladder.paths import KERNELS, PACKAGE

LIBRARIES = [PACKAGE, *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib"))]


def users_line(error: BaseException) -> str:
    """The deepest place of the error that is in no library, as "FILE, line N"; empty if there is none."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    own = [(Path(name), line) for name, line in places if not is_library(name)]
    return f"{_short(own[-1][0])}, line {own[-1][1]}" if own else ""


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


def call(method: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """Call a workload's method. One with the wrong parameters never starts, and so would leave no line."""
    try:
        return method(*arguments, **named)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            raise
        raise InputError(f"{defined_at(method)} has the wrong parameters: {error}") from None


def is_library(name: str) -> bool:
    path = Path(name)
    if path.is_relative_to(KERNELS):
        return False
    is_compiled = name.startswith(("<frozen", "<string")) or path.suffix in (".pyx", ".c")
    return is_compiled or "site-packages" in path.parts or any(path.is_relative_to(root) for root in LIBRARIES)


def _short(file: Path) -> str:
    """Every ladder has a workload.py, so that name comes with its folder's."""
    return str(Path(*file.parts[-2:])) if file.name == "workload.py" else file.name
