"""C kernels, built as a shared library and called through ctypes."""

import ctypes
import os
import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from kernel_ladder.backends.cpu import CpuDevice, cpu_fingerprint, cpu_name
from kernel_ladder.backends.signature import Signature, address_of, find_signature, read_signatures
from kernel_ladder.backends.toolchain import build_variant, define_flags, tool_version
from kernel_ladder.errors import Unsupported, VariantError
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec

# Every CPU variant gets these, so that a difference in time is a difference in the code.
FLAGS = ["-O3", "-march=native", "-ffp-contract=fast", "-fno-math-errno", "-fPIC", "-shared", "-lm"]


def compiler() -> list[str]:
    return shlex.split(os.environ.get("CC") or "cc")


def fingerprint(config: Config) -> dict[str, Any]:
    return {**cpu_fingerprint(config), "compiler": tool_version(*compiler())}


def open_device(spec: VariantSpec, config: Config, key: str | None) -> "CDevice":
    if tool_version(*compiler()) is None:
        raise Unsupported("no C compiler was found; install gcc or clang, or set CC")
    return CDevice(spec, config)


class Function:
    """A `void` function of a shared library, whose arguments are checked against its source."""

    def __init__(self, library: ctypes.CDLL, signature: Signature) -> None:
        self._signature = signature
        try:
            self._function = library[signature.name]
        except AttributeError:
            raise VariantError(f"the library does not export {signature.name}; is it static?") from None
        self._function.restype = None
        self._function.argtypes = [
            ctypes.c_void_p if item.pointer or item.dtype is None else np.ctypeslib.as_ctypes_type(item.dtype)
            for item in signature.parameters
        ]

    def bind(self, *arguments: Any) -> Callable[[], None]:
        self._signature.check(arguments)
        pairs = zip(self._signature.parameters, arguments, strict=True)
        return partial(self._function, *(address_of(value) if item.pointer else value for item, value in pairs))

    def __call__(self, *arguments: Any) -> None:
        self.bind(*arguments)()


def load_library(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise VariantError(f"does not link: {str(error).replace(f'{path}: ', '')}") from None


class CDevice(CpuDevice):
    @property
    def _flags(self) -> list[str]:
        return [*FLAGS, "-fopenmp"] if self.spec.parallel else FLAGS

    def build(self) -> None:
        # -march=native makes a build belong to one processor and its instruction sets.
        target = f"{cpu_name()} {np._core._multiarray_umath.__cpu_features__}"  # type: ignore[attr-defined]
        path = build_variant(self.spec, compiler(), self._flags, ".so", self.config["cache_dir"], target)
        self._library = load_library(path)
        self._signatures = read_signatures(self.spec)

    def kernel(self, name: str) -> Function:
        return Function(self._library, find_signature(self._signatures, name))

    def facts(self) -> dict[str, Any]:
        flags = " ".join([*self._flags, *define_flags(self.spec)])
        return {**super().facts(), "compiler": tool_version(*compiler()), "flags": flags}
