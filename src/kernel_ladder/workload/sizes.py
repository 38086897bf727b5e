"""A workload at other sizes: its check shapes, and the sizes that a user's own arrays imply."""

from collections.abc import Iterator, Mapping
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
)
from kernel_ladder.workload.precision import is_floating, is_number_type

# A whole-number field up to this is more likely a stride or a filter's size than a length, and is left alone.
LARGEST_SETTING = 8
# By the number of lengths: the boundary that check shapes fall around, so that they stay small.
BOUNDARIES = {1: 1024, 2: 128, 3: 64}
Shapes = Mapping[str, tuple[Any, ...]]
# For each array, each dimension as a field's name, a fixed size, or None where it follows from the fields otherwise.
Pattern = dict[str, tuple[str | int | None, ...]]


def awkward_instances(workload: Workload) -> Iterator[Workload]:
    """Smaller instances: tiny, under, on and over a power of two, and with the case's own remainders.

    No field passes one that is larger in the case: NumPy would answer for the top 7 of 5, and a right kernel need not.
    One that the workload itself refuses or cannot make inputs for is left out.
    """
    values = as_plain(field_values(workload))
    counts = {
        (name, axis): size
        for name, value in values.items()
        for axis, size in (enumerate(value) if isinstance(value, list) else [(None, value)])
        if type(size) is int
    }
    lengths = {name: counts[name] for name in sorted(counts, key=counts.__getitem__) if counts[name] > LARGEST_SETTING}
    tiny = max([3, *((size + 1) | 1 for name, size in counts.items() if name not in lengths)])
    edge = BOUNDARIES.get(len(lengths), 16)
    rules = (
        lambda place, size: tiny + 2 * place,
        lambda place, size: edge - 1 - 2 * place,
        lambda place, size: edge * (1 + place % 2),
        lambda place, size: edge + 1 + 2 * place,
        lambda place, size: edge + size % edge,
    )
    seen = [counts]
    for rule in rules:
        sizes = dict(counts)
        for place, (name, size) in enumerate(lengths.items()):
            wanted, least = rule(place, size), max([1, *(sizes[other] for other in counts if counts[other] < size)])
            sizes[name] = min(size, wanted + round_up(max(0, least - wanted), edge))
        if sizes not in seen:
            seen.append(sizes)
            changes = {
                name: sizes[name, axis]
                if axis is None
                else tuple(sizes.get((name, each), item) for each, item in enumerate(values[name]))
                for name, axis in lengths
            }
            if instance := resized(workload, changes):
                yield instance


def resized(workload: Workload, sizes: Mapping[str, Any]) -> Workload | None:
    try:
        instance = replace(workload, **sizes)  # type: ignore[type-var]
        vars(instance)["_services"] = workload._services
        instance.inputs(instance.rng(0))
    except Exception:  # Sizes that we made up may break any assumption of the workload's.
        return None
    return instance


class Dimensions:
    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._own = {name: size for name, size in as_plain(field_values(workload)).items() if type(size) is int}
        self._small_layouts: dict[Any, Layout] = {}

    @cached_property
    def inputs(self) -> Pattern:
        return self._pattern(_input_layout)

    @cached_property
    def outputs(self) -> Pattern:
        return self._pattern(_output_layout)

    def implied(self, shapes: Shapes) -> dict[str, Any]:
        """The fields that these shapes of some inputs give."""
        fitting = [name for name in shapes if name in self.inputs and len(shapes[name]) == len(self.inputs[name])]
        pairs = (pair for name in fitting for pair in zip(self.inputs[name], shapes[name], strict=True))
        return {field: size for field, size in pairs if isinstance(field, str)}

    def sizes(self, shapes: Shapes) -> dict[str, Any]:
        """As `implied`, for all inputs, which must agree."""
        sizes = self.implied(shapes)
        for name, pattern in self.inputs.items():
            wanted = [sizes.get(one) if isinstance(one, str) else one for one in pattern]
            pairs = zip(wanted, shapes[name], strict=False)
            if len(wanted) != len(shapes[name]) or any(want is not None and want != size for want, size in pairs):
                listed = " and ".join(f"{one} ({', '.join(map(_shown, own))})" for one, own in self.inputs.items())
                raise InputError(f"the shapes must be {listed}, not {' and '.join(map(str, shapes.values()))}")
        if any(None in pattern for pattern in self.inputs.values()):
            for name, (shape, _) in self.layouts(sizes)[0].items():
                if shape != shapes[name]:
                    raise InputError(f"{name} must have the shape {shape}, not {shapes[name]}")
        return sizes

    def instance(self, sizes: Mapping[str, Any]) -> Workload:
        instance = replace(self._workload, **{name: int(size) for name, size in sizes.items()})  # type: ignore[type-var]
        vars(instance)["_services"] = self._workload._services
        return instance

    def layouts(self, sizes: Mapping[str, Any]) -> tuple[Layout, Layout]:
        return self._layout(self.inputs, _input_layout, sizes), self._layout(self.outputs, _output_layout, sizes)

    def output_shapes(self, sizes: Mapping[str, Any]) -> Shapes:
        return {name: shape for name, (shape, _) in self._layout(self.outputs, _output_layout, sizes).items()}

    def _layout(self, pattern: Pattern, find: Any, sizes: Mapping[str, Any]) -> Layout:
        """From the pattern where it is whole, which makes no array and keeps a symbolic size so."""
        if any(None in own for own in pattern.values()):
            return dict(find(self.instance(sizes)))
        values: Any = self._own | dict(sizes)
        return {
            name: (tuple(values.get(one, one) for one in pattern[name]), dtype)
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
    def _changed(self) -> dict[str, Workload]:
        """For each field, the small instance with another value of it that the workload takes."""
        found = {}
        for name in self._own:
            size = getattr(self._small, name)
            tried = (
                _resized(self._small, {name: other}) for other in (size + 1, size - 1, 2 * size, size // 2) if other
            )
            if changed := next(filter(None, tried), None):
                found[name] = changed
        return found

    def _pattern(self, find: Any) -> Pattern:
        before = self._small_layouts[find] = find(self._small)
        after = {field: find(changed) for field, changed in self._changed.items()}

        def dimension(name: str, axis: int, size: int) -> str | int | None:
            seen = {field: layout.get(name, ((),))[0][axis : axis + 1] for field, layout in after.items()}
            moved = [field for field in seen if tuple(seen[field]) != (size,)]
            if not moved:
                return size
            values = getattr(self._small, moved[0]), getattr(self._changed[moved[0]], moved[0])
            return moved[0] if len(moved) == 1 and values == (size, *seen[moved[0]]) else None

        return {
            name: tuple(dimension(name, axis, size) for axis, size in enumerate(shape))
            for name, (shape, _) in before.items()
        }


def _resized(workload: Workload, sizes: Mapping[str, int]) -> Workload | None:
    instance = resized(workload, sizes)
    try:
        return instance if instance and _output_layout(instance) else None
    except Exception:  # Sizes that we made up may break any assumption of the reference's.
        return None


def _input_layout(workload: Workload) -> Layout:
    return layout_of(make_inputs(workload))


def _output_layout(workload: Workload) -> Layout:
    if layout := stated(workload, "output_layout"):
        return dict(layout)
    inputs = make_inputs(workload)
    return answer_layout(call_reference(workload, inputs, float), inputs)


def _shown(dimension: str | int | None) -> str:
    return "?" if dimension is None else str(dimension)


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
