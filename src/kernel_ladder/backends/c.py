"""C and C++ kernels, built as a shared library and called through ctypes."""

import ctypes
import os
import platform
import shlex
import subprocess
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from kernel_ladder.backends.build import Built, build_variant, define_flags, tool_version
from kernel_ladder.backends.cpu import CpuDevice, cpu_fingerprint, cpu_name
from kernel_ladder.backends.device import Pointer
from kernel_ladder.backends.dwarf import DEBUG_FLAG, library_signatures
from kernel_ladder.backends.signature import Parameter, Signature, address_of, find_signature
from kernel_ladder.config import DeviceConfig
from kernel_ladder.errors import Unsupported, VariantError
from kernel_ladder.variant.spec import VariantSpec

# On Arm, it is -mcpu that names the processor.
NATIVE = "-mcpu=native" if platform.machine() in ("arm64", "aarch64") else "-march=native"
# Every CPU variant gets these, so that a difference in time is a difference in the code.
C_FLAGS = ["-O3", NATIVE, "-ffp-contract=fast", "-fno-math-errno", "-fopenmp-simd", "-fPIC", "-shared", "-lm"]


def host_compiler(spec: VariantSpec | None = None) -> list[str]:
    return shlex.split(os.environ.get("CXX") or "c++") if spec and _is_cpp(spec) else c_compiler()


def c_flags(spec: VariantSpec) -> list[str]:
    return [*C_FLAGS, *(["-std=c++17"] if _is_cpp(spec) else []), *(["-fopenmp"] if spec.parallel else [])]


def fingerprint(backend: str, config: DeviceConfig) -> dict[str, Any]:
    cpp = shlex.split(os.environ.get("CXX") or "c++")
    return {
        **cpu_fingerprint(config),
        "compiler": tool_version(*host_compiler()),
        "cpp_compiler": tool_version(*cpp),
        "compiler_arguments": [host_compiler()[1:], cpp[1:]],
    }


def open_device(spec: VariantSpec, config: DeviceConfig) -> "CDevice":
    language, variable, gcc = ("C++", "CXX", "g++") if _is_cpp(spec) else ("C", "CC", "gcc")
    if tool_version(*host_compiler(spec)) is None:
        raise Unsupported(
            f"no {language} compiler was found; install {gcc} or clang, or set {variable}", "not_installed"
        )
    if spec.parallel and not has_openmp(*host_compiler(spec)):
        raise Unsupported(
            f"this {language} compiler has no OpenMP; "
            f"install {gcc} (on macOS: brew install gcc) and set {variable} to it",
            "not_installed",
        )
    if spec.device:
        from kernel_ladder.backends.c_sanitizers import SanitizedDevice

        return SanitizedDevice(spec, config)
    return CDevice(spec, config)


def device_variables(spec: VariantSpec) -> dict[str, str]:
    from kernel_ladder.backends.c_sanitizers import sanitizer_environment

    return sanitizer_environment(spec.device) if spec.device else {}


def prefetch(spec: VariantSpec, config: DeviceConfig) -> None:
    compile_library(spec, open_device(spec, config).flags, config)


def _is_cpp(spec: VariantSpec) -> bool:
    return spec.source is not None and spec.source.suffix.lower() in (".cpp", ".cc", ".cxx")


@cache
def has_openmp(*command: str) -> bool:
    trial = [*command, "-fopenmp", "-E", "-x", "c", "-"]
    return subprocess.run(trial, input=b"#include <omp.h>\n", capture_output=True).returncode == 0


class Strides(tuple[int, ...]):
    """An argument that a function gets as `const int64_t*`, in the host's memory."""


