"""Triton's kernels in its own interpreter, with every load and store checked. The interpreter itself checks none."""

import math
import traceback
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from importlib import import_module
from inspect import isfunction
from pathlib import Path
from time import process_time
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np
import torch
import triton
from triton.runtime import autotuner, interpreter

from kernel_ladder.arrays import plain_type
from kernel_ladder.backends.cpu import CpuDevice
from kernel_ladder.backends.device import POISON
from kernel_ladder.backends.torch_modes import Placing, Poisoning
from kernel_ladder.config import DeviceConfig
from kernel_ladder.errors import LadderError, Unsupported, VariantError, WrongResult, users_line
from kernel_ladder.paths import is_library
from kernel_ladder.variant.spec import VariantSpec
from kernel_ladder.workload.precision import is_floating

# The interpreter holds these as whole numbers, and would do their arithmetic as such.
NARROW_TYPES = {"bf16": ml_dtypes.bfloat16, "fp8e4nv": ml_dtypes.float8_e4m3fn, "fp8e5": ml_dtypes.float8_e5m2}
LIBDEVICE = {"exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "rsqrt", "pow", "erf", "erfc", "erfinv"}
LIBDEVICE |= {"sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "floor", "ceil", "trunc"}
A100 = SimpleNamespace(name="emulator", major=8, minor=0, multi_processor_count=108, warp_size=32)


class Memory:
    """A tensor's storage during one launch. For each byte, the last program to write it and the first to read it."""

    def __init__(self, name: str, tensor: Any) -> None:
        storage = tensor.untyped_storage()
        self.name, self.start, self.size = name, storage.data_ptr(), storage.nbytes()
        self.bytes = torch.empty(0, dtype=torch.uint8).set_(storage).numpy()
        self.is_floating = tensor.is_floating_point()
        self.writer, self.reader, self.updater = np.zeros((3, self.size), np.int32)


class Launch:
    """Programs run one after another, so a race is two programs' accesses to one byte, of which one is a write."""

    def __init__(self, kernel: str, tensors: dict[str, Any]) -> None:
        self.kernel, self.started = kernel, process_time()
        by_start = {tensor.untyped_storage().data_ptr(): (name, tensor) for name, tensor in reversed(tensors.items())}
        self.memories = [Memory(*named) for named in by_start.values()]
        # A lock or a counter orders a program after those that have used atomics before it.
        self._with_atomics: set[int] = set()
        self._ordered: set[int] = set()

    def access(self, does: str, pointers: np.ndarray, mask: Any, size: int, values: np.ndarray | None = None) -> None:
        chosen = np.broadcast_to(mask, pointers.shape)
        addresses = pointers[chosen].astype(np.int64)
        if not addresses.size:
            return
        first = int(addresses[0])
        memory = min(self.memories, key=lambda one: max(one.start - first, first - one.start - one.size + 1))
        offsets = addresses - memory.start
        if (outside := offsets[(offsets < 0) | (offsets + size > memory.size)]).size:
            where = f"element {outside[0] // size} of '{memory.name}', which has {memory.size // size}"
            raise self.fault("out_of_bounds", f"{does} {where}")
        places = offsets[:, None] + np.arange(size)
        found = memory.bytes[places]
        is_unset = (found == POISON).all(axis=1) & (memory.writer[offsets] == 0)
        if does != "writes" and memory.is_floating and size > 1 and is_unset.any():
            raise self.fault(
                "unset", f"reads element {offsets[is_unset][0] // size} of '{memory.name}', which is unset"
            )
        if values is not None:  # Writing what is there already changes nothing, whenever it happens.
            stored = np.broadcast_to(values, pointers.shape)[chosen].view(np.uint8).reshape(-1, size)
            offsets = offsets[(stored != found).any(axis=1)]
        self._note(does, memory, offsets, size)

    def fault(self, kind: str, said: str) -> WrongResult:
        frames = [frame for frame in traceback.extract_stack() if not is_library(frame.filename)]
        file, line = (Path(frames[-1].filename).name, frames[-1].lineno) if frames else ("", 0)
        program = interpreter.interpreter_builder.grid_idx
        message = f"{file}, line {line}: in {self.kernel}, program {program} {said}"
        return WrongResult(message, "sanitizer").at(kind=kind, file=file, line=line)

    def _note(self, does: str, memory: Memory, offsets: np.ndarray, size: int) -> None:
        builder = interpreter.interpreter_builder
        program = 1 + int(np.ravel_multi_index(builder.grid_idx, builder.grid_dim))
        tables = {"writes": memory.writer, "reads": memory.reader, "updates": memory.updater}
        for did in (did for did in tables if did != does or does == "writes"):
            rivals = tables[did][offsets]
            excused = self._with_atomics if program in self._ordered else ()
            for rival in set(rivals[(rivals != 0) & (rivals != program)].tolist()).difference(excused):
                other = tuple(map(int, np.unravel_index(rival - 1, builder.grid_dim)))
                element = f"element {offsets[rivals == rival][0] // size} of '{memory.name}'"
                raise self.fault("race", f"{does} {element}, which program {other} {did}, and nothing orders the two")
        earlier = tables[does][offsets]
        if does == "updates":
            self._with_atomics.add(program)
            self._ordered |= {program} if earlier.any() else set()
        tables[does][offsets] = program if does == "writes" else np.where(earlier, earlier, program)


class CheckedMemory:
    """Stands in for the interpreter's compiled part, which takes addresses on trust."""

    launch: Launch

    def __init__(self) -> None:
        self._unchecked, self.limit_s = interpreter._interpreter, math.inf

    def load(self, pointers: np.ndarray, mask: np.ndarray, other: np.ndarray, dtype: np.dtype) -> np.ndarray:
        self._require_time()
        self.launch.access("reads", pointers, mask, dtype.itemsize)
        plain = plain_type(dtype)
        return np.asarray(self._unchecked.load(pointers, mask, other.view(plain), plain).view(dtype))

    def store(self, pointers: np.ndarray, values: np.ndarray, mask: np.ndarray) -> None:
        self.launch.access("writes", pointers, mask, values.itemsize, values)
        self._unchecked.store(pointers, values.view(plain_type(values.dtype)), mask)

    def atomic_rmw(self, operation: Any, pointers: np.ndarray, values: np.ndarray, mask: np.ndarray, order: Any) -> Any:
        if values.dtype != plain_type(values.dtype):
            raise Unsupported(f"Triton's interpreter does not support atomics on {values.dtype}", "no_gpu")
        self.launch.access("updates", pointers, mask, values.itemsize)
        return self._unchecked.atomic_rmw(operation, pointers, values, mask, order)

    def atomic_cas(self, pointers: np.ndarray, expected: np.ndarray, values: np.ndarray, order: Any) -> Any:
        self._require_time()
        self.launch.access("updates", pointers, True, values.itemsize)
        return self._unchecked.atomic_cas(pointers, expected, values, order)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._unchecked, name)

    def _require_time(self) -> None:
        if process_time() - self.launch.started > self.limit_s:
            found = self.launch.fault("time_limit", "was still running at the time limit")
            raise VariantError(str(found), "time_limit").at(**found.fault)


class AsIfOnGpu(Placing):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function == torch.Tensor.is_cuda.__get__:  # type: ignore[attr-defined,unused-ignore]
            return True
        return super().__torch_function__(function, types, args, kwargs)


class NoDriver(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        raise Unsupported(f"Triton's interpreter does not support the driver's {name}", "no_gpu")


class InterpretedDevice(CpuDevice):
    kind = "emulator"

    def __init__(self, spec: VariantSpec, config: DeviceConfig) -> None:
        super().__init__(spec, config)
        self.name = "Triton's interpreter"
        self._memory = CheckedMemory()
        _check_launches(self._memory)
        _add_narrow_types()
        _add_libdevice()
        _stand_in_for_gpu()

    def limit_launches(self, seconds: float, gives_up: bool) -> None:
        self._memory.limit_s = seconds

    def flush_cache(self) -> None:
        pass

    def facts(self) -> dict[str, Any]:
        return {"libraries": {"torch": str(torch.__version__), "triton": triton.__version__}}


def _check_launches(memory: CheckedMemory) -> None:
    interpreter._interpreter, run = memory, interpreter.GridExecutor.__call__
    patch_language, patched = interpreter._patch_lang, dict[int, Any]()

    def patch_once(function: Any) -> Any:
        """The interpreter would do it anew at each call of a function, even tl.sum, for half of a program's time."""
        if (module := id(function.__globals__)) not in patched:
            patched[module] = patch_language(function)
        return patched[module]

    def checked_run(executor: Any, *arguments: Any, **named: Any) -> None:
        patched.clear()
        given = dict(zip(executor.arg_names, arguments, strict=False)) | named
        memory.launch = Launch(executor.fn.__name__, dict(pair for one in given.items() for pair in _tensors(*one)))
        try:
            with np.errstate(all="ignore"):
                run(executor, *arguments, **named)
        except interpreter.InterpreterError as wrapped:
            error: BaseException = wrapped
            while isinstance(error, interpreter.InterpreterError) and error.__cause__:
                error = error.__cause__
            is_interpreters = traceback.extract_tb(error.__traceback__)[-1].filename == interpreter.__file__
            if is_interpreters and not isinstance(error, LadderError):
                raise Unsupported(
                    f"{users_line(error)}: Triton's interpreter cannot run it: {error}", "no_gpu"
                ) from None
            raise error from None

    interpreter.GridExecutor.__call__, interpreter._patch_lang = checked_run, patch_once
    options = interpreter.interpreter_builder.options  # Without `debug`, it tests sums for overflow and tells nobody.
    interpreter.interpreter_builder.options = replace(options, sanitize_overflow=options.debug)
    # Nothing can be timed, so each new shape gets the next configuration.
    autotuner.Autotuner._bench = lambda tuner, *_, config, **__: (
        (tuner.configs.index(config) - len(tuner.cache)) % len(tuner.configs)
    )


def _tensors(name: str, argument: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(argument, torch.Tensor):
        yield name, argument
    elif isinstance(argument, tuple):
        for index, part in enumerate(argument):
            yield from _tensors(f"{name}[{index}]", part)
    elif hasattr(argument, "base"):  # a descriptor, or a tensor taken as another type
        yield from _tensors(name, argument.base)


def _add_narrow_types() -> None:
    as_integers = interpreter._get_np_dtype

    def numpy_type(dtype: Any) -> np.dtype:
        return np.dtype(NARROW_TYPES.get(str(dtype.scalar)) or as_integers(dtype))

    def convert(values: np.ndarray, source: Any, target: Any, rounding: Any) -> np.ndarray:
        if "RTZ" in str(rounding) or not all(is_floating(numpy_type(one)) for one in (source, target)):
            raise NotImplementedError(f"this conversion from {source} to {target}")
        wide, narrow = values.view(numpy_type(source)).astype(np.float32), numpy_type(target)
        largest = float(ml_dtypes.finfo(narrow).max) if narrow.itemsize == 1 else np.inf  # 8 bits saturate.
        return np.clip(wide, -largest, largest).astype(narrow)

    interpreter._get_np_dtype, interpreter._convert_float = numpy_type, convert


def _add_libdevice() -> None:
    """Its functions have no body in the interpreter. Those that PyTorch has too are taken from there."""

    def stand_in(name: str) -> Callable[..., Any]:
        def call(*operands: Any) -> Any:
            if name not in LIBDEVICE:
                raise Unsupported(f"Triton's interpreter does not support libdevice.{name}", "no_gpu")
            values = (torch.tensor(one.handle.data if hasattr(one, "handle") else one) for one in operands)
            like = max((one for one in operands if hasattr(one, "handle")), key=lambda one: one.handle.data.size)
            result = getattr(torch, name)(*values).numpy().astype(like.handle.data.dtype)
            return triton.language.tensor(interpreter.TensorHandle(result, like.handle.dtype), like.type)

        return call

    for module in ("triton.language.extra.libdevice", "triton.language.extra.cuda.libdevice"):
        functions = vars(import_module(module))
        functions.update({name: stand_in(name) for name, one in functions.items() if isfunction(one)})


def _stand_in_for_gpu() -> None:
    AsIfOnGpu("cpu").__enter__()
    Poisoning(POISON, floats_only=True).__enter__()
    answers = {"get_device_properties": A100, "get_device_capability": (A100.major, A100.minor), "current_device": 0}
    for name, answer in (answers | {"synchronize": None, "device": nullcontext()}).items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    target = SimpleNamespace(backend="cuda", arch=80, warp_size=A100.warp_size)
    driver = NoDriver(get_active_torch_device=lambda: torch.device("cpu"), get_current_target=lambda: target)
    triton.runtime.driver.set_active(driver)
