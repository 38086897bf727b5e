"""A workload as one case makes it: its sizes, its inputs, and the services that its code may call."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, cached_property, partial
from time import perf_counter
from typing import Any

import numpy as np

from kernel_ladder.arrays import LARGE, Arrays, Layout, Strides, host_digest, layout_of, mapped_arrays, write_arrays
from kernel_ladder.backends.cpu import usable_cores
from kernel_ladder.config import Config
from kernel_ladder.errors import (
    InputError,
    blamed_on,
)
from kernel_ladder.files import content_key, file_sha256
from kernel_ladder.locks import ROOM, Lock
from kernel_ladder.paths import portable
from kernel_ladder.reads import CHANGED, Reads, merge, note, note_earlier_imports, settings, unwatched, watching
from kernel_ladder.store import Store
from kernel_ladder.workload import (
    Workload,
    as_arrays,
    as_plain,
    field_values,
    files_read,
    make_inputs,
    require,
    seeded_libraries,
    stated,
    stated_inputs,
)
from kernel_ladder.workload.cases import Case
from kernel_ladder.workload.check_shapes import strides_of
from kernel_ladder.workload.large import Rows
from kernel_ladder.workload.memory import memory_cap, require_memory
from kernel_ladder.workload.precision import is_floating, is_number_type
from kernel_ladder.workload.sizes import with_own_arrays

DATA_KEYS = ("dataset", "dataset_split", "label_column", "pixel_max", "test_fraction")
# Storing pays when the work takes longer than this, and longer than reading its result back.
WORTH_STORING_S, READ_BYTES_S = 0.05, 4e8
# For each floating-point element of the inputs: a reference's float64 copy, its temporaries and its answer.
REFERENCE_BYTES = 24


class InputSets(ABC):
    """Inputs come in numbered sets of the same shapes. Set 0 is the case itself.

    Each later set has the same constants and another answer, so that a variant which remembers one gets it wrong.
    """

    def __init__(
        self, case: Case, config: Config, *, stores: bool = True, staged: bool = False, part: Workload | None = None
    ) -> None:
        """Cheap, unless the workload reads files to learn its shape. `part` is one of the case's check shapes.

        With `stores`, slow answers are kept on disk. With `staged`, datasets come from the pipeline's arrays.
        """
        self.case, self.config, self.seed = case, config, config.seed
        self._stores, self._staged, self._is_part = stores, staged, part is not None
        self._reads: Reads = {}
        with watching(case.ladder.reads):
            self.workload = workload = part or case.instance()
        self._array_files = {} if part else case.array_files
        self._arrangement: int | None = None  # of the strided inputs, if not the workload's own
        vars(workload)["_services"] = self
        with self._its_code():
            self.shape: dict[str, Any] = as_plain(dict(stated(workload, "variant_shape")))
            require_memory(stated(workload, "memory_needed") or 0)
            self.flops = float(stated(workload, "flops") or 0)
            require(0 <= self.flops < math.inf, f"flops must be a count, not {self.flops}")
            self.dense_flops = float(stated(workload, "dense_flops") or self.flops)
            self.checkpoints = tuple(stated(workload, "checkpoints"))
            with watching(self._reads):
                note(*files_read(workload))
                own = [file_sha256(path) for path in self._array_files.values()]
            self.data_sha256: str | None = stated(workload, "data_sha256")
            if own:
                self.data_sha256 = content_key(self.data_sha256, own)
        self._inputs: dict[int, Arrays] = {}
        self._strides: dict[int, Strides] = {}
        self._rows: Rows | None = None

    @property
    def key(self) -> str:
        """The same for oracles that ask the same thing."""
        asked = type(self.workload).__name__, field_values(self.workload), self.shape, self.data_sha256
        return content_key(*asked, self._arrangement)

    @property
    def reads(self) -> Reads:
        """All that the inputs, the answers and the check have depended on so far."""
        note_earlier_imports(self.case.ladder.reads)
        return merge({}, self.case.ladder.reads, self._reads)

    def describe(self) -> str:
        sizes = ", ".join(f"{name}={value}" for name, value in self.shape.items())
        text = sizes if type(self.workload).__str__ is object.__str__ else str(self.workload)
        strides = (f", {name} with the strides {steps}" for name, steps in self._strides.get(0, {}).items())
        return text + "".join(strides)

    def inputs(self, number: int) -> Arrays:
        """Sets 0 and 1 are kept for good. A later one goes, with all that was made of it, when another is asked for."""
        if number not in self._inputs:
            with self._its_code():
                made = self._fresh_inputs(number) if number else self._first_inputs()
            for old in [old for old in self._inputs if old > 1]:
                self._forget(old)
            self._inputs[number] = made
        return self._inputs[number]

    @cached_property
    def constants(self) -> list[str]:
        with self._its_code():
            return stated_inputs(self.workload, "constants", self.inputs(0))

    @property
    def input_layout(self) -> Layout:
        return layout_of(self.inputs(0))

    @property
    def is_rearranged(self) -> bool:
        return self._arrangement is not None

    @property
    def has_own_check(self) -> bool:
        return self._overrides("check")

    def digest(self, number: int) -> list[str]:
        """Stored results are keyed by the inputs themselves, which a workload may have made without our `rng`."""
        return [host_digest(array) for array in self.inputs(number).values()]

    @property
    def default_dataset(self) -> str:
        merge(self._reads, settings(self.config, "dataset"))
        return self.config.dataset

    def dataset(self, name: str | None) -> Any:
        from kernel_ladder.data import arrays_path, load_dataset
        from kernel_ladder.data.dataset import known_name, read_arrays, source_path

        name = name or self.default_dataset
        declared = (one or self.config.dataset for one in self.case.instance().datasets())
        with watching(merge(self._reads, settings(self.config, *DATA_KEYS))):
            if not (self._staged and arrays_path(name) in map(arrays_path, declared)):
                return load_dataset(name, self.config)
            if not known_name(name):  # The arrays are made again only after the plan has looked for changes.
                note(source_path(name))
            return read_arrays(arrays_path(name))

    def stored(self, label: object, compute: Callable[[], Arrays]) -> Arrays:
        ladder, store = self.case.ladder, Store(self.config.cache("references"), self.config)
        if not (self._stores and ladder.path):
            return compute()
        asked = portable(ladder.path), self.key, self.seed, label
        with watching(self._reads):
            entry = None if CHANGED in ladder.reads.values() else store.get(asked)
        if entry:
            with unwatched():
                return mapped_arrays(entry.file, entry.value)
        begun = perf_counter()
        arrays: dict[str, Any] = compute()
        is_plain = all(isinstance(one, np.ndarray) and is_number_type(one.dtype) for one in arrays.values())
        reading_s = sum(one.nbytes for one in arrays.values()) / READ_BYTES_S if is_plain else math.inf
        if perf_counter() - begun > WORTH_STORING_S + reading_s and CHANGED not in self.reads.values():
            with unwatched():
                store.put(asked, self.reads, layout_of(arrays), partial(write_arrays, arrays), suffix=".arrays")
        return arrays

    @abstractmethod
    def _needs_wide_copies(self) -> bool:
        """Whether the reference will take the whole of each input in float64."""

    def _forget(self, number: int) -> None:
        del self._inputs[number]

    def _first_inputs(self) -> Arrays:
        inputs = self._row_major(0, make_inputs(self.workload, keeps_strides=True))
        with watching(self._reads):
            inputs = self._inputs[0] = with_own_arrays(inputs, self._array_files)
        try:
            nbytes = sum(array.nbytes for array in inputs.values())
            is_stated = self._overrides("memory_needed")
            require_memory(0 if is_stated else 3 * nbytes)
            if self._is_large and not (self._strides[0] or self._overrides("fresh_answer")):
                self._rows = Rows.of(self.workload, inputs)
            if not (is_stated or self._rows) and self._needs_wide_copies():
                floating = sum(array.size for array in inputs.values() if is_floating(array.dtype))
                require_memory(2 * nbytes + REFERENCE_BYTES * floating)
        finally:
            del self._inputs[0]
        if self._rows and not self._overrides("fresh_inputs"):
            self._longer = self._rows.with_spare_rows(inputs)
            return self._rows.window(self._longer, 0)
        return inputs

    def _fresh_inputs(self, number: int) -> Arrays:
        first, is_window = self.inputs(0), self._rows and not self._overrides("fresh_inputs")
        source = self._rows.instance(3) if self._rows and is_window else self.workload
        with seeded_libraries(self.workload, number):
            drawn = source.fresh_inputs(first, number, self.workload.rng(0, number))
        made = self._row_major(number, as_arrays(drawn, "inputs()", keeps_strides=True))
        if self._rows and is_window:
            made |= {name: self._rows.window(self._longer, number)[name] for name in self._rows.split}
        if {name: one.dtype for name, one in made.items()} != {name: one.dtype for name, one in first.items()}:
            raise InputError(
                "inputs() must give the same names and types each time, "
                f"not {layout_of(first)} and then {layout_of(made)}"
            )
        made = {name: first[name] if name in self.constants else made[name] for name in first}
        if number > 1 and layout_of(last := self.inputs(1)) != layout_of(first):
            # These sets are timed, and so must fit set 1's buffers. They share the arrays that give its structure.
            self._strides[number] = self._strides[1]
            fixed = [name for name in made if made[name].shape == last[name].shape == first[name].shape]
            return last | {name: made[name] for name in fixed if is_floating(made[name].dtype)}
        return made

    def _row_major(self, number: int, inputs: Arrays) -> Arrays:
        """Only a variant sees a strided input's layout."""
        names = stated_inputs(self.workload, "strided", inputs)
        self._strides[number] = {
            name: strides_of(inputs[name], None if self._arrangement is None else self._arrangement + place)
            for place, name in enumerate(names)
        }
        return {name: np.asarray(array, order="C") for name, array in inputs.items()}

    @property
    def _is_large(self) -> bool:
        """A workload's own check gets whole arrays."""
        inputs = self._inputs.get(0) or self.inputs(0)
        is_own = self.has_own_check or self._is_part or self._overrides("output_layout")
        return not is_own and sum(array.size for array in inputs.values()) >= LARGE

    def _overrides(self, name: str) -> bool:
        return getattr(type(self.workload), name) is not getattr(Workload, name) or name in vars(self.workload)

    @contextmanager
    def _its_code(self) -> Iterator[None]:
        name = self.case.workload
        try:
            with _core_share(self.config), blamed_on(type(self.workload).__name__), watching(self.case.ladder.reads):
                try:
                    yield
                except MemoryError as error:
                    cap, whose = memory_cap()
                    raise InputError(f"the case does not fit in {whose} {cap / 1e9:.3g} GB ({error})") from None
        except InputError as error:
            raise InputError(str(error) if str(error).startswith(f"{name}: ") else f"{name}: {error}") from None


@unwatched()
def _core_share(config: Config) -> Any:
    """A BLAS's threads spin as they wait for each other, so too many make a product up to 100 times as slow."""
    measurements = Lock(ROOM, config.exclusive).sharers()
    if measurements < 2:
        return nullcontext()
    threads = [pool.num_threads for pool in _blas_pools().lib_controllers]
    return _blas_pools().limit(limits=min([max(1, usable_cores() // measurements), *threads]))


@cache
def _blas_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
