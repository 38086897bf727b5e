"""Reading a kernel's parameters from its source, and checking the arguments that a host passes."""

import re
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from kernel_ladder.backends.base import Buffer, Pointer
from kernel_ladder.errors import VariantError
from kernel_ladder.spec.sources import kernel_files, read_source
from kernel_ladder.spec.variants import VariantSpec

SPELLINGS = {
    "float16": ("half", "__half"),
    "float32": ("float",),
    "float64": ("double",),
    "int8": ("int8_t", "signed char"),
    "int16": ("int16_t", "short"),
    "int32": ("int32_t", "int", "signed"),
    "int64": ("int64_t", "long", "long long", "ptrdiff_t"),
    "uint8": ("uint8_t", "unsigned char", "uchar"),
    "uint16": ("uint16_t", "unsigned short", "ushort"),
    "uint32": ("uint32_t", "unsigned", "unsigned int", "uint"),
    "uint64": ("uint64_t", "unsigned long", "unsigned long long", "ulong", "size_t"),
    "bool": ("bool",),
}
DTYPES = {spelling: np.dtype(name) for name, spellings in SPELLINGS.items() for spelling in spellings}
QUALIFIERS = {"const", "volatile", "restrict", "global", "constant", "local", "grid_constant", "struct"}
COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
ATTRIBUTE = re.compile(
    r"\b__(?:launch_bounds|cluster_dims|maxnreg|attribute)__\s*(\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))"
)
FUNCTION = re.compile(r"\bvoid\s+(?:__global__\s+)?(\w+)\s*\(([^()]*)\)\s*\{")


class Parameter(NamedTuple):
    text: str
    pointer: bool
    dtype: np.dtype | None  # None for void, vector and struct types, which take any buffer or raw bytes


class Signature(NamedTuple):
    name: str
    parameters: list[Parameter]

    def check(self, arguments: tuple[Any, ...], partial: bool = False) -> None:
        """Refuse arguments that the kernel would misread. With `partial`, the last ones may be missing."""
        given, wanted = len(arguments), len(self.parameters)
        if given > wanted or (given < wanted and not partial):
            texts = ", ".join(parameter.text for parameter in self.parameters)
            raise VariantError(f"{self.name}({texts}) takes {wanted} arguments, but got {given}")
        for position, (parameter, value) in enumerate(zip(self.parameters, arguments, strict=False), 1):
            if not _fits(parameter, value):
                raise VariantError(
                    f"argument {position} of {self.name} is `{parameter.text}`, but the host passed {_describe(value)}"
                )


def read_signatures(spec: VariantSpec) -> dict[str, Signature]:
    """Every `void` function that the variant's sources define."""
    text = "\n".join(read_source(path) for path in kernel_files(spec))
    text = ATTRIBUTE.sub(" ", COMMENT.sub(" ", text))
    return {
        name: Signature(name, [_parameter(part) for part in listed.split(",") if part.strip() not in ("", "void")])
        for name, listed in FUNCTION.findall(text)
    }


def find_signature(signatures: dict[str, Signature], name: str) -> Signature:
    if name not in signatures:
        raise VariantError(f"the source defines no `void {name}(...)`; it has: {', '.join(signatures) or 'none'}")
    return signatures[name]


def address_of(value: Buffer | Pointer | None) -> int:
    return 0 if value is None else value.address


def _parameter(text: str) -> Parameter:
    words = [word for word in re.findall(r"\w+", text.split("[")[0]) if word.strip("_") not in QUALIFIERS]
    dtype = DTYPES.get(" ".join(words[:-1]), DTYPES.get(" ".join(words)))
    return Parameter(" ".join(text.split()), "*" in text or "[" in text, dtype)


def _fits(parameter: Parameter, value: Any) -> bool:
    dtype = parameter.dtype
    if parameter.pointer:
        return value is None or (isinstance(value, Buffer | Pointer) and (dtype is None or dtype == value.dtype))
    if dtype is None:
        return isinstance(value, bytes)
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
    return f"the {type(value).__name__} {value}"
