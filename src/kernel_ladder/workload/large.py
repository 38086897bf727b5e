"""Large cases. Their answers stay where they were made, or are worked out a few rows at a time."""

from collections.abc import Callable, Iterator
from time import thread_time
from typing import Any, Self

import numpy as np

from kernel_ladder.arrays import THREADS, Arrays, InParts
from kernel_ladder.workload import Workload, call_reference, make_inputs
from kernel_ladder.workload.sizes import whole_numbers, with_counts

PIECE_ELEMENTS = {"numpy": 1 << 18, "torch": 1 << 21}
SAMPLE_ELEMENTS = 1 << 21  # that the tolerance and the self-test are based on
LEAST_PIECES = 8
SPARE_ROWS = 8  # more than there are fresh sets
SLOW_S = 1e-7  # for each element: an answer that takes longer is kept


class Rows:
    """A case in which each row of the answer depends on the same row of some inputs, and on all of the others."""

    def __init__(self, workload: Workload, field: str, inputs: Arrays) -> None:
        self._workload, self._field, self.count = workload, field, getattr(workload, field)
        self._instances: dict[int, Workload] = {}
        few = make_inputs(self.instance(3))
        self.split = [name for name in inputs if few[name].shape != inputs[name].shape]
        if any(inputs[name].shape != (self.count, *few[name].shape[1:]) or len(few[name]) != 3 for name in self.split):
            raise ValueError("the field is more than a count of rows")
        self._row = sum(inputs[name].size for name in self.split) // self.count
        others = sum(array.size for name, array in inputs.items() if name not in self.split)
        self.step = max(1, max(PIECE_ELEMENTS[workload.reference_backend], 4 * others) // self._row)

    @classmethod
    def of(cls, workload: Workload, inputs: Arrays) -> Self | None:
        """Found by trial: some rows must give the same answer together as they do in two unequal parts."""
        largest = max(inputs.values(), key=lambda array: array.size)
        for (field, axis), size in whole_numbers(workload).items():
            if axis is not None or size != len(largest):
                continue
            try:
                rows = cls(workload, field, inputs)
                if rows.count < LEAST_PIECES * rows.step:
                    continue
                stop = max(3, rows.step)
                cut = stop // 3 | 1
                whole, *parts = (rows.solve(inputs, *ends) for ends in ((0, stop), (0, cut), (cut, stop)))
                if all(
                    len(array) == stop and _agree(array, [part[name] for part in parts])
                    for name, array in whole.items()
                ):
                    return rows
            except Exception:  # Sizes that we made up may break any assumption of the workload's.
                continue
        return None

    def instance(self, count: int) -> Workload:
        if count not in self._instances:
            self._instances[count] = with_counts(self._workload, {(self._field, None): count})
        return self._instances[count]

    def solve(self, inputs: Arrays, start: int, stop: int) -> Arrays:
        return call_reference(self.instance(stop - start), self._take(inputs, slice(start, stop)), np.float64)

    def pieces(self, inputs: Arrays, outputs: Arrays) -> Iterator[tuple[Workload, Arrays, Arrays, Arrays]]:
        """A few rows at a time: their workload, inputs, outputs and right answer."""
        for start in range(0, self.count, self.step):
            stop = min(self.count, start + self.step)
            given, got = (
                self._take(inputs, slice(start, stop)),
                {name: one[start:stop] for name, one in outputs.items()},
            )
            yield self.instance(stop - start), given, got, self.solve(inputs, start, stop)

    def sample(self, inputs: Arrays) -> Arrays:
        """Rows from all over the case."""
        count = min(self.count, max(2, SAMPLE_ELEMENTS // self._row))
        return self._take(inputs, np.linspace(0, self.count - 1, count).astype(int))

    def with_spare_rows(self, inputs: Arrays) -> Arrays:
        """The first rows again after the last, so that each set of inputs can be a window on one array."""
        return {
            name: np.concatenate([one, one[:SPARE_ROWS]]) if name in self.split else one for name, one in inputs.items()
        }

    def window(self, longer: Arrays, number: int) -> Arrays:
        start = number % SPARE_ROWS
        return self._take(longer, slice(start, start + self.count))

    def answer(self, solve: Callable[[int, int], Arrays]) -> dict[str, Any]:
        kept: dict[int, Arrays] = {}

        def piece(index: int) -> Arrays:
            if index in kept:
                return kept[index]
            begun, found = thread_time(), solve(index * self.step, min(self.count, (index + 1) * self.step))
            if not index or thread_time() - begun > SLOW_S * (
                self.step * self._row + sum(map(np.size, found.values()))
            ):
                kept[index] = found
            return found

        # A piece's temporaries are some ten times its inputs. PyTorch has threads of its own.
        threads = min(THREADS, 1 + self.count // self.step // 64) if self._workload.reference_backend == "numpy" else 1
        return {name: _Pieces(name, first, self.count, piece, threads) for name, first in piece(0).items()}

    def _take(self, inputs: Arrays, rows: Any) -> Arrays:
        return {name: array[rows] if name in self.split else array for name, array in inputs.items()}


class _Pieces(InParts):
    def __init__(self, name: str, first: np.ndarray, rows: int, piece: Callable[[int], Arrays], threads: int) -> None:
        super().__init__((rows, *first.shape[1:]), first.dtype, first.size, threads)
        self._name, self._piece = name, piece

    def read(self, start: int) -> np.ndarray:
        return self._piece(start // self.step)[self._name].reshape(-1)


def _agree(whole: np.ndarray, parts: list[np.ndarray]) -> bool:
    joined = np.concatenate(parts)
    if joined.shape != whole.shape or whole.dtype.kind not in "fc":
        return np.array_equal(joined, whole)
    return np.allclose(joined, whole, rtol=1e-11, atol=1e-13 * np.abs(whole[np.isfinite(whole)]).max(initial=0))
