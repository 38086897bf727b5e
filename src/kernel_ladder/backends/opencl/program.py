"""From a variant's source to an OpenCL program that fits the device, with its kernels' parameters and launches."""

import math
import re
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl

from kernel_ladder.backends.build import compiler_message, define_flags
from kernel_ladder.backends.device import Buffer, Pointer
from kernel_ladder.backends.signature import Extent, Parameter, Signature, scalar_bytes, whole_sizes
from kernel_ladder.errors import Unsupported, VariantError
from kernel_ladder.variant.spec import INCLUDE, VariantSpec, find_header, read_source

OPENCL_FLAGS = ["-cl-std=CL1.2", "-cl-kernel-arg-info"]
MIN_THREADS = 16
TYPES = {
    name: np.dtype(letter)
    for name, letter in zip(
        ["char", "uchar", "short", "ushort", "int", "uint", "long", "ulong", "half", "float", "double"],
        "bBhHiIqQefd",
        strict=True,
    )
}
# A runtime reports a typedef by its name, so a kernel is asked what it is. It fails for a struct or vector.
PROBE = """
kernel void kernel_ladder_probe(global int* facts) {
    facts[0] = sizeof(TYPE), facts[1] = (float)(TYPE)0.5f != 0, facts[2] = (float)(TYPE)-1 < 0;
}
"""
if TYPE_CHECKING:
    from kernel_ladder.backends.opencl.device import OpenclDevice


def whole_source(spec: VariantSpec) -> str:
    """The source with each header put in place once.

    Runtimes differ on folders with spaces in `-I`, and some reuse a build after a header has changed.
    """
    seen: set[Path] = set()

    def expand(path: Path) -> str:
        if path in seen:
            return ""
        seen.add(path)
        name = re.sub(r'["\\]', "_", path.name)
        lines = [f'#line 1 "{name}"']
        for number, line in enumerate(read_source(path).split("\n"), 1):
            include = INCLUDE.match(line)
            if include and (header := find_header(spec, path, include[1])):
                lines += [expand(header), f'#line {number + 1} "{name}"']
            else:
                lines.append("" if line.split() == ["#pragma", "once"] else line)
        return "\n".join(lines)

    assert spec.source is not None
    return expand(spec.source.resolve())


def build_program(context: Any, source: str, flags: list[str]) -> Any:
    try:
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            return cl.Program(context, source).build(flags)
    except cl.Error as error:
        log = re.sub(r"\n+\((options:|source saved).*", "", str(error))
        raise VariantError(compiler_message(log), "build") from None


def build_to_fit(context: Any, spec: VariantSpec) -> tuple[Any, VariantSpec]:
    """Halve the define THREADS until every kernel fits the device's work-groups and local memory.

    Returns the program, and the variant with the THREADS that it was built with.
    """
    device, source = context.devices[0], whole_source(spec)
    if "THREADS" not in spec.defines:
        return build_program(context, source, OPENCL_FLAGS + define_flags(spec)), spec
    info, threads = cl.kernel_work_group_info, spec.defines["THREADS"]
    while True:
        if threads <= min(device.max_work_group_size, device.max_work_item_sizes[0]):
            fitted = replace(spec, defines={**spec.defines, "THREADS": threads})
            program = build_program(context, source, OPENCL_FLAGS + define_flags(fitted))
            if all(
                kernel.get_work_group_info(info.WORK_GROUP_SIZE, device) >= threads
                and kernel.get_work_group_info(info.LOCAL_MEM_SIZE, device) <= device.local_mem_size
                for kernel in program.all_kernels()
            ):
                return program, fitted
        if threads // 2 < MIN_THREADS:
            raise Unsupported(
                f"even with THREADS={threads}, a kernel does not fit this device's work-groups of "
                f"{device.max_work_group_size} and {device.local_mem_size} bytes of local memory"
            )
        threads //= 2


