"""The kernels of a CUDA build, read from the files that nvcc keeps, at no further cost.

The host stubs carry every kernel's mangled name, even under `extern "C"`, and that spells its parameters' types
with no typedef or macro. The PTX has their sizes, and the cubin their offsets.
"""

import ctypes
import io
import re
import struct
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from kernel_ladder.backends.signature import NAMED_TYPES, Parameter, Signature

STUB = re.compile(r"\b__device_stub_(_Z\w+)\(")
ENTRY = re.compile(r"\.entry ([\w$]+)\s*\(([^)]*)\)")
PTX_PARAMETER = re.compile(r"\.param\b.*?\.([busf])(\d+) [^,\[]*(?:\[(\d+)\])?")
TYPES = NAMED_TYPES | {
    spelling: np.dtype(letter)
    for spelling, letter in {
        "bool": "?",
        "signed char": "b",
        "unsigned char": "B",
        "short": "h",
        "unsigned short": "H",
        "int": "i",
        "unsigned int": "I",
        "long": "l",
        "unsigned long": "L",
        "long long": "l",
        "unsigned long long": "L",
        "float": "f",
        "double": "d",
    }.items()
}
SIZED_VALUE, KPARAM_INFO = 4, 0x17  # the format and the attribute of a parameter's record in a cubin's .nv.info


def kernel_signatures(built: Path) -> list[Signature]:
    def kept(pattern: str) -> str:
        return "".join(path.read_text(errors="replace") for path in sorted(built.parent.glob(pattern)))

    entries, lowered = dict(ENTRY.findall(kept("*.ptx"))), kept("*.cudafe1.gpu")
    offsets = _offsets(built.read_bytes()) if built.suffix == ".cubin" else {}
    signatures = []
    for mangled in dict.fromkeys(STUB.findall(kept("*.cudafe1.stub.c"))):
        name, types = _split(demangle(mangled))
        symbol = mangled if mangled in entries else name.rpartition("::")[2]
        if symbol in entries:
            declared, names = PTX_PARAMETER.findall(entries[symbol]), _names(lowered, symbol)
            parameters = [
                _parameter(spelt, names[index] if len(names) == len(declared) else "", *declared[index])._replace(
                    offset=offsets.get((symbol, index))
                )
                # A pack of parameters is spelt as one.
                for index, spelt in enumerate(types if len(types) == len(declared) else [""] * len(declared))
            ]
            signatures.append(Signature(name, parameters, symbol))
    return signatures


def demangle(symbol: str) -> str:
    text = _demangler()(symbol.encode(), None, None, None) if symbol.startswith("_Z") else None
    return str(text.decode()) if text else symbol


def short_name(symbol: str) -> str:
    """A kernel's name, with no parameters."""
    return _split(demangle(symbol))[0]


@cache
def _demangler() -> Any:
    function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    function.restype, function.argtypes = ctypes.c_char_p, [ctypes.c_char_p] + [ctypes.c_void_p] * 3
    return function


def _split(declaration: str) -> tuple[str, list[str]]:
    """From `void a::copy<int, 4>(int*, long)`, the name and the parameters' types."""
    depth, cuts = 0, [len(declaration) - 1]
    for index in reversed(range(len(declaration))) if declaration.endswith(")") else ():
        depth += (declaration[index] in ")>") - (declaration[index] in "(<")
        if depth == 0 or (depth == 1 and declaration[index] == ","):
            cuts.insert(0, index)
        if depth == 0:
            types = (declaration[start + 1 : stop].strip() for start, stop in pairwise(cuts))
            return declaration[:index].removeprefix("void "), [spelt for spelt in types if spelt]
    return declaration, []


def _names(lowered: str, symbol: str) -> list[str]:
    """The parameters' names, which only messages use, from the C that the front end made."""
    found = re.search(rf"__global__[^;{{]*\b{re.escape(symbol)}\(\s*\n(.*?\))\s*\{{", lowered, re.DOTALL)
    lines = (line for line in found[1].splitlines() if not line.startswith("#")) if found else ()
    return [name for line in lines for name in re.findall(r"(\w+)(?:\)(?:\[\d+\])+)?[,)]\s*$", line)]


def _parameter(spelt: str, name: str, letter: str, bits: str, count: str) -> Parameter:
    size, pointer = int(bits) // 8 * int(count or 1), "*" in spelt and not count
    dtype = TYPES.get(re.sub(r" (const|volatile|restrict)\b| \(\*\) \[.*|\*$", "", spelt).removesuffix("*"))
    if dtype is None and not pointer and not count:  # an enum, a plain char, or a member type of a template
        dtype = np.dtype(f"{'f' if letter == 'f' else 'i'}{size}")
    usual = re.sub(r"^(.*?) const\b", r"const \1", spelt)
    return Parameter(f"{usual} {name}".strip() or f"{size} bytes", pointer, dtype, name, size)


def _offsets(cubin: bytes) -> dict[tuple[str, int], int]:
    """By kernel and parameter. A struct's place depends on its alignment, even as the first one."""
    from elftools.elf.elffile import ELFFile

    offsets = {}
    for section in ELFFile(io.BytesIO(cubin)).iter_sections():
        data, start = section.data() if section.name.startswith(".nv.info.") else b"", 0
        while start < len(data):
            form, attribute, size = struct.unpack_from("<BBH", data, start)
            if (form, attribute) == (SIZED_VALUE, KPARAM_INFO):
                index, offset = struct.unpack_from("<HH", data, start + 8)
                offsets[section.name.removeprefix(".nv.info."), index] = offset
            start += 4 + (size if form == SIZED_VALUE else 0)
    return offsets
