"""Streams, events and graphs. Work runs at once, in the order of its calls; these say what CUDA would have ordered."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from kernel_ladder.emulator.errors import CAPTURE_UNSUPPORTED, CudaError

Clock = dict[int, int]  # for each stream's number, the first block of its last operation that is known to be over


@dataclass(eq=False)
class Graph:
    """Recorded calls, each with the stream that it was made on."""

    origin: "Stream"
    calls: list[tuple["Stream", Callable[["Stream"], None]]] = field(default_factory=list)


@dataclass(eq=False)
class Stream:
    number: int
    blocking: bool  # whether it waits for the default stream, and that for it
    clock: Clock = field(default_factory=dict)
    capture: Graph | None = None


@dataclass(eq=False)
class Event:
    clock: Clock = field(default_factory=dict)
    capture: Graph | None = None


@dataclass
class Operation:
    """A launch, copy or fill, which owns a range of the blocks' numbers."""

    name: str
    stream: int
    first: int
    last: int
    launch: Any = None


def _join(clock: Clock, other: Clock) -> None:
    clock.update({stream: first for stream, first in other.items() if first > clock.get(stream, 0)})


class Streams:
    """Wherever a stream is asked for, None is the default one."""

    def __init__(self) -> None:
        self.default_stream, self._numbers = Stream(0, True), count(1)
        self._busy: dict[Stream, list[Operation]] = {}  # the streams used since the device was last idle
        self._host: Clock = {}
        self._next_block = 1

    def stream(self, blocking: bool = True) -> Stream:
        return Stream(next(self._numbers), blocking)

    def record(self, stream: Stream | None = None, event: Event | None = None) -> Event:
        """An event at the stream's end: this one, or a new one."""
        recorded = event or Event()
        recorded.capture = (stream or self.default_stream).capture
        self._submit(stream, lambda on: setattr(recorded, "clock", dict(on.clock)))
        return recorded

    def wait(self, stream: Stream | None, event: Event) -> None:
        """Make the stream's later work wait for the event."""
        if stream and event.capture and event.capture.origin.capture is event.capture:
            stream.capture = event.capture
        self._submit(stream, lambda on: _join(on.clock, event.clock))

    def synchronize(self, until: Stream | Event | None = None) -> None:
        """Make the host wait for a stream, an event, or with None the whole device."""
        if until is None:
            for stream in self._busy:
                stream.clock = {}
            self._busy, self._host = {}, {}
        elif until.capture and until.capture.origin.capture:
            raise CudaError("the host cannot wait for work that is being captured", CAPTURE_UNSUPPORTED)
        else:
            _join(self._host, self.record(until).clock if isinstance(until, Stream) else until.clock)

    def begin_capture(self, stream: Stream) -> None:
        if stream is self.default_stream or stream.capture:
            raise CudaError("the default stream cannot be captured, nor one that already is", CAPTURE_UNSUPPORTED)
        stream.capture = Graph(stream)

    def end_capture(self, stream: Stream) -> Graph:
        if (graph := stream.capture) is None:
            raise CudaError("the stream is not being captured", CAPTURE_UNSUPPORTED)
        for member in (stream, *(member for member, _ in graph.calls)):
            member.capture = None
        return graph

    def replay(self, graph: Graph, stream: Stream | None = None) -> None:
        def run(on: Stream) -> None:
            branches: dict[Stream, Stream] = defaultdict(lambda: self.stream(blocking=False), {graph.origin: on})
            for member, call in graph.calls:
                self._submit(branches[member], call)

        self._submit(stream, run)

    def _submit(self, stream: Stream | None, call: Callable[[Stream], None]) -> None:
        stream = stream or self.default_stream
        if stream.capture:
            stream.capture.calls.append((stream, call))
            return
        self._busy.setdefault(stream, [])
        _join(stream.clock, self._host)
        for other in self._busy if stream is self.default_stream else [self.default_stream] * stream.blocking:
            if other.blocking:
                _join(stream.clock, other.clock)
        call(stream)

    def _concurrent(self, stream: Stream) -> list[Operation]:
        """The operations that this stream's next one does not wait for, in order."""
        found: list[Operation] = []
        for other, operations in self._busy.items():
            found += operations[bisect_right(operations, stream.clock.get(other.number, 0), key=_first) :]
        return sorted(found, key=_first)

    def _append(self, stream: Stream, name: str, blocks: int, launch: Any = None) -> Operation:
        operation = Operation(name, stream.number, self._next_block, self._next_block + blocks - 1, launch)
        self._next_block += blocks
        self._busy[stream].append(operation)
        stream.clock[stream.number] = operation.first
        return operation


def _first(operation: Operation) -> int:
    return operation.first
