"""The functions of a shared library, read from the debugging information that the compiler wrote."""

import io
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from kernel_ladder.backends.signature import NAMED_TYPES, Parameter, Signature

DEBUG_FLAG = "-gdwarf-4"  # It changes no instruction.
# By DW_AT_encoding: boolean, complex, float, signed, signed char, unsigned and unsigned char.
KINDS = {2: "b", 3: "c", 4: "f", 5: "i", 6: "i", 7: "u", 8: "u"}
POINTERS = {"DW_TAG_pointer_type": "*", "DW_TAG_reference_type": "&"}
ALIASES = {f"DW_TAG_{tag}" for tag in ("typedef", "const_type", "volatile_type", "restrict_type", "atomic_type")}
LIBRARY_SCOPES = {"std", "__gnu_cxx", "cuda", "cub", "thrust"}
MACH_O, LC_SEGMENT_64 = b"\xcf\xfa\xed\xfe", 0x19


def library_signatures(library: Path) -> list[Signature]:
    # On macOS the linker leaves the debugging information in a bundle beside the library.
    image = next(library.parent.glob(f"{library.name}.dSYM/Contents/Resources/DWARF/*"), library).read_bytes()
    found: dict[str, Signature] = {}
    for unit in _units(image):
        declared = dict(_functions(unit.get_top_DIE(), ""))
        names = {entry.offset: name for entry, name in declared.items()}
        for entry in declared:
            # C++ defines a function apart from its declaration, which has the name and the scope.
            first = _linked(entry, "specification") or entry
            if _value(entry, "declaration") or not _value(first, "external") or first.offset not in names:
                continue
            symbol = _text(first, "linkage_name") or _text(entry, "linkage_name") or _text(first, "name")
            returned = _bare(_linked(first, "type"))
            returns_int = returned is not None and _text(returned, "name") == "int"
            found[symbol] = Signature(names[first.offset], _parameters(entry), symbol, _place(entry), returns_int)
    return list(found.values())


def _units(image: bytes) -> Any:
    from elftools.elf.elffile import ELFFile

    if image.startswith(MACH_O):
        return _mach_o_debug_info(image).iter_CUs()
    elf = ELFFile(io.BytesIO(image))
    if not elf.get_section_by_name(".debug_info"):
        return ()
    return elf.get_dwarf_info(relocate_dwarf_sections=False).iter_CUs()  # The linker has done that.


def _mach_o_debug_info(image: bytes) -> Any:
    import inspect

    from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

    sections = dict.fromkeys(name for name in inspect.signature(DWARFInfo).parameters if name.endswith("_sec"))
    start = 32
    for _ in range(struct.unpack_from("<I", image, 16)[0]):
        command, length = struct.unpack_from("<II", image, start)
        for header in range(start + 72, start + length, 80) if command == LC_SEGMENT_64 else ():
            label, size, offset = struct.unpack_from("<16s24xQI", image, header)
            name = f"{label.strip(bytes(1)).decode().lstrip('_')}_sec"
            if name.startswith("debug") and name in sections:
                sections[name] = DebugSectionDescriptor(io.BytesIO(image[offset : offset + size]), name, 0, size, 0)
        start += length
    return DWARFInfo(DwarfConfig(little_endian=True, machine_arch="x64", default_address_size=8), **sections)


def _functions(scope: Any, prefix: str) -> Iterator[tuple[Any, str]]:
    for entry in scope.iter_children():
        name = _text(entry, "name")
        if entry.tag == "DW_TAG_subprogram":
            yield entry, prefix + name
        elif entry.tag == "DW_TAG_namespace" and name not in LIBRARY_SCOPES:
            yield from _functions(entry, f"{prefix}{name}::")


def _parameters(function: Any) -> list[Parameter]:
    return [_parameter(child) for child in function.iter_children() if child.tag == "DW_TAG_formal_parameter"]


def _parameter(entry: Any) -> Parameter:
    name, kind = _text(entry, "name"), _bare(_linked(entry, "type"))
    text = f"{_spelling(_linked(entry, 'type'))} {name}".strip()
    if kind is None or kind.tag not in POINTERS:
        return Parameter(text, False, _dtype(kind), name, kind and _value(kind, "byte_size"))
    element = _bare(_linked(kind, "type"))
    while element and element.tag == "DW_TAG_array_type" and not _value(element, "GNU_vector"):
        element = _bare(_linked(element, "type"))
    is_bytes = element is None or _text(element, "name") == "char"
    return Parameter(text, True, None if is_bytes else _dtype(element), name, 8)


def _dtype(kind: Any) -> np.dtype | None:
    if kind is None or _text(kind, "name") in NAMED_TYPES:
        return kind and NAMED_TYPES[_text(kind, "name")]
    letter = "i" if kind.tag == "DW_TAG_enumeration_type" else KINDS.get(_value(kind, "encoding"))
    size = _value(kind, "byte_size")
    return np.dtype(f"{letter}{size}") if letter and (size <= 8 or letter == "c") else None


def _bare(kind: Any) -> Any:
    while kind and kind.tag in ALIASES:
        kind = _linked(kind, "type")
    return kind


def _spelling(kind: Any) -> str:
    if kind is None or _text(kind, "name"):
        return _text(kind, "name") if kind else "void"
    inner = _spelling(_linked(kind, "type"))
    if kind.tag == "DW_TAG_const_type" and not inner.endswith("*"):
        return f"const {inner}"
    return inner + POINTERS.get(kind.tag, "")


def _place(entry: Any) -> str:
    first = _linked(entry, "specification") or entry
    file, line = (_value(entry, name) or _value(first, name) for name in ("decl_file", "decl_line"))
    table = entry.dwarfinfo.line_program_for_CU(entry.cu)
    if not (file and line and table):
        return ""
    name = table["file_entry"][file - (table["version"] < 5)].name
    return f"{Path(name.decode(errors='replace')).name}, line {line}"


def _value(entry: Any, name: str) -> Any:
    attribute = entry.attributes.get(f"DW_AT_{name}")
    return attribute and attribute.value


def _text(entry: Any, name: str) -> str:
    return str((_value(entry, name) or b"").decode(errors="replace"))


def _linked(entry: Any, name: str) -> Any:
    return entry.get_DIE_from_attribute(f"DW_AT_{name}") if f"DW_AT_{name}" in entry.attributes else None
