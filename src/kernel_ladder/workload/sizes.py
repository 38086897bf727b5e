"""A workload at other sizes: smaller ones, and those that a user's own arrays imply."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from kernel_ladder.arrays import Arrays, Layout, layout_of, round_up
from kernel_ladder.errors import InputError, choose
from kernel_ladder.workload import (
    Workload,
    answer_layout,
    as_plain,
    call_reference,
    field_values,
    make_inputs,
    stated,
    stated_layout,
)
from kernel_ladder.workload.precision import is_floating, is_number_type

# A whole-number field up to this is more likely a stride or a filter's size than a length, and is left alone.
LARGEST_SETTING = 8
Count = tuple[str, int | None]  # a whole-number field, or one place in a tuple of them
Counts = dict[Count, int]
Shapes = Mapping[str, tuple[Any, ...]]
# For each array, each dimension as a field's name, a fixed size, or the set of fields that it follows from otherwise.
Dimension = str | int | frozenset[str]
Pattern = dict[str, tuple[Dimension, ...]]
FAR_SIZE = 1 << 17  # the most that one field is tried at, with the others small


def whole_numbers(workload: Workload) -> Counts:
    return {
        (name, axis): size
        for name, value in as_plain(field_values(workload)).items()
        for axis, size in (enumerate(value) if isinstance(value, list) else [(None, value)])
        if type(size) is int
    }


def with_fields(workload: Workload, **changes: Any) -> Workload:
    instance = replace(workload, **changes)  # type: ignore[type-var]
    vars(instance)["_services"] = workload._services
    return instance


def with_counts(workload: Workload, counts: Counts) -> Workload:
    old, changes = whole_numbers(workload), dict[str, Any]()
    for (name, axis), size in counts.items():
        if size != old[name, axis]:
            items = enumerate(changes.get(name, getattr(workload, name)) if axis is not None else ())
            changes[name] = size if axis is None else tuple(size if each == axis else item for each, item in items)
    return with_fields(workload, **changes)


def shrunk_counts(counts: Counts) -> Iterator[Counts]:
    """Smaller and then larger attempts at a small instance. Each number keeps some factors, and its order."""
    for least, factors in ((16, 16), (32, 96), (128, 128 * 105), (1024, 1024)):
        shrunk = dict(counts)
        for name in sorted(counts, key=counts.__getitem__):
            below = [other for other in counts if 0 < counts[other] < counts[name]]
            dividing = [shrunk[other] for other in below if counts[name] % counts[other] == 0]
            step = math.lcm(math.gcd(counts[name], factors), *dividing)
            shrunk[name] = min(counts[name], round_up(max([least, *(shrunk[other] for other in below)]), step))
        yield shrunk


def awkward_instances(workload: Workload) -> Iterator[Workload]:
    """Smaller instances that the workload can make inputs for."""
    for counts in shrunk_counts(whole_numbers(workload)):
        with suppress(Exception):  # Sizes that we made up may break any assumption of the workload's.
            make_inputs(instance := with_counts(workload, counts))
            yield instance


class Dimensions:
    """How the shapes of a workload's arrays follow from its whole-number fields, as seen by changing each field."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._own = {name: size for name, size in as_plain(field_values(workload)).items() if type(size) is int}
        self._small_layouts: dict[Any, Layout] = {}
        self._derived_inputs: dict[tuple[int, ...], Layout] = {}

    @cached_property
    def inputs(self) -> Pattern:
        return self._pattern(_input_layout)

    @cached_property
    def outputs(self) -> Pattern:
        return self._pattern(_output_layout)

    @property
    def read(self) -> set[str]:
        """The fields that the inputs' shapes give."""
        return {one for pattern in self.inputs.values() for one in pattern if isinstance(one, str)}

    def implied(self, shapes: Shapes) -> dict[str, Any]:
        """The fields that these shapes of some inputs give."""
        fitting = [name for name in shapes if name in self.inputs and len(shapes[name]) == len(self.inputs[name])]
        pairs = (pair for name in fitting for pair in zip(self.inputs[name], shapes[name], strict=True))
        return {field: size for field, size in pairs if isinstance(field, str)}

    def sizes(self, shapes: Shapes) -> dict[str, Any]:
        """As `implied`, for all inputs, which must agree. A size may be a symbol, so derived ones are not checked."""
        sizes = self.implied(shapes)
        for name, pattern in self.inputs.items():
            pairs = ((one, size) for one, size in zip(pattern, shapes[name], strict=False) if not _is_derived(one))
            if len(pattern) != len(shapes[name]) or any(sizes.get(one, one) != size for one, size in pairs):  # type: ignore[arg-type]
                listed = " and ".join(f"{one} ({', '.join(map(_shown, own))})" for one, own in self.inputs.items())
                raise InputError(f"the shapes must be {listed}, not {' and '.join(map(str, shapes.values()))}")
        return sizes

    def instance(self, sizes: Mapping[str, Any]) -> Workload:
        return with_fields(self._workload, **{name: int(size) for name, size in sizes.items()})

    def layouts(self, sizes: Mapping[str, int]) -> tuple[Layout, Layout]:
        """Inputs are made only where a derived dimension has not been seen at these sizes."""
        values, instance = self._own | dict(sizes), self.instance(sizes)
        key = tuple(values[name] for name in _derived_from(self.inputs))
        if key and key not in self._derived_inputs:
            self._derived_inputs[key] = _input_layout(instance)
        inputs = self._filled(self.inputs, _input_layout, sizes, self._derived_inputs.get(key))
        return inputs, stated_layout(instance) or self._outputs_at(sizes)

    def output_shapes(self, sizes: Mapping[str, Any]) -> Shapes:
        """A symbolic size stays so, unless a dimension is derived."""
        return {name: shape for name, (shape, _) in self._outputs_at(sizes).items()}

    def _outputs_at(self, sizes: Mapping[str, Any]) -> Layout:
        if _derived_from(self.outputs):
            return _output_layout(self.instance(sizes))
        return self._filled(self.outputs, _output_layout, sizes)

    def _filled(self, pattern: Pattern, find: Any, sizes: Mapping[str, Any], derived: Any = None) -> Layout:
        values: Any = self._own | dict(sizes)

        def size(name: str, axis: int, one: Dimension) -> Any:
            return derived[name][0][axis] if _is_derived(one) else values.get(one, one)

        return {
            name: (tuple(size(name, *one) for one in enumerate(pattern[name])), dtype)
            for name, (_, dtype) in self._small_layouts[find].items()
        }

    @cached_property
    def _small(self) -> Workload:
        for other in chain(stated(self._workload, "check_shapes") or (), awkward_instances(self._workload)):
            sizes = {name: size for name, size in field_values(other).items() if name in self._own}
            if type(other) is type(self._workload) and (small := _resized(self._workload, sizes)):
                return small
        return self._workload

    @cached_property
    def _changed(self) -> list[tuple[str, Workload]]:
        """The small instance with a near and a far value of each field, as the workload takes them.

        A near one alone would miss `n // 2` and `ceil(n / 128)`.
        """
        found = []
        for name, own in self._own.items():
            size = getattr(self._small, name)
            most = max(FAR_SIZE, size + 1)
            for others in ((size + 1, size - 1), (max(min(own, FAR_SIZE), 2 * size), 2 * size, size // 2)):
                tried = (_resized(self._small, {name: other}) for other in others if 0 < other <= most)
                if changed := next(filter(None, tried), None):
                    found.append((name, changed))
        return found

    def _pattern(self, find: Any) -> Pattern:
        before = self._small_layouts[find] = find(self._small)
        after = [(field, changed, find(changed)) for field, changed in self._changed]

        def dimension(name: str, axis: int, size: int) -> Dimension:
            seen = [(field, at, tuple(layout.get(name, ((),))[0][axis : axis + 1])) for field, at, layout in after]
            moved = frozenset(field for field, _, found in seen if found != (size,))
            for field in moved:
                if all(found == (getattr(at, field),) for _, at, found in [*seen, (field, self._small, (size,))]):
                    return field
            return moved or size

        return {
            name: tuple(dimension(name, axis, size) for axis, size in enumerate(shape))
            for name, (shape, _) in before.items()
        }


def _is_derived(dimension: Dimension) -> bool:
    return isinstance(dimension, frozenset)


def _derived_from(pattern: Pattern) -> list[str]:
    return sorted({name for own in pattern.values() for one in own if isinstance(one, frozenset) for name in one})


def _resized(workload: Workload, sizes: Mapping[str, int]) -> Workload | None:
    try:
        instance = with_fields(workload, **sizes)
        instance.inputs(instance.rng(0))
        return instance if _output_layout(instance) else None
    except Exception:  # Sizes that we made up may break any assumption of the workload's.
        return None


def _input_layout(workload: Workload) -> Layout:
    return layout_of(make_inputs(workload))


def _output_layout(workload: Workload) -> Layout:
    if layout := stated_layout(workload):
        return layout
    inputs = make_inputs(workload)
    return answer_layout(call_reference(workload, inputs, float), inputs)


def _shown(dimension: Dimension) -> str:
    return "?" if _is_derived(dimension) else str(dimension)


def is_array_file(value: Any) -> bool:
    return isinstance(value, str | Path) and Path(value).suffix.lower() == ".npy"


def fields_for(workload: Workload, files: Mapping[str, Path]) -> dict[str, int]:
    """The whole-number fields that the files' shapes imply."""
    shapes = {name: _open(path).shape for name, path in files.items()}
    try:
        return Dimensions(workload).implied(shapes)
    except Exception:  # Its inputs need a dataset, or have a mistake that the run will report with its line.
        return {}


def with_own_arrays(inputs: Arrays, files: Mapping[str, Path]) -> Arrays:
    inputs = dict(inputs)
    for spelt, path in files.items():
        name = choose("parameter or input", spelt, inputs)
        given, usual = _open(path), inputs[name]
        if given.dtype.kind == "V" and not given.dtype.names and given.dtype.itemsize == usual.dtype.itemsize:
            given = given.view(usual.dtype)  # NumPy saves the types of ml_dtypes as plain bytes.
        if given.shape != usual.shape:
            raise InputError(f"{path} has the shape {given.shape}, but in this case {name} is {usual.shape}")
        if not is_number_type(given.dtype) or given.dtype.kind == "c" != usual.dtype.kind:
            raise InputError(f"{path} holds {given.dtype}, but {name} is {usual.dtype}")
        with np.errstate(all="ignore"):
            inputs[name] = np.array(given, usual.dtype, order="C")
        is_rounded = is_floating(usual.dtype) and np.array_equal(np.isfinite(inputs[name]), np.isfinite(given))
        if not (is_rounded or np.array_equal(inputs[name], given)):
            raise InputError(f"{path} has values that {name}, which is {usual.dtype}, cannot hold")
    return inputs


def _open(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, "r")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is not a whole .npy file of numbers ({error})") from None
