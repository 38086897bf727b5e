"""Running what a Recorder recorded on a call's addresses, with as little as possible done for each call."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

from kernel_ladder.arrays import round_up
from kernel_ladder.backends.device import Buffer
from kernel_ladder.errors import Unsupported
from kernel_ladder.operators.recording import Recorder, Step

BUFFER_ALIGNMENT = 512
Placed = list[tuple[Any, list[tuple[int, int, int]], Any]]  # a step's values, the places to put in them, and `run`


class Replay:
    """A call's addresses are those of the `given` buffers, then of `workspace_bytes`, then of `kept_bytes`.

    `once` fills the kept memory from the inputs whose positions are `sources`, and `each` does the rest. Replays
    with equal `preparation` can share that memory. Where nothing can be kept, `each` does it all.
    """

    def __init__(
        self,
        recorder: Recorder,
        given: Sequence[Buffer | None],
        constants: Collection[str],
        stages: tuple[list[Step], list[Step], list[Step]],  # what comes before `prepare`, its own, and `compute`'s
    ) -> None:
        once, prepare, compute = stages
        self._recorder = recorder
        self._places = {buffer.address: (index, 0) for index, buffer in enumerate(given) if buffer is not None}
        own = [buffer for buffer in recorder.buffers if buffer.address not in self._places]
        if stray := [buffer.name for buffer in own if buffer.role == "input"]:
            raise Unsupported(f"this variant cannot be an operator: {stray[0]!r} is none of the inputs")

        used = self._used_by(once)
        read = [buffer for buffer in used if buffer.address in self._places]
        kept = [buffer for buffer in used if buffer.role == "prepared"]
        from_constants = read and all(buffer.role == "input" and buffer.name in constants for buffer in read)
        # What `prepare` may write differs from call to call, and a build's own variables hold one set of constants.
        if not (from_constants and kept) or {*kept} & {*self._used_by(prepare)} or recorder.processor.has_variables:
            once, prepare, read, kept = [], once + prepare, [], []
        self.sources = [self._places[buffer.address][0] for buffer in read]
        self.preparation = self._identity(once)

        zeroed = [buffer for buffer in own if buffer.role == "prepared" and buffer not in kept]
        scratch = [buffer for buffer in own if buffer.role != "prepared"]
        zeroed_bytes = self._lay_out(zeroed, len(given))
        self.workspace_bytes = self._lay_out(scratch, len(given), start=zeroed_bytes)
        self.kept_bytes = self._lay_out(kept, len(given) + 1)
        self.once = self._placed(self._zeroing(kept, self.kept_bytes) + once)
        self.each = self._placed(self._zeroing(zeroed, zeroed_bytes) + prepare + compute)

    def _pointers(self, step: Step) -> Mapping[int, Buffer]:
        return {at: buffer for at, value in enumerate(step.values) if (buffer := self._recorder.buffer_at(value))}

    def _used_by(self, steps: list[Step]) -> list[Buffer]:
        return list(dict.fromkeys(buffer for step in steps for buffer in self._pointers(step).values()))

    def _identity(self, steps: list[Step]) -> Hashable:
        """All but the stand-in addresses, which depend on what else was allocated."""
        used, described = self._used_by(steps), []
        for step in steps:
            values = list(step.values)
            for at, buffer in self._pointers(step).items():
                values[at] = used.index(buffer), values[at] - buffer.address
            described.append((step.what, *values))
        return *described, *((buffer.name, buffer.role, buffer.shape, buffer.dtype) for buffer in used)

    def _lay_out(self, buffers: list[Any], index: int, start: int = 0) -> int:
        """Places them one after another, and returns where they end."""
        for buffer in buffers:
            self._places[buffer.address] = index, start
            start += round_up(max(buffer.nbytes, 1), BUFFER_ALIGNMENT)
        return start

    def _zeroing(self, buffers: list[Any], nbytes: int) -> list[Step]:
        recorder = self._recorder
        if not buffers:
            return []
        return recorder.record(lambda: recorder.record_call("fill", recorder.fill, buffers[0].address, 0, nbytes))

    def _placed(self, steps: list[Step]) -> Placed:
        def place(step: Step, at: int, buffer: Buffer) -> tuple[int, int, int]:
            index, start = self._places[buffer.address]
            return at, index, start + step.values[at] - buffer.address

        return [(step.values, [place(step, *one) for one in self._pointers(step).items()], step.run) for step in steps]


def run_steps(steps: Placed, addresses: list[int], stream: Any) -> None:
    """The steps' values are rewritten in place, so the caller must hold a lock. A launch copies them."""
    for values, places, run in steps:
        for at, index, offset in places:
            values[at] = addresses[index] + offset
        run(stream)
