"""A variant to start from: a `solve` with no work in it yet, or a copy of a rung with all that it uses."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from kernel_ladder.arrays import Layout
from kernel_ladder.backends import BACKENDS
from kernel_ladder.errors import InputError
from kernel_ladder.paths import KERNELS
from kernel_ladder.variant.keys import split_keys
from kernel_ladder.variant.solve import output_parameter
from kernel_ladder.variant.spec import (
    INCLUDE,
    MANIFEST,
    VariantSpec,
    find_header,
    host_files,
    kernel_files,
    read_source,
)

C_TYPES = {"float32": "float", "float64": "double", "bool": "bool", "float16": "_Float16"}
CUDA_TYPES = {
    "float16": ("__half", "cuda_fp16.h"),
    "bfloat16": ("__nv_bfloat16", "cuda_bf16.h"),
    "float8_e4m3fn": ("__nv_fp8_e4m3", "cuda_fp8.h"),
    "float8_e5m2": ("__nv_fp8_e5m2", "cuda_fp8.h"),
}
FIELD_TYPES = {bool: "bool", int: "int", float: "double", str: "const char*"}
IDEA = "My variant. Say its one idea here."
RELATIVE_MODULE = re.compile(r"(?<=from )(\.+)([\w.]+)(?= import)")
# The copy is no rung or peer of the ladder, and has its own host side, source and headers.
DROPPED_KEYS = re.compile(
    r"^(?:(?:workload|idea|backend|rung|peer|host|source) *=.*|include *= *\[[^\]]*\].*)\n?", re.MULTILINE
)


def starter_keys(workload: str, backend: str) -> list[str]:
    return [f'workload = "{workload}"', f'idea = "{IDEA}"', f'backend = "{backend}"']


def starter_source(suffix: str, inputs: Layout, outputs: Layout, fields: Mapping[str, Any]) -> str:
    """The code of a .c, .cpp, .cu or .py file. The layouts are those of one case, which the comments show."""
    results = {output_parameter(name, inputs): layout for name, layout in outputs.items()}
    fields = {name: value for name, value in fields.items() if name not in inputs and name not in results}
    sizes = ", ".join(f"{name} = {value!r}" for name, value in fields.items())
    about = [f"With {sizes}:" if sizes else "The arrays are:"]
    about += [f"  {name}: {dtype} {list(shape)}" for name, (shape, dtype) in {**inputs, **results}.items()]
    if suffix == ".py":
        returned = "the output" if len(outputs) == 1 else f"a dict of {', '.join(outputs)}"
        comment = "".join(f"    # {line}\n" for line in about)
        head = f"def solve({', '.join([*inputs, *fields])}):\n"
        return f'{head}{comment}    raise NotImplementedError("return {returned}")\n'
    is_cuda = suffix == ".cu"
    parameters = {
        name: f"{'const ' * (name in inputs)}{_element(str(dtype), is_cuda)}{'*' * bool(shape or name in results)}"
        for name, (shape, dtype) in {**inputs, **results}.items()
    }
    parameters |= {name: kind for name, value in fields.items() if (kind := _field_type(value))}
    listed = ", ".join(f"{kind} {name}" for name, kind in parameters.items())
    headers = ["math.h", "stdbool.h", "stdint.h", *(header for kind, header in CUDA_TYPES.values() if kind in listed)]
    text = "".join(f"#include <{header}>\n" for header in dict.fromkeys(headers)) + "\n"
    text += "".join(f"// {line}\n" for line in [*about, "Every array is row-major."])
    task = f"    // Write every element of {', '.join(results)}.\n"
    if not is_cuda:
        return f"{text}void solve({listed}) {{\n{task}}}\n"
    passed = {name: kind for name, kind in parameters.items() if name not in fields or "*" not in kind}
    launch = f"    kernel<<<1, 256>>>({', '.join(passed)});\n"
    taken = ", ".join(f"{kind} {name}" for name, kind in passed.items())
    return (
        f"{text}__global__ void kernel({taken}) {{\n{task}}}\n\n"
        f"// This runs on the host. Inputs and outputs are in device memory.\nvoid solve({listed}) {{\n{launch}}}\n"
    )


def _field_type(value: Any) -> str | None:
    if not isinstance(value, list):
        return FIELD_TYPES.get(type(value))
    kinds = set(map(type, value))
    return "const int*" if kinds <= {int} else "const double*" if kinds <= {int, float} else None


def _element(dtype: str, is_cuda: bool) -> str:
    if is_cuda and dtype in CUDA_TYPES:
        return CUDA_TYPES[dtype][0]
    if dtype.removeprefix("u") in ("int8", "int16", "int32", "int64"):
        return f"{dtype}_t"
    return C_TYPES.get(dtype, "uint16_t" if dtype == "bfloat16" else "void")


def starter_files(spec: VariantSpec) -> dict[str, str]:
    """The text of each file of the copy, by name."""
    if spec.function:
        raise InputError(f"{spec.name} is a function, and has no files to copy")
    usual = BACKENDS[spec.backend].source
    source_name = (Path(usual).stem + spec.source.suffix if usual else spec.source.name) if spec.source else ""
    script_name = "solve.py" if spec.script else "host.py"
    named = source_name if source_name not in ("", usual) else script_name if spec.script else None
    files = {MANIFEST: _keys(spec, f'source = "{named}"\n' if named else "")}
    modules = _new_names(spec, host_files(spec), script_name, _module_name)
    for path, name in modules.items():
        files[name] = _with_local_imports(spec, path, modules)
    sources = _new_names(spec, kernel_files(spec), source_name, lambda path: path.name)
    for path, name in sources.items():
        files[name] = _with_local_includes(spec, path, sources)
    return files


def copied_file(spec: VariantSpec) -> str:
    """The text of a copy of a variant that is one file."""
    return with_keys(_keys(spec).splitlines(), _code(spec, spec.path), spec.path.suffix)


def with_keys(keys: list[str], code: str, suffix: str) -> str:
    return "".join(f"{'#' if suffix == '.py' else '//'} {line}\n" for line in keys) + "\n" + code.lstrip("\n")


def _keys(spec: VariantSpec, source: str = "") -> str:
    own = split_keys(read_source(spec.file), spec.file.suffix)[0] if spec.file else read_source(spec.folder / MANIFEST)
    return "\n".join(starter_keys(spec.workload, spec.backend)) + "\n" + source + DROPPED_KEYS.sub("", own)


def _code(spec: VariantSpec, path: Path) -> str:
    return split_keys(read_source(path), path.suffix)[1] if path == spec.file else read_source(path)


def _new_names(spec: VariantSpec, paths: list[Path], first: str, flat: Callable[[Path], str]) -> dict[Path, str]:
    """A file of the variant's own folder keeps its place there, which packages and computed includes rely on."""
    own = {path: path.relative_to(spec.folder).as_posix() for path in paths[1:] if path.is_relative_to(spec.folder)}
    own = {} if spec.file and spec.folder.is_relative_to(KERNELS) else own
    names: dict[Path, str] = {}
    for path in [*paths[:1], *own, *(path for path in paths[1:] if path not in own)]:
        name = own.get(path) or flat(path) if names else first
        while name in names.values():
            name = f"{path.parent.name}_{name}"
        names[path] = name
    return names


def _module_name(path: Path) -> str:
    """A shared module is named after its folder too, so that no installed package hides it."""
    return f"{path.parent.name}_{path.name}" if path.is_relative_to(KERNELS) else path.name


def _with_local_imports(spec: VariantSpec, path: Path, names: dict[Path, str]) -> str:
    """Shipped modules import each other relatively, and their copies lie side by side."""

    def local(module: re.Match[str]) -> str:
        stem = path.parents[len(module[1]) - 1].joinpath(*module[2].split("."))
        return Path(names[stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")]).stem

    return RELATIVE_MODULE.sub(local, _code(spec, path)) if path.is_relative_to(KERNELS) else _code(spec, path)


def _with_local_includes(spec: VariantSpec, path: Path, names: dict[Path, str]) -> str:
    def local(include: re.Match[str]) -> str:
        header = find_header(spec, path, include[1])
        return include[0].replace(include[1], names[header]) if header else include[0]

    return INCLUDE.sub(local, _code(spec, path))
