"""What the harness works out for a workload that does not say: arrays' types, outputs' layout and check shapes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from kernel_ladder.errors import InputError, choose
from kernel_ladder.spec.blame import call, defined_at
from kernel_ladder.spec.host import Arrays, Layout, round_up
from kernel_ladder.spec.precision import is_floating, is_number_type
from kernel_ladder.spec.workload import Workload, as_plain, field_values, stated

# A whole-number field up to this is more likely a stride or a filter's size than a length, and is left alone.
LARGEST_SETTING = 8
# By the number of lengths: the boundary that check shapes fall around, so that they stay small.
BOUNDARIES = {1: 1024, 2: 128, 3: 64}


def as_arrays(values: Any, source: str, bare: str | None = None) -> Arrays:
    """What a workload's method returned, as row-major arrays by name. A bare result gets the name `bare`."""
    if bare and not isinstance(values, Mapping | tuple) and values is not None:
        values = {bare: values}
    if not isinstance(values, Mapping) or not values:
        wanted = f"{'an array or ' if bare else ''}a dict of arrays by name"
        found = "an empty one" if isinstance(values, Mapping) else type(values).__name__
        raise InputError(f"{source} must return {wanted}, not {found}")
    arrays = {}
    for name, value in values.items():
        array = np.asarray(value, order="C")
        if not (isinstance(name, str) and is_number_type(array.dtype)):
            raise InputError(f"{source} gave {name!r} as {array.dtype}; use real numbers or bool, under a text name")
        arrays[name] = array
    if not bare:  # A Python scalar has no type of its own.
        arrays |= {
            name: _narrowed(arrays[name], arrays) for name, value in values.items() if type(value) in (int, float)
        }
    return arrays


def call_reference(workload: Workload, inputs: Arrays, dtype: type | None) -> Arrays:
    """Run the reference with its floating-point inputs as `dtype`, or as they are. It cannot change them."""
    source = defined_at(workload.reference)
    if choose("reference_backend", workload.reference_backend, ("numpy", "torch")) == "torch":
        from kernel_ladder.spec.torch_reference import run

        return as_arrays(run(workload.reference, inputs, dtype), source, bare="output")
    given = {}
    for name, array in inputs.items():
        copy = array.astype(dtype if dtype and is_floating(array.dtype) else array.dtype)
        given[name] = copy if copy.ndim else copy[()]
    return as_arrays(call(workload.reference, **given), source, bare="output")


def make_inputs(workload: Workload) -> Arrays:
    return as_arrays(call(workload.inputs, workload.rng(0)), defined_at(workload.inputs))


def stated_layout(workload: Workload) -> Layout | None:
    if not (layout := stated(workload, "output_layout")):
        return None
    try:
        return {name: (tuple(map(int, shape)), np.dtype(dtype).name) for name, (shape, dtype) in layout.items()}
    except (AttributeError, TypeError, ValueError):
        example = '{"output": ((rows, columns), "float32")}'
        raise InputError(f"{defined_at(workload.output_layout)} must give {example}, not {layout!r}") from None


def layout_of(answer: Arrays, inputs: Arrays) -> Layout:
    """A float64 result is float64 only because the reference's inputs were: it gets the inputs' widest type."""
    floating = [array.dtype for array in inputs.values() if is_floating(array.dtype)]
    widest = max(floating, key=lambda dtype: dtype.itemsize, default=np.dtype("float32"))
    return {
        name: (array.shape, (widest if array.dtype == np.float64 else array.dtype).name)
        for name, array in answer.items()
    }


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


def _narrowed(scalar: np.ndarray, arrays: Arrays) -> np.ndarray:
    if scalar.dtype.kind == "f":
        has_doubles = any(array.ndim and array.dtype == np.float64 for array in arrays.values())
        return scalar if has_doubles else scalar.astype(np.float32)
    return scalar.astype(np.int32) if abs(int(scalar)) < 2**31 else scalar
