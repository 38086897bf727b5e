"""A batch of matrices as one tall matrix."""

from copy import copy
from typing import Any


def as_rows(buffer: Any) -> Any:
    """A view of a (batch, m, width) buffer as (batch × m, width), for copies and tensor maps that go by rows."""
    view = copy(buffer)
    view.host = buffer.host.reshape(-1, buffer.shape[-1])
    view.shape, view.rows = view.host.shape, len(view.host)
    return view
