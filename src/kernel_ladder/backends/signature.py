"""A function's parameters as the compiler reports them, and checks of the arguments that a host passes."""

import re
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from kernel_ladder.backends.device import Buffer, Pointer
from kernel_ladder.errors import VariantError
from kernel_ladder.workload.precision import is_floating

# Numbers that the compilers know by these names, and not by their encoding.
NAMED_TYPES = {
    "__half": np.dtype(np.float16),
    "__bf16": np.dtype(ml_dtypes.bfloat16),
    "__nv_bfloat16": np.dtype(ml_dtypes.bfloat16),
    "__nv_fp8_e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "__nv_fp8_e5m2": np.dtype(ml_dtypes.float8_e5m2),
}
Extent = int | tuple[int, ...]


class Parameter(NamedTuple):
    text: str
    pointer: bool
    dtype: np.dtype | None  # None for void, vector and struct types, which take any buffer or raw bytes
    name: str = ""
    size: int | None = None  # in bytes, where known
    offset: int | None = None  # among a CUDA kernel's packed arguments


class Signature(NamedTuple):
    name: str  # with namespaces and template arguments
    parameters: list[Parameter]
    symbol: str  # as the loader knows it
    place: str = ""  # its file and line
    returns_int: bool = False

    def check(self, arguments: Sequence[Any], partial: bool = False) -> None:
        """Refuse arguments that the kernel would misread. With `partial`, the last ones may be missing."""
        given, wanted = len(arguments), len(self.parameters)
        if given > wanted or (given < wanted and not partial):
            texts = ", ".join(parameter.text for parameter in self.parameters)
            raise VariantError(f"{self.name}({texts}) takes {wanted} arguments, but got {given}")
        for position, (parameter, value) in enumerate(zip(self.parameters, arguments, strict=False), 1):
            if not _fits(parameter, value):
                size = f" ({parameter.size} bytes)" if isinstance(value, bytes) and parameter.size else ""
                raise VariantError(
                    f"argument {position} of {self.name} is `{parameter.text}`{size}, "
                    f"but the host passed {_describe(value)}"
                )

    def to_json(self) -> list[Any]:
        parameters = [[*one[:2], None if one.dtype is None else one.dtype.name, *one[3:]] for one in self.parameters]
        return [self.name, parameters, self.symbol, self.place, self.returns_int]

    @classmethod
    def from_json(cls, stored: list[Any]) -> "Signature":
        name, rows, *others = stored
        parameters = [Parameter(text, pointer, kind and np.dtype(kind), *rest) for text, pointer, kind, *rest in rows]
        return cls(name, parameters, *others)


def matching_signatures(signatures: Sequence[Signature], name: str) -> list[Signature]:
    """By symbol or by name. Namespaces and template arguments may be left out."""
    wanted = _plain(name)
    whole = [one for one in signatures if name == one.symbol or wanted == _plain(one.name)]
    partly = re.compile(rf"(\w+::)*{re.escape(wanted)}(<.*>)?")
    return whole or [one for one in signatures if partly.fullmatch(_plain(one.name))]


def find_signature(signatures: Sequence[Signature], name: str, kind: str = "function") -> Signature:
    found = matching_signatures(signatures, name)
    if not found:
        names = ", ".join(dict.fromkeys(one.name for one in signatures))
        hint = " (a static one cannot be called, nor any in a stripped build)" if kind == "function" else ""
        raise VariantError(f"the source defines no {kind} `{name}`{hint}; it has: {names or 'none'}")
    if len(found) > 1:
        overloaded = len({one.name for one in found}) < len(found)
        names = ", ".join(one.symbol if overloaded else one.name for one in found)
        raise VariantError(f"the source has {len(found)} {kind}s named `{name}`; ask for one of: {names}")
    return found[0]


def holds(parameter: Parameter, dtype: np.dtype) -> bool:
    """Whether a pointer may be given such an array. Integers may stand for a type of their size that C lacks."""
    if parameter.dtype is None or parameter.dtype == dtype:
        return True
    if dtype.kind == "c":  # Its real and imaginary parts alternate.
        return bool(parameter.dtype == np.finfo(dtype).dtype)
    pair = parameter.dtype, dtype
    is_lacking = any(one.kind in "bV" or (is_floating(one) and one.itemsize < 4) for one in pair)
    return is_lacking and parameter.dtype.itemsize == dtype.itemsize and any(one.kind in "iu" for one in pair)


def address_of(value: Buffer | Pointer | None) -> int:
    return 0 if value is None else value.address


def scalar_bytes(parameter: Parameter, value: Any) -> bytes:
    return value if isinstance(value, bytes) else np.array(value, parameter.dtype).tobytes()


def whole_sizes(kernel: str, what: str, given: Extent) -> tuple[int, ...]:
    sizes = tuple(given) if isinstance(given, tuple | list) else (given,)
    if any(size != int(size) for size in sizes):
        raise VariantError(
            f"{kernel}: the {what} {given} is not a whole number; round it up, as ceil_div(n, step) does"
        )
    return tuple(map(int, sizes))


def _plain(name: str) -> str:
    """Without what differs between a demangler's spelling and a programmer's."""
    return re.sub(r"\(anonymous namespace\)::|\s|\b__(?=half\b)|(?<=\d)[ul]+(?=[,>])", "", name)


def _fits(parameter: Parameter, value: Any) -> bool:
    dtype = parameter.dtype
    if parameter.pointer:
        return value is None or (isinstance(value, Buffer | Pointer) and holds(parameter, value.dtype))
    if isinstance(value, bytes):
        return len(value) == parameter.size or (dtype is None and parameter.size is None)
    if dtype is None:
        return False
    if isinstance(value, np.generic):
        return value.dtype == dtype
    if dtype.kind in "iu":
        return isinstance(value, Integral) and np.iinfo(dtype).min <= int(value) <= np.iinfo(dtype).max
    return isinstance(value, bool if dtype.kind == "b" else Real)


def _describe(value: Any) -> str:
    if isinstance(value, Buffer | Pointer):
        return f"a buffer of {value.dtype}"
    if isinstance(value, np.ndarray):
        return "a NumPy array, where it needs a buffer"
    return f"{len(value)} bytes" if isinstance(value, bytes) else f"the {type(value).__name__} {value}"
