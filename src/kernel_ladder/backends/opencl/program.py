"""From a variant's source to an OpenCL program that fits the device."""

import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyopencl as cl

from kernel_ladder.backends.toolchain import compiler_message, define_flags
from kernel_ladder.errors import Unsupported, VariantError
from kernel_ladder.spec.sources import INCLUDE, find_header, read_source
from kernel_ladder.spec.variants import VariantSpec

FLAGS = ["-cl-std=CL1.2", "-cl-kernel-arg-info"]
MIN_THREADS = 16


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
        raise VariantError(compiler_message(log)) from None


def build_to_fit(context: Any, spec: VariantSpec) -> tuple[Any, VariantSpec]:
    """Halve the define THREADS until every kernel fits the device's work-groups and local memory.

    Returns the program, and the variant with the THREADS that it was built with.
    """
    device, source = context.devices[0], whole_source(spec)
    if "THREADS" not in spec.defines:
        return build_program(context, source, FLAGS + define_flags(spec)), spec
    info, threads = cl.kernel_work_group_info, spec.defines["THREADS"]
    while True:
        if threads <= min(device.max_work_group_size, device.max_work_item_sizes[0]):
            fitted = replace(spec, defines={**spec.defines, "THREADS": threads})
            program = build_program(context, source, FLAGS + define_flags(fitted))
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
