"""Telling the user of a dataset that loads, but perhaps not as they meant."""

import sys
from functools import cache


@cache  # one run loads a dataset many times
def warn(message: str) -> None:
    print(f"kernel-ladder: warning: {message}", file=sys.stderr)
