"""From the measured spans of copies and kernels to a timeline that is short enough to keep in a record."""

from kernel_ladder.backends.base import Span

MAX_SPANS = 300


def tidy(spans: list[Span]) -> list[Span]:
    """`spans` are in the order that they were queued in, each between two events on its stream."""
    spans = [span.copy() for span in spans]
    for kind in ("upload", "download"):
        # A stream's event does not wait for the bus, which carries one copy at a time each way.
        free_ms = 0.0
        for span in sorted((span for span in spans if span["kind"] == kind), key=lambda span: span["end_ms"]):
            span["start_ms"], free_ms = max(span["start_ms"], free_ms), span["end_ms"]
    if len(spans) > MAX_SPANS:
        spans = _joined(spans)
    return sorted(spans, key=lambda span: span["start_ms"])[:MAX_SPANS]


def _joined(spans: list[Span]) -> list[Span]:
    """Neighbours of one kind on one stream become one span."""
    joined: list[Span] = []
    last: dict[int, Span] = {}
    for span in spans:
        before = last.get(span["stream"])
        if before is None or before["kind"] != span["kind"]:
            joined.append(span)
            last[span["stream"]] = span
            continue
        before["end_ms"] = span["end_ms"]
        before["name"] = ", ".join(dict.fromkeys([*before["name"].split(", "), span["name"]]))
    return joined