def program_signatures(program: Any, rebuild: Callable[[str], Any] | None) -> list[Signature]:
    """`rebuild` builds the source with more at its end. It is None for a binary, which may describe nothing."""

    @cache
    def dtype_of(spelt: str) -> np.dtype | None:
        name = re.sub(r"^unsigned\s*", "u", spelt)
        if name in TYPES or rebuild is None or name == "void" or name.rstrip("0123456789") in TYPES:
            return TYPES.get(name)
        return _probe(rebuild, spelt)

    def parameter(kernel: Any, index: int) -> Parameter:
        info = cl.kernel_arg_info
        spelt, name = kernel.get_arg_info(index, info.TYPE_NAME).strip("\0 "), kernel.get_arg_info(index, info.NAME)
        element, pointer = spelt.rstrip("* "), spelt.endswith("*")
        dtype = None if pointer and element == "char" else dtype_of(element)
        return Parameter(f"{spelt} {name}", pointer, dtype, name, dtype.itemsize if dtype and not pointer else None)

    signatures = []
    for kernel in program.all_kernels():
        try:
            parameters = [parameter(kernel, index) for index in range(kernel.num_args)]
        except cl.Error:
            parameters = [Parameter("", False, None)] * kernel.num_args
        signatures.append(Signature(kernel.function_name, parameters, kernel.function_name))
    return signatures


def _probe(rebuild: Callable[[str], Any], spelt: str) -> np.dtype | None:
    try:
        program = rebuild(PROBE.replace("TYPE", spelt))
    except VariantError:
        return None
    facts, queue = np.zeros(3, np.int32), cl.CommandQueue(program.context)
    memory = cl.Buffer(program.context, cl.mem_flags.WRITE_ONLY, facts.nbytes)
    cl.Kernel(program, "kernel_ladder_probe")(queue, (1,), None, memory)
    cl.enqueue_copy(queue, facts, memory)
    size, is_real, is_signed = facts
    return np.dtype(f"{'f' if is_real else 'i' if is_signed else 'u'}{size}")


class OpenclKernel:
    """`grid` counts work-groups, as CUDA's counts blocks; `block` is the size of one."""

    def __init__(self, device: "OpenclDevice", program: Any, signature: Signature) -> None:
        self._device, self._program, self._signature = device, program, signature

    def __call__(self, grid: Extent, block: Extent, *arguments: Any) -> None:
        self._described(arguments).check(arguments)
        self.bind(grid, block, *arguments)()

    def bind(self, grid: Extent, block: Extent, *arguments: Any) -> Callable[..., None]:
        """Check and set a launch's arguments once. Scalars left off the end are passed to each call of the result."""
        signature, device = self._described(arguments), self._device
        signature.check(arguments, partial=True)
        groups, group = self._padded("grid", grid), self._padded("block", block)
        if len(groups) > 3 or len(group) > 3 or min(*groups, *group) < 1 or math.prod(group) > device.max_group_size:
            raise VariantError(
                f"{signature.name}: cannot launch {groups} work-groups of {group}; "
                f"this device allows three dimensions and {device.max_group_size} work-items a group"
            )
        items = tuple(count * size for count, size in zip(groups, group, strict=True))
        late = list(enumerate(signature.parameters))[len(arguments) :]
        if any(parameter.pointer or parameter.dtype is None for _, parameter in late):
            signature.check(arguments)
        kernel = cl.Kernel(self._program, signature.name)  # A kernel object holds one set of arguments.
        for index, (parameter, value) in enumerate(zip(signature.parameters, arguments, strict=False)):
            kernel.set_arg(index, _argument(parameter, value))

        def launch(*scalars: Any) -> None:
            # Naming `arguments` here also keeps their memory alive, which the kernel object does not.
            if len(scalars) != len(late):
                signature.check((*arguments, *scalars))
            for (index, parameter), value in zip(late, scalars, strict=True):
                kernel.set_arg(index, _argument(parameter, value))
            device.track(cl.enqueue_nd_range_kernel(device.queue, kernel, items, group))

        return launch

    def _described(self, arguments: tuple[Any, ...]) -> Signature:
        """Where a binary does not describe a parameter, the argument does; one that comes later is an int."""
        values = [*arguments, *[0] * len(self._signature.parameters)]
        pairs = zip(self._signature.parameters, values, strict=False)
        return self._signature._replace(parameters=[one if one.text else _like(value) for one, value in pairs])

    def _padded(self, what: str, given: Extent) -> tuple[int, ...]:
        sizes = whole_sizes(self._signature.name, what, given)
        return sizes + (1,) * (3 - len(sizes))


def _like(value: Any) -> Parameter:
    if value is None or isinstance(value, Buffer | Pointer | bytes):
        return Parameter("?", not isinstance(value, bytes), None)
    usual = np.float32 if isinstance(value, float) else np.int32
    return Parameter("?", False, value.dtype if isinstance(value, np.generic) else np.dtype(usual))


def _argument(parameter: Parameter, value: Any) -> Any:
    if parameter.pointer:
        return None if value is None else value.memory
    return scalar_bytes(parameter, value)
