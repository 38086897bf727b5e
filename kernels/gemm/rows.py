"""A batch of matrices as one tall matrix."""

from typing import Any


def as_rows(buffer: Any) -> Any:
    return buffer.reshape(-1, buffer.shape[-1])
