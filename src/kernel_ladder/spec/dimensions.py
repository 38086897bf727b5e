"""Which of a workload's whole-number fields each dimension of its arrays is, found by changing one field at a time."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any

from kernel_ladder.errors import InputError
from kernel_ladder.spec.derived import as_arrays, awkward_instances, call_reference, layout_of, resized
from kernel_ladder.spec.host import Layout
from kernel_ladder.spec.workload import Workload, as_plain, field_values, stated

Shapes = Mapping[str, tuple[Any, ...]]
# For each array, each dimension as a field's name, a fixed size, or None where it follows from the fields otherwise.
Pattern = dict[str, tuple[str | int | None, ...]]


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
    inputs = as_arrays(workload.inputs(workload.rng(0)), "inputs()")
    return {name: (array.shape, array.dtype.name) for name, array in inputs.items()}


def _output_layout(workload: Workload) -> Layout:
    if layout := stated(workload, "output_layout"):
        return dict(layout)
    inputs = as_arrays(workload.inputs(workload.rng(0)), "inputs()")
    return layout_of(call_reference(workload, inputs, float), inputs)


def _shown(dimension: str | int | None) -> str:
    return "?" if dimension is None else str(dimension)
