"""The reasons to refuse a submission before any of it runs."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from kernel_ladder.errors import InputError
from kernel_ladder.grading.assignment import Rules
from kernel_ladder.paths import KERNELS
from kernel_ladder.variant.finding import read_variant
from kernel_ladder.variant.spec import (
    HEADERS,
    INCLUDE,
    MANIFEST,
    VariantSpec,
    find_header,
    host_files,
    kernel_files,
    macro_flags,
    read_source,
    source_files,
)
from kernel_ladder.workload.precision import satisfies

LIBRARY_BACKENDS = ("numpy", "torch", "torch_cpu", "jax", "jax_cpu", "cupy")
LIBRARY_MODULES = {"torch", "jax", "cupy", "scipy", "skcuda", "nvmath", "triton", "numba", "tensorflow", "pyclblast"}
NUMPY_PRODUCTS = {"dot", "vdot", "inner", "matmul", "einsum", "tensordot", "linalg", "convolve", "correlate"}
LIBRARY_HEADER = re.compile(r"(cublas|cudnn|cusparse|cufft|cutlass/|cute/|thrust/|cub/|cblas|clblas|mkl|dnnl)", re.I)
LIBRARY_FILE = re.compile(r"lib(cublas|cudnn|cusparse|cufft|cutensor|torch|\w*blas|mkl|dnnl|jax)", re.I)
# Any other flag may name a program to run or a file to read, and nvcc hands a define's value to a shell.
HARMLESS_FLAG = re.compile(
    r"-O\w?|-[DU]\w+(=[\w.,+*/()<>: -]*)?|-l\w+|-W[\w-]+|--?std=[\w+]+|-m[\w.-]+(=[\w.+-]+)?|-cl-[\w-]+"
    r"|-f(no-)?(fast-math|unroll-(all-)?loops|openmp-simd|associative-math|tree-vectorize|trapping-math|signed-zeros)"
    r"|--?(use_fast_math|expt-relaxed-constexpr|extended-lambda|restrict|(maxrregcount|ftz|fmad|prec-\w+)=\w+)"
)


def admit(path: Path, rules: Rules, rung_sources: Collection[Path] = ()) -> VariantSpec:
    """The unpacked submission as it is to be run, or `InputError` with the reason why not."""
    spec = read_variant(path, rules.ladder)
    own_keys = not rules.starter or (path / MANIFEST).read_bytes() != (rules.starter / MANIFEST).read_bytes()
    if own_keys:
        _refuse_keys(spec, rules)
    elif rules.starter:  # The instructor decides whether threads may be used, and not a pragma of the student's.
        spec = replace(spec, parallel=read_variant(rules.starter, rules.ladder).parallel)
    sources = _own_kernel_files(spec, rung_sources, own_keys)
    if used := next(_libraries(spec, sources, rules.ban_libraries), None):
        raise InputError(_banned(used))
    # The time limit decides what is too slow, and not the submission's own guess.
    return replace(spec, precision=rules.precision, follows_case=False, nominal_gflops=None, tune={}, trusted=False)


def rung_files(rules: Rules, variants: Iterable[VariantSpec]) -> set[Path]:
    """What no submission may use: any shipped ladder's kernels with their headers, and this ladder's variants.

    The headers in kernels/include/ are for everyone, and so is whatever the instructor's starter uses.
    """
    found = {path for suffix in (*HEADERS, ".c", ".cpp", ".cu", ".cl") for path in KERNELS.rglob(f"*{suffix}")}
    found.update(path for spec in variants for path in kernel_files(spec) or host_files(spec)[:1])
    found -= {path for path in (KERNELS / "include").iterdir() if path.suffix in HEADERS}
    return found - set(source_files(read_variant(rules.starter, rules.ladder)) if rules.starter else ())


def _banned(used: str) -> str:
    return f"vendor libraries are banned, and it uses {used}"


def why_banned(library: str, ban: bool | list[str]) -> str:
    """For a shared library's file that a submission has loaded. Empty if it is allowed."""
    return _banned(library) if _is_banned(library, LIBRARY_FILE.match(library), ban) else ""


