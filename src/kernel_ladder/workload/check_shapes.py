"""The check shapes of a workload that states none. Each is tried on the workload's own code before it is used."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from kernel_ladder.arrays import round_up
from kernel_ladder.errors import InputError, LadderError, said, users_line
from kernel_ladder.workload import Workload, make_inputs, names_in_reference, watch_reference
from kernel_ladder.workload.endless import limit_first_run
from kernel_ladder.workload.sizes import LARGEST_SETTING, Count, Counts, shrunk_counts, whole_numbers, with_counts

# By the number of sizes: the boundary that check shapes fall around, so that they stay small.
BOUNDARIES = {1: 1024, 2: 128, 3: 64}
# A number up to this that sets no shape may still be a k or a window, so the sizes that are above it stay there.
LARGEST_BOUND = 256
# One past each of these: two warps, a tile, a block, and a block of 4-wide vectors.
LIMITS = (64, 256, 1024, 4096)
NARROW, WIDEST = 128, 16384  # A size under the first only passes a block. One up to the second passes itself too.
MOST_ELEMENTS, MOST_COST = 1 << 22, 1 << 25  # of a wide shape's arrays, and of its reference's steps
ROW_ELEMENTS, STRESSED_ELEMENTS = 1 << 20, 1 << 16
ARRANGEMENTS = 4
TRANSFORMS = {f"{start}fft{end}" for start in ("", "i", "r", "ir") for end in ("", "2", "n")}


class CheckShape(NamedTuple):
    workload: Workload
    is_wide: bool = False  # larger than the case in one size
    is_stressed: bool = False


class Trial(NamedTuple):
    workload: Workload
    counts: Counts
    inputs: dict[str, tuple[int, ...]]
    outputs: dict[str, tuple[int, ...]]
    cost: int
    calls: set[str]

    @property
    def elements(self) -> int:
        return sum(map(math.prod, [*self.inputs.values(), *self.outputs.values()]))

    @property
    def output_sizes(self) -> np.ndarray:
        return np.array([size for shape in self.outputs.values() for size in shape])


class DerivedShapes:
    """A size is a whole number above 8 that some array's shape follows. Every other field stays as in the case."""

    def __init__(self, workload: Workload) -> None:
        self._workload, self._case = workload, whole_numbers(workload)
        self._trials: dict[tuple[int, ...], Trial | None] = {}
        self._slips: list[str] = []  # errors that do not look meant
        self.shapes: list[CheckShape] = []
        self.notes: list[str] = []
        large = [name for name in sorted(self._case, key=self._case.__getitem__) if self._case[name] > LARGEST_SETTING]
        if large and (base := self._find_base()):
            self._base = base
            self._find_sizes(large)
            found = {tuple(trial.counts.items()): (trial, is_stressed) for trial, is_stressed in self._candidates()}
            self.shapes = [
                CheckShape(trial.workload, any(size > self._case[name] for name, size in counts), is_stressed)
                for counts, (trial, is_stressed) in found.items()
                if trial.counts != self._case
            ]
            self._report_fixed_sizes()

    def _try(self, counts: Counts) -> Trial | None:
        """Sizes that we made up may break any assumption of the workload's."""
        key, instance = tuple(counts.values()), None
        if key not in self._trials:
            self._trials[key] = None
            try:
                inputs = make_inputs(instance := with_counts(self._workload, counts))
                if counts != self._case:
                    limit_first_run(instance, next((one.workload for one in self._trials.values() if one), None))
                answer, steps = watch_reference(instance, inputs)
                if all(array.size and not np.isnan(array).any() for array in answer.values()):
                    shapes = ({name: array.shape for name, array in arrays.items()} for arrays in (inputs, answer))
                    self._trials[key] = Trial(instance, counts, next(shapes), next(shapes), steps.cost, steps.names)
            except Exception as error:
                if instance and not isinstance(error, LadderError | AssertionError):
                    self._slips.append(f"{users_line(error) or type(instance).__name__}: {said(error)}")
        return self._trials[key]

    def _find_base(self) -> Trial | None:
        """A small instance that works."""
        attempts = [*shrunk_counts(self._case), self._case]
        base = next(filter(None, map(self._try, attempts)), None)
        for name, size in attempts[0].items():
            base = base and (self._try(base.counts | {name: size}) or base)
        return base

    def _find_sizes(self, large: list[Count]) -> None:
        base = self._base
        self._steps: dict[Count, int] = {}  # what each size must be a multiple of
        self._others: dict[Count, Trial] = {}  # the base with another value of each
        self._stuck: dict[Count, str] = {}  # those that take no other value by themselves, with the first slip
        for name in large:
            size, slips = base.counts[name], len(self._slips)
            for step in (step for step in range(1, min(size, 1024) + 1) if size % step == 0):
                if near := self._with_one_of(name, size - step, size + step):
                    other = self._with_one_of(name, size // 2, 2 * size) or near
                    if (other.inputs, other.outputs) != (base.inputs, base.outputs):
                        self._steps[name], self._others[name] = step, other
                    break
            else:
                self._steps[name], self._stuck[name] = 1, "".join(self._slips[slips:][:1])
        restored = self._try(self._case | {name: base.counts[name] for name in self._steps})
        self._base = restored or base
        self._bounds = [
            name for name, size in self._case.items() if name in self._steps or size <= LARGEST_BOUND or not restored
        ]

    def _with_one_of(self, name: Count, *sizes: int) -> Trial | None:
        return next(filter(None, (self._try(self._base.counts | {name: size}) for size in sizes if size)), None)

    def _candidates(self) -> Iterator[tuple[Trial, bool]]:
        """Tiny; middling; under and on a power of two; with remainders; wide in each size; with the case's rows."""
        tiny = max([3, *((size + 1) | 1 for size in self._case.values() if size <= LARGEST_SETTING)])
        edge = BOUNDARIES.get(len(self._steps), 16)
        rules = (
            lambda place, size: tiny + 2 * place,
            *[lambda place, size: edge // 3 + 2 + 2 * place] * (edge > 64),
            lambda place, size: edge - 1 - 2 * place,
            lambda place, size: edge * (1 + place % 2),
            lambda place, size: edge + (size % edge or 1),
            lambda place, size: tiny + 4 + 2 * place,
        )
        *usual, small = (self._following(rule, edge) for rule in rules)
        yield from ((trial, False) for trial in usual if trial)
        if not small:
            return
        inner_first = sorted(filter(self._is_inputs, self._others), key=self._depth)
        rows = small
        for name in inner_first:
            is_inner = name == inner_first[0]
            if wide := self._widened(small, name):
                yield wide, is_inner and wide.elements <= ROW_ELEMENTS
                growth = (self._case[name] / rows.counts[name]) ** self._power(small, wide, name)
                if name != inner_first[-1] and rows.elements * growth <= (
                    ROW_ELEMENTS if is_inner else STRESSED_ELEMENTS
                ):
                    rows = self._try(rows.counts | {name: self._case[name]}) or rows
        if rows is not small:
            yield rows, True

    def _following(self, rule: Callable[[int, int], int], edge: int) -> Trial | None:
        """No size passes one that is larger in the case: NumPy would give the top 7 of 5, and a kernel need not."""
        case, ranks = self._case, sorted({self._case[name] for name in self._steps})
        for keeps_equal in (False, True):
            counts = dict(case)
            for place, name in enumerate(self._steps):
                wanted = rule(ranks.index(case[name]) if keeps_equal else place, case[name])
                least = max([1, *(counts[other] for other in self._bounds if case[other] < case[name])])
                counts[name] = min(case[name], self._fitted(name, wanted + round_up(max(0, least - wanted), edge)))
            if trial := self._try(counts):
                return trial
        found = self._base  # Some sizes depend on others, so each goes as far as it can by itself.
        for name in reversed(self._steps):
            sizes = counts[name], min(case[name], _power_of_two(counts[name]))
            found = next(filter(None, (self._try(found.counts | {name: size}) for size in sizes)), found)
        pairs = ((one, other) for one in self._bounds for other in self._steps if case[one] < case[other])
        is_in_order = all(found.counts[one] <= found.counts[other] for one, other in pairs)
        keeps_settings = all(found.counts[name] == case[name] for name in case if name not in self._steps)
        return found if is_in_order and keeps_settings else None

    def _widened(self, small: Trial, name: Count) -> Trial | None:
        """One size is just past the largest limit at which the reference is still cheap."""
        size = self._case[name]
        limits = [limit for limit in LIMITS if size >= NARROW or limit <= 1024]
        limits += [_power_of_two(size)] if limits[-1] < size <= WIDEST else []
        found = [small]
        for limit in (limit for limit in limits if limit >= small.counts[name]):
            if len(found) > 1:
                growth, (before, last) = limit / found[-1].counts[name], found[-2:]
                power = math.log(max(1, last.cost / max(1, before.cost)), last.counts[name] / before.counts[name])
                elements = last.elements * growth ** self._power(before, last, name)
                if elements > MOST_ELEMENTS or last.cost * growth ** max(1, power) > MOST_COST:
                    break
            sizes = self._fitted(name, limit + 1), 2 * limit
            if not (trial := next(filter(None, (self._try(small.counts | {name: one}) for one in sizes)), None)):
                break
            if not self._may_pass_others(name, small, trial):
                return None
            found.append(trial)
        return found[-1] if len(found) > 1 else None

    def _may_pass_others(self, name: Count, small: Trial, wide: Trial) -> bool:
        """Whether the answer's shape follows it as before. That of a filter longer than its signal does not."""
        if self._case[name] == max(self._case[other] for other in self._steps):
            return True
        base, other = self._base, self._others[name]
        if len({len(trial.output_sizes) for trial in (base, other, small, wide)}) > 1:
            return False
        trend = np.sign(other.output_sizes - base.output_sizes) * np.sign(other.counts[name] - base.counts[name])
        return np.array_equal(trend, wide.output_sizes >= 2 * small.output_sizes)

    def _fitted(self, name: Count, size: int) -> int:
        """The length of a Fourier transform that is a power of two stays one, as most kernels for it need."""
        transforms = TRANSFORMS & {*self._base.calls, *names_in_reference(self._workload)}
        is_length = name in self._others and (self._depth(name) == 0 or any(one[-1] != "t" for one in transforms))
        if transforms and is_length and self._case[name] == _power_of_two(self._case[name]):
            return _power_of_two(size)
        return round_up(size, self._steps[name])

    def _is_inputs(self, name: Count) -> bool:
        """A size of the outputs alone, such as a histogram's bins, is more of a setting, and is never widened."""
        return self._others[name].inputs != self._base.inputs

    def _depth(self, name: Count) -> int:
        """How far from the last axis it lies in the largest input that follows it."""
        base, other = self._base.inputs, self._others[name].inputs
        for key in sorted(base, key=lambda key: -math.prod(base[key])):
            pairs = zip(base[key][::-1], other.get(key, ())[::-1], strict=False)
            if axes := [axis for axis, (one, changed) in enumerate(pairs) if one != changed]:
                return axes[0]
        return 0

    def _power(self, before: Trial, after: Trial, name: Count) -> int:
        """1 where the arrays grow with the size, and 2 for a square."""
        ratio = after.counts[name] / before.counts[name]
        return max(1, round(math.log(after.elements / before.elements, ratio))) if ratio > 1 else 1

    def _report_fixed_sizes(self) -> None:
        """Sizes that depend on each other stay fixed together. One alone is a slip, and would hide a kernel's."""
        seen = [whole_numbers(shape.workload) for shape in self.shapes]
        fixed = {
            name: slip
            for name, slip in self._stuck.items()
            if slip and all(counts[name] == self._case[name] for counts in seen)
        }
        for name, slip in fixed.items():
            lost = f"no check shape can change {name[0]} from {self._case[name]}: {slip}"
            if self._case[name] > 32 and (len(self._stuck) == 1 or not self.shapes):
                raise InputError(
                    f"{lost}. Fix that, or a kernel that is right at this size alone would pass; if other sizes make "
                    "no sense, refuse them with kl.require, or state check_shapes()"
                )
            self.notes.append(lost)


def strides_of(array: np.ndarray, arrangement: int | None) -> tuple[int, ...]:
    """In elements: the array's own; or row-major, column-major, with padded rows, or of every second element."""
    if arrangement is None:
        return tuple(abs(step) // array.itemsize for step in array.strides)
    kind, sizes = arrangement % ARRANGEMENTS, list(array.shape)
    if kind == 1:
        return tuple(math.prod(sizes[:axis]) for axis in range(array.ndim))
    sizes[-1:] = [size + 3 * (kind == 2) for size in sizes[-1:]]
    return tuple(math.prod(sizes[axis + 1 :]) * (1 + (kind == 3)) for axis in range(array.ndim))


def _power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()
