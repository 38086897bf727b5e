"""A workload at one size, as the parent holds it: its inputs, its answers and its check. It never touches a device."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np

from kernel_ladder.backends.host_arrays import host_digest
from kernel_ladder.errors import InputError, Unsupported, WrongResult, choose
from kernel_ladder.files import content_key, file_sha256
from kernel_ladder.measure.evidence import FEW_ELEMENTS, Evidence, typical_magnitude
from kernel_ladder.measure.memory import memory_cap, require_memory
from kernel_ladder.measure.proof import prove
from kernel_ladder.measure.store import progress, stored
from kernel_ladder.spec.blame import blamed_on, call, defined_at, users_line
from kernel_ladder.spec.cases import Case
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.derived import (
    as_arrays,
    awkward_instances,
    call_reference,
    layout_of,
    make_inputs,
    stated_layout,
)
from kernel_ladder.spec.elementwise import compare
from kernel_ladder.spec.host import Arrays, Layout
from kernel_ladder.spec.own_arrays import with_own_arrays
from kernel_ladder.spec.precision import is_floating, storage_type
from kernel_ladder.spec.workload import (
    Outcome,
    Tolerance,
    Workload,
    as_plain,
    field_values,
    files_read,
    require,
    stated,
)

HERE = Path(__file__).parent
# What a stored answer, tolerance or proof depends on, beside the workload.
JUDGES = (HERE / "evidence.py", HERE / "proof.py", HERE.parent / "spec" / "derived.py")
# Bytes for each element of the inputs: two sets of them, and a reference's float64 copy and temporaries.
BYTES_AN_ELEMENT = 32


class Task:
    """Inputs come in numbered sets of the same shapes. Set 0 is the case itself.

    Each later set has the same constants and another answer, so that a variant which remembers one gets it wrong.
    """

    def __init__(self, case: Case, config: Config, part: Workload | None = None) -> None:
        """Cheap, unless the workload reads files to learn its shape. `part` is one of the case's check shapes."""
        self.case, self.config, self.seed = case, config, int(config["seed"])
        self.default_dataset = str(config["dataset"])
        self.workload = workload = part or case.instance()
        self._is_part = part is not None
        self._array_files = {} if part else case.array_files
        vars(workload)["_services"] = self
        with self._its_code():
            self.shape: dict[str, Any] = as_plain(dict(stated(workload, "variant_shape")))
            require_memory(stated(workload, "memory_needed") or 0)
            self.flops = float(stated(workload, "flops") or 0)
            require(0 <= self.flops < math.inf, f"flops must be a count, not {self.flops}")
            self.dense_flops = float(stated(workload, "dense_flops") or self.flops)
            self.checkpoints = tuple(stated(workload, "checkpoints"))
            own = [file_sha256(path) for path in self._array_files.values()]
            self.data_sha256: str | None = stated(workload, "data_sha256")
            if own:
                self.data_sha256 = content_key(self.data_sha256, own)
        self.required = workload.required
        self._inputs: dict[int, Arrays] = {}
        self._expected: dict[int, Arrays] = {}
        self._tolerances: dict[tuple[int, str], dict[str, Tolerance]] = {}
        self._proofs: dict[str, list[str]] = {}

    @property
    def key(self) -> str:
        """The same for tasks that ask the same thing."""
        return content_key(type(self.workload).__name__, field_values(self.workload), self.shape, self.data_sha256)

    def describe(self) -> str:
        if type(self.workload).__str__ is not object.__str__:
            return str(self.workload)
        return ", ".join(f"{name}={value}" for name, value in self.shape.items())

    def inputs(self, number: int) -> Arrays:
        if number not in self._inputs:
            with self._its_code():
                made = self._fresh_inputs(number) if number else self._first_inputs()
            self._inputs = {0: self._inputs[0], number: made} if number else {0: made}
        return self._inputs[number]

    @cached_property
    def constants(self) -> list[str]:
        names = self.workload.constants
        with self._its_code():
            return [choose("constant", name, self.inputs(0)) for name in ([names] if isinstance(names, str) else names)]

    @property
    def input_layout(self) -> Layout:
        return _layout(self.inputs(0))

    @cached_property
    def outputs(self) -> Layout:
        with self._its_code():
            return stated_layout(self.workload) or layout_of(self.expected(0), self.inputs(0))

    def expected(self, number: int) -> Arrays:
        """The reference's answer, computed once for all variants."""
        if number in self._expected:
            return self._expected[number]
        if number and self._overrides("fresh_answer"):
            with self._its_code():
                if (derived := self.workload.fresh_answer(self.expected(0), number)) is not None:
                    return derived
        self._expected[number] = self.stored(("answer", self.digest(number)), lambda: self._solve(number))
        return self._expected[number]

    def check(self, number: int, outputs: Arrays, precision: str, round_: int = 1) -> float:
        """Return the error, or raise `WrongResult`."""
        if self._overrides("check"):
            outcome = Outcome(outputs, self.inputs(number), precision, number, round_, lambda: self.expected(number))
            with self._its_code():
                return self._own_check(outcome)
        errors = []
        for name, (relative, absolute) in self.tolerances(number, precision).items():
            got, want = outputs[name], self.expected(number)[name]
            if relative:
                errors.append(compare(name, got, want, relative, absolute / relative, relative=True))
            else:
                errors.append(compare(name, got, want, absolute))
        return max(errors)

    def tolerances(self, number: int, precision: str) -> dict[str, Tolerance]:
        # Sets that one generator made differ little in their rounding, unless the answer is a few numbers.
        is_generated = not (self._array_files or self._overrides("fresh_inputs"))
        is_alike = is_generated and all(math.prod(shape) >= FEW_ELEMENTS for shape, _ in self.outputs.values())
        key = 0 if is_alike else number, precision
        if key not in self._tolerances:
            with self._its_code():
                self._tolerances[key] = self._find_tolerances(*key)
        return self._tolerances[key]

    def check_shapes(self, precision: str | None = None) -> list[Self]:
        return [part for part in self._check_shapes if not precision or part.workload.applies_to(precision)]

    def least_bytes(self, precision: str) -> float:
        with self._its_code():
            if (own := stated(self.workload, "bytes_moved", precision)) is not None:
                return float(own)
        arrays = [*self.input_layout.values(), *self.outputs.values()]
        sizes = (min(np.dtype(dtype).itemsize, storage_type(precision, dtype).itemsize) for _, dtype in arrays)
        return float(sum(math.prod(shape) * size for (shape, _), size in zip(arrays, sizes, strict=True)))

    @property
    def states_bytes(self) -> bool:
        """Derived bytes are no bound: a gather need not read all of its table."""
        return self._overrides("bytes_moved")

    @property
    def states_check(self) -> bool:
        return self._overrides("check") or self._overrides("tolerance")

    def score(self, outputs: Arrays) -> dict[str, float]:
        with self._its_code():
            found = call(self.workload.score, outputs)
            if not isinstance(found, Mapping):
                raise InputError(f"{defined_at(self.workload.score)} must return a dict of numbers by name")
            return {str(name): value if type(value) is int else float(value) for name, value in found.items()}

    def prove(self, precision: str) -> list[str]:
        """Refuse a workload whose check cannot fail. Returns what the record should say of a weak case."""
        if precision not in self._proofs:
            self._proofs[precision] = prove(self, precision)
        return self._proofs[precision]

    def prepare(self, precision: str | None = None) -> None:
        """Do now, and store where that pays, what each variant's checks would otherwise wait for."""
        self.prove(precision or self.case.precision)
        for part in self.check_shapes():
            part.expected(0), part.expected(1)

    def load_ahead(self, precision: str) -> None:
        """As `prepare`, and hold in memory all that one variant's checks will ask for."""
        self.prepare(precision)
        for number in (0, 1):
            self.inputs(number)
            self._expected[number] = self.expected(number)

    def digest(self, number: int) -> list[str]:
        """Stored results are keyed by the inputs themselves, which a workload may have made without our `rng`."""
        return [host_digest(array) for array in self.inputs(number).values()]

    # The services that the workload has

    def dataset(self, name: str | None) -> Any:
        from kernel_ladder.data import load_dataset

        return load_dataset(name or self.default_dataset, self.config)

    def stored(self, label: object, compute: Callable[[], Arrays]) -> Arrays:
        path = None
        if self._code and self.config.get("cache_references", True):
            key = content_key(self._code, self.key, self.seed, label)
            path = Path(self.config["cache_dir"]) / "reference" / f"{key[:24]}.npz"
        return stored(path, compute)

    @cached_property
    def _code(self) -> list[str]:
        """Empty where the code that runs may not be that on disk, and results are then not stored."""
        if not (self.case.ladder.is_as_on_disk and (files := self.case.ladder.source_files())):
            return []
        return [file_sha256(path) for path in (*files, *files_read(self.workload), *JUDGES) if path.is_file()]

    @cached_property
    def _check_shapes(self) -> list[Self]:
        with self._its_code():
            if (own := stated(self.workload, "check_shapes")) is not None:
                parts = list(own)
                if not all(isinstance(part, Workload) for part in parts):
                    raise InputError(f"{defined_at(self.workload.check_shapes)} must give instances of a workload")
                return [type(self)(self.case, self.config, part) for part in parts]
        found = []
        for part in awkward_instances(self.workload):
            with suppress(InputError, Unsupported):  # Sizes that we made up may break the reference.
                task = type(self)(self.case, self.config, part)
                task.expected(0), task.expected(1)
                found.append(task)
        return found

    def _own_check(self, outcome: Outcome) -> float:
        """It may also be written as a test is: with `assert`, or to return whether the answer is right."""
        try:
            error = call(self.workload.check, outcome)
        except AssertionError as failure:
            raise WrongResult(
                f"{users_line(failure)}: {' '.join(str(failure).split()) or 'assertion failed'}"
            ) from None
        if not isinstance(error, bool | np.bool_):
            return float(error or 0)
        if not error:
            raise WrongResult(f"{defined_at(self.workload.check)} returned False")
        return 0.0

    def _first_inputs(self) -> Arrays:
        inputs = make_inputs(self.workload)
        if not self._overrides("memory_needed"):
            require_memory(BYTES_AN_ELEMENT * sum(array.size for array in inputs.values()))
        return with_own_arrays(inputs, self._array_files)

    def _fresh_inputs(self, number: int) -> Arrays:
        first = self.inputs(0)
        made = as_arrays(self.workload.fresh_inputs(first, number, self.workload.rng(0, number)), "inputs()")
        if _layout(made) != _layout(first):
            raise InputError(
                f"inputs() must give the same shapes and types each time, not {_layout(first)} and then {_layout(made)}"
            )
        return {name: first[name] if name in self.constants else made[name] for name in first}

    def _solve(self, number: int) -> Arrays:
        inputs = self.inputs(number)
        shown = nullcontext() if self._is_part else progress(f"The reference of {self.case.workload} {self.case.name}")
        with self._its_code(), shown:
            answer = call_reference(self.workload, inputs, np.float64)
            for name, array in answer.items() if not self._overrides("check") else ():
                if is_floating(array.dtype) and np.isnan(array).any():
                    raise InputError(f"reference() gives NaN in {name}, so no answer can be right")
        return answer

    def _find_tolerances(self, number: int, precision: str) -> dict[str, Tolerance]:
        expected, own = self.expected(number), stated(self.workload, "tolerance", precision)
        if own is not None:
            parts = own if isinstance(own, tuple) else (own,)
            is_valid = len(parts) in (1, 2) and all(
                isinstance(part, Real) and 0 <= float(part) < math.inf for part in parts
            )
            require(is_valid, f"tolerance must be a number from 0 up, or a kernel_ladder.Tolerance, not {own!r}")
            return {
                name: Tolerance(0.0)
                if not is_floating(dtype)
                else Tolerance(*own)
                if isinstance(own, tuple)
                else Tolerance(float(own), float(own) * typical_magnitude(expected[name]))
                for name, (_, dtype) in self.outputs.items()
            }

        def from_evidence() -> Arrays:
            evidence = Evidence(self.workload, self.inputs(number), expected, self.outputs)
            return {name: np.array(evidence.tolerance(name, precision)) for name in self.outputs}

        found = self.stored(("tolerance", precision, self.digest(number)), from_evidence)
        return {name: Tolerance(*pair.tolist()) for name, pair in found.items()}

    def _overrides(self, name: str) -> bool:
        return getattr(type(self.workload), name) is not getattr(Workload, name) or name in vars(self.workload)

    @contextmanager
    def _its_code(self) -> Iterator[None]:
        name = self.case.workload
        try:
            with blamed_on(type(self.workload).__name__):
                try:
                    yield
                except MemoryError as error:
                    cap, whose = memory_cap()
                    raise InputError(f"the case does not fit in {whose} {cap / 1e9:.3g} GB ({error})") from None
        except InputError as error:
            raise InputError(str(error) if str(error).startswith(f"{name}: ") else f"{name}: {error}") from None


def _layout(arrays: Mapping[str, np.ndarray]) -> dict[str, tuple[tuple[int, ...], str]]:
    return {name: (array.shape, array.dtype.name) for name, array in arrays.items()}
