"""A batch of matrices as one tall matrix. Users' copies of version 0.1's `streams` and `hopper` import this."""

from typing import Any


def as_rows(buffer: Any) -> Any:
    return buffer.reshape(-1, buffer.shape[-1])
