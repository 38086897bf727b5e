"""What the emulator reports: faults, each with one sentence, and the counts for each source line."""

from dataclasses import dataclass
from typing import NamedTuple

from kernel_ladder.emulator.ptx import Line

# {who} and {other} are threads or copies, {does} and {did} their accesses, and {there} the other's line.
SENTENCES = {
    "race": "{who} {does} {memory}, which {other} {did}{there}, and {no_order}",
    "copy_in_flight": "{who} {does} {memory} before {other} has waited for its cp.async to it{there}",
    "out_of_bounds": "{who} {does} {size} at {memory}, which has {length}",
    "misaligned": "{who} {does} {size} at {memory}, an address that is not aligned for it",
    "freed": "{who} {does} {memory}, which has been freed",
    "invalid_address": "{who} {does} the address {address:#x}, which is not in the device's memory",
    "unset": "{who} reads {memory}, which nothing has set",
    "absent_lane": "{who} uses a value shuffled from {other}, which takes no part in the shuffle",
    "skipped_barrier": "{who} waits at a barrier that {other} goes round, to write{there}",
    "divergent_barrier": "{who} waits at this barrier, while {other} waits at another{there}",
    "skipped_sync": "{who} waits for the lanes in its mask, but {other} goes round it, to write{there}",
    "missing_wait": "{who} arrives at a cuda::barrier whose last phase nobody has waited for",
    "not_in_mask": "{who} is not in the mask that it gives to a warp-level call",
    "partial_warp": "{who} runs a matrix instruction, which needs the whole warp, without {other}",
    "deadlock": "{who} waits here for ever, since {other} waits{there}",
    "assertion": "{who} fails an assertion",
    "trap": "{who} traps, as it does at a grid's barrier if the launch is not cooperative",
    "time_limit": "{who} was still running at the time limit",
}


class Actor(NamedTuple):
    """A thread of a kernel; or a copy or fill, which has no block, thread or line."""

    operation: str
    stream: int  # 0 is the default stream
    block: tuple[int, ...] | None = None
    thread: tuple[int, ...] | None = None
    line: Line | None = None
    access: str = ""

    def __str__(self) -> str:
        if self.thread is None or self.block is None:
            return self.operation
        return f"thread {_index(self.thread)} of block {_index(self.block)}"


def _index(coordinates: tuple[int, ...]) -> str:
    return str(coordinates[0] if len(coordinates) == 1 else coordinates)


@dataclass
class Finding:
    """The first fault of its kind on its line or pair of lines. `count` is how often it happened."""

    kind: str  # a key of SENTENCES
    actor: Actor
    other: Actor | None = None
    space: str = ""  # global, shared, local or param
    buffer: str = ""
    buffer_bytes: int = 0
    offset: int = 0  # in bytes from the buffer's start; for an invalid address, the address
    size: int = 0
    count: int = 1

    @property
    def file(self) -> str:
        return self._line.file

    @property
    def line(self) -> int:
        """Where a copy races with a kernel, the kernel's. 0 if there is none."""
        return self._line.line

    @property
    def _line(self) -> Line:
        return self.actor.line or (self.other and self.other.line) or Line("", 0)

    def __str__(self) -> str:
        actor, other = self.actor, self.other or Actor("another thread", self.actor.stream)
        who, whom = str(actor), str(other)
        if actor.stream != other.stream:
            who += f" in {_stream(actor)}"
            whom += f" of {other.operation}" * bool(other.thread) + f" in {_stream(other)}"
            no_order = "neither stream waits for the other"
        elif actor.block != other.block:
            no_order = "nothing orders the two blocks"
        else:
            no_order = "no __syncthreads or __syncwarp lies between them"
        there = ""
        if other.line:
            same_file = actor.line and actor.line.file == other.line.file and not other.line.caller
            there = f" at line {other.line.line}" if same_file else f" at {other.line}"
        sentence = SENTENCES[self.kind].format(
            who=who,
            other=whom,
            does=actor.access,
            did=other.access,
            there=there,
            no_order=no_order,
            memory=f"byte {self.offset} of {self._memory()}",
            size=_bytes(self.size),
            length=_bytes(self.buffer_bytes),
            address=self.offset % 2**64,
        )
        return f"{actor.line}: in {actor.operation}, {sentence}" if actor.line else sentence

    def _memory(self) -> str:
        whole = {"local": "its local memory", "param": "the kernel's parameters"}
        return whole.get(self.space) or "shared " * (self.space == "shared") + f"'{self.buffer}'"


def _stream(actor: Actor) -> str:
    return f"stream {actor.stream}" if actor.stream else "the default stream"


def _bytes(count: int) -> str:
    return f"{count} byte{'s' * (count != 1)}"


class Counts(NamedTuple):
    """Totals for one source line. A request is one warp's instruction, and an atomic counts as a store."""

    load_requests: int  # to global memory
    load_sectors: int
    store_requests: int
    store_sectors: int
    shared_requests: int
    bank_conflicts: int  # passes over shared memory beyond those that the requests need at least
    branches: int
    divergent_branches: int