def _is_banned(name: str, is_vendors: object, ban: bool | list[str]) -> bool:
    """`ban` is true for all that we know to be a vendor's, or lists how the banned names start."""
    if isinstance(ban, bool):
        return ban and bool(is_vendors)
    return any(name.casefold().removeprefix("lib").startswith(word.casefold()) for word in ban)


def _own_kernel_files(spec: VariantSpec, rung_sources: Collection[Path], own_keys: bool) -> list[Path]:
    """Follow the includes, but open nothing outside the submission: this process is not in the sandbox."""
    roots = [spec.folder, KERNELS] if own_keys else spec.include_dirs

    def inside(path: Path) -> Path:
        if not any(path.resolve().is_relative_to(root) for root in roots):
            raise InputError(f"uses {path.name}, which is outside its folder")
        if path.resolve() in rung_sources:
            raise InputError(f"uses {path.parent.name}/{path.name}, which is part of a rung and not its own code")
        return path.resolve()

    if spec.host_file:
        inside(spec.host_file)
    code = spec.source or spec.host_file
    if code and code.resolve().is_relative_to(KERNELS):
        raise InputError(f"has no code of its own: it points at the shipped {code.resolve().relative_to(KERNELS)}")
    found = [inside(spec.source)] if spec.source else []
    for path in found:
        for name in INCLUDE.findall(read_source(path)):
            header = find_header(spec, path, name)
            if header and inside(header) not in found:
                found.append(header)
    return found


def _refuse_keys(spec: VariantSpec, rules: Rules) -> None:
    if not satisfies(spec.precision, rules.precision):
        raise InputError(f"declares {spec.precision}, and the assignment asks for {rules.precision}")
    if rules.starter and spec.backend != (asked := read_variant(rules.starter, rules.ladder).backend):
        raise InputError(f"uses the {spec.backend} back end, and the assignment asks for {asked}")
    for flag in [*spec.flags, *macro_flags(spec.defines)]:
        if not HARMLESS_FLAG.fullmatch(flag):
            raise InputError(f"the compiler's argument {flag!r} is not allowed in a submission")
    for name, folder in zip(spec.include, spec.include_dirs[1:], strict=False):
        if not folder.is_relative_to(spec.folder):
            raise InputError(f"`include` names {name}, which is outside its folder")


def _libraries(spec: VariantSpec, sources: Iterable[Path], ban: bool | list[str]) -> Iterator[str]:
    if _is_banned(spec.backend, True, ban) and spec.backend in LIBRARY_BACKENDS:
        yield f"the {spec.backend} back end"
    for flag in spec.flags:
        if flag.startswith("-l") and _is_banned(flag[2:], LIBRARY_FILE.match(f"lib{flag[2:]}"), ban):
            yield flag
    for path in sources:
        for name in INCLUDE.findall(read_source(path)):
            if _is_banned(name, LIBRARY_HEADER.match(name), ban):
                yield f"{name} ({path.name})"
    for path in host_files(spec):
        try:
            tree = ast.parse(read_source(path))
        except SyntaxError:
            continue  # The worker reports it, with its line.
        for node in ast.walk(tree):
            if (used := _library_call(node)) and _is_banned(used, True, ban):
                yield f"{used} ({path.name}, line {getattr(node, 'lineno', '?')})"


def _library_call(node: ast.AST) -> str | None:
    match node:
        case ast.alias(name=name) | ast.ImportFrom(module=str(name)) if name.partition(".")[0] in LIBRARY_MODULES:
            return name
        case ast.BinOp(op=ast.MatMult()) | ast.AugAssign(op=ast.MatMult()):
            return "NumPy's @"
        # A host may well call a kernel of its own `self.matmul`.
        case ast.Attribute(value=ast.Name(id="np" | "numpy"), attr=name) | ast.alias(name=name) if (
            name in NUMPY_PRODUCTS
        ):
            return f"NumPy's {name}"
    return None
