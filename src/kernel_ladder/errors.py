"""The errors that reach users as one message and no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

# Starts the reason of a skip that is tried again: mending a compiler need not change its version.
BROKEN_COMPILER = "the compiler here fails even on an empty source"


class LadderError(Exception):
    """An expected failure whose message names the cause."""

    exit_status = 1


class InputError(LadderError):
    """A bad file, option or config value."""

    exit_status = 2


class MachineError(LadderError):
    """A fault of the machine's, such as a full disk. No variant is blamed for it, and no record is written."""


class Unsupported(LadderError):
    """The variant cannot run this case on this machine. It is skipped, with this reason and remedy."""


class VariantError(LadderError):
    """The variant did not compile, misused its device, crashed or hung."""


class OverLimit(VariantError):
    """A submission passed a limit on all of its calls together, so no one shape is to blame."""


class WrongResult(LadderError):
    """The variant ran, but its result or its time cannot be trusted."""


def choose(kind: str, name: str, choices: Iterable[str]) -> str:
    """Return the choice that `name` spells in any letter case, or say what the choices are."""
    by_folded = {choice.casefold(): choice for choice in choices}
    folded = name.strip().casefold()
    if folded in by_folded:
        return by_folded[folded]
    close = get_close_matches(folded, by_folded, n=1)
    hint = f" (did you mean {by_folded[close[0]]!r}?)" if close else ""
    raise InputError(f"unknown {kind} {name!r}{hint}; choose from: {', '.join(sorted(by_folded.values()))}")