class Function:
    """A function of a shared library, whose arguments are checked against its parameters."""

    def __init__(self, library: ctypes.CDLL, signature: Signature) -> None:
        self.signature = signature
        try:
            self.raw = library[signature.symbol]
        except AttributeError:
            raise VariantError(f"the library does not export {signature.name}; is it inline or hidden?") from None
        self.raw.restype = None
        self.raw.argtypes = [self._c_type(parameter) for parameter in signature.parameters]

    def bind(self, *arguments: Any) -> Callable[[], None]:
        """Check a call once. An argument that is a function gives a scalar, and is asked again at each call."""
        values = self.c_values(arguments)
        if any(map(callable, values)):
            return lambda: self.raw(*(value() if callable(value) else value for value in values))
        return partial(self.raw, *values)

    def may_decline(self) -> None:
        """From now on, an `int` other than 0 that it returns declines the shape."""

        def check(status: Any, *_: Any) -> Any:
            if status:
                raise Unsupported(f"{self.signature.name} returned {status}")

        if self.signature.returns_int:
            self.raw.restype, self.raw.errcheck = ctypes.c_int, check

    def c_values(self, arguments: tuple[Any, ...]) -> list[Any]:
        given = [self._in_memory(value) if isinstance(value, str | list | Strides) else value for value in arguments]
        self.signature.check([False if callable(value) else value for value in given])
        return [_c_value(*pair) for pair in zip(self.signature.parameters, given, strict=True)]

    def __call__(self, *arguments: Any) -> None:
        self.bind(*arguments)()

    def _c_type(self, parameter: Parameter) -> Any:
        if parameter.pointer:
            return ctypes.c_void_p
        if parameter.dtype is None or parameter.dtype.char not in "?bhilqBHILQfd":
            raise VariantError(f"{self.signature.name} cannot be given `{parameter.text}` by value; take a pointer")
        return np.ctypeslib.as_ctypes_type(parameter.dtype)

    def _in_memory(self, value: "str | list[Any] | Strides") -> Pointer:
        """Text as `const char*`, and a list as `const int*` or `const double*`, in the host's memory."""
        if isinstance(value, str):
            array = np.frombuffer(value.encode() + b"\0", "S1")
        elif isinstance(value, Strides):
            array = np.array(value, np.int64)
        else:
            array = np.array(value, np.intc if all(isinstance(item, int) for item in value) else np.double)
        kept = self.raw.__dict__.setdefault("arrays", {})  # for as long as a bound call lives
        return Pointer(kept.setdefault(repr(value), array).ctypes.data, array.dtype)


def _c_value(parameter: Parameter, value: Any) -> Any:
    if parameter.pointer:
        return address_of(value)
    return np.frombuffer(value, parameter.dtype).item() if isinstance(value, bytes) else value


def load_library(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise VariantError(f"does not link: {str(error).replace(f'{path}: ', '')}", "build") from None


def compile_library(spec: VariantSpec, flags: list[str], config: DeviceConfig) -> Built:
    # A native build belongs to one processor and its instruction sets.
    target = f"{cpu_name()} {np._core._multiarray_umath.__cpu_features__}"  # type: ignore[attr-defined]
    all_flags = [*flags, DEBUG_FLAG]
    return build_variant(spec, host_compiler(spec), all_flags, ".so", config, target=target, read=library_signatures)


class CDevice(CpuDevice):
    @property
    def flags(self) -> list[str]:
        return c_flags(self.spec)

    def build(self) -> None:
        super().build()
        self._builds: dict[str, tuple[ctypes.CDLL, list[Signature]]] = {}
        self._load({})

    def kernel(self, name: str, defines: Mapping[str, Any] | None = None) -> Function:
        library, signatures = self._load(defines or {})
        return Function(library, find_signature(signatures, name))

    def facts(self) -> dict[str, Any]:
        used = " ".join([*self.flags, *define_flags(self.spec)])
        return {**super().facts(), "compiler": tool_version(*host_compiler(self.spec)), "flags": used}

    def _load(self, defines: Mapping[str, Any]) -> tuple[ctypes.CDLL, list[Signature]]:
        spec = self.spec.with_defines(defines)
        if str(spec.defines) not in self._builds:
            built = compile_library(spec, self.flags, self.config)
            self._builds[str(spec.defines)] = self._open(built.path), built.signatures
        return self._builds[str(spec.defines)]

    def _open(self, built: Path) -> ctypes.CDLL:
        return load_library(built)


def c_compiler() -> list[str]:
    return shlex.split(os.environ.get("CC") or "cc")
