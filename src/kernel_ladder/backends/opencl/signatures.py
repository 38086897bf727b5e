"""The kernels of an OpenCL program, as the runtime's own compiler describes them."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pyopencl as cl

from kernel_ladder.backends.signature import Parameter, Signature
from kernel_ladder.errors import VariantError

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
